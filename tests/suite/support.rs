//! What the tests of the library and of the command share.

/// The bytes of a `.npy` file. All but the body are spelled as in Python.
pub fn npy(element: &str, fortran_order: &str, shape: &str, body: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{element}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), body]
        .concat()
}
