//! Batches, and reading and writing data.

use std::fs;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use graphc::data::{Batches, Images, read_idx, read_npy, read_safetensors, write_atomically};
use graphc::ndarray::array;
use graphc::{Data, ErrorKind};

use super::assert_mentions;
use crate::support::npy;

fn read<T>(reader: fn(std::path::PathBuf) -> graphc::Result<T>, bytes: &[u8]) -> graphc::Result<T> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("given"), bytes).unwrap();
    reader(folder.path().join("given"))
}

fn idx(code: u8, shape: &[u32], body: &[u8]) -> Vec<u8> {
    let axes: Vec<u8> = shape.iter().flat_map(|length| length.to_be_bytes()).collect();
    [&[0, 0, code, shape.len() as u8], &axes[..], body].concat()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn safetensors(header: &str, body: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), body].concat()
}

#[test]
fn each_epoch_has_every_example_once_in_an_order_of_its_own() {
    let batches = Batches::new(50, 8).shuffled(3);
    let order = |epoch| -> Vec<_> {
        batches.epoch(epoch).flat_map(|batch| batch.indices().to_vec()).collect()
    };
    let mut sorted = order(0);
    sorted.sort_unstable();
    assert_eq!(sorted, Vec::from_iter(0..50));
    assert!(order(0) != sorted && order(0) != order(1));

    let resumed = batches.starting_at(6).take(8).flat_map(|batch| batch.indices().to_vec());
    assert_eq!(resumed.collect::<Vec<_>>(), [&order(0)[48..], &order(1)].concat());
    assert_eq!((batches.per_epoch(), batches.drop_last().per_epoch()), (7, 6));
    assert_eq!(Batches::new(0, 8).starting_at(3).count(), 0);
}

#[test]
fn a_failed_write_leaves_the_earlier_file_whole_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    write_atomically(&path, |file| file.write_all(b"earlier")).unwrap();
    let failed = write_atomically(&path, |file| {
        file.write_all(&[0; 100_000])?;
        Err(io::ErrorKind::StorageFull.into())
    });
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(fs::read(&path).unwrap(), b"earlier");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn mnist_folders_are_read_plain_or_gzipped() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: Vec<u8>| fs::write(folder.path().join(name), bytes).unwrap();
    write("train-images-idx3-ubyte.gz", gzipped(&idx(8, &[2, 1, 2], &[0, 255, 51, 0])));
    write("train-labels-idx1-ubyte", idx(8, &[2], &[9, 4]));
    let read = Images::read_mnist(&folder, "train").unwrap();
    assert_eq!((read.images, read.labels), (array![[[[0.0, 1.0]]], [[[0.2, 0.0]]]], array![9, 4]));

    write("train-labels-idx1-ubyte", idx(8, &[1], &[9]));
    assert_mentions(Images::read_mnist(&folder, "train").unwrap_err(), &["2 images and 1 labels"]);
    assert_mentions(Images::read_mnist(&folder, "t10k").unwrap_err(), &["t10k-images-idx3-ubyte"]);
}

#[test]
fn numbers_are_read_in_either_byte_order_and_either_layout() {
    let expected = Data::from(&array![[1i64, 2], [3, -2]]);
    assert_eq!(
        read(read_idx, &idx(0x0b, &[2, 2], &[0, 1, 0, 2, 0, 3, 255, 254])).unwrap(),
        expected
    );
    assert_eq!(
        read(read_npy, &npy("<i2", "False", "(2, 2)", &[1, 0, 2, 0, 3, 0, 254, 255])).unwrap(),
        expected
    );
    assert_eq!(
        read(read_npy, &npy(">i2", "True", "(2, 2)", &[0, 1, 0, 3, 0, 2, 255, 254])).unwrap(),
        expected
    );
}

#[test]
fn a_file_cut_short_anywhere_is_an_error() {
    let tensor = r#"{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}"#;
    let check = |whole: Vec<u8>, is_read: &dyn Fn(&[u8]) -> bool| {
        assert!(is_read(&whole));
        assert_eq!((0..whole.len()).find(|&length| is_read(&whole[..length])), None);
    };
    check(idx(8, &[2], &[1, 2]), &|bytes| read(read_idx, bytes).is_ok());
    check(gzipped(&idx(8, &[2], &[1, 2])), &|bytes| read(read_idx, bytes).is_ok());
    check(npy("|u1", "False", "(2,)", &[1, 2]), &|bytes| read(read_npy, bytes).is_ok());
    check(safetensors(tensor, &[1, 2]), &|bytes| read(read_safetensors, bytes).is_ok());
}

#[test]
fn a_header_that_claims_too_much_is_an_error() {
    let empty = r#"{"a":{"dtype":"F32","shape":[0,9223372036854775807,4],"data_offsets":[0,0]}}"#;
    let errors = [
        read(read_idx, &idx(8, &[u32::MAX; 3], &[])).unwrap_err(),
        read(read_idx, &idx(8, &[u32::MAX], &[])).unwrap_err(),
        read(read_npy, &npy("<f4", "False", "(4294967296, 4294967296)", &[])).unwrap_err(),
        read(read_npy, &npy("|O", "False", "()", &[0; 8])).unwrap_err(),
        read(read_npy, b"\x93NUMPY\x02\x00\xff\xff\xff\xff{").unwrap_err(),
        read(read_safetensors, &safetensors(empty, &[])).unwrap_err(),
        read(read_safetensors, &[255; 16]).unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_mentions(error, &["given is not a valid"]);
    }
}

#[test]
fn an_error_repeats_no_control_character_of_the_file() {
    let header = r#"{"\u001b[2J":{"dtype":"U64","shape":[0],"data_offsets":[0,0]}}"#;
    assert_mentions(read(read_safetensors, &safetensors(header, &[])).unwrap_err(), &["` [2J`"]);
}
