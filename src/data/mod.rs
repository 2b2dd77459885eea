//! Batches, and the files that data comes in.

mod batches;
pub(crate) mod encoding;
pub(crate) mod file;
mod idx;
mod npy;
pub(crate) mod safetensors;

pub use self::batches::{Batch, Batches, Rows};
pub use self::file::write_atomically;
pub use self::idx::{Images, read_idx};
pub use self::npy::read_npy;
pub use self::safetensors::{read_safetensors, write_safetensors};
