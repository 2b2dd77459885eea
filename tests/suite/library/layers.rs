//! Each layer against the operations that define it, with PyTorch's names and initial values.

use graphc::nn::{self, Module};
use graphc::options::{Attention, Conv, Norm};
use graphc::{DType, Param, Program, Tensor};

use super::{assert_close, builder, evaluate, numbers};

#[track_caller]
fn check(step: impl Fn() -> [Tensor; 2] + Send) {
    let both = evaluate(move || step().into());
    assert_close(&both[0], &both[1]);
}

fn input(shape: &[usize]) -> Tensor {
    (Tensor::arange(shape.iter().product()).to(DType::F32) * 1.7).sin().reshape(shape)
}

fn dense(x: Tensor, weight: &Param, bias: Option<&Param>) -> Tensor {
    x.linear(weight.get(), bias.map(Param::get))
}

#[test]
fn variables_have_pytorchs_names_and_shapes() {
    let cases: [(&dyn Module, &str); 9] = [
        (&nn::Linear::new("a", 2, 3).no_bias(), "a.weight[3, 2]"),
        (&nn::Mlp::new("", [2, 3, 4]), "0.weight[3, 2] 0.bias[3] 2.weight[4, 3] 2.bias[4]"),
        (&nn::Conv2d::new("", 4, 6, [1, 3]).groups(2), "weight[6, 2, 1, 3] bias[6]"),
        (&nn::ConvTranspose2d::new("", 4, 6, 3).groups(2), "weight[4, 3, 3, 3] bias[6]"),
        (&nn::BatchNorm::new("", 2), "weight[2] bias[2] running_mean[2] running_var[2]"),
        (&nn::LayerNorm::new("", [2, 3]), "weight[2, 3] bias[2, 3]"),
        (&nn::Embedding::new("", 5, 2), "weight[5, 2]"),
        (&nn::LstmCell::new("", 3, 2), "weight_ih[8, 3] weight_hh[8, 2] bias_ih[8] bias_hh[8]"),
        (
            &nn::MultiheadAttention::new("", 4, 2),
            "in_proj_weight[12, 4] in_proj_bias[12] out_proj.weight[4, 4] out_proj.bias[4]",
        ),
    ];
    for (layer, expected) in cases {
        let params = layer.params().into_iter().map(|p| format!("{}{:?}", p.name(), p.shape()));
        let states = layer.states().into_iter().map(|s| format!("{}{:?}", s.name(), s.shape()));
        assert_eq!(params.chain(states).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn initial_weights_fill_pytorchs_range() {
    let cases = [
        (nn::Linear::new("linear", 100, 20).weight, 0.1),
        (nn::Conv2d::new("conv", 8, 20, 5).groups(2).weight, 0.1),
        (nn::ConvTranspose2d::new("transposed", 20, 4, 5).weight, 0.1),
        (nn::LstmCell::new("lstm", 20, 25).weight_ih, 0.2),
        (nn::MultiheadAttention::new("attention", 24, 2).in_proj_weight, 0.25),
    ];
    let mut model = builder().build().unwrap();
    for (weight, bound) in cases {
        let values = numbers(&model.get(&weight).unwrap().to_data());
        for sign in [-1.0, 1.0] {
            let extreme = values.iter().fold(0f64, |most, value| most.max(sign * value));
            assert!((0.98 * bound..=bound).contains(&extreme), "{}: {extreme}", weight.name());
        }
    }
}

#[test]
fn an_mlp_has_its_activation_between_layers_only() {
    let net = nn::Mlp::new("net", [3, 4, 2]).activation(|x| x.tanh()).with_dtype(DType::F64);
    check(|| {
        let x = input(&[5, 3]).to(DType::F64);
        let layer =
            |index: usize, x| dense(x, &net.layers[index].weight, net.layers[index].bias.as_ref());
        [net.forward(x), layer(1, layer(0, x).tanh())]
    });
}

#[test]
fn convolutions_pass_on_their_options() {
    let options = || Conv::new().stride(2).padding([1, 2]).dilation(2).groups(2);
    let conv = nn::Conv2d::new("conv", 2, 4, 2).stride(2).padding([1, 2]).dilation(2).groups(2);
    let back = nn::ConvTranspose2d::new("back", 4, 2, 2).stride(2).padding([1, 2]).dilation(2);
    let back = back.groups(2).output_padding(1).no_bias();
    check(|| {
        let x = input(&[1, 2, 5, 5]);
        let small = x.conv2d(conv.weight.get(), conv.bias.as_ref().map(Param::get), options());
        let large = small.conv_transpose2d(back.weight.get(), None, options().output_padding(1));
        [back.forward(conv.forward(x)), large]
    });
}

#[test]
fn batch_norm_uses_the_batch_in_training_and_its_running_statistics_in_evaluation() {
    let norm = nn::BatchNorm::new("norm", 3).momentum(1.0).eps(0.5);
    check(|| {
        let x = input(&[4, 3]);
        let found = [norm.forward(x), nn::eval(|| norm.forward(2.0 * x))];
        let normed =
            |y: Tensor, correction| (y - x.mean(0)) / (x.var_with(0, correction) + 0.5).sqrt();
        [Tensor::cat(found, 0), Tensor::cat([normed(x, 0), normed(2.0 * x, 1)], 0)]
    });
}

#[test]
fn layer_norm_and_embedding_are_their_operations() {
    let (table, norm) =
        (nn::Embedding::new("table", 5, 4), nn::LayerNorm::new("norm", [4]).eps(0.5).no_bias());
    check(|| {
        let indices = Tensor::constant(&[4i64, 0, 4]);
        let rows = table.weight.get().index_select(0, indices);
        [norm.forward(table.forward(indices)), rows.layer_norm([4], Norm::new().eps(0.5))]
    });
}

#[test]
fn dropout_keeps_the_mean_in_training_and_everything_in_evaluation() {
    let dropout = nn::Dropout::new(0.75);
    let found = evaluate(|| {
        let x = Tensor::ones([10_000]);
        let dropped = dropout.forward(x);
        vec![dropped.mean(..), dropped.amax(..), nn::eval(|| dropout.forward(x)).amin(..)]
    });
    let found: Vec<f64> = found.iter().flat_map(numbers).collect();
    assert!((found[0] - 1.0).abs() < 0.07, "four deviations: {found:?}");
    assert_eq!(found[1..], [4.0, 1.0]);
}

#[test]
fn an_lstm_cell_has_pytorchs_order_of_gates() {
    let lstm = nn::LstmCell::new("lstm", 3, 2);
    check(|| {
        let (x, hidden) = (input(&[4, 3]), input(&[4, 2]));
        let gates = dense(x, &lstm.weight_ih, Some(&lstm.bias_ih))
            + dense(hidden, &lstm.weight_hh, Some(&lstm.bias_hh));
        let [i, f, g, o] = [0, 2, 4, 6].map(|start| gates.narrow(1, start, 2));
        let cell = f.sigmoid() * -hidden + i.sigmoid() * g.tanh();
        let found = lstm.forward(x, (hidden, -hidden));
        [Tensor::cat([found.0, found.1], 1), Tensor::cat([o.sigmoid() * cell.tanh(), cell], 1)]
    });
}

#[test]
fn attention_treats_each_head_alone_with_the_same_or_other_keys() {
    let layer = nn::MultiheadAttention::new("attention", 4, 2).dropout(0.5);
    let by_hand = |query: Tensor, memory: Tensor, mask: Tensor| {
        let project = |x| dense(x, &layer.in_proj_weight, Some(&layer.in_proj_bias));
        let heads = [0, 2].map(|start| {
            let [q, k, v] = [(query, 0), (memory, 4), (memory, 8)]
                .map(|(x, at)| project(x).narrow(2, at + start, 2));
            (q.matmul(k.transpose(1, 2)) / 2f64.sqrt() + mask.log()).softmax(2).matmul(v)
        });
        layer.out_proj.forward(Tensor::cat(heads, 2))
    };
    check(|| {
        let (x, memory, causal) =
            (input(&[2, 3, 4]), input(&[2, 5, 4]), Attention::new().is_causal(true));
        let found =
            nn::eval(|| [layer.forward_with(x, x, x, causal), layer.forward(x, memory, memory)]);
        let expected =
            [by_hand(x, x, Tensor::ones([3, 3]).tril(0)), by_hand(x, memory, Tensor::ones([3, 5]))];
        [Tensor::cat(found, 0), Tensor::cat(expected, 0)]
    });
}

#[test]
fn a_loaded_program_is_a_layer_that_takes_other_shapes() {
    let text = "graphc 1\ninput x: f32[1]\nparam w: f32[] = constant(2)\noutput y = x * w";
    let layer = nn::Loaded::new("net", &Program::parse("layer.gir", text).unwrap()).unwrap();
    let [weight] = &layer.params()[..] else { panic!("it has one parameter") };
    assert_eq!(weight.name(), "net.w");
    check(|| {
        let y = layer.forward([input(&[3])])[0].sum(..);
        y.backward();
        [y, 2.0 * weight.grad()]
    });
}
