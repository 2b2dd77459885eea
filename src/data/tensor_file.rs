//! A file of named tensors, each read only when it is asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::safetensors::{self, Notes};
use super::stored::{Fault, Stored};
use super::{npy, npz};
use crate::error::did_you_mean;
use crate::{DType, Data, Error, Result, TensorType};

/// A safetensors, `.npz` or `.npy` file, whichever its contents show it to be.
///
/// A tensor is read when it is asked for, into no more memory than the result takes. One that is
/// never asked for may have any element type. The array of a `.npy` file is named after the file.
///
/// ```no_run
/// use graphc::DType;
/// use graphc::data::TensorFile;
///
/// let mut file = TensorFile::open("mnist.npz")?;
/// let (images, labels) = (file.read_as("x_train", DType::F32)?, file.read("y_train")?);
/// # Ok::<(), graphc::Error>(())
/// ```
pub struct TensorFile {
    path: PathBuf,
    format: Format,
    source: Box<dyn Source>,
    places: BTreeMap<String, Place>,
    notes: Notes,
}

trait Source: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Source for T {}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Safetensors,
    Npy,
    Npz,
}

enum Place {
    Safetensors(safetensors::Entry),
    Npy { size: u64 },
    Npz(npz::Member),
}

impl TensorFile {
    /// Opens a file and lists its tensors.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_as(path.as_ref(), None)
    }

    pub(crate) fn open_as(path: &Path, format: Option<Format>) -> Result<Self> {
        let unreadable = |source| Error::io("read", path, source);
        let mut source = open(path).map_err(unreadable)?;
        let format =
            format.map_or_else(|| Format::of(path, &mut source), Ok).map_err(unreadable)?;
        let (places, notes) = (BTreeMap::new(), Notes::new());
        let mut file = Self { path: path.to_owned(), format, source, places, notes };
        file.list().map_err(|fault| fault.in_file(path, format.name(), None))?;
        Ok(file)
    }

    /// The names of the tensors that it stores, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// The name under which a tensor is stored, if the file has it. That is `name` itself, but for
    /// tied weights: `safetensors.torch.save_model` stores one copy, and notes its other names.
    pub fn stored_name(&self, name: &str) -> Option<&str> {
        let stored = |name: &str| self.places.get_key_value(name).map(|(name, _)| name.as_str());
        stored(name).or_else(|| stored(self.notes.get(name)?))
    }

    /// The type that [`read`](Self::read) gives.
    pub fn type_of(&mut self, name: &str) -> Result<TensorType> {
        self.with(name, |stored, _| Ok(stored.ty()))
    }

    /// Reads a tensor: 16-bit floats as `f32`, and integers as `i64`, in which they must fit.
    pub fn read(&mut self, name: &str) -> Result<Data> {
        self.with(name, |stored, reader| read_whole(stored, reader, stored.ty().dtype()))
    }

    /// Reads a tensor as `dtype`. Anything can be read as a float, and is rounded if need be. A
    /// number that is too large for it, and any other change of type, is an error.
    pub fn read_as(&mut self, name: &str, dtype: DType) -> Result<Data> {
        self.with(name, |stored, reader| read_whole(stored, reader, dtype))
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.stored_name(name).is_some()
    }

    /// The other names of tied tensors.
    pub(crate) fn aliases(&self) -> impl Iterator<Item = &str> {
        let names = self.notes.keys().map(String::as_str);
        names.filter(|name| self.stored_name(name).is_some_and(|stored| stored != *name))
    }

    pub(crate) fn notes(&self) -> &Notes {
        &self.notes
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn list(&mut self) -> Result<(), Fault> {
        let size = self.source.seek(SeekFrom::End(0))?;
        self.source.rewind()?;
        match self.format {
            Format::Safetensors => {
                let (entries, notes) = safetensors::read_header(&mut self.source, size)?;
                let places = entries.into_iter().map(|(name, at)| (name, Place::Safetensors(at)));
                (self.places, self.notes) = (places.collect(), notes);
            }
            Format::Npy => {
                if let Err(fault @ Fault::Malformed(_)) = npy::read_header(&mut self.source, size) {
                    return Err(fault);
                }
                let name = self.path.file_stem().unwrap_or_default().to_string_lossy();
                self.places.insert(name.into_owned(), Place::Npy { size });
            }
            Format::Npz => {
                let members = npz::list(&mut self.source)?.into_iter();
                self.places = members.map(|(name, member)| (name, Place::Npz(member))).collect();
            }
        }
        Ok(())
    }

    /// Gives `act` a tensor's description, and a reader of just its elements.
    fn with<T>(
        &mut self,
        name: &str,
        act: impl FnOnce(&Stored, &mut dyn Read) -> Result<T, Fault>,
    ) -> Result<T> {
        let Some(stored) = self.stored_name(name).map(String::from) else {
            let (path, hint) = (self.path.display(), did_you_mean(name, self.names()));
            return Err(Error::data(format!("{path} has no tensor called `{name}`{hint}")));
        };
        let (place, source) = (&self.places[&stored], &mut self.source);
        let read = || match place {
            Place::Safetensors(entry) => {
                let range = entry.range();
                source.seek(SeekFrom::Start(range.start))?;
                act(&entry.stored()?, &mut source.take(range.end - range.start))
            }
            &Place::Npy { size } => {
                source.rewind()?;
                act(&npy::read_header(source, size)?, source)
            }
            Place::Npz(member) => {
                member.open(source, |reader, size| act(&npy::read_header(reader, size)?, reader))
            }
        };
        let tensor = (!matches!(place, Place::Npy { .. })).then_some(name);
        read().map_err(|fault| fault.in_file(&self.path, self.format.name(), tensor))
    }
}

impl fmt::Debug for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorFile({}, {} tensors)", self.path.display(), self.places.len())
    }
}

impl Format {
    /// By the contents. Where they say nothing, the name decides which reader complains.
    fn of(path: &Path, source: &mut dyn Read) -> io::Result<Self> {
        let mut start = Vec::new();
        source.take(size_of::<u64>() as u64 + 1).read_to_end(&mut start)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match extension.to_str() {
            _ if start.starts_with(npy::MAGIC) => Self::Npy,
            _ if start.last() == Some(&b'{') => Self::Safetensors,
            _ if npz::MAGIC.iter().any(|magic| start.starts_with(magic)) => Self::Npz,
            Some("npy") => Self::Npy,
            Some("npz") => Self::Npz,
            _ => Self::Safetensors,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Npy | Self::Npz => "NumPy",
        }
    }
}

/// A pipe can be read only once and in order, so it is held in memory.
fn open(path: &Path) -> io::Result<Box<dyn Source>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.is_file() {
        return Ok(Box::new(file));
    }
    file.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(bytes)))
}

fn read_whole(stored: &Stored, reader: &mut dyn Read, dtype: DType) -> Result<Data, Fault> {
    let data = stored.read(reader, dtype)?;
    match reader.read(&mut [0])? {
        0 => Ok(data),
        _ => Err("it goes on after its last element".into()),
    }
}
