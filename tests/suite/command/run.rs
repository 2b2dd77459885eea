//! `graphc run`: its data, its results and its checkpoints.

use graphc::View;
use graphc::data::write_safetensors;
use serde_json::json;

use super::{Folder, TRAINING};
use crate::support::npy;

const SUMMING: &str = "graphc 1
input x: i64[2]
state total: i64[] = constant(0)
doubled = x * 2
assign(total, total + sum(doubled))
output now = total
";

#[test]
fn batches_are_used_in_rotation_and_variables_take_given_values() {
    let folder = Folder::new(SUMMING);
    let given =
        [("x", View::new(&[1i64, 2, 10, 20], &[2, 2])), ("total", View::new(&[1000i64], &[]))];
    write_safetensors(folder.path("data.safetensors"), given).unwrap();
    let printed =
        folder.output("run step.gir --data data.safetensors --steps 3 --out out.safetensors");
    assert_eq!(printed, "now = 1072\n");
    let written = folder.tensors("out.safetensors");
    assert_eq!(written.keys().collect::<Vec<_>>(), ["now", "total"]);
    assert_eq!(written["total"].view().scalar::<i64>(), 1072);
}

#[test]
fn npy_files_are_named_by_their_stem_or_by_a_prefix() {
    let folder = Folder::new(SUMMING);
    folder.write("x.npy", npy("|u1", "False", "(2,)", &[3, 4]));
    folder.write("start.npy", npy("|i1", "False", "()", &[100]));
    let printed = folder.json("run step.gir --data x.npy --data total=start.npy --json");
    assert_eq!(printed, json!({ "steps": 1, "outputs": { "now": 114 } }));
    let watched = folder.output("run step.gir --data x.npy --watch doubled");
    assert!(watched.contains("doubled = i64[2] [6, 8]"), "{watched}");
}

#[test]
fn wrong_data_is_named() {
    let folder = Folder::new(SUMMING);
    folder.write("x.npy", npy("|u1", "False", "(2,)", &[3, 4]));
    folder.write("long.npy", npy("|u1", "False", "(3,)", &[3, 4, 5]));
    folder.run("run step.gir").expect(1, "`x` has no initialiser");
    folder.run("run step.gir --data x=long.npy").expect(1, "`x` is i64[2], but its data is i64[3]");
    folder.run("run step.gir --data step.gir").expect(1, "not a valid safetensors file");
    folder.run("run step.gir --data absent.npy").expect(2, "cannot read absent.npy");
    folder.run("run step.gir --data x.npy --data totl=x.npy").expect(0, "did you mean `total`");
    folder.run("run step.gir --data x.npy --watch dubled").expect(2, "did you mean `doubled`");
    folder.run("run step.gir --data x.npy --out absent/out").expect(2, "there is no folder absent");
}

#[test]
fn results_never_overwrite_the_checkpoint() {
    let folder = Folder::new(TRAINING);
    folder.run("run step.gir --checkpoint run --out ./run").expect(2, "overwrite the checkpoint");
    folder.output("run step.gir --checkpoint run");
    folder.run("run step.gir --resume run --out run").expect(2, "overwrite the checkpoint");
    folder.run("run step.gir --resume run --out run --checkpoint other").expect(0, "at step 1");
}

#[test]
fn the_commands_that_time_a_step_take_data() {
    let folder = Folder::new(SUMMING);
    folder.write("x.npy", npy("|u1", "False", "(2, 2)", &[3, 4, 5, 6]));
    assert!(folder.json("profile step.gir --data x.npy --json")["kernels"][0]["ms"].is_f64());
    assert!(folder.output("report step.gir --data x.npy --out -").contains(r#""hasTimes":true"#));
}

#[test]
fn stopping_at_nan_names_the_line() {
    let folder =
        Folder::new("graphc 1\ninput x: f32[2] = constant(-1)\ny = log(x)\noutput z = sum(y)");
    assert_eq!(folder.json("run step.gir --json")["outputs"]["z"], "NaN");
    folder.run("run step.gir --stop-at-nan").expect(1, "`log` at step.gir:3");
}

#[test]
fn the_seed_decides_the_result() {
    let folder = Folder::new(TRAINING);
    let [first, again, other] =
        [1, 1, 2].map(|seed| folder.output(&format!("run step.gir --steps 3 --seed {seed}")));
    assert!(first == again && first != other);
}

#[test]
fn a_checkpoint_of_version_1_continues_as_it_did() {
    let folder = Folder::new(TRAINING);
    folder.write("run", include_bytes!("../../fixtures/version1/after_5_steps.safetensors"));
    folder.write("then", include_bytes!("../../fixtures/version1/after_8_steps.safetensors"));
    assert_eq!(folder.json("run step.gir --resume run --steps 8 --json")["steps"], 8);

    // Other vector widths sum in other orders, so the last bits may differ.
    let found = folder.tensors("run");
    for (name, expected) in folder.tensors("then") {
        let [found, expected] =
            [&found[&name], &expected].map(|data| data.view().to_array::<f64>());
        assert!(
            (&found - &expected).iter().all(|error| error.abs() < 1e-5),
            "{name}: {found} {expected}"
        );
    }
}

#[test]
fn text_from_any_editor_gives_the_same_result() {
    let folder = Folder::new(TRAINING);
    folder.output("run step.gir --steps 2 --out clean");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{TRAINING}").encode_utf16().flat_map(bytes).collect()
    };
    let variants: [(&str, Vec<u8>); 10] = [
        ("CRLF", TRAINING.replace('\n', "\r\n").into()),
        ("a byte-order mark", format!("\u{feff}{TRAINING}").into()),
        ("little-endian UTF-16", utf16(u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(u16::to_be_bytes)),
        ("tabs", TRAINING.replace(' ', "\t").into()),
        ("indentation", format!("  {}", TRAINING.replace('\n', "\n    ")).into()),
        (
            "trailing commas",
            TRAINING.replace(')', ",)").replace(']', ",]").replace("[,]", "[]").into(),
        ),
        ("Python's True", TRAINING.replace("true", "True").into()),
        ("comments above the header", format!("# A step.\n\n{TRAINING}").into()),
        ("no final newline", TRAINING.trim_end().into()),
    ];
    for (what, text) in variants {
        folder.write("step.gir", text);
        folder.output("run step.gir --steps 2 --out variant");
        assert!(folder.read("variant") == folder.read("clean"), "{what}");
    }
}
