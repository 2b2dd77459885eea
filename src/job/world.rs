//! The calls to MPI. A fault in one of them ends the job, as MPI does by default.

use std::mem::ManuallyDrop;

use bytemuck::Pod;
use mpi::Threading;
use mpi::collective::{CommunicatorCollectives, Root, SystemOperation};
use mpi::datatype::Equivalence;
use mpi::environment::Universe;
use mpi::topology::{Communicator, SimpleCommunicator};

use crate::{Error, Result};

/// The `mpi` crate cannot reduce in place, so values pass through this much memory at a time.
const PIECE_BYTES: usize = 1 << 20;
/// MPI counts elements in an `int`.
const MOST_BROADCAST: usize = 1 << 30;

pub(super) struct World {
    /// Dropping it waits for every rank, so only [`Self::finish`] does.
    universe: Option<ManuallyDrop<Universe>>,
    piece: Vec<u64>,
}

impl World {
    pub fn join() -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| Error::usage("this process has already started MPI; clone its `Job`"))?;
        if threading < Threading::Serialized {
            return Err(Error::usage("this MPI lacks MPI_THREAD_SERIALIZED, which graphc needs"));
        }
        let piece = vec![0; PIECE_BYTES / size_of::<u64>()];
        Ok(Self { universe: Some(ManuallyDrop::new(universe)), piece })
    }

    pub fn rank(&self) -> usize {
        SimpleCommunicator::world().rank() as usize
    }

    pub fn size(&self) -> usize {
        SimpleCommunicator::world().size() as usize
    }

    pub fn machine(&self) -> String {
        mpi::environment::processor_name().unwrap_or_default()
    }

    /// Fills `all` with each rank's `own`.
    pub fn gather(&mut self, own: [u64; 4], all: &mut [[u64; 4]]) {
        SimpleCommunicator::world().all_gather_into(&own[..], all.as_flattened_mut());
    }

    pub fn broadcast(&mut self, bytes: &mut [u8]) {
        let world = SimpleCommunicator::world();
        for piece in bytes.chunks_mut(MOST_BROADCAST) {
            world.process_at_rank(0).broadcast_into(piece);
        }
    }

    /// Replaces each value by its sum over the ranks.
    pub fn sum<T: Pod + Equivalence>(&mut self, values: &mut [T]) {
        let piece: &mut [T] = bytemuck::cast_slice_mut(&mut self.piece);
        for values in values.chunks_mut(piece.len()) {
            let own = &mut piece[..values.len()];
            own.copy_from_slice(values);
            SimpleCommunicator::world().all_reduce_into(&*own, values, SystemOperation::sum());
        }
    }

    pub fn finish(&mut self) {
        drop(self.universe.take().map(ManuallyDrop::into_inner));
    }
}
