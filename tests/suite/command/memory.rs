//! The command under a cap on its address space.

use std::fs::File;

use super::{Ended, Folder};
use crate::support::npy;

/// Room for the command and 512 MiB of numbers, but not for those twice.
fn capped(folder: &Folder, arguments: &str) -> Ended {
    folder.shell(&format!(r#"ulimit -v 1000000; exec "$0" {arguments}"#))
}

/// Zeros that take no room on the disk.
fn write_zeros(folder: &Folder, name: &str, header: &[u8], mebibytes: u64) {
    folder.write(name, header);
    let file = File::options().write(true).open(folder.path(name)).unwrap();
    file.set_len(header.len() as u64 + (mebibytes << 20)).unwrap();
}

#[test]
fn data_is_held_once_and_too_much_of_it_is_an_error() {
    let folder = Folder::new("graphc 1\ninput x: f32[262144]\noutput y = sum(x)");
    for (mebibytes, status, words) in [(512, 0, ""), (2048, 1, "cannot read x.npy: out of memory")]
    {
        let header = npy("<f4", "False", &format!("({mebibytes}, 262144)"), &[]);
        write_zeros(&folder, "x.npy", &header, mebibytes);
        capped(&folder, "run step.gir --data x.npy --threads 1").expect(status, words);
    }
}

#[test]
fn an_output_is_held_once_and_too_large_a_one_is_an_error() {
    for (mebibytes, status, words) in [(512, 0, ""), (2048, 1, "out of memory")] {
        let folder = Folder::new(format!("graphc 1\noutput y = ones([{mebibytes}, 262144])"));
        capped(&folder, "run step.gir --threads 1 --out /dev/null").expect(status, words);
    }
}

#[test]
fn any_other_refused_allocation_is_an_error_too() {
    let folder = Folder::new("");
    write_zeros(&folder, "model.onnx", &[], 1500);
    capped(&folder, "import model.onnx --out model.gir").expect(1, "out of memory");
}
