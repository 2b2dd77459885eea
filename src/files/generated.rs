//! Files whose names graphc chooses, and so may replace only if it wrote them.
//!
//! Each holds a seal: the checksum of the whole file, taken with the seal's own digits as zeros.
//! So the file itself shows that graphc wrote it, and whether it has been edited since.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::CrcWriter;

use super::{is_taken, write_atomically};
use crate::Result;

const MARK: &str = "graphc-seal-";
const DIGITS: usize = 8;
/// How far into a file its seal may be.
const REACH: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seal(u32);

impl Seal {
    pub fn is_in(text: &[u8]) -> bool {
        Self::find(text).is_some()
    }

    /// The first seal, and where its digits start.
    fn find(text: &[u8]) -> Option<(Self, usize)> {
        let start = text.windows(MARK.len()).position(|word| word == MARK.as_bytes())? + MARK.len();
        let digits = str::from_utf8(text.get(start..start + DIGITS)?).ok()?;
        Some((Self(u32::from_str_radix(digits, 16).ok()?), start))
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}{:0DIGITS$x}", self.0)
    }
}

/// What lies at the path that a [`Generated`] file is meant for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// Nothing, or what graphc wrote: writing loses nothing.
    Free,
    /// This very file.
    Same,
    /// A file that graphc wrote and someone changed. It `is_current` if it began as this very file.
    Edited { is_current: bool },
    /// The user's, or one from graphc 0.1.0, which sealed nothing.
    Unsealed,
}

/// Writes the contents with the seal in them. Given none, it writes them as graphc 0.1.0 did.
type Contents<'a> = dyn Fn(&mut dyn Write, Option<Seal>) -> io::Result<()> + 'a;

/// A file that is yet to be written.
pub struct Generated<'a> {
    contents: Box<Contents<'a>>,
    seal: Seal,
}

impl<'a> Generated<'a> {
    pub fn new(contents: impl Fn(&mut dyn Write, Option<Seal>) -> io::Result<()> + 'a) -> Self {
        let seal = Seal(checksum(|out| contents(out, Some(Seal(0)))).unwrap_or_default());
        Self { contents: Box::new(contents), seal }
    }

    pub fn seal(&self) -> Seal {
        self.seal
    }

    /// For contents that have no room for a seal, this is what [`checksum_of`] their file gives.
    pub fn checksum(&self) -> u32 {
        self.seal.0
    }

    pub fn look_at(&self, path: &Path) -> Found {
        let Some((seal, sum)) = scan(path) else {
            return if is_taken(path) { Found::Unsealed } else { Found::Free };
        };
        let found = match seal {
            Some(seal) if seal.0 != sum => Found::Edited { is_current: seal == self.seal },
            _ if sum == self.seal.0 => Found::Same,
            Some(_) => Found::Free,
            None if checksum(|out| (self.contents)(out, None)) == Some(sum) => Found::Free,
            None => Found::Unsealed,
        };
        // What a link leads to may be another command's output, which is still in use.
        if found == Found::Free && path.is_symlink() {
            Found::Edited { is_current: false }
        } else {
            found
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        write_atomically(path, |out| (self.contents)(out, Some(self.seal)))
    }
}

/// The checksum of a regular file, with the digits of any seal as zeros.
pub fn checksum_of(path: &Path) -> Option<u32> {
    scan(path).map(|(_, sum)| sum)
}

fn scan(path: &Path) -> Option<(Option<Seal>, u32)> {
    let (mut file, mut head) = (path.is_file().then(|| File::open(path))?.ok()?, Vec::new());
    (&mut file).take(REACH).read_to_end(&mut head).ok()?;
    let seal = Seal::find(&head).inspect(|&(_, start)| head[start..][..DIGITS].fill(b'0'));
    let sum = checksum(|out| io::copy(&mut head.as_slice().chain(file), out).map(drop))?;
    Some((seal.map(|(seal, _)| seal), sum))
}

fn checksum(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Option<u32> {
    let mut summer = CrcWriter::new(io::sink());
    write(&mut summer).ok().map(|()| summer.crc().sum())
}
