//! In a build without MPI, no job can be joined.

use crate::{Error, Result};

pub(super) enum World {}

impl World {
    pub fn join() -> Result<Self> {
        Err(Error::usage(
            "this graphc was built without MPI: install the system's, such as Debian's \
             libopenmpi-dev, and build with `--features mpi`",
        ))
    }

    pub fn rank(&self) -> usize {
        match *self {}
    }

    pub fn size(&self) -> usize {
        match *self {}
    }

    pub fn machine(&self) -> String {
        match *self {}
    }

    pub fn gather(&mut self, _: [u64; 4], _: &mut [[u64; 4]]) {
        match *self {}
    }

    pub fn broadcast(&mut self, _: &mut [u8]) {
        match *self {}
    }

    pub fn sum<T>(&mut self, _: &mut [T]) {
        match *self {}
    }

    pub fn abort(&mut self) {
        match *self {}
    }

    pub fn finish(&mut self) {
        match *self {}
    }
}
