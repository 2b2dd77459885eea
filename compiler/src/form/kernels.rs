//! A step as kernels over buffers: what `fuse` makes and `schedule` orders.

use std::sync::Arc;

use graphc_ir::graph::{Rule, SlotId};
use graphc_ir::{DType, Data, Value};

use super::Nest;

graphc_ir::entity!(
    /// An entry of [`Kernels::buffers`].
    BufferId, "b"
);

/// The list is always in an order that can run. A buffer in the arena has one writer, or several
/// when it is assembled from pieces; every writer comes before every reader.
#[derive(Clone, Debug, Default)]
pub struct Kernels {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// For each of the graph's outputs, an arena buffer that holds it in row-major order.
    pub outputs: Vec<BufferId>,
    /// The arena buffer, in row-major order, that each changed variable must end up equal to. No
    /// buffer is listed twice, here or in `outputs` as well. `schedule` empties the list, by
    /// moving each buffer's home to its variable or by adding a copy.
    pub updates: Vec<(SlotId, BufferId)>,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub bytes: usize,
    pub home: Home,
    /// The value of the simplified graph that it holds, or that it is scratch memory for.
    pub value: Value,
}

impl Buffer {
    /// Its size, or 0 if it lies outside the arena.
    pub fn arena_bytes(&self) -> usize {
        if self.home == Home::Arena { self.bytes } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    Arena,
    /// An input or a variable: what it holds at the start if no kernel writes the buffer, and
    /// otherwise what it holds at the end.
    Slot(SlotId),
    Constant(Arc<Data>),
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub work: Work,
    pub args: Vec<Arg>,
    /// The node of the simplified graph that the kernel is named after.
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    Nest(Arc<Nest>),
    Routine(Routine),
}

/// Work that the runtime does itself, on dense row-major buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// `[source, destination]`, two whole buffers. Does nothing when they have the same address.
    Copy { bytes: usize },
    /// `[values]`: entry `check` of the graph's checks. Checks keep their order, and all of them
    /// come before any write to a variable.
    Check { check: usize, rule: Rule, dtype: DType, count: usize },
    /// `[values, positions]`, both `[rows, length]`.
    Argsort { dtype: DType, rows: usize, length: usize, descending: bool },
    /// `[values, means]`, which may have the same address.
    AllReduce { dtype: DType, count: usize },
    /// `[destination]`: sets every byte to 0xFF, which is NaN in both float types.
    Poison { bytes: usize },
    /// `[guard]`: fails the step unless every byte is still poison. It lies beside `buffer`.
    Guard { bytes: usize, buffer: BufferId },
}

/// Offsets are in bytes. An argument is used by one access, so it is read or written, not both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Read {
        buffer: BufferId,
        offset: usize,
    },
    /// Writes bytes that no other `Write` to the buffer does.
    Write {
        buffer: BufferId,
        offset: usize,
    },
    /// Replaces, or adds to, bytes that a `Write` has made. It comes after all of those.
    Amend {
        buffer: BufferId,
        offset: usize,
    },
    Integer(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub buffer: BufferId,
    pub offset: usize,
    pub is_written: bool,
}

impl Arg {
    pub fn address(self) -> Option<Address> {
        match self {
            Self::Read { buffer, offset } => Some(Address { buffer, offset, is_written: false }),
            Self::Write { buffer, offset } | Self::Amend { buffer, offset } => {
                Some(Address { buffer, offset, is_written: true })
            }
            Self::Integer(_) => None,
        }
    }
}

impl Kernel {
    /// May list a buffer twice.
    pub fn reads(&self) -> impl Iterator<Item = BufferId> + '_ {
        self.args.iter().filter_map(|arg| match *arg {
            Arg::Read { buffer, .. } => Some(buffer),
            _ => None,
        })
    }

    /// The buffers that it writes or amends. May list one twice.
    pub fn writes(&self) -> impl Iterator<Item = BufferId> + '_ {
        self.args.iter().filter_map(|arg| match *arg {
            Arg::Write { buffer, .. } | Arg::Amend { buffer, .. } => Some(buffer),
            _ => None,
        })
    }
}
