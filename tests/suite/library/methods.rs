//! Every method and operator of `Tensor` is the operation that `.gir` spells beside it.

use graphc::options::{Attention, BatchNorm, Conv, Loss, Norm, PadMode, Pool, Reduction};
use graphc::options::{Combine, GridSample, Outside, Sampling};
use graphc::{DType, Init, Param, Program, State, Tensor, keepdim};

use super::{builder, evaluate};

const DECLARATIONS: &str = "graphc 1
param x: f32[4, 4] = uniform(-3, 3)
param p: f32[4, 4] = uniform(0.1, 0.9)
param v: f32[4] = uniform(0.5, 2)
param image: f32[2, 4, 5, 5] = uniform(-3, 3)
state i: i64[4] = randint(0, 4)
";

/// The variables of [`DECLARATIONS`]. They have the same names, and so the same values.
fn operands() -> [Tensor; 5] {
    let float =
        |name, shape: &[usize], low, high| Param::new(name, shape, Init::uniform(low, high)).get();
    [
        float("x", &[4, 4], -3.0, 3.0),
        float("p", &[4, 4], 0.1, 0.9),
        float("v", &[4], 0.5, 2.0),
        float("image", &[2, 4, 5, 5], -3.0, 3.0),
        State::new("i", [4], Init::randint(0, 4)).with_dtype(DType::I64).get(),
    ]
}

fn compare(texts: &[&str], traced: impl Fn() -> Vec<Tensor> + Send) {
    let statement = |(index, text): (usize, &&str)| match text.rsplit_once("; ") {
        Some((binding, name)) => format!("{binding}\noutput y{index} = {name}\n"),
        None => format!("output y{index} = {text}\n"),
    };
    let statements: String = texts.iter().enumerate().map(statement).collect();
    let mut model = builder();
    let step =
        model.load(&Program::parse("cases.gir", format!("{DECLARATIONS}{statements}")).unwrap());
    let mut model = model.build().unwrap();
    let expected = model.run(step, ()).unwrap();
    for (index, found) in evaluate(traced).iter().enumerate() {
        assert_eq!(found.view(), expected.at(index), "{}", texts[index]);
    }
}

macro_rules! same {
    ($operands:pat, $($rust:expr => $text:expr,)*) => {
        compare(&[$($text),*], || {
            let $operands = operands();
            vec![$($rust),*]
        })
    };
}

/// For methods that take nothing and have the operation's name.
macro_rules! same_names {
    ($operands:pat, $x:ident: $($method:ident)*) => {
        same!($operands, $($x.$method() => concat!(stringify!($method), "(", stringify!($x), ")"),)*)
    };
}

#[test]
fn functions_of_one_element() {
    same_names!([x, ..], x: abs sign floor ceil round trunc square reciprocal exp expm1 sin cos tan sinh
        cosh erf tanh sigmoid logsigmoid relu relu6 hardsigmoid hardswish gelu silu softplus isnan isinf
        isfinite zeros_like ones_like detach requires_grad);
    same_names!([_, p, ..], p: sqrt rsqrt log log1p log2 log10);
}

#[test]
fn inverse_and_special_functions() {
    same_names!([_, p, ..], p: asin acos atan asinh atanh erfc erfinv lgamma digamma);
    same! { [x, p, ..],
        (p + 1).acosh() => "acosh(p + 1)",
        x.atan2(p) => "atan2(x, p)",
        x.logaddexp(p) => "logaddexp(x, p)",
        p.polygamma(2) => "polygamma(2, p)",
    }
}

#[test]
fn scans_scatters_and_windows() {
    same! { [x, p, v, _, i],
        x.prod(keepdim(1)) => "prod(x, 1, true)",
        x.cumprod(1) => "cumprod(x, 1)",
        x.logcumsumexp(0) => "logcumsumexp(x, 0)",
        x.cummax(1).0 => "a, b = cummax(x, 1); a",
        x.cummin(0).1 => "a, b = cummin(x, 0); b",
        v.scatter(0, i, -v) => "scatter(v, 0, i, -v)",
        v.scatter_reduce(0, i, -v, Combine::Amax, false) => "scatter_reduce(v, 0, i, -v, 'amax', false)",
        x.index_reduce(1, i, p, Combine::Prod, true) => "index_reduce(x, 1, i, p, 'prod')",
        x.index_copy(1, i, p) => "index_copy(x, 1, i, p)",
        x.index_put(&[i, i], v, true) => "index_put(x, [i, i], v, accumulate=true)",
        x.roll([1], [-1]) => "roll(x, 1, 1)",
        x.unfold(0, 3, 1) => "unfold(x, 0, size=3, step=1)",
        x.diagonal(1, 0, 1) => "diagonal(x, 1)",
        Tensor::einsum("ij,kj", [x, p]) => "einsum('ij,kj', x, p)",
    }
}

#[test]
fn volumes_and_sampling() {
    let sampling = || GridSample::new().mode(Sampling::Bicubic).padding_mode(Outside::Border);
    same! { [x, _, _, image, _],
        image.conv3d(x.reshape([1, 2, 2, 2, 2]), None, Conv::new().stride([1, 2, 2])) => "conv3d(image, reshape(x, [1, 2, 2, 2, 2]), stride=[1, 2, 2])",
        image.conv_transpose3d(x.reshape([2, 1, 2, 2, 2]), None, Conv::new()) => "conv_transpose3d(image, reshape(x, [2, 1, 2, 2, 2]))",
        image.max_pool3d(2, Pool::new()) => "max_pool3d(image, 2)",
        image.avg_pool3d([1, 2, 3], Pool::new()) => "avg_pool3d(image, [1, 2, 3])",
        image.adaptive_avg_pool3d(2) => "adaptive_avg_pool3d(image, 2)",
        image.grid_sample(x.reshape([2, 2, 2, 2]), sampling().align_corners(true)) => "grid_sample(image, reshape(x, [2, 2, 2, 2]), 'bicubic', 'border', true)",
    }
}

#[test]
fn functions_with_arguments() {
    same! { [x, p, v, ..],
        p.pow(x) => "pow(p, x)",
        x.pow(3) => "pow(x, 3)",
        x.floor_divide(p) => "floor_divide(x, p)",
        x.remainder(2) => "remainder(x, 2)",
        x.fmod(2) => "fmod(x, 2)",
        x.lerp(p, v) => "lerp(x, end=p, weight=v)",
        x.leaky_relu(0.2) => "leaky_relu(x, negative_slope=0.2)",
        x.prelu(v) => "prelu(x, v)",
        x.elu(0.5) => "elu(x, alpha=0.5)",
        x.hardtanh(-0.5, 2.0) => "hardtanh(x, min_val=-0.5, max_val=2)",
        x.gelu_tanh() => "gelu(x, approximate=\"tanh\")",
        x.softplus_with(2.0, 1.0) => "softplus(x, beta=2, threshold=1)",
        x.clamp(-1, p) => "clamp(x, min=-1, max=p)",
        x.clamp_min(1) => "clamp(x, min=1)",
        x.clamp_max(1) => "clamp(x, max=1)",
        x.maximum(p) => "maximum(x, p)",
        x.minimum(p) => "minimum(x, p)",
        x.gt(0).if_else(x, 5) => "where(gt(x, 0), x, 5)",
        x.masked_fill(x.lt(p), f64::INFINITY) => "masked_fill(x, lt(x, p), inf)",
        x.to(DType::I64) => "to(x, i64)",
    }
}

#[test]
fn operators_and_comparisons() {
    same! { [x, p, _, _, i],
        (x + p) * (x - 1) / -p => "(x + p) * (x - 1) / -p",
        (1.5 + x) * (2 - p) + 3.0 / (2 * p) => "(1.5 + x) * (2 - p) + 3 / (2 * p)",
        { let mut y = x; y += p; y *= 2; y -= 1.5; y /= p; y } => "((x + p) * 2 - 1.5) / p",
        x.gt(0) & p.gt(0.5) => "logical_and(gt(x, 0), gt(p, 0.5))",
        x.gt(0) | p.gt(0.5) => "logical_or(gt(x, 0), gt(p, 0.5))",
        x.gt(0) ^ !p.gt(0.5) => "logical_xor(gt(x, 0), logical_not(gt(p, 0.5)))",
        i.eq(2) => "eq(i, 2)",
        i.ne(2) => "ne(i, 2)",
        x.le(x.flip([0]).minimum(x)) => "le(x, minimum(flip(x, [0]), x))",
        x.ge(x.flip([0]).maximum(x)) => "ge(x, maximum(flip(x, [0]), x))",
    }
}

#[test]
fn reductions_and_orders() {
    same! { [x, _, _, image, _],
        x.sum(..) => "sum(x)",
        x.sum(keepdim(..)) => "sum(x, [0, 1], keepdim=true)",
        image.mean([0, -1]) => "mean(image, [0, -1])",
        x.var(keepdim(1)) => "var(x, 1, keepdim=true)",
        x.var_with(0, 2) => "var(x, 0, correction=2)",
        x.std(1) => "std(x, 1)",
        x.std_with(.., 0) => "std(x, correction=0)",
        x.amax(0) => "amax(x, 0)",
        x.amin(..) => "amin(x)",
        x.argmax(keepdim(1)) => "argmax(x, 1, keepdim=true)",
        x.argmin(..) => "argmin(x)",
        x.gt(1).any(1) => "any(gt(x, 1), 1)",
        x.lt(1).all(0) => "all(lt(x, 1), 0)",
        x.logsumexp(1) => "logsumexp(x, 1)",
        x.vector_norm(1) => "vector_norm(x, dim=1)",
        x.vector_norm_with(0, 1.0) => "vector_norm(x, ord=1, dim=0)",
        x.cumsum(1) => "cumsum(x, 1)",
        x.softmax(0) => "softmax(x, 0)",
        x.log_softmax(-1) => "log_softmax(x, 1)",
        x.topk(2, 0).0 => "a, b = topk(x, k=2, dim=0); a",
        x.sort(0, true).1 => "a, b = sort(x, dim=0, descending=true); b",
        x.argsort(1, false) => "argsort(x)",
    }
}

#[test]
fn shapes_and_indices() {
    same! { [x, p, v, image, i],
        x.reshape((x.size(-1) / 2, -1)) => "reshape(x, [2, 8])",
        x.reshape([x.numel()]) => "reshape(x, [16])",
        image.reshape((-1, image.dims::<4>()[1])) => "reshape(image, [50, 4])",
        image.flatten(2) => "flatten(image, 2)",
        image.flatten_with(0, 1) => "flatten(image, 0, 1)",
        x.unsqueeze(1).unsqueeze(0).squeeze(2) => "unsqueeze(x, 0)",
        v.expand([2, -1]) => "expand(v, [2, 4])",
        v.repeat([2, 3]) => "repeat(v, [2, 3])",
        image.permute([2, 0, 3, 1]) => "permute(image, [2, 0, 3, 1])",
        image.transpose(0, -1) => "transpose(image, 0, 3)",
        x.narrow(0, 1, 2) => "narrow(x, dim=0, start=1, length=2)",
        x.slice(0, 1, 4, 2) => "slice(x, dim=0, start=1, end=4, step=2)",
        x.select(1, -1) => "select(x, dim=1, index=3)",
        x.pad([1, 2]) => "pad(x, [1, 2])",
        x.pad_with([1, 2], 7) => "pad(x, [1, 2], value=7)",
        x.pad_mode([1, 2], PadMode::Reflect) => "pad(x, [1, 2], mode=\"reflect\")",
        x.pad_mode([1, 2], PadMode::Replicate) => "pad(x, [1, 2], mode=\"replicate\")",
        x.pad_mode([1, 2], PadMode::Circular) => "pad(x, [1, 2], mode=\"circular\")",
        x.tril(-1) => "tril(x, -1)",
        x.triu(1) => "triu(x, 1)",
        x.slice_scatter(p.narrow(0, 0, 2), 0, 1, 4, 2) => "slice_scatter(x, narrow(p, 0, 0, 2), dim=0, start=1, end=4, step=2)",
        x.select_scatter(v, 1, 2) => "select_scatter(x, v, dim=1, index=2)",
        Tensor::cat([x, p], 1) => "cat([x, p], 1)",
        Tensor::stack(x.unbind(1usize), 0) => "transpose(x, 0, 1)",
        x.split(3, 1)[1] => "narrow(x, 1, 3, 1)",
        x.split_sizes([1, 3], 0)[1] => "narrow(x, 0, 1, 3)",
        x.chunk(3, 1).pop().unwrap() => "narrow(x, 1, 2, 2)",
        i.embedding(x) => "embedding(i, x)",
        x.index_select(1, i) => "index_select(x, 1, i)",
        x.gather(0, i.unsqueeze(0)) => "gather(x, 0, unsqueeze(i, 0))",
        x.index_add(1, i, p) => "index_add(x, 1, i, p)",
        v.scatter_add(0, i, -v) => "scatter_add(v, 0, i, -v)",
        i.one_hot(5) => "one_hot(i, 5)",
    }
}

#[test]
fn creators() {
    same! { [x, p, ..],
        Tensor::zeros([2, 3]) => "zeros([2, 3])",
        Tensor::ones(()) => "ones([])",
        Tensor::full([2], 7, DType::F64) => "full([2], 7, dtype=f64)",
        x.full_like(2) => "full_like(x, 2)",
        Tensor::eye(3) => "eye(3)",
        Tensor::arange(3) => "arange(3)",
        Tensor::linspace(1.0, 2.0, 5) => "linspace(1, 2, 5)",
        Tensor::constant(&[1i64, 2]) => "arange(1, 3)",
        Tensor::rand([3]) => "rand([3])",
        Tensor::randn([3]) => "randn([3])",
        x.rand_like() => "rand_like(x)",
        x.randn_like() => "randn_like(x)",
        Tensor::randint(2, 90, [3]) => "randint(2, 90, [3])",
        p.multinomial(3, true) => "multinomial(p, 3, replacement=true)",
        x.dropout(0.3) => "dropout(x, 0.3)",
    }
}

#[test]
fn products_and_images() {
    let conv = || Conv::new().stride(2).padding(1);
    let pool = || Pool::new().stride(2).padding(1).ceil_mode(true);
    same! { [x, p, v, image, _],
        x.matmul(p) => "x @ p",
        x.unsqueeze(0).bmm(p.unsqueeze(0)) => "bmm(unsqueeze(x, 0), unsqueeze(p, 0))",
        x.linear(p, Some(v)) => "linear(x, p, v)",
        image.flatten(2).conv1d(x.unsqueeze(2), Some(v), conv()) => "conv1d(flatten(image, 2), unsqueeze(x, 2), v, 2, 1)",
        image.flatten(2).conv_transpose1d(x.unsqueeze(2), None, conv()) => "conv_transpose1d(flatten(image, 2), unsqueeze(x, 2), none, 2, 1)",
        image.conv2d(x.reshape([4, 1, 2, 2]), Some(v), conv().groups(4).dilation([1, 2])) => "conv2d(image, reshape(x, [4, 1, 2, 2]), v, 2, 1, [1, 2], 4)",
        image.conv_transpose2d(x.reshape([4, 1, 2, 2]), None, conv().output_padding(1)) => "conv_transpose2d(image, reshape(x, [4, 1, 2, 2]), none, 2, 1, 1)",
        x.scaled_dot_product_attention(p, -x, Attention::new().attn_mask(p).scale(0.3)) => "scaled_dot_product_attention(x, p, -x, p, scale=0.3)",
        image.max_pool2d(2) => "max_pool2d(image, 2)",
        image.max_pool2d_with(2, pool().dilation(2)) => "max_pool2d(image, 2, 2, 1, 2, true)",
        image.avg_pool2d([1, 2]) => "avg_pool2d(image, [1, 2])",
        image.avg_pool2d_with(3, pool().count_include_pad(false)) => "avg_pool2d(image, 3, 2, 1, true, false)",
        image.avg_pool2d_with(3, Pool::new().divisor_override(2)) => "avg_pool2d(image, 3, divisor_override=2)",
        image.adaptive_avg_pool2d([2, 3]) => "adaptive_avg_pool2d(image, [2, 3])",
        x.max_pool1d(3, pool()) => "max_pool1d(x, 3, 2, 1, ceil_mode=true)",
        x.avg_pool1d(2, Pool::new()) => "avg_pool1d(x, 2)",
        x.adaptive_avg_pool1d(3) => "adaptive_avg_pool1d(x, 3)",
        image.pixel_shuffle(2) => "pixel_shuffle(image, 2)",
        image.interpolate([3, 7]) => "interpolate(image, [3, 7])",
        image.interpolate_bilinear(7, true) => "interpolate(image, 7, mode=\"bilinear\", align_corners=true)",
    }
}

#[test]
fn norms_and_losses() {
    let sum = || Loss::new().reduction(Reduction::Sum);
    same! { [x, p, v, image, i],
        x.batch_norm(None, None, BatchNorm::new().weight(v).bias(-v).training(true).momentum(0.5).eps(0.1)) => "batch_norm(x, none, none, v, -v, true, 0.5, 0.1)",
        x.layer_norm([4], Norm::new().weight(v).bias(-v).eps(0.1)) => "layer_norm(x, [4], v, -v, 0.1)",
        x.rms_norm([4], Norm::new().weight(v)) => "rms_norm(x, [4], v)",
        image.group_norm(2, Norm::new().bias(v)) => "group_norm(image, 2, bias=v)",
        x.normalize(1.0, 0) => "normalize(x, p=1, dim=0)",
        x.mse_loss(p) => "mse_loss(x, p)",
        x.mse_loss_with(p, Loss::new().reduction(Reduction::None)) => "mse_loss(x, p, reduction=\"none\")",
        x.l1_loss(p) => "l1_loss(x, p)",
        x.l1_loss_with(p, sum()) => "l1_loss(x, p, reduction=\"sum\")",
        x.smooth_l1_loss(p) => "smooth_l1_loss(x, p)",
        x.smooth_l1_loss_with(p, Loss::new().beta(2.0)) => "smooth_l1_loss(x, p, beta=2)",
        x.huber_loss(p) => "huber_loss(x, p)",
        x.huber_loss_with(p, Loss::new().delta(2.0)) => "huber_loss(x, p, delta=2)",
        p.binary_cross_entropy(1.0 - p) => "binary_cross_entropy(p, 1 - p)",
        p.binary_cross_entropy_with(p, Loss::new().weight(v)) => "binary_cross_entropy(p, p, v)",
        x.binary_cross_entropy_with_logits(p) => "binary_cross_entropy_with_logits(x, p)",
        x.binary_cross_entropy_with_logits_with(p, Loss::new().pos_weight(v)) => "binary_cross_entropy_with_logits(x, p, pos_weight=v)",
        x.nll_loss(i) => "nll_loss(x, i)",
        x.nll_loss_with(i, sum().ignore_index(2)) => "nll_loss(x, i, ignore_index=2, reduction=\"sum\")",
        x.cross_entropy(i) => "cross_entropy(x, i)",
        x.cross_entropy_with(i, Loss::new().weight(v).label_smoothing(0.1)) => "cross_entropy(x, i, v, label_smoothing=0.1)",
    }
}
