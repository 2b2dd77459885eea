//! The `graphc` command, run as a process.

mod data;
mod habits;
mod inspect;
#[cfg(unix)]
mod interrupt;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(unix)]
mod overwriting;
mod run;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use graphc::Data;
use tempfile::TempDir;

/// Has every kind of variable: parameters, running statistics, random and optimizer state.
const TRAINING: &str = include_str!("../../fixtures/version1/step.gir");

/// A folder of its own to run the command in. It starts with the file `step.gir`.
struct Folder(TempDir);

struct Ended {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Folder {
    fn new(program: impl AsRef<[u8]>) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("step.gir", program);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn tensors(&self, name: &str) -> BTreeMap<String, Data> {
        graphc::data::read_safetensors(self.path(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_graphc"));
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a line of shell, in which `$0` is the command.
    #[cfg(unix)]
    fn shell(&self, line: &str) -> Ended {
        let mut shell = Command::new("sh");
        shell.args(["-c", line, env!("CARGO_BIN_EXE_graphc")]).current_dir(&self.0);
        shell.output().unwrap().into()
    }

    /// The names in the folder, in order.
    #[cfg(unix)]
    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn run(&self, arguments: &str) -> Ended {
        Ended::of(&mut self.command(arguments), "")
    }

    /// What a command that must succeed prints.
    #[track_caller]
    fn output(&self, arguments: &str) -> String {
        self.run(arguments).expect(0, "").out
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.output(arguments)).unwrap()
    }
}

impl Ended {
    fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    fn expect(self, status: i32, message: &str) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.err);
        assert!(self.err.contains(message), "`{message}` is not in: {}", self.err);
        self
    }
}

impl From<std::process::Output> for Ended {
    fn from(output: std::process::Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), out, err }
    }
}
