//! What the tests of the library and of the command share.

use std::io::Write;

use flate2::write::DeflateEncoder;
use rawzip::CompressionMethod;

/// The bytes of a `.npy` file. All but the body are spelled as in Python.
pub fn npy(element: &str, fortran_order: &str, shape: &str, body: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{element}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), body]
        .concat()
}

/// The bytes of a `.npz` file of these `.npy` files.
pub fn npz(is_compressed: bool, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut bytes);
    for (name, array) in arrays {
        let method =
            if is_compressed { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
        let name = format!("{name}.npy");
        let (mut entry, config) =
            archive.new_file(&*name).compression_method(method).start().unwrap();
        let encoder: Box<dyn Write> = match is_compressed {
            true => Box::new(DeflateEncoder::new(&mut entry, flate2::Compression::fast())),
            false => Box::new(&mut entry),
        };
        let mut writer = config.wrap(encoder);
        writer.write_all(array).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        drop(encoder);
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

/// The bytes of a safetensors file.
pub fn safetensors(header: &str, body: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), body].concat()
}
