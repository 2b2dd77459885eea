//! `#[derive(Module)]`.

use graphc::nn::{self, Module};
use graphc::{Init, Param, Tensor};

#[derive(Module)]
struct Net<Body, Tag> {
    name: String,
    widths: Vec<usize>,
    body: Body,
    blocks: Vec<(nn::Linear, nn::BatchNorm)>,
    head: Head,
    children: Vec<Net<Body, Tag>>,
    #[module(skip)]
    _activation: (fn(Tensor) -> Tensor, Tag),
    #[module(skip)]
    _target: nn::Linear,
}

#[derive(Module)]
enum Head {
    Tied(Param, f64),
    Own { layer: nn::Linear },
    None,
}

#[derive(Module)]
struct Unit;

#[test]
fn a_derived_module_lists_its_fields_in_order() {
    let weight = Param::new("weight", [1], Init::constant(0.0));
    let net = |name: &str, head, children| Net {
        name: name.into(),
        widths: vec![1],
        body: weight.clone(),
        blocks: vec![(nn::Linear::new(name, 1, 1).no_bias(), nn::BatchNorm::new("norm", 1))],
        head,
        children,
        _activation: (Tensor::relu, ()),
        _target: nn::Linear::new("target", 1, 1),
    };
    let own = Head::Own { layer: nn::Linear::new("head", 1, 1).no_bias() };
    let children = vec![net("b", own, vec![]), net("c", Head::None, vec![])];
    let net = net("a", Head::Tied(weight.clone(), 0.5), children);
    let names: Vec<_> = net.params().iter().map(|param| param.name().to_owned()).collect();
    assert_eq!(
        names,
        ["weight", "a.weight", "norm.weight", "norm.bias", "b.weight", "head.weight", "c.weight"]
    );
    assert_eq!(net.states()[0].name(), "norm.running_mean");
    assert!(Unit.params().is_empty());
}
