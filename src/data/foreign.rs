//! The files that people have, and graphc does not read: what each is, and what to do about it.

use std::path::Path;

const PYTORCH: &str = "it is a PyTorch file, which only Python can read. Convert a state dict or \
    a dict of tensors with `safetensors.torch.save_file(torch.load(FILE), \"NEW.safetensors\")`, \
    and one tensor with `numpy.save(\"NAME.npy\", torch.load(FILE).numpy())`";
const PICKLE: &str = "it is a pickle, which only Python can read. Convert a dict of arrays with \
    `numpy.savez(\"NEW.npz\", **pickle.load(open(FILE, \"rb\")))`";
const POINTER: &str = "it is a Git LFS pointer, which stands for a file that has not been \
    downloaded. Run `git lfs pull` in its repository";
const TEXT: &str = "it is text. Convert a CSV table with `numpy.save(\"NAME.npy\", \
    numpy.loadtxt(FILE, delimiter=\",\"))`, adding `skiprows=1` if it has a header and `dtype=int` \
    for labels";
const PAGE: &str = "it is a web page, perhaps saved in place of the file that it offers";
const HDF5: &str =
    "it is an HDF5 file. Read its arrays with h5py, and save them with `numpy.savez`";
const PARQUET: &str =
    "it is a Parquet table. Read it with pandas, and save its columns with `numpy.savez`";
const ONNX: &str = "it is an ONNX model. `graphc import` turns it into a program and its weights";

/// What a file that could not be read is instead, if its first bytes or its name tell.
pub(crate) fn identify(path: &Path, wanted: &str) -> Option<&'static str> {
    let head = crate::files::head(path, 512);
    let holds = |word: &[u8]| head.windows(word.len()).any(|bytes| bytes == word);
    let (text, ..) = encoding_rs::UTF_8.decode(&head);
    let start = text.trim_start().to_ascii_lowercase();
    Some(match head[..] {
        [] if path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) => "it is empty",
        [] => return None,
        [b'P', b'K', 3, 4, ..] if holds(b"data.pkl") => PYTORCH,
        // PyTorch's older format starts with a pickled magic number.
        [0x80, 2, 0x8a, 0x0a, ..] => PYTORCH,
        [0x80, 4 | 5, 0x95, ..] => PICKLE,
        [0x89, b'H', b'D', b'F', ..] => HDF5,
        [b'P', b'A', b'R', b'1', ..] => PARQUET,
        [0x1f, 0x8b, 8, ..] if wanted != "IDX" && wanted != "MNIST" => {
            "it is gzipped. Run `gunzip`"
        }
        _ if start.starts_with("version https://git-lfs") => POINTER,
        _ if start.starts_with("<!doctype html") || start.starts_with("<html") => PAGE,
        _ if wanted == "ONNX" => return None,
        _ if path.extension().is_some_and(|extension| extension == "onnx") => ONNX,
        _ if text.chars().all(|c| !c.is_control() || c.is_whitespace()) => TEXT,
        _ => return None,
    })
}
