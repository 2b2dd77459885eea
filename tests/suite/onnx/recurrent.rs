//! Recurrent layers and `Scan`, against what onnxruntime recorded.

use graphc::onnx::Importer;
use graphc::{Model, Warnings};

/// `record_onnx.py` there wrote the model, and its inputs and outputs.
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recurrent");

#[test]
fn recurrent_layers_and_scan_become_scans_with_onnxruntimes_results() {
    let recorded = graphc::data::read_safetensors(format!("{FOLDER}/onnx.safetensors")).unwrap();
    let imported = Importer::new().read(format!("{FOLDER}/recurrent.onnx")).unwrap();
    let text = imported.program().to_string();
    assert_eq!(text.matches("end_scan(").count(), 9, "{text}");
    let mut model = Model::builder().warnings(Warnings::Deny);
    let step = model.load(imported.program());
    let mut model = model.build().unwrap();
    let inputs = ["x", "lengths"].map(|name| (name, recorded[name].view()));
    let outputs = model.run(step, &inputs[..]).unwrap();
    assert_eq!(outputs.iter().count() + inputs.len(), recorded.len());
    for (name, found) in outputs.iter() {
        let (found, wanted) = (found.to_array::<f64>(), recorded[name].view().to_array::<f64>());
        assert_eq!(found.shape(), wanted.shape(), "{name}");
        assert!((found - wanted).iter().all(|error| error.abs() < 1e-5), "{name}");
    }
}
