//! Tensors that lie in other files. Only regular files within the model's folder are opened.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use super::names::quoted;
use super::{Attempt, proto};

/// A range of a file, which is long enough to hold it.
pub struct Place {
    pub path: PathBuf,
    pub file_size: u64,
    offset: u64,
    length: usize,
}

impl Place {
    pub fn find(model: &Path, properties: &[proto::Property], length: usize) -> Attempt<Self> {
        let location = proto::property(properties, "location").ok_or("it names no file")?;
        let number = |key| {
            let parse = |text: &str| text.parse().map_err(|_| format!("its {key} is not a size"));
            proto::property(properties, key).map(parse).transpose()
        };
        let offset: u64 = number("offset")?.unwrap_or(0);
        if let Some(given) = number("length")?.filter(|&given| given != length as u64) {
            refuse!("its shape needs {length} bytes, and it has {given}");
        }
        let path = resolve(model, location)?;
        let metadata = path.metadata().map_err(|why| unreadable(location, &why))?;
        if !metadata.is_file() {
            refuse!("{} is not a regular file", quoted(location));
        }
        if offset.checked_add(length as u64).is_none_or(|end| end > metadata.len()) {
            refuse!("it lies beyond the end of {}", quoted(location));
        }
        Ok(Self { path, file_size: metadata.len(), offset, length })
    }

    pub fn read(&self) -> Attempt<Vec<u8>> {
        let read = || -> io::Result<_> {
            let (mut file, mut bytes) = (File::open(&self.path)?, Vec::new());
            bytes.try_reserve_exact(self.length)?;
            file.seek(SeekFrom::Start(self.offset))?;
            file.take(self.length as u64).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        read().map_err(|why| unreadable(&self.path.to_string_lossy(), &why))
    }
}

/// Follows symbolic links. In a download cache the model and its data are both links into one
/// store, so the folder that the model's own link leads to counts as its folder too.
fn resolve(model: &Path, location: &str) -> Attempt<PathBuf> {
    let outside = || format!("{} is outside the model's folder", quoted(location));
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(location).components().all(descends) {
        return Err(outside());
    }
    let real = |path: &Path| path.canonicalize().map_err(|why| unreadable(location, &why));
    let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let (folder, model) = (real(folder)?, real(model)?);
    let path = real(&folder.join(location))?;
    let is_inside = path.starts_with(folder) || path.parent() == model.parent();
    is_inside.then_some(path).ok_or_else(outside)
}

fn unreadable(location: &str, why: &io::Error) -> String {
    format!("cannot read {}: {why}", quoted(location))
}
