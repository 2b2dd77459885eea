//! Replacing a file all at once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::paths::resolve;
use crate::{Error, Result};

/// How a temporary file's name starts and ends.
const PREFIX: &str = ".graphc-";
const SUFFIX: &str = ".partial";

/// Writes a file under a temporary name, and renames it once it is safely on the disk.
///
/// If `write` fails, the disk fills or the process is killed, an earlier file at `path` stays whole.
/// The next process that writes in the folder removes what a killed one left there. A symbolic link
/// is followed, and a device or a pipe is written directly.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, write).map_err(|source| Error::io("write", path, source))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer).and_then(|()| writer.flush())
    };
    let earlier = fs::metadata(path).ok();
    if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
        return fill(&File::options().write(true).open(path)?);
    }
    let path = resolve(path)?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    remove_litter(folder);
    let temporary =
        tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, claim)?;
    if let Some(earlier) = earlier {
        temporary.as_file().set_permissions(earlier.permissions())?;
    }
    fill(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path)?;
    // Until its folder is on the disk, a power cut can undo the rename. Not every system syncs one.
    _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Creates a temporary file, with the permissions of any new file. Its lock, which ends with this
/// process, tells others that it is in use.
fn claim(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    // Where files cannot be locked, none is taken for litter either.
    _ = file.lock();
    // If it was removed before it was locked, this error makes the caller try another name.
    if path.try_exists()? { Ok(file) } else { Err(io::ErrorKind::AlreadyExists.into()) }
}

/// Removes the temporary files that no process holds. A folder may be large, so it is read once.
fn remove_litter(folder: &Path) {
    static CLEANED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if !CLEANED.lock().unwrap_or_else(PoisonError::into_inner).insert(folder.to_owned()) {
        return;
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_temporary = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        if entry.file_name().to_str().is_some_and(is_temporary)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
