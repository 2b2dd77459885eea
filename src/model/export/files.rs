//! The folder of an export, and the commands that build a program from it.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use graphc_runtime::standalone::{LIBRARY, SOURCES};

use super::interface::Interface;
use super::{example, header};
use crate::files::{self, Found, Generated, Seal};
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
    let mut exported = Exported {
        object: file(".o"),
        header: file(".h"),
        variables: file(".variables"),
        example: file("_example.c"),
        library: runtime.join("target").join(LIBRARY),
        runtime,
    };
    let object = Generated::new(|out, _| out.write_all(object));
    let variables = Generated::new(|out, _| write_variables(out, interface, values));
    // Those two have no room for a seal, so the header holds their checksums.
    let sums = [&object, &variables].map(|file| vouching(file.checksum())).join(" ");
    let header = Generated::new(|out, seal| {
        header::write(out, interface)?;
        seal.map_or(Ok(()), |seal| writeln!(out, "\n/* {seal} {sums} */"))
    });
    let example = Generated::new(|out, seal| example::write(out, interface, seal));
    let sources = SOURCES.iter().map(|&(path, text)| {
        let comment = if path.ends_with(".toml") { "#" } else { "//" };
        let source = Generated::new(move |out, seal| {
            out.write_all(text.as_bytes())?;
            seal.map_or(Ok(()), |seal| writeln!(out, "\n{comment} {seal}"))
        });
        (exported.runtime.join(path), source)
    });
    let sources: Vec<_> = sources.collect();

    // Nothing is written unless everything can be.
    let mut actions = Vec::new();
    for (path, source) in &sources {
        actions.push((path, source, Action::for_file(path, source.look_at(path), true)?));
    }
    let earlier = String::from_utf8_lossy(&files::head(&exported.header, u64::MAX)).into_owned();
    let is_from_first_release =
        earlier.starts_with(&header::opening(&interface.name)) && !Seal::is_in(earlier.as_bytes());
    let is_vouched = |path: &Path| {
        !path.is_symlink()
            && files::checksum_of(path).is_some_and(|sum| earlier.contains(&vouching(sum)))
    };
    for (path, file) in [(&exported.variables, &variables), (&exported.object, &object)] {
        let found = match file.look_at(path) {
            Found::Unsealed if is_vouched(path) => Found::Free,
            found => found,
        };
        actions.push((path, file, Action::for_file(path, found, is_from_first_release)?));
    }
    let (path, found) = (&exported.header, header.look_at(&exported.header));
    actions.push((path, &header, Action::for_file(path, found, is_from_first_release)?));
    // An example is there to be edited. If one no longer suits the header, a new one goes beside it.
    let mut places = files::numbered(&exported.example);
    let (place, action) = places
        .find_map(|path| {
            Some((path.clone(), Action::for_file(&path, example.look_at(&path), false).ok()?))
        })
        .expect("the numbers have no end");
    actions.push((&place, &example, action));

    for (path, file, action) in actions {
        if action == Action::KeepAndWrite {
            files::set_aside(path, "old", "may have been edited since an earlier graphc wrote it")?;
        }
        if action != Action::Leave {
            path.parent().map(make_folder).transpose()?;
            file.write(path)?;
        }
    }
    exported.example = place;
    Ok(exported)
}

fn vouching(checksum: u32) -> String {
    format!("crc-{checksum:08x}")
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// A file that is left alone is also not compiled again.
    Leave,
    Write,
    KeepAndWrite,
}

impl Action {
    fn for_file(path: &Path, found: Found, is_from_first_release: bool) -> Result<Self> {
        match found {
            Found::Free => Ok(Self::Write),
            Found::Same | Found::Edited { is_current: true } => Ok(Self::Leave),
            Found::Unsealed if is_from_first_release && !path.is_symlink() => {
                Ok(Self::KeepAndWrite)
            }
            Found::Unsealed | Found::Edited { is_current: false } => Err(Error::usage(format!(
                "{} is not as graphc wrote it, so nothing was written: move it away, or choose \
                 another folder or name",
                path.display()
            ))),
        }
    }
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
