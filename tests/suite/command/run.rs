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
    folder.write("long.npy", npy("|u1", "False", "(1, 3)", &[3, 4, 5]));
    folder.run("run step.gir").expect(1, "`x` has no initialiser");
    folder
        .run("run step.gir --data x=long.npy")
        .expect(1, "`x` is i64[2], but its data is i64[1, 3]");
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
    folder
        .run("run step.gir --resume run --out run --checkpoint other")
        .expect(2, "overwrite the checkpoint");
    folder.run("run step.gir --resume run --out out").expect(0, "at step 1");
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
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("{mark}{TRAINING}").encode_utf16().flat_map(bytes).collect()
    };
    let variants: [(&str, Vec<u8>); 13] = [
        ("CRLF", TRAINING.replace('\n', "\r\n").into()),
        ("a byte-order mark", format!("\u{feff}{TRAINING}").into()),
        ("little-endian UTF-16", utf16("\u{feff}", u16::to_le_bytes)),
        ("big-endian UTF-16", utf16("\u{feff}", u16::to_be_bytes)),
        ("little-endian UTF-16 with no mark", utf16("", u16::to_le_bytes)),
        ("big-endian UTF-16 with no mark", utf16("", u16::to_be_bytes)),
        ("carriage returns alone", TRAINING.replace('\n', "\r").into()),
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

#[test]
fn a_changed_learning_rate_is_warned_of_and_can_be_taken() {
    let program = |lr| {
        format!(
            "graphc 1\nparam w: f32[] = constant(0)\noptim opt = sgd([w], lr={lr})
            zero_grad(opt)\nbackward(w * -1)\nstep(opt)\noutput now = w"
        )
    };
    let folder = Folder::new(program(1));
    folder.output("run step.gir --checkpoint run");
    assert_eq!(folder.run("run step.gir --resume run --steps 2").expect(0, "").err, "");
    folder.write("step.gir", program(10));
    let warning = "the program has lr=10, but the checkpoint's `opt/lr`, 1, is used";
    assert_eq!(
        folder.run("run step.gir --resume run --steps 3").expect(0, warning).out,
        "now = 3.0\n"
    );
    folder.run("build step.gir --resume run --out dist").expect(0, warning);
    assert_eq!(folder.output("run step.gir --resume run --steps 4 --reset-lr"), "now = 13.0\n");
}

#[test]
fn a_step_that_fails_late_names_its_batch_and_saves_the_state_before_it() {
    let folder = Folder::new(
        "graphc 1\ninput at: i64[2]\nstate total: f32[] = constant(0)
        assign(total, total + sum(index_select(ones([3]), 0, at)))\noutput now = total",
    );
    folder.write("at.npy", npy("|u1", "False", "(6,)", &[0, 1, 2, 0, 1, 7]));
    let ended = folder.run("run step.gir --data at.npy --steps 9 --checkpoint run");
    let ended = ended.expect(1, "step 3 failed on batch 2 (at[4:6]): `index_select` at step.gir:4");
    ended.expect(1, "the state after step 2 is saved; continue with --resume run");
    let spare = "step.checkpoint1.safetensors";
    folder.run("run step.gir --data at.npy --steps 9").expect(1, spare);
    assert!(folder.read("run") == folder.read(spare));

    folder.write("at.npy", npy("|u1", "False", "(2,)", &[0, 1]));
    assert_eq!(folder.output("run step.gir --data at.npy --steps 9 --resume run"), "now = 18.0\n");
    folder.write("at.npy", npy("|u1", "False", "(2,)", &[0, 7]));
    folder.run("run step.gir --data at.npy --checkpoint first").expect(1, "step 1 failed: ");
    assert!(!folder.path("first").exists(), "a run that got nowhere has nothing to save");
}

#[test]
fn the_commands_that_time_a_step_make_up_the_inputs_that_it_lacks() {
    let folder = Folder::new(
        "graphc 1\ninput arg0: f32[4, 3]\ninput arg1: i64[4]
        output loss = cross_entropy(arg0, arg1)  # at src/main.rs:7 (in net)",
    );
    let note = "the values of `arg0`, `arg1` are made up";
    folder.run("bench step.gir --steps 1").expect(0, note);
    let profile = folder.run("profile step.gir").expect(0, note).out;
    assert!(profile.contains("step.gir:4 (in net, from src/main.rs:7)"), "{profile}");
    assert!(folder.output("report step.gir --out -").contains(r#""hasTimes":true"#));
}
