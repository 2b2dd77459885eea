//! `graphc import`.

use std::fs;
use std::path::Path;
use std::process::Command;

use graphc::View;
use graphc::data::{read_safetensors, write_safetensors};

use super::model::*;

/// The exit status, and all that was printed.
fn graphc(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphc"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let model = opset(18).input("input", FLOAT, "batch ?").floats("fc.weight", &[1, 2], &[1., 10.]);
    model.nodes("output = Gemm input fc.weight; transB=1").output("output").write(folder.path());
    folder
}

#[test]
fn an_imported_program_runs_with_the_weights_beside_it() {
    let folder = folder();
    let folder = folder.path();
    let (status, said) =
        graphc(folder, "import model.onnx --dim batch=2 --dim input:1=2 --out net.gir");
    assert!(status == 0 && said.contains("output output: f32[2, 1]"), "{said}");
    let input = View::new(&[1f32, 2., 3., 4.], &[2, 2]);
    write_safetensors(folder.join("in"), [("input", input)]).unwrap();
    for command in ["run net.gir --out out", "bench net.gir --steps 1"] {
        let (status, said) = graphc(folder, &format!("{command} --data net.safetensors --data in"));
        assert_eq!(status, 0, "{said}");
    }
    assert_close(
        read_safetensors(folder.join("out")).unwrap()["output"].view().as_slice(),
        &[21., 43.],
    );
}

#[test]
fn a_failed_import_names_its_cause_and_writes_nothing() {
    let folder = folder();
    for (arguments, expected, cause) in [
        ("model.onnx", 2, "give a size for `batch`, `input:1`"),
        ("model.onnx --dim bach=2", 2, "no symbolic dimension `bach`; it has `batch`"),
        ("model.onnx --dim batch=2 --dim input:1=2 --output outptu", 2, "did you mean `output`"),
        ("model.onnx --dim batch=2 --dim input:1=3", 1, "the `Gemm` node `output`"),
        ("lost.onnx", 2, "cannot read lost.onnx"),
    ] {
        let (status, said) = graphc(folder.path(), &format!("import {arguments} --out net.gir"));
        assert!(status == expected && said.contains(cause), "{arguments}: {status}, {said}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn names_are_kept_where_gir_allows_them() {
    let names = ["a:b", "a_b", "/layer.0/Add", "inf", "7", "x\n# y", "état"];
    let model = names.iter().fold(opset(18), |model, name| model.input(name, FLOAT, "1"));
    let imported = model.output("inf").import();
    let found: Vec<_> = imported.program().inputs().map(|(name, _)| name).collect();
    assert_eq!(found, ["a_b_1", "a_b", "layer.0.Add", "_inf", "_7", "x_y", "_état"]);
}

#[test]
fn a_model_that_may_mean_something_else_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let said = |version, name: &str| {
        let norm = node("y = BatchNormalization x w w w w").bytes(3, name);
        opset(version)
            .input("x", FLOAT, "2 2")
            .weight("w", &[2])
            .node(norm)
            .output("y")
            .write(folder.path());
        let (status, said) =
            graphc(folder.path(), &format!("import model.onnx --out {name}{version}.gir"));
        assert_eq!(status, 0, "{said}");
        said
    };
    assert!(!said(20, "norm").contains("warning"));
    assert!(said(99, "norm").contains("warning: model.onnx: it uses opset 99"));
    assert!(
        said(20, "node__native_batch_norm_legit_functional").contains("exported in training mode")
    );
}

#[test]
fn an_error_in_a_run_quotes_the_node() {
    let nodes = "index = Cast x; to=7\n y = Gather x index";
    let imported = opset(18).input("x", FLOAT, "1").nodes(nodes).output("y").import();
    let mut model = graphc::Model::builder();
    let step = model.load(imported.program());
    let mut model = model.build().unwrap();
    let said = model.run(step, &[("x", View::new(&[5f32], &[1]))]).unwrap_err().to_string();
    assert!(said.contains("y = Gather(x, index)"), "{said}");
}

const IMPORT: &str = "import model.onnx --dim batch=2 --dim input:1=2 --out net.gir";

#[test]
fn an_import_replaces_only_the_weights_that_an_import_wrote() {
    let folder = folder();
    let (folder, weights) = (folder.path(), folder.path().join("net.safetensors"));
    let trained = || write_safetensors(&weights, [("fc.weight", View::new(&[5f32, 6.], &[1, 2]))]);
    let is_refused = || {
        let before = fs::read(&weights).unwrap();
        let (status, said) = graphc(folder, IMPORT);
        assert!(status == 2 && said.contains("--weights"), "{said}");
        assert_eq!(fs::read(&weights).unwrap(), before);
    };
    trained().unwrap();
    is_refused();
    assert_eq!(graphc(folder, &format!("{IMPORT} --weights other")).0, 0);
    assert_eq!(graphc(folder, &format!("{IMPORT} --weights ./model.onnx")).0, 2);
    assert_eq!(graphc(folder, &format!("{IMPORT} --weights net.gir")).0, 2);

    fs::remove_file(&weights).unwrap();
    assert_eq!(graphc(folder, IMPORT).0, 0);
    let model = opset(18).input("input", FLOAT, "batch ?").floats("fc.weight", &[1, 2], &[3., 4.]);
    model.nodes("output = Gemm input fc.weight; transB=1").output("output").write(folder);
    assert_eq!(graphc(folder, IMPORT).0, 0);
    assert_eq!(read_safetensors(&weights).unwrap()["fc.weight"].view().as_slice::<f32>(), [3., 4.]);
    trained().unwrap();
    is_refused();

    // The first release wrote no seals, so what it may have written is kept and not refused.
    let text = fs::read_to_string(folder.join("net.gir")).unwrap();
    fs::write(folder.join("net.gir"), text.split_once("# weights").unwrap().0).unwrap();
    assert_eq!(graphc(folder, IMPORT).0, 0);
    let kept = read_safetensors(folder.join("net.old.safetensors")).unwrap();
    assert_eq!(kept["fc.weight"].view().as_slice::<f32>(), [5., 6.]);

    #[cfg(unix)]
    {
        fs::remove_file(&weights).unwrap();
        std::os::unix::fs::symlink("other", &weights).unwrap();
        is_refused();
    }
}
