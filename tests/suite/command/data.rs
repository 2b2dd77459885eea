//! The files that `--data` takes, and what it says of the others.

use super::Folder;
use crate::support::{npy, npz, safetensors};

const ECHO: &str = "graphc 1
input x: f32[2]
input y: i64[2] = constant(0)
output x = x
output y = y
";

fn bytes(numbers: &[u8]) -> Vec<u8> {
    npy("|u1", "False", &format!("({},)", numbers.len()), numbers)
}

#[test]
fn an_archive_is_read_whatever_else_it_holds() {
    let folder = Folder::new(ECHO);
    let arrays = [
        ("x", npy(">f8", "False", "(2,)", [0.5, 1e-60].map(f64::to_be_bytes).as_flattened())),
        ("y", npy("<u8", "False", "(2,)", [3, u64::MAX / 2].map(u64::to_le_bytes).as_flattened())),
        ("notes", npy("|O", "False", "()", b"a pickle")),
    ];
    for is_compressed in [false, true] {
        folder.write("data.npz", npz(is_compressed, &arrays));
        let ended =
            folder.run("run step.gir --data data.npz").expect(0, "does not declare `notes`");
        assert_eq!(ended.out, "x = f32[2] [0.5, 0.0]\ny = i64[2] [3, 9223372036854775807]\n");
    }
    folder.run("run step.gir --data x=data.npz").expect(2, "data.npz holds 3");
    folder.write("one.npz", npz(true, &[("arr_0", bytes(&[4, 5]))]));
    assert!(folder.output("run step.gir --data x=one.npz").starts_with("x = f32[2] [4.0, 5.0]"));
}

#[test]
fn a_number_that_would_not_survive_is_refused() {
    let folder = Folder::new(ECHO);
    folder.write("x.npy", bytes(&[1, 2]));
    folder.write("huge.npy", npy("<u8", "False", "(2,)", &[255; 16]));
    folder.write(
        "far.npy",
        npy("<f8", "False", "(2,)", [1e300; 2].map(f64::to_le_bytes).as_flattened()),
    );
    let run = |data| folder.run(&format!("run step.gir --data x.npy --data {data}"));
    run("y=huge.npy").expect(1, "it holds 18446744073709551615, which does not fit in i64");
    run("x=far.npy").expect(1, "it holds 1e300, which does not fit in f32");
    run("y=far.npy").expect(1, "`y` is i64[2], but its data is f64[2]: save it as i64");
    run("x=huge.npy").expect(0, "");
}

#[test]
fn a_tensor_of_an_unknown_type_matters_only_if_it_is_used() {
    let folder = Folder::new(ECHO);
    for (name, status, words) in [
        ("spare", 0, "does not declare `spare`"),
        ("y", 1, "`y` in data: Q3 elements are not supported"),
    ] {
        let header = format!(
            r#"{{"{name}":{{"dtype":"Q3","shape":[2],"data_offsets":[0,1]}},
            "x":{{"dtype":"I8","shape":[2],"data_offsets":[1,3]}}}}"#
        );
        folder.write("data", safetensors(&header, &[0, 1, 2]));
        folder.run("run step.gir --data data").expect(status, words);
    }
}

#[test]
fn tied_weights_fill_both_names() {
    let folder = Folder::new(
        "graphc 1\nparam a: f32[] = constant(0)\nparam b: f32[] = constant(0)\noutput sum = a + b",
    );
    let header = r#"{"__metadata__":{"format":"pt","b":"a"},
        "a":{"dtype":"F64","shape":[],"data_offsets":[0,8]}}"#;
    folder.write("tied", safetensors(header, &3f64.to_le_bytes()));
    let ended = folder.run("run step.gir --data tied").expect(0, "");
    assert_eq!((&*ended.out, &*ended.err), ("sum = 6.0\n", ""));
}

#[test]
fn rows_are_cut_into_batches() {
    let folder = Folder::new(ECHO);
    let run =
        |steps| folder.run(&format!("run step.gir --data x.npy --data y.npy --steps {steps}"));
    folder.write("x.npy", bytes(&[1, 2, 3, 4]));
    folder.write("y.npy", npy("|u1", "False", "(2, 2)", &[5, 6, 7, 8]));
    let ended = run(2).expect(0, "");
    assert_eq!((&*ended.out, &*ended.err), ("x = f32[2] [3.0, 4.0]\ny = i64[2] [7, 8]\n", ""));

    folder.write("x.npy", bytes(&[1, 2, 3, 4, 5]));
    let ended = run(3).expect(0, "`x` has 5 rows, and batches of 2 leave out the last 1");
    assert_eq!(ended.out, "x = f32[2] [1.0, 2.0]\ny = i64[2] [5, 6]\n");
    folder.write("x.npy", bytes(&[1, 2, 3, 4, 5, 6]));
    run(1).expect(0, "different numbers of batches, 3 in `x` and 2 in `y`");
    folder.write("x.npy", bytes(&[1]));
    run(1).expect(1, "`x` is f32[2], but its data is i64[1]");
}

#[test]
#[cfg(unix)]
fn data_may_come_through_a_pipe() {
    let folder = Folder::new(ECHO);
    folder.write("data", npz(true, &[("x", bytes(&[1, 2]))]));
    let ended = folder.shell(r#"cat data | "$0" run step.gir --data /dev/stdin"#).expect(0, "");
    assert!(ended.out.starts_with("x = f32[2] [1.0, 2.0]"));
}

#[test]
fn a_file_of_another_kind_is_named_with_its_cure() {
    let folder = Folder::new(ECHO);
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
    let files: [(&str, &[u8], &str); 9] = [
        ("x.pt", &npz(false, &[("x/data.pkl", vec![])])[..60], "a PyTorch file"),
        ("old.pth", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "safetensors.torch.save_file"),
        ("x.csv", b"\xef\xbb\xbfa,b\r\n1,2\r\n", "numpy.loadtxt"),
        ("x.txt", b"\xff\xfe1\0\t\x002\0", "numpy.loadtxt"),
        ("model.safetensors", pointer, "git lfs pull"),
        ("x.npy", pointer, "git lfs pull"),
        ("x.npz", pointer, "git lfs pull"),
        ("x.npy.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "gunzip"),
        ("nothing", b"", "it is empty"),
    ];
    for (name, bytes, words) in files {
        folder.write(name, bytes);
        for option in ["--data ", "--data x=", "--resume "] {
            folder.run(&format!("run step.gir {option}{name}")).expect(1, words);
        }
    }
    folder.write("model.onnx", pointer);
    folder.run("import model.onnx --out model.gir").expect(1, "git lfs pull");
}
