//! Weights in other files.

use std::fs;
use std::path::Path;

use graphc::onnx::Importer;

use super::model::*;

fn model(properties: &[(&str, &str)]) -> Onnx {
    let weight =
        properties.iter().fold(tensor("w", FLOAT, &[2]).int(14, 1), |weight, (key, value)| {
            weight.bytes(13, message().bytes(1, key).bytes(2, value).0)
        });
    opset(18).stored(weight).output("w")
}

/// Has `outside.bin`, and `model/data/inside.bin`.
fn folders() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let bytes = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    fs::create_dir_all(root.path().join("model/data")).unwrap();
    fs::write(root.path().join("model/data/inside.bin"), &bytes).unwrap();
    fs::write(root.path().join("outside.bin"), &bytes).unwrap();
    root
}

#[track_caller]
fn assert_refused(root: &Path, properties: &[(&str, &str)], cause: &str) {
    let error = Importer::new().read(model(properties).write(&root.join("model"))).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_tensor_is_read_from_its_offset() {
    let root = folders();
    let model = model(&[("location", "data/inside.bin"), ("offset", "4"), ("length", "8")]);
    let imported = Importer::new().read(model.write(&root.path().join("model"))).unwrap();
    assert_close(&run(&imported, &[]), &[2.0, 3.0]);
}

#[test]
fn a_path_cannot_leave_the_folder() {
    let root = folders();
    let absolute = root.path().join("outside.bin");
    for location in ["../outside.bin", "data/../../outside.bin", absolute.to_str().unwrap()] {
        assert_refused(root.path(), &[("location", location)], "outside the model's folder");
    }
}

#[test]
fn a_range_must_lie_in_a_regular_file() {
    let (root, file) = (folders(), ("location", "data/inside.bin"));
    assert_refused(root.path(), &[file, ("offset", "8")], "beyond the end");
    assert_refused(root.path(), &[file, ("offset", "18446744073709551615")], "beyond the end");
    assert_refused(root.path(), &[file, ("offset", "-4")], "its offset is not a size");
    assert_refused(root.path(), &[file, ("length", "12")], "needs 8 bytes");
    assert_refused(root.path(), &[("location", "data")], "not a regular file");
    assert_refused(root.path(), &[("location", "lost.bin")], "cannot read `lost.bin`");
}

#[cfg(unix)]
#[test]
fn a_link_cannot_leave_the_folder_unless_the_model_goes_with_it() {
    use std::os::unix::fs::symlink;

    let root = folders();
    let folder = root.path().join("model");
    symlink("../outside.bin", folder.join("link.bin")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    for location in ["link.bin", "up/outside.bin"] {
        assert_refused(root.path(), &[("location", location)], "outside the model's folder");
    }
    symlink(model(&[("location", "link.bin")]).write(root.path()), folder.join("cached.onnx"))
        .unwrap();
    assert_close(
        &run(&Importer::new().read(folder.join("cached.onnx")).unwrap(), &[]),
        &[1.0, 2.0],
    );
}
