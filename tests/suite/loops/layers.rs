//! The recurrent layers, against what PyTorch recorded.

use graphc::nn::{Gru, Lstm};
use graphc::{Model, Tensor};

/// `record.py` beside it says how it was made.
const RECORDED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recurrent/answers.safetensors");

#[test]
fn lstm_and_gru_load_pytorchs_weights_and_give_its_values_and_gradients() {
    let recorded = graphc::data::read_safetensors(RECORDED).unwrap();
    let lstm = Lstm::new("lstm", 3, 8).num_layers(2).bidirectional();
    let gru = Gru::new("gru", 16, 4).num_layers(2).no_bias().batch_first();
    let params = [lstm.params(), gru.params()].concat();
    let mut model = Model::builder();
    let step = model.step(|x: Tensor, first: Tensor| {
        let (middle, (hidden, cell)) = lstm.forward(x, None);
        let (output, last) = gru.forward(middle.transpose(0, 1), Some(first));
        let results = vec![output, hidden, cell, last];
        let loss = results.iter().fold(Tensor::zeros(()), |sum, part| sum + part.sin().sum(..));
        [results, loss.grad(params.iter().map(|param| param.get()).collect::<Vec<_>>())].concat()
    });
    let mut model = model.build().unwrap();
    let types = (recorded["x"].view().ty(), recorded["first"].view().ty());
    model.compile(step, types).unwrap();
    for param in &params {
        model.set(param.name(), &recorded[param.name()]).unwrap();
    }
    let results = model.run(step, (&recorded["x"], &recorded["first"])).unwrap();
    let gradients = params.iter().map(|param| format!("{}.grad", param.name()));
    let names = ["output", "hidden", "cell", "last"].map(String::from).into_iter().chain(gradients);
    assert_eq!(2 * params.len() + 6, recorded.len());
    for (name, (_, found)) in names.zip(results.iter()) {
        let (found, wanted) = (found.to_array::<f64>(), recorded[&name].view().to_array::<f64>());
        assert_eq!(found.shape(), wanted.shape(), "{name}");
        assert!((found - wanted).iter().all(|error| error.abs() < 2e-5), "{name}");
    }
}
