//! A random call of any operation.

use graphc_ir::TensorType;

use super::generator::{Generator, Value};

/// `X` is the operand, `Y` broadcasts to it and `Z` has its shape. `D` and `E` are axes, `K` is a
/// flag, `N` a small number from 1 and `M` one from 0.
const SMOOTH: &[&str] = &[
    "X + Y",
    "X - Y",
    "X * Y",
    "X * Y + Z",
    "X / (square(Y) + 1)",
    "-X",
    "X * 0.5 + 1",
    "add(X, Y, alpha=2)",
    "lerp(X, Y, sigmoid(Z))",
    "pow(square(X) + 0.5, tanh(Y))",
    "pow(tanh(X), N)",
    "pow(square(X) + 0.1, -0.3)",
    "sqrt(square(X) + 1)",
    "rsqrt(square(X) + 1)",
    "reciprocal(square(X) + 1)",
    "exp(tanh(X))",
    "expm1(sin(X))",
    "log(square(X) + 0.5)",
    "log1p(square(X))",
    "log2(square(X) + 1) + log10(square(Y) + 1)",
    "sin(X) * cos(Y)",
    "tan(tanh(X))",
    "sinh(tanh(X)) + cosh(tanh(Y))",
    "erf(X)",
    "tanh(X)",
    "sigmoid(X)",
    "logsigmoid(X)",
    "relu(X)",
    "relu(X + Y)",
    "relu6(X * 4)",
    "hardtanh(X)",
    "hardswish(X * 3) + hardsigmoid(Y)",
    "leaky_relu(X, 0.2)",
    "elu(X)",
    "gelu(X)",
    "gelu(X, approximate='tanh')",
    "silu(X)",
    "softplus(X)",
    "abs(X)",
    "clamp(X, -0.5, 0.7)",
    "maximum(X, Y)",
    "minimum(X, Y + 0.1)",
    "clone(X)",
    "where(gt(X, Y + 0.01), X, Z)",
    "masked_fill(X, logical_or(lt(Y, 0.1), ge(Z, 0.5)), 0.3)",
    "where(logical_xor(le(X, 0.2), logical_not(isfinite(Y))), 1.5, X)",
    "sum(X, D, keepdim=K)",
    "mean(X, [D, E], keepdim=K)",
    "X - mean(X, D, keepdim=true)",
    "X * mean(X)",
    "var(X, D, keepdim=K, correction=0)",
    "std(X + Z, D)",
    "amax(X, D, keepdim=K)",
    "amin(X, [D, E])",
    "logsumexp(X, D, keepdim=K)",
    "vector_norm(X, N, D)",
    "normalize(X, dim=D)",
    "cumsum(X, D) * 0.3",
    "softmax(X, D)",
    "log_softmax(X, D)",
    "flatten(X, D)",
    "flatten(X, 0, D)",
    "reshape(X, [-1, N])",
    "reshape(X, [N, -1, 2])",
    "squeeze(X)",
    "unsqueeze(X, D)",
    "transpose(X, D, E)",
    "permute(X, [0, 3, 1, 2])",
    "permute(X, [2, 0, 1])",
    "flip(X, [D])",
    "X + flip(X, [D])",
    "narrow(X, D, M, N)",
    "select(X, D, M)",
    "slice(X, D, M, none, N)",
    "repeat(X, [N, 1, 1, N])",
    "cat([X, Z, X], D)",
    "stack([X, Z], D)",
    "tril(X, M)",
    "triu(X, -1)",
    "pad(X, [M, N], value=0.5)",
    "pad(X, [M, M, N, -1])",
    "pad(X, [M, N], mode='reflect')",
    "pad(X, [M, N], mode='replicate')",
    "pad(X, [N, M], mode='circular')",
    "select_scatter(X, select(Z, D, 0), D, M)",
    "slice_scatter(X, slice(Z, D, 1, none, 2), D, 1, none, 2)",
    "max_pool2d(X, N)",
    "max_pool2d(X, 3, N, 1, ceil_mode=K)",
    "max_pool1d(X, 2, 1, 0, N)",
    "avg_pool2d(X, N)",
    "avg_pool2d(X, 3, N, 1, K, count_include_pad=false)",
    "avg_pool1d(X, 2, N)",
    "adaptive_avg_pool2d(X, [N, N])",
    "adaptive_avg_pool1d(X, N)",
    "pixel_shuffle(X, 2)",
    "interpolate(X, scale_factor=N)",
    "interpolate(X, size=5)",
    "interpolate(X, size=7, mode='bilinear', align_corners=K)",
    "group_norm(X, N, eps=0.1)",
    "batch_norm(X, none, none, training=true, eps=0.1)",
    "mse_loss(X, Z)",
    "l1_loss(X, Z + 0.1, reduction='none')",
    "smooth_l1_loss(X, Z, reduction='sum')",
    "huber_loss(X, Z, delta=0.5)",
    "binary_cross_entropy(sigmoid(tanh(X)), sigmoid(Z))",
    "binary_cross_entropy_with_logits(X, sigmoid(Z), reduction='none')",
    "cross_entropy(X, softmax(Z, -1))",
    "X @ transpose(Z, -1, -2) * 0.2",
    "transpose(X, -1, -2) @ Z * 0.2",
    "scaled_dot_product_attention(X, Z, Z, is_causal=K)",
    "gather(X, D, argsort(Z, D, K))",
    "scatter(X, D, argsort(Z, D, K), Z)",
    "scatter_reduce(X, D, floor_divide(argsort(Z, D), 2), Z + 0.1357, 'amax', K)",
    "scatter_reduce(X, D, floor_divide(argsort(Z, D), 2), tanh(Z), 'prod', K)",
    "scatter_reduce(X, D, floor_divide(argsort(Z, D), N), Z, 'mean', K)",
    "prod(tanh(X) * 0.1 + 1, [D, E], keepdim=K)",
    "cumprod(tanh(X), D)",
    "logcumsumexp(X, D)",
    "atan2(X, square(Y) + 0.5) + asinh(Z)",
    "roll(X, N, D)",
    "unfold(X, D, 2, N)",
    "diagonal(X, M, D, E)",
    "einsum('...ij,...kj->...ki', X, Z) * 0.2",
];

/// These have no derivative that a difference would find.
const ROUGH: &[&str] = &[
    "detach(X)",
    "sign(X)",
    "floor(X * 3 + 0.1357) + ceil(Y + 0.1357)",
    "round(X * 4.9) - trunc(Y * 3 + 0.1357)",
    "remainder(X + 0.1357, 0.77) + fmod(Y, 0.61)",
    "argmax(X, D)",
    "argmin(X)",
    "any(gt(X, 1), D)",
    "all(gt(X, -1), D)",
    "sum(gt(X, 0.1), D)",
    "eq(X, amax(X, D, keepdim=true))",
    "logical_and(isnan(log(X)), ne(Y, 0))",
    "isinf(1 / relu(X))",
    "to(to(X, f64) * 1.5, f32)",
    "floor_divide(to(X * 9 + 0.1357, i64) * 3, to(Y * 4 + 0.1357, i64) + 50)",
    "cumsum(to(X * 5 + 0.1357, i64), D)",
    "dropout(X, 0.3)",
    "X + rand_like(X)",
    "X * randn_like(Y)",
    "X + to(to(randint(0, 5, []), f32), F)",
    "multinomial(exp(tanh(X)), N, K)",
    "X + ones_like(X) * full_like(Y, 0.5) + zeros_like(Y)",
    "scaled_dot_product_attention(X, Z, X, dropout_p=0.2)",
    "X * to(eye(N), F)",
    "X + to(arange(N), F) + to(linspace(0, 1, 1), F)",
];

pub fn draw(g: &mut Generator, x: &Value) -> String {
    if g.one_in(3)
        && let Some(call) = with_weights(g, x)
    {
        return call;
    }
    let templates = if !g.is_smooth && g.one_in(7) { ROUGH } else { SMOOTH };
    let (template, shape) = (g.pick(templates), &x.ty.shape);
    let [axis, other_axis] = [(); 2].map(|()| g.below(shape.len()).to_string());
    let partner = if template.contains('Z') { g.shaped(shape) } else { String::new() };
    let fill = |symbol: char| match symbol {
        'X' => x.name.clone(),
        'Y' => g.beside(shape),
        'Z' => partner.clone(),
        'D' => axis.clone(),
        'E' => other_axis.clone(),
        'F' => g.float.to_string(),
        'K' => g.one_in(2).to_string(),
        'N' => (1 + g.below(3)).to_string(),
        'M' => g.below(3).to_string(),
        other => other.to_string(),
    };
    template.chars().map(fill).collect()
}

/// The operations whose other operands have shapes of their own.
fn with_weights(g: &mut Generator, Value { name: x, ty }: &Value) -> Option<String> {
    let (shape, size, axis) = (&ty.shape[..], g.size(), g.below(ty.rank()));
    let (&last, leading) = shape.split_last()?;
    let mut changed = shape.to_vec();
    changed[axis] = size;
    Some(match g.below(16) {
        0..=2 => format!("linear({x}, {}, {}) * 0.3", g.shaped(&[size, last]), g.shaped(&[size])),
        3 => format!(
            "{x} @ {} * 0.3",
            g.beside(&[&shape[..ty.rank().checked_sub(2)?], &[last, size]].concat())
        ),
        4..=6 => convolution(g, x, shape)?,
        7 => {
            format!("layer_norm({x}, [{last}], {}, {}, 0.1)", g.shaped(&[last]), g.shaped(&[last]))
        }
        8 => format!("rms_norm({x}, [{last}], {}, 0.1)", g.shaped(&[last])),
        9 => {
            let channels = [*shape.get(1)?];
            let [mean, var] = ["constant(0)", "constant(1)"]
                .map(|init| g.declare("state", TensorType::new(g.float, &channels), init).name);
            let training = g.is_smooth || !g.one_in(3);
            format!(
                "prelu(batch_norm({x}, {mean}, {var}, {}, {}, {training}, eps=0.1), {})",
                g.shaped(&channels),
                g.shaped(&channels),
                g.shaped(&channels)
            )
        }
        10 => {
            let labels = g.indices(&[&shape[..1], shape.get(2..)?].concat(), shape[1]);
            let options = g.pick(&[
                "",
                ", ignore_index=0, reduction='sum'",
                ", label_smoothing=0.2, reduction='none'",
            ]);
            format!(
                "{}({x}, {labels}{options})",
                g.pick(&["cross_entropy", "cross_entropy", "nll_loss"])
            )
        }
        11 if g.one_in(2) => format!("embedding({}, {x})", g.indices(&[size, 2], shape[0])),
        11 => format!("{x} * to(one_hot({}, {last}), {})", g.indices(leading, last), g.float),
        12 => format!("index_select({x}, {axis}, {})", g.indices(&[size], shape[axis])),
        13 if g.one_in(2) => format!("gather({x}, {axis}, {})", g.indices(&changed, shape[axis])),
        13 => format!(
            "scatter_add({x}, {axis}, {}, {})",
            g.indices(&changed, shape[axis]),
            g.shaped(&changed)
        ),
        14 => format!(
            "index_add({x}, {axis}, {}, {})",
            g.indices(&[size], shape[axis]),
            g.shaped(&changed)
        ),
        _ => format!("expand({x}, {:?})", [&[size.min(3)], shape].concat()),
    })
}

fn convolution(g: &mut Generator, x: &str, shape: &[usize]) -> Option<String> {
    let (channels, rank) = (*shape.get(1)?, shape.len() - 2);
    let groups = Some(g.pick(&[1, 1, 1, 2, channels]))
        .filter(|&groups| groups > 0 && channels.is_multiple_of(groups))?;
    let (each, is_transposed) =
        (if groups > 2 { 1 + g.below(2) } else { g.size().min(24) }, g.one_in(3));
    let mut weight =
        if is_transposed { vec![channels, each] } else { vec![each * groups, channels / groups] };
    weight.extend((0..rank).map(|_| g.pick(&[1, 2, 3, 3, 4])));
    let [stride, padding, dilation] = [&[1, 1, 2, 3], &[0, 1, 1, 2], &[1, 1, 1, 2]]
        .map(|choices| (0..rank).map(|_| g.pick(choices)).collect::<Vec<_>>());
    let (weight, bias, kind) = (
        g.shaped(&weight),
        g.shaped(&[each * groups]),
        if is_transposed { "_transpose" } else { "" },
    );
    Some(format!(
        "conv{kind}{rank}d({x}, {weight}, {bias}, stride={stride:?}, padding={padding:?}, dilation={dilation:?}, groups={groups}) * 0.2"
    ))
}
