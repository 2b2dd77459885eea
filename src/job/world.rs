//! The calls to MPI. A fault in one of them ends the job, as MPI does by default.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use bytemuck::Pod;
use mpi::Threading;
use mpi::collective::{CommunicatorCollectives, Root, SystemOperation};
use mpi::datatype::Equivalence;
use mpi::topology::{Communicator, SimpleCommunicator};

use crate::{Error, ErrorKind, Result};

/// The `mpi` crate cannot reduce in place, so values pass through this much memory at a time.
const PIECE_BYTES: usize = 1 << 20;
/// MPI counts elements in an `int`.
const MOST_BROADCAST: usize = 1 << 30;

pub(super) struct World {
    /// MPI must be finalised by the thread that initialised it, and a job may be dropped on any.
    /// So a thread of its own does both, and in between waits to be told to finish.
    keeper: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    piece: Vec<u64>,
}

impl World {
    pub fn join() -> Result<Self> {
        let ((report, reported), (finish, finishing)) = (mpsc::channel(), mpsc::channel());
        let keep = move || {
            let started = mpi::initialize_with_threading(Threading::Serialized);
            _ = report.send(started.as_ref().map(|&(_, threading)| threading));
            // Finalising waits for every rank, so it happens only when asked for.
            if finishing.recv().is_err() {
                std::mem::forget(started);
            }
        };
        let keeper = thread::Builder::new().name("graphc-mpi".into()).spawn(keep);
        let keeper = keeper.map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot start a thread: {cause}"))
        })?;
        let threading = reported.recv().map_err(|_| Error::internal("MPI did not start"))?;
        let threading = threading
            .ok_or_else(|| Error::usage("this process has already started MPI; clone its `Job`"))?;
        if threading < Threading::Serialized {
            return Err(Error::usage("this MPI lacks MPI_THREAD_SERIALIZED, which graphc needs"));
        }
        let piece = vec![0; PIECE_BYTES / size_of::<u64>()];
        Ok(Self { keeper: Some((finish, keeper)), piece })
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
        if let Some((finish, keeper)) = self.keeper.take() {
            _ = finish.send(());
            _ = keeper.join();
        }
    }

    /// Ends every rank, and this one.
    pub fn abort(&mut self) {
        SimpleCommunicator::world().abort(1)
    }
}
