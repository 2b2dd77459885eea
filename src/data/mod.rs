//! Batches, and the files that data comes in.

mod batches;
pub(crate) mod encoding;
pub(crate) mod foreign;
mod idx;
mod npy;
mod npz;
mod padding;
pub(crate) mod safetensors;
mod stored;
mod tensor_file;

pub use self::batches::{Batch, Batches, Rows};
pub use self::idx::{Images, read_idx};
pub use self::npy::read_npy;
pub use self::padding::{Buckets, GraphBatch, SequenceBatch};
pub use self::safetensors::{read_safetensors, write_safetensors};
pub(crate) use self::tensor_file::Format;
pub use self::tensor_file::TensorFile;
pub use crate::files::write_atomically;
