//! Batches, and reading and writing data.

use std::fs;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use graphc::data::{
    Batches, Images, TensorFile, read_idx, read_npy, read_safetensors, write_atomically,
};
use graphc::ndarray::{Array3, array};
use graphc::{Data, ErrorKind, Model, nn};

use super::assert_mentions;
use crate::support::{npy, npz, safetensors};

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
    for is_compressed in [false, true] {
        let archive = npz(is_compressed, &[("a", npy("|u1", "False", "(2,)", &[1, 2]))]);
        check(archive, &|bytes| read(|path| TensorFile::open(path)?.read("a"), bytes).is_ok());
    }
    check(safetensors(tensor, &[1, 2]), &|bytes| read(read_safetensors, bytes).is_ok());
}

#[test]
fn a_header_that_claims_too_much_is_an_error() {
    let empty = r#"{"a":{"dtype":"F32","shape":[0,9223372036854775807,4],"data_offsets":[0,0]}}"#;
    let errors = [
        read(read_idx, &idx(8, &[u32::MAX; 3], &[])).unwrap_err(),
        read(read_idx, &idx(8, &[u32::MAX], &[])).unwrap_err(),
        read(read_npy, &npy("<f4", "False", "(4294967296, 4294967296)", &[])).unwrap_err(),
        read(read_npy, b"\x93NUMPY\x02\x00\xff\xff\xff\xff{").unwrap_err(),
        read(read_safetensors, &safetensors(empty, &[])).unwrap_err(),
        read(read_safetensors, &[255; 16]).unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_mentions(error, &["given is not a valid"]);
    }
    let objects = read(read_npy, &npy("|O", "False", "()", &[0; 8])).unwrap_err();
    assert_mentions(objects, &["'|O' elements are not supported"]);
}

#[test]
fn an_error_repeats_no_control_character_of_the_file() {
    let header = r#"{"\u001b[2J":{"dtype":"C64","shape":[0],"data_offsets":[0,0]}}"#;
    assert_mentions(read(read_safetensors, &safetensors(header, &[])).unwrap_err(), &["` [2J`"]);
}

#[test]
fn a_column_major_array_longer_than_one_piece_keeps_its_order() {
    let expected = Array3::from_shape_fn((50, 7, 60), |(i, j, k)| (i * 420 + j * 60 + k) as f64);
    let body: Vec<u8> = expected.t().iter().flat_map(|number| number.to_be_bytes()).collect();
    assert_eq!(
        read(read_npy, &npy(">f8", "True", "(50, 7, 60)", &body)).unwrap(),
        Data::from(&expected)
    );
}

#[test]
fn a_changed_byte_in_an_archive_is_an_error() {
    let mut archive = npz(false, &[("a", npy("|u1", "False", "(3,)", b"xyz"))]);
    let place = archive.windows(3).position(|bytes| bytes == b"xyz").unwrap();
    archive[place] += 1;
    let error = read(|path| TensorFile::open(path)?.read("a"), &archive).unwrap_err();
    assert_mentions(error, &["not a valid NumPy file", "checksum"]);
}

#[test]
fn tied_weights_load_under_each_name_that_the_model_has() {
    let header = r#"{"__metadata__":{"format":"pt","head.weight":"embed.weight"},
        "embed.weight":{"dtype":"F32","shape":[1,1],"data_offsets":[0,4]}}"#;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tied");
    fs::write(&path, safetensors(header, &7f32.to_le_bytes())).unwrap();
    let all = read_safetensors(&path).unwrap();
    assert_eq!(all.keys().collect::<Vec<_>>(), ["embed.weight", "head.weight"]);

    for names in [&["embed", "head"][..], &["embed"], &["head"]] {
        let layers: Vec<_> = names.iter().map(|&name| nn::Embedding::new(name, 1, 1)).collect();
        let mut model = Model::builder().build().unwrap();
        model.load_weights(&path, &layers).unwrap();
        for name in names {
            assert_eq!(model.get(&*format!("{name}.weight")).unwrap().scalar::<f32>(), 7.0);
        }
    }
}
