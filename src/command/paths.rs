//! The files that a command is told to read and to write, checked before any work is done.

use std::path::{Path, PathBuf};

use same_file::Handle;

use super::data::Files;
use super::failure::{Failure, Outcome};
use super::options::Input;
use crate::files::{is_same_file, resolve};

/// The files that must survive the command, each with what a message calls it.
pub struct Kept {
    files: Vec<(&'static str, PathBuf)>,
    /// Standard input may be a file too.
    reads_stdin: bool,
}

impl Kept {
    pub fn input(input: &Input) -> Self {
        let file = (!input.is_stdin()).then(|| ("the input", input.file.clone()));
        Self { files: file.into_iter().collect(), reads_stdin: input.is_stdin() }
    }

    pub fn and_data(mut self, data: &Files) -> Self {
        self.files.extend(data.paths().map(|path| ("the data", path.to_owned())));
        self
    }

    pub fn and(mut self, what: &'static str, path: Option<&PathBuf>) -> Self {
        self.files.extend(path.map(|path| (what, path.clone())));
        self
    }

    /// Refuses an option's path if writing it would replace one of these files, or would fail.
    pub fn allow_writing(&self, option: &str, path: Option<&PathBuf>) -> Outcome {
        let Some(path) = path else { return Ok(()) };
        let refuse = |what: &str| {
            let path = path.display();
            Err(Failure::Usage(format!(
                "{option} {path} would overwrite {what}; choose another name"
            )))
        };
        if let Some((what, kept)) = self.files.iter().find(|(_, kept)| is_same_file(kept, path)) {
            return refuse(&format!("{what}, {}", kept.display()));
        }
        let stdin = (self.reads_stdin && path.is_file()).then(Handle::stdin).and_then(Result::ok);
        if stdin.is_some() && stdin == Handle::from_path(path).ok() {
            return refuse("the file on standard input");
        }
        require_place(path)
    }
}

/// Finds out before a long run that its result has nowhere to go.
fn require_place(path: &Path) -> Outcome {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let why = if !folder.is_dir() {
        format!("there is no folder {}", folder.display())
    } else if path.is_dir() {
        "it is a folder".into()
    } else if path.exists() && !path.is_file() {
        return Ok(());
    } else {
        let trial =
            resolve(path).and_then(|file| tempfile::tempfile_in(file.parent().unwrap_or(folder)));
        let Err(cause) = trial else { return Ok(()) };
        cause.to_string()
    };
    Err(Failure::Usage(format!("cannot write {}: {why}", path.display())))
}
