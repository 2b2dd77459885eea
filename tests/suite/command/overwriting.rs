//! No command replaces its own input, or a file that it was not told to.

use std::fs;
use std::os::unix::fs::symlink;

use super::{Folder, TRAINING};

const DOUBLING: &str = "graphc 1\nparam w: f32[2] = constant(1)\noutput y = w * 2\n";
const TRIPLING: &str = "graphc 1\nparam w: f32[3] = constant(1)\noutput z = w * 3\n";

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

#[test]
fn an_input_survives_however_its_path_is_spelled() {
    let folder = Folder::new(DOUBLING);
    folder.output("run step.gir --out data --checkpoint run");
    folder.write("buffers.csv", "lower,upper,size\n0,1,4\n");
    fs::create_dir(folder.path("sub")).unwrap();
    for (command, input) in [
        ("run step.gir --out", "step.gir"),
        ("run step.gir --checkpoint", "step.gir"),
        ("run - < step.gir --out", "step.gir"),
        ("run step.gir --data data --out", "data"),
        ("run step.gir --data w=data --checkpoint", "data"),
        ("run step.gir --resume run --checkpoint new --out", "run"),
        ("report step.gir --out", "step.gir"),
        ("report step.gir --data data --out", "data"),
        ("pack buffers.csv --out", "buffers.csv"),
    ] {
        let before = folder.read(input);
        symlink(input, folder.path("link")).unwrap();
        fs::hard_link(folder.path(input), folder.path("twin")).unwrap();
        for path in [input, &format!("sub/../{input}"), &format!("$PWD/{input}"), "link", "twin"] {
            folder.shell(&format!(r#""$0" {command} {path}"#)).expect(2, "would overwrite");
        }
        assert!(folder.read(input) == before, "{command}");
        folder.shell("rm link twin");
    }
}

#[test]
fn two_outputs_that_do_not_exist_yet_may_not_be_one_file() {
    let folder = Folder::new(DOUBLING);
    fs::create_dir(folder.path("sub")).unwrap();
    symlink("../new", folder.path("sub/link")).unwrap();
    for out in ["sub/../new", "sub/link"] {
        folder
            .run(&format!("run step.gir --checkpoint new --out {out}"))
            .expect(2, "would overwrite");
    }
    folder.output("run step.gir --checkpoint /dev/null --out /dev/null");
    folder.output("run step.gir --out sub/link");
    assert!(folder.path("sub/link").is_symlink() && folder.tensors("new").contains_key("y"));
}

#[test]
fn starting_afresh_keeps_a_checkpoint_that_is_further_along() {
    let folder = Folder::new(TRAINING);
    let run = |options| folder.run(&format!("run step.gir --checkpoint run.safetensors {options}"));
    for options in ["--steps 3", "--steps 9", "--steps 9"] {
        assert_eq!(run(options).expect(0, "").err, "");
    }
    let far = folder.read("run.safetensors");
    run("--steps 9 --save-every 2 --seed 1").expect(0, "it is kept as run.step9.safetensors");
    run("--steps 1").expect(0, "it is kept as run.step9_2.safetensors");
    assert!(folder.read("run.step9.safetensors") == far);
    assert_eq!(folder.names().len(), 4);
}

#[test]
fn a_report_replaces_only_a_report_that_nobody_changed() {
    let folder = Folder::new(DOUBLING);
    let report = || folder.run("report step.gir --no-times");
    report().expect(0, "wrote step.html");
    folder.write("step.gir", TRIPLING);
    report().expect(0, "wrote step.html");
    for own in [text(&folder, "step.html") + "<p>My notes", "<p>My page".into()] {
        folder.write("step.html", &own);
        report().expect(0, "wrote step_2.html");
        assert_eq!(text(&folder, "step.html"), own);
    }
}

#[test]
fn a_build_replaces_its_own_files_and_leaves_an_edited_example() {
    let folder = Folder::new(DOUBLING);
    let example = || folder.json("build step.gir --out . --json")["example"].clone();
    example();
    let names = folder.names();
    folder.write("step.gir", TRIPLING);
    assert_eq!(example(), "./step_example.c");
    assert_eq!(folder.names(), names);
    assert!(text(&folder, "step_example.c").contains("outputs.z"));

    let edited = text(&folder, "step_example.c").replace("%g", "%f");
    folder.write("step_example.c", &edited);
    assert_eq!(example(), "./step_example.c");
    folder.write("step.gir", DOUBLING);
    assert_eq!(example(), "./step_example_2.c");
    assert_eq!(text(&folder, "step_example.c"), edited);
}

#[test]
fn a_build_writes_nothing_if_another_file_is_in_the_way() {
    for (name, is_built) in
        [("step.h", false), ("step.o", false), ("step.h", true), ("step.variables", true)]
    {
        let folder = Folder::new(DOUBLING);
        if is_built {
            folder.output("build step.gir --out .");
        }
        let own = [&fs::read(folder.path(name)).unwrap_or_default()[..], b"mine"].concat();
        folder.write(name, &own);
        folder.write("step.gir", TRIPLING);
        let names = folder.names();
        folder
            .run("build step.gir --out .")
            .expect(2, &format!("{name} is not as graphc wrote it"));
        assert!(folder.read(name) == own && folder.names() == names, "{name}");
    }
}

#[test]
fn a_build_over_one_by_the_first_release_keeps_what_differs() {
    let folder = Folder::new(DOUBLING);
    folder.output("build step.gir --out .");
    folder.write("step.h", text(&folder, "step.h").split_once("\n/* graphc-seal").unwrap().0);
    folder.write("step.variables", "trained");
    folder.run("build step.gir --out .").expect(0, "kept as ./step.old.variables");
    assert_eq!(text(&folder, "step.old.variables"), "trained");
    assert_eq!(folder.names().iter().filter(|name| name.contains(".old.")).count(), 1);
}

#[test]
fn a_run_whose_result_has_nowhere_to_go_is_refused_or_saved_elsewhere() {
    let folder = Folder::new(TRAINING);
    symlink("absent/out", folder.path("link")).unwrap();
    for out in ["link", "absent/"] {
        folder
            .run(&format!("run step.gir --steps 1000000000 --out {out}"))
            .expect(2, "cannot write");
    }
    if cfg!(target_os = "linux") {
        let spare = "step.checkpoint1.safetensors";
        folder.run("run step.gir --steps 3 --out /dev/full").expect(2, spare);
        assert_eq!(folder.json(&format!("run step.gir --resume {spare} --json"))["steps"], 3);
    }
}
