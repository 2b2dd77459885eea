//! Writing files without losing any. It knows of paths and bytes, and nothing of steps.

mod atomic;
mod generated;
mod paths;

pub use self::atomic::write_atomically;
pub(crate) use self::generated::{Found, Generated, Seal, checksum_of};
pub(crate) use self::paths::{head, is_same_file, is_taken, numbered, resolve, set_aside};
