//! Which file a path means, and names that are free.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The file that writing to `path` makes or replaces. Unlike its folder, it need not exist.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let names_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        let parts = path.parent().zip(path.file_name()).filter(|_| !names_folder);
        let (folder, name) = parts.ok_or(io::ErrorKind::IsADirectory)?;
        let folder = folder.canonicalize()?;
        match fs::read_link(folder.join(name)) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

/// Whether writing to one path would replace the other's file, however each is spelled. Neither
/// need exist yet. A device or a pipe is never replaced.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    if a.exists() || b.exists() {
        return a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false);
    }
    resolve(a).is_ok_and(|a| resolve(b).is_ok_and(|b| a == b))
}

/// Whether anything has this name, even a link that leads nowhere.
pub fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The first bytes of a regular file, or none.
pub fn head(path: &Path, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
    }
    bytes
}

/// `a.c`, `a_2.c`, `a_3.c` and so on.
pub fn numbered(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let first = path.to_owned();
    std::iter::once(first.clone()).chain((2..).map(move |n: u64| tagged(&first, &format!("_{n}"))))
}

/// Renames `a.c` to `a.LABEL.c`, or to the next name that is free, and says so and why.
pub fn set_aside(path: &Path, label: &str, why: &str) -> Result<()> {
    let rename = || -> io::Result<PathBuf> {
        let real = if path.is_symlink() { resolve(path)? } else { path.to_owned() };
        let mut names = (1..).map(|n: u64| match n {
            1 => tagged(&real, &format!(".{label}")),
            _ => tagged(&real, &format!(".{label}_{n}")),
        });
        let kept = names.find(|name| !is_taken(name)).expect("the numbers have no end");
        fs::rename(&real, &kept).map(|()| kept)
    };
    let kept = rename().map_err(|source| Error::io("keep", path, source))?;
    let (path, kept) = (path.display(), kept.display());
    crate::error::notify(&format!("note: {path} {why}, so it is kept as {kept}"));
    Ok(())
}

/// The path with `tag` before its extension.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(tag);
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}
