//! A step as kernels over buffers: what `fuse` makes and `schedule` orders.

use std::sync::Arc;

use cranelift::codegen::entity::EntityRef;
use graphc_ir::graph::{Rule, SlotId};
use graphc_ir::{DType, Data, Value};

use super::Nest;

graphc_ir::entity!(
    /// An entry of [`Kernels::buffers`].
    BufferId, "b"
);

impl EntityRef for BufferId {
    fn new(index: usize) -> Self {
        Self::new(index)
    }

    fn index(self) -> usize {
        self.index()
    }
}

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

impl Kernels {
    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId::new(self.buffers.len() - 1)
    }

    /// Appends a kernel that copies one whole buffer to another.
    pub fn add_copy(&mut self, from: BufferId, to: BufferId) {
        let Buffer { bytes, value, .. } = self.buffers[to.index()];
        let args =
            vec![Arg::Read { buffer: from, offset: 0 }, Arg::Write { buffer: to, offset: 0 }];
        self.kernels.push(Kernel { work: Work::Routine(Routine::Copy { bytes }), args, value });
    }

    /// The buffers that lie in inputs and variables.
    pub fn slots(&self) -> impl Iterator<Item = (BufferId, SlotId)> + '_ {
        self.buffers.iter().enumerate().filter_map(|(index, buffer)| match buffer.home {
            Home::Slot(slot) => Some((BufferId::new(index), slot)),
            _ => None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub bytes: usize,
    pub home: Home,
    /// The value of the simplified graph that it holds, or that it is scratch memory for.
    pub value: Value,
    /// It holds that value for the second time, to save memory.
    pub is_recomputed: bool,
}

impl Buffer {
    pub fn temporary(bytes: usize, value: Value) -> Self {
        Self { bytes, home: Home::Arena, value, is_recomputed: false }
    }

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
    /// A part of a stage's scratch buffer: one task's block, or the working memory of its nests.
    Within {
        parent: BufferId,
        offset: usize,
    },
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
    /// Runs an entry of [`Stages::bodies`](super::Stages::bodies), which says what the arguments are.
    Scan { body: usize, length: usize, flops: u64, nanoseconds: u64 },
    /// `[destination]`
    Zero { bytes: usize },
    /// `[destination]`: sets every byte to 0xFF, which is NaN in both float types.
    Poison { bytes: usize },
    /// `[guard]`: fails the step unless every byte is still poison. It lies beside `buffer`.
    Guard { bytes: usize, buffer: BufferId },
}

impl Routine {
    /// Its rows, if they are independent, and the bytes of one in each argument.
    pub fn rows(self) -> Option<(usize, [usize; 2])> {
        match self {
            Self::Copy { bytes } => Some((bytes, [1; 2])),
            Self::Check { dtype, count, .. } => Some((count, [dtype.bytes(); 2])),
            Self::Argsort { dtype, rows, length, .. } => {
                Some((rows, [dtype, DType::I64].map(|each| length * each.bytes())))
            }
            _ => None,
        }
    }

    /// The same on fewer of its [`rows`](Self::rows).
    pub fn with_rows(mut self, fewer: usize) -> Self {
        if let Self::Copy { bytes: rows }
        | Self::Check { count: rows, .. }
        | Self::Argsort { rows, .. } = &mut self
        {
            *rows = fewer;
        }
        self
    }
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

    /// The bytes into its buffer, or the integer itself.
    pub fn offset(self) -> i64 {
        match self {
            Self::Read { offset, .. } | Self::Write { offset, .. } | Self::Amend { offset, .. } => {
                offset as i64
            }
            Self::Integer(integer) => integer,
        }
    }

    pub fn with_offset(mut self, new: i64) -> Self {
        match &mut self {
            Self::Read { offset, .. } | Self::Write { offset, .. } | Self::Amend { offset, .. } => {
                *offset = new as usize
            }
            Self::Integer(integer) => *integer = new,
        }
        self
    }

    pub fn with_buffer(mut self, new: BufferId) -> Self {
        if let Self::Read { buffer, .. } | Self::Write { buffer, .. } | Self::Amend { buffer, .. } =
            &mut self
        {
            *buffer = new;
        }
        self
    }

    pub fn amending(self) -> Self {
        match self {
            Self::Write { buffer, offset } => Self::Amend { buffer, offset },
            other => other,
        }
    }
}

impl Kernel {
    pub fn of_nest(nest: Nest, args: Vec<Arg>, value: Value) -> Self {
        Self { work: Work::Nest(Arc::new(nest)), args, value }
    }

    pub fn nest(&self) -> Option<&Nest> {
        match &self.work {
            Work::Nest(nest) => Some(nest),
            Work::Routine(_) => None,
        }
    }

    /// One for each argument that is an address.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> + '_ {
        self.args.iter().filter_map(|arg| Some(arg.address()?.buffer))
    }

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
