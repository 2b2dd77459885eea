//! `graphc check SCRIPT.py` is the Python package's work. This hands it over.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use super::failure::Failure;

const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// Whether the arguments, which start with the program's name, ask to check a Python script.
pub fn names_script(args: &[OsString]) -> bool {
    let has_extension = |arg: &OsString, wanted| Path::new(arg).extension() == Some(wanted);
    let is_file = |arg: &&OsString| ["py", "gir"].iter().any(|e| has_extension(arg, e.as_ref()));
    let file = args.iter().skip(2).find(is_file);
    args.get(1).is_some_and(|command| command == "check")
        && file.is_some_and(|file| has_extension(file, "py".as_ref()))
}

/// Runs the command in the Python on the `PATH`, and gives its exit status.
pub fn hand_over(args: &[OsString]) -> Result<u8, Failure> {
    let mut probe = Command::new(PYTHON);
    probe.args(["-c", "import graphc._native"]).stdin(Stdio::null());
    if !probe.output().is_ok_and(|output| output.status.success()) {
        return Err(Failure::Usage(format!(
            "checking a PyTorch script needs graphc's Python package, and `{PYTHON}` does not have it\n\
             In the environment that runs the script, install it with `pip install PATH`, where PATH \
             is graphc's repository, a `git+` URL of it, or a wheel."
        )));
    }
    let mut command = Command::new(PYTHON);
    command.args(["-m", "graphc"]).args(&args[1..]);
    // Taking its place lets signals reach the script.
    #[cfg(unix)]
    let status =
        Err::<std::process::ExitStatus, _>(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(not(unix))]
    let status = command.status();
    let status =
        status.map_err(|error| Failure::Usage(format!("cannot run `{PYTHON}`: {error}")))?;
    Ok(status.code().map_or(1, |code| code as u8))
}
