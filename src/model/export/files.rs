//! The folder of an export, and the commands that build a program from it.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use graphc_runtime::standalone::{LIBRARY, SOURCES};

use super::interface::Interface;
use super::{example, header};
use crate::data::write_atomically;
use crate::{Error, Result};

const RUNTIME: &str = "graphc-runtime";

/// What [`Export::write`](super::Export::write) wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exported {
    /// The steps' code and constants.
    pub object: PathBuf,
    /// Their functions, types and sizes, for C11 or C++11.
    pub header: PathBuf,
    /// The bytes of the header's struct of variables.
    pub variables: PathBuf,
    /// A C program that runs each step once.
    pub example: PathBuf,
    /// The folder of a crate that builds the runtime.
    pub runtime: PathBuf,
    /// The static library that the first of the [`commands`](Self::commands) makes of it.
    pub library: PathBuf,
}

impl Exported {
    /// Lines for a POSIX shell that build the runtime, link the example and run it.
    pub fn commands(&self) -> Vec<String> {
        let [manifest, target] =
            ["Cargo.toml", "target"].map(|name| word(&self.runtime.join(name)));
        let [object, variables, example, library] =
            [&self.object, &self.variables, &self.example, &self.library].map(|path| word(path));
        let program = word(&self.example.with_extension(""));
        vec![
            format!("cargo build --release --manifest-path {manifest} --target-dir {target}"),
            format!("cc -O2 {example} {object} {library} -lpthread -ldl -lm -o {program}"),
            format!("{program} {variables}"),
        ]
    }
}

/// A path as one word of a command.
fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c)) {
        true => text.into_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// `values` has the bytes of each of the interface's variables.
pub(super) fn write(
    folder: &Path,
    interface: &Interface,
    object: &[u8],
    values: &[&[u8]],
) -> Result<Exported> {
    // A command would take these for an option, or look for them on its PATH.
    let is_unclear = folder.as_os_str().is_empty() || folder.to_string_lossy().starts_with('-');
    let folder = if is_unclear { &Path::new(".").join(folder) } else { folder };
    let file = |end: &str| folder.join(format!("{}{end}", interface.name));
    let runtime = folder.join(RUNTIME);
    let exported = Exported {
        object: file(".o"),
        header: file(".h"),
        variables: file(".variables"),
        example: file("_example.c"),
        library: runtime.join("target").join(LIBRARY),
        runtime,
    };
    make_folder(folder)?;
    for (path, text) in SOURCES {
        let path = exported.runtime.join(path);
        // A file that is left alone is not compiled again.
        if fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            continue;
        }
        path.parent().map(make_folder).transpose()?;
        write_atomically(&path, |out| out.write_all(text.as_bytes()))?;
    }
    write_atomically(&exported.variables, |out| write_variables(out, interface, values))?;
    write_atomically(&exported.object, |out| out.write_all(object))?;
    write_atomically(&exported.header, |out| header::write(out, interface))?;
    write_atomically(&exported.example, |out| example::write(out, interface))?;
    Ok(exported)
}

fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|source| Error::io("make the folder", path, source))
}

fn write_variables(out: &mut dyn Write, interface: &Interface, values: &[&[u8]]) -> io::Result<()> {
    let starts = interface.variables.iter().map(|variable| variable.offset);
    let pieces = starts.zip(values.iter().copied()).chain([(interface.variables_bytes, &[][..])]);
    let mut written = 0;
    for (start, bytes) in pieces {
        io::copy(&mut io::repeat(0).take((start - written) as u64), out)?;
        out.write_all(bytes)?;
        written = start + bytes.len();
    }
    Ok(())
}
