//! Runs that are stopped from outside.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{Ended, Folder, TRAINING};

/// Starts a run that would take years, and waits for its first checkpoint.
fn start(folder: &Folder, save_every: usize) -> Child {
    start_after("", folder, save_every)
}

/// The same, after a line of shell.
fn start_after(line: &str, folder: &Folder, save_every: usize) -> Child {
    let steps = 1u64 << 50;
    let run = format!("run step.gir --steps {steps} --checkpoint run --save-every {save_every}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{line}\nexec \"$0\" {run}"), env!("CARGO_BIN_EXE_graphc")]);
    let mut child = shell.current_dir(&folder.0).stderr(Stdio::piped()).spawn().unwrap();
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
    assert_eq!(folder.names(), ["run", "step.gir", "unbroken"]);
}

/// Sends the signals one after another, and waits for the run to end.
fn signal(folder: &Folder, child: Child, signals: &[&str]) -> Ended {
    let kills: Vec<_> = signals.iter().map(|name| format!("kill -{name} {}", child.id())).collect();
    folder.shell(&kills.join("; "));
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_signal_saves_the_step_that_was_reached() {
    // `timeout` sends its signal twice.
    for (signals, status) in [(&["INT"][..], 130), (&["TERM", "TERM"], 143)] {
        let folder = Folder::new(TRAINING);
        let ended = signal(&folder, start(&folder, 1000), signals);
        let advice = format!("after step {}; continue with --resume run", steps_saved(&folder));
        ended.expect(status, &advice);
        assert_resumes_exactly(&folder);
    }
}

#[test]
fn a_hangup_saves_too_unless_the_run_was_to_ignore_it() {
    let folder = Folder::new(TRAINING);
    // The tests may themselves be running under `nohup`, which a shell cannot undo.
    if folder.shell("kill -HUP $$").status.is_none() {
        signal(&folder, start(&folder, 1000), &["HUP"]).expect(129, "continue with --resume run");
    }
    let folder = Folder::new(TRAINING);
    let child = start_after("trap '' HUP", &folder, 100);
    folder.shell(&format!("kill -HUP {}", child.id())).expect(0, "");
    let enough = steps_saved(&folder) + 300;
    for _ in (0..6000).take_while(|_| steps_saved(&folder) < enough) {
        std::thread::sleep(Duration::from_millis(5));
    }
    signal(&folder, child, &["TERM"]).expect(143, "");
}

#[test]
fn the_next_save_removes_what_a_killed_one_left_and_nothing_else() {
    let folder = Folder::new(TRAINING);
    for name in [".graphc-killed.partial", ".graphc-in_use.partial", ".graphc-config"] {
        folder.write(name, "half");
    }
    let in_use = std::fs::File::open(folder.path(".graphc-in_use.partial")).unwrap();
    in_use.lock().unwrap();
    folder.output("run step.gir --checkpoint run");
    assert_eq!(folder.names(), [".graphc-config", ".graphc-in_use.partial", "run", "step.gir"]);
}

#[test]
fn a_save_that_finds_no_room_leaves_the_earlier_checkpoint_whole() {
    let folder = Folder::new(TRAINING);
    folder.output("run step.gir --steps 2 --checkpoint run");
    let earlier = folder.read("run");

    let limited = "trap '' XFSZ; ulimit -f 1; exec \"$0\" run step.gir --steps 4 --resume run";
    folder.shell(limited).expect(2, "cannot write run");
    assert!(folder.read("run") == earlier);
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 2, "no temporary file is left");
}
