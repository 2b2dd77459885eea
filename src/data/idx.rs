//! The IDX files that MNIST and its relatives come in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use ndarray::{Array1, Array4};

use super::encoding::{ByteOrder, Encoding};
use super::stored::{Fault, Stored};
use crate::{Data, Error, Result};

/// Reads an IDX file, plain or gzipped. Integers are read as `i64`.
pub fn read_idx(path: impl AsRef<Path>) -> Result<Data> {
    let path = path.as_ref();
    let Idx { encoding, shape, body } = Idx::read(path)?;
    let read = || {
        let stored = Stored::new(encoding, ByteOrder::Big, shape, body.len() as u64)?;
        stored.read(&mut body.as_slice(), encoding.dtype())
    };
    read().map_err(|fault| fault.in_file(path, "IDX", None))
}

/// Grey images and their classes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Images {
    /// `[count, 1, height, width]`, from 0 to 1.
    pub images: Array4<f32>,
    /// `[count]`
    pub labels: Array1<i64>,
}

impl Images {
    /// Reads one part, `"train"` or `"t10k"`, of a folder laid out as MNIST and Fashion-MNIST are:
    /// `PART-images-idx3-ubyte` and `PART-labels-idx1-ubyte`, each with or without `.gz`.
    pub fn read_mnist(folder: impl AsRef<Path>, part: &str) -> Result<Self> {
        let read = |kind: &str, rank: usize| {
            let plain = folder.as_ref().join(format!("{part}-{kind}-idx{rank}-ubyte"));
            let zipped = plain.with_added_extension("gz");
            let path = if !plain.exists() && zipped.exists() { zipped } else { plain };
            let idx = Idx::read(&path)?;
            if idx.encoding != Encoding::U8 || idx.shape.len() != rank {
                let why = format!("{kind} are bytes with {rank} axes, and it has {:?}", idx.shape);
                return Err(Error::malformed(&path, "MNIST", why));
            }
            Ok(idx)
        };
        let (images, labels) = (read("images", 3)?, read("labels", 1)?);
        let (count, labelled) = (images.shape[0], labels.shape[0]);
        if count != labelled {
            let folder = folder.as_ref().display();
            let why = format!("`{part}` in {folder} has {count} images and {labelled} labels");
            return Err(Error::data(why));
        }
        let shape = (count, 1, images.shape[1], images.shape[2]);
        let mut pixels = Vec::new();
        let room = pixels.try_reserve_exact(images.body.len());
        room.map_err(|cause| Error::io("read", folder.as_ref(), io::Error::from(cause)))?;
        pixels.extend(images.body.iter().map(|&pixel| f32::from(pixel) / 255.0));
        Ok(Self {
            images: Array4::from_shape_vec(shape, pixels).expect("the body has the shape's size"),
            labels: labels.body.iter().map(|&label| i64::from(label)).collect(),
        })
    }
}

struct Idx {
    encoding: Encoding,
    shape: Vec<usize>,
    body: Vec<u8>,
}

impl Idx {
    fn read(path: &Path) -> Result<Self> {
        const GZIP: [u8; 2] = [0x1f, 0x8b];
        let read = || {
            let mut file = BufReader::new(File::open(path).map_err(Fault::Io)?);
            match file.fill_buf()?.starts_with(&GZIP) {
                true => Self::decode(&mut MultiGzDecoder::new(file)),
                false => Self::decode(&mut file),
            }
        };
        read().map_err(|fault| fault.in_file(path, "IDX", None))
    }

    fn decode(reader: &mut dyn Read) -> Result<Self, Fault> {
        let mut word = || {
            let mut word = [0; 4];
            reader.read_exact(&mut word).map(|()| word).map_err(|_| "its header is cut short")
        };
        let (encoding, rank) = match word()? {
            [0, 0, 0x08, rank] => (Encoding::U8, rank),
            [0, 0, 0x09, rank] => (Encoding::I8, rank),
            [0, 0, 0x0b, rank] => (Encoding::I16, rank),
            [0, 0, 0x0c, rank] => (Encoding::I32, rank),
            [0, 0, 0x0d, rank] => (Encoding::F32, rank),
            [0, 0, 0x0e, rank] => (Encoding::F64, rank),
            _ => return Err("it does not start as one".into()),
        };
        let axes = (0..rank).map(|_| word().map(|word| u32::from_be_bytes(word) as usize));
        let shape = axes.collect::<Result<Vec<_>, _>>()?;
        let needed = encoding.bytes_of(&shape)?;
        // The header is not trusted with an allocation: the body grows as it is read.
        let mut body = Vec::new();
        reader.take(needed as u64 + 1).read_to_end(&mut body)?;
        if body.len() != needed {
            let found = if body.len() > needed { "more".into() } else { body.len().to_string() };
            let why = format!("the shape {shape:?} needs {needed} bytes, and it has {found}");
            return Err(why.into());
        }
        Ok(Self { encoding, shape, body })
    }
}
