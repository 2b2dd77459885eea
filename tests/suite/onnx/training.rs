//! An imported model as a module.

use graphc::nn::{self, Module};
use graphc::onnx::Importer;
use graphc::{Model, Tensor, View, optim};

use super::model::*;

fn network(norm_settings: &str) -> Onnx {
    opset(17)
        .input("x", FLOAT, "batch 2 3 3")
        .weight("conv.weight", &[2, 2, 2, 2])
        .weight("bn.weight", &[2])
        .weight("bn.bias", &[2])
        .weight("bn.running_mean", &[2])
        .floats("bn.running_var", &[2], &[0.5, 2.0])
        .number("factor", 3.0)
        .floats("mask", &[2], &[0.0, f32::MIN])
        .nodes(&format!(
            "c = Conv x conv.weight
            n = BatchNormalization c bn.weight bn.bias bn.running_mean bn.running_var; {norm_settings}
            m = Max n mask\n t = Mul m factor\n features = Flatten t\n y = Unheard features"
        ))
        .output("y")
}

fn body(model: &Onnx) -> nn::Loaded {
    model.import_with(Importer::new().dim("batch", 2).output("features")).unwrap().module("body")
}

#[test]
fn only_weights_become_parameters() {
    let body = body(&network(""));
    let (params, states) = (body.params(), body.states());
    let params: Vec<_> = params.iter().map(|param| param.name()).collect();
    let states: Vec<_> = states.iter().map(|state| state.name()).collect();
    assert_eq!(params, ["body.conv.weight", "body.bn.weight", "body.bn.bias"]);
    assert_eq!(states, ["body.bn.running_mean", "body.bn.running_var"]);
}

/// The variables of `body` after one step under a new head.
fn tuned(body: &nn::Loaded) -> Vec<f32> {
    let head = nn::Linear::new("head", 8, 3);
    let opt = optim::Sgd::new("opt", [body.params(), head.params()].concat()).lr(0.5);
    let mut model = Model::builder().threads(1);
    let train = model.step(|x: Tensor, labels: Tensor| {
        opt.zero_grad();
        head.forward(body.forward([x])[0]).cross_entropy(labels).backward();
        opt.step();
    });
    let mut model = model.build().unwrap();
    let before = model.get(&body.params()[0]).unwrap().to_data();
    model.run(train, (View::new(&wavy(36), &[2, 2, 3, 3]), &[2i64, 0])).unwrap();
    assert_ne!(model.get(&body.params()[0]).unwrap().to_data(), before);
    let mut after: Vec<_> =
        model.variables().filter(|(name, _)| name.starts_with("body")).collect();
    after.sort_by_key(|(name, _)| *name);
    after.iter().flat_map(|(_, view)| view.as_slice::<f32>()).copied().collect()
}

#[test]
fn a_step_of_fine_tuning_equals_that_of_the_network_written_out() {
    for (settings, is_training) in [("", false), ("training_mode=1 momentum=0.75", true)] {
        let imported = body(&network(settings));
        let importer = Importer::new().dim("batch", 2).output("features");
        let text = network("").import_with(importer).unwrap().program().to_string();
        let text = format!(
            "{}\nc = conv2d(x, conv.weight)
            n = batch_norm(c, bn.running_mean, bn.running_var, bn.weight, bn.bias, {is_training}, 0.25)
            output y = flatten(maximum(n, tensor([0, -inf])) * 3, 1)",
            text.split_once("\n\n").unwrap().0
        );
        let written = nn::Loaded::new("body", &graphc::Program::parse("", text).unwrap()).unwrap();
        let expected = tuned(&written);
        assert_close(&tuned(&imported), &expected);
    }
}

#[test]
fn weights_that_an_exporter_merged_are_variables_of_their_own() {
    let variables = |model: Onnx, nodes: &str| {
        let body = model.nodes(nodes).output("y").import().module("");
        let (params, states) = (body.params(), body.states());
        let params: Vec<_> = params.iter().map(|param| param.name().to_owned()).collect();
        (params, states.len())
    };
    let model =
        || opset(17).input("x", FLOAT, "2 2").weight("a.weight", &[2]).weight("a.bias", &[2]);
    let renamed =
        |model: Onnx| model.node(node("b.weight = Identity a.weight").bytes(3, "Identity_0"));
    let twice = "h = Mul x a.weight\n y = Mul h b.weight";
    assert_eq!(variables(renamed(model().made_by("pytorch")), twice).0, ["a.weight", "b.weight"]);
    assert_eq!(variables(renamed(model()), twice).0, ["a.weight"]);

    let norm = "y = BatchNormalization x a.weight a.bias a.bias a.weight";
    assert_eq!(variables(model(), norm), (vec!["a.weight".into(), "a.bias".into()], 2));
}
