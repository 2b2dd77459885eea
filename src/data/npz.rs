//! NumPy's `.npz` files: zip archives of `.npy` files.

use std::io::{self, Read, Seek};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive, ZipArchiveEntryWayfinder};

use super::stored::Fault;

/// How an archive starts, and an empty one.
pub(super) const MAGIC: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

/// An array in an archive.
pub(super) struct Member {
    place: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
}

pub(super) fn list(file: impl Read + Seek) -> Result<Vec<(String, Member)>, Fault> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(file, &mut buffer)?;
    let (mut entries, mut members) = (archive.entries(&mut buffer), Vec::new());
    while let Some(entry) = entries.next_entry()? {
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let member = Member { place: entry.wayfinder(), method: entry.compression_method() };
        members.extend(path.strip_suffix(".npy").map(|name| (name.to_owned(), member)));
    }
    if members.is_empty() && archive.entries_hint() > 0 {
        return Err("it is a zip archive with no .npy file in it".into());
    }
    Ok(members)
}

impl Member {
    /// Gives `act` the member's bytes and their count. Reading past the last checks their checksum.
    pub fn open<T>(
        &self,
        file: impl Read + Seek,
        act: impl FnOnce(&mut dyn Read, u64) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let archive = ZipArchive::from_seekable(file, &mut vec![0; RECOMMENDED_BUFFER_SIZE])?;
        let (entry, size) = (archive.get_entry(self.place)?, self.place.uncompressed_size_hint());
        match self.method {
            CompressionMethod::STORE => act(&mut entry.verifying_reader(entry.reader()), size),
            CompressionMethod::DEFLATE => {
                act(&mut entry.verifying_reader(DeflateDecoder::new(entry.reader())), size)
            }
            other => Err(Fault::Unusable(format!("its compression, {other}, is not NumPy's"))),
        }
    }
}

impl From<rawzip::Error> for Fault {
    fn from(error: rawzip::Error) -> Self {
        io::Error::other(error).into()
    }
}
