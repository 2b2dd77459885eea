//! Runs that are stopped from outside.

use std::process::{Child, Command};
use std::time::Duration;

use super::{Ended, Folder, TRAINING};

/// Starts a run that would take years, and waits for its first checkpoint.
fn start(folder: &Folder, save_every: usize) -> Child {
    let arguments =
        format!("run step.gir --steps {} --checkpoint run --save-every {save_every}", 1u64 << 50);
    let mut child = folder.command(&arguments).spawn().unwrap();
    while !folder.path("run").exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended by itself");
        std::thread::sleep(Duration::from_millis(5));
    }
    child
}

fn steps_saved(folder: &Folder) -> usize {
    folder.tensors("run")["seen"].view().scalar::<i64>() as usize / 8
}

fn assert_resumes_exactly(folder: &Folder) {
    let steps = steps_saved(folder) + 20;
    let resumed = folder.output(&format!("run step.gir --steps {steps} --resume run"));
    let unbroken = folder.output(&format!("run step.gir --steps {steps} --checkpoint unbroken"));
    assert_eq!(resumed, unbroken);
    assert!(folder.read("run") == folder.read("unbroken"));
}

#[test]
fn a_killed_and_resumed_run_equals_an_unbroken_one() {
    let folder = Folder::new(TRAINING);
    // Saving this often, it is most likely killed in the middle of a save.
    let mut child = start(&folder, 3);
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    assert_resumes_exactly(&folder);
}

#[test]
fn ctrl_c_saves_the_step_that_was_reached() {
    let folder = Folder::new(TRAINING);
    let child = start(&folder, 1000);
    let signal = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    let ended = Ended::from(child.wait_with_output().unwrap());
    ended.expect(130, &format!("after step {}; continue with --resume run", steps_saved(&folder)));
    assert_resumes_exactly(&folder);
}

#[test]
fn a_save_that_finds_no_room_leaves_the_earlier_checkpoint_whole() {
    let folder = Folder::new(TRAINING);
    folder.output("run step.gir --steps 2 --checkpoint run");
    let earlier = folder.read("run");

    let limited = "trap '' XFSZ; ulimit -f 1; exec \"$0\" run step.gir --steps 4 --resume run";
    let mut shell = Command::new("sh");
    shell.args(["-c", limited, env!("CARGO_BIN_EXE_graphc")]).current_dir(&folder.0);
    Ended::from(shell.output().unwrap()).expect(2, "cannot write run");
    assert!(folder.read("run") == earlier);
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 2, "no temporary file is left");
}
