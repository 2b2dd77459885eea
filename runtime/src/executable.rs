//! A compiled step, and the safe way to run it.

use std::fmt;
use std::sync::Arc;

use crate::buffer::Buffer;
use crate::execute::{Step, Timings};
use crate::library::Kernel;
use crate::pool::Pool;
use crate::routine::{Exchange, Failure};
use crate::table::{Operand, Tables};

/// Where a slot's bytes are for one run.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Read in place, so it must be aligned for its element type.
    Input(&'a [u8]),
    /// An entry of the variables that the run is given.
    Variable(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum RunError {
    /// No variable has changed, unless it is a guard that failed.
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("the arena has {found} bytes, and the step needs {needed}")]
    Arena { needed: usize, found: usize },
    #[error("slot {slot} has {found} bytes, and the step needs {needed}")]
    Size { slot: usize, needed: usize, found: usize },
    #[error("slot {slot} is not aligned for its element type")]
    Misaligned { slot: usize },
    #[error("slot {slot} needs a variable")]
    NoVariable { slot: usize },
    #[error("variable {variable} is given for two slots")]
    Aliased { variable: usize },
}

pub struct Executable {
    tables: Tables,
    constants: Buffer,
    kernels: Vec<Kernel>,
    exchange: Option<Arc<dyn Exchange>>,
    /// Filled anew for each run.
    bases: Vec<usize>,
    lent: Lent,
    _code: Box<dyn Send + Sync>,
}

/// The variables of a run, in the order of their slots. Both lists have room for every slot.
struct Lent {
    now: Vec<usize>,
    /// The last list that had none twice. Most runs repeat it, and need no sorting.
    checked: Vec<usize>,
}

impl Lent {
    fn require_distinct(&mut self) -> Result<(), RunError> {
        if self.now == self.checked {
            return Ok(());
        }
        self.checked.clone_from(&self.now);
        self.now.sort_unstable();
        let Some(pair) = self.now.windows(2).find(|pair| pair[0] == pair[1]) else { return Ok(()) };
        self.checked.clear();
        Err(RunError::Aliased { variable: pair[0] })
    }
}

impl Executable {
    /// # Safety
    /// The kernels can run on this processor for as long as `code` lives. Whatever the memory
    /// holds, each call touches only the arena, the constants and the slots, within the sizes that
    /// the tables give, and writes only the arena and the slots marked as written. No task of a
    /// stage writes bytes that another one uses.
    pub unsafe fn new(
        tables: Tables,
        constants: Buffer,
        kernels: Vec<Kernel>,
        code: Box<dyn Send + Sync>,
    ) -> Self {
        let bases = vec![0; Operand::FIRST_SLOT + tables.slots.len()];
        let [now, checked] = [(); 2].map(|()| Vec::with_capacity(tables.slots.len()));
        let lent = Lent { now, checked };
        Self { tables, constants, kernels, exchange: None, bases, lent, _code: code }
    }

    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    pub fn arena_bytes(&self) -> usize {
        self.tables.arena_bytes
    }

    /// Without one, this process is the only rank.
    pub fn set_exchange(&mut self, exchange: Arc<dyn Exchange>) {
        self.exchange = Some(exchange);
    }

    /// Runs the step once, and allocates nothing. `source` is asked about each slot in order. The
    /// arena may be larger than it needs to be, and what it holds does not matter.
    pub fn run<'a>(
        &mut self,
        pool: &mut Pool,
        arena: &mut Buffer,
        variables: &mut [Buffer],
        source: impl FnMut(usize) -> Source<'a>,
    ) -> Result<(), RunError> {
        self.bind(arena, variables, source)?;
        // SAFETY: `bind` checked every base, and they stay borrowed until this returns.
        Ok(unsafe { self.step().run(pool) }?)
    }

    /// As [`Self::run`], with a clock around each stage and each call.
    pub fn profile<'a>(
        &mut self,
        pool: &mut Pool,
        arena: &mut Buffer,
        variables: &mut [Buffer],
        source: impl FnMut(usize) -> Source<'a>,
    ) -> Result<Timings, RunError> {
        self.bind(arena, variables, source)?;
        // SAFETY: as in `run`.
        Ok(unsafe { self.step().time(pool) }?)
    }

    /// As [`Self::run`], on memory that the caller does not own. With `timings`, as [`Self::profile`].
    ///
    /// # Safety
    /// There is an address for each slot, of as many bytes as the tables give it and with its
    /// alignment. They stay allocated until this returns, and a written slot overlaps no other.
    pub unsafe fn run_lent(
        &mut self,
        pool: &mut Pool,
        arena: &mut Buffer,
        slots: &[usize],
        timings: Option<&mut Timings>,
    ) -> Result<(), RunError> {
        if arena.len() < self.tables.arena_bytes {
            return Err(RunError::Arena { needed: self.tables.arena_bytes, found: arena.len() });
        }
        self.bases[Operand::ARENA] = arena.address();
        self.bases[Operand::CONSTANTS] = self.constants.address();
        self.bases[Operand::FIRST_SLOT..].copy_from_slice(slots);
        // SAFETY: the arena is large enough and borrowed, and the caller vouches for the slots.
        unsafe {
            match timings {
                Some(timings) => *timings = self.step().time(pool)?,
                None => self.step().run(pool)?,
            }
        }
        Ok(())
    }

    fn bind<'a>(
        &mut self,
        arena: &mut Buffer,
        variables: &mut [Buffer],
        mut source: impl FnMut(usize) -> Source<'a>,
    ) -> Result<(), RunError> {
        if arena.len() < self.tables.arena_bytes {
            return Err(RunError::Arena { needed: self.tables.arena_bytes, found: arena.len() });
        }
        // Leaving an unchanged base alone keeps its cache line shared with the other threads.
        let mut set = |base: usize, address| {
            if self.bases[base] != address {
                self.bases[base] = address;
            }
        };
        set(Operand::ARENA, arena.address());
        set(Operand::CONSTANTS, self.constants.address());
        self.lent.now.clear();
        for (slot, expected) in self.tables.slots.iter().enumerate() {
            let (address, found) = match source(slot) {
                Source::Input(bytes) if !expected.written => (bytes.as_ptr() as usize, bytes.len()),
                Source::Variable(index) if index < variables.len() => {
                    self.lent.now.push(index);
                    (variables[index].address(), variables[index].len())
                }
                _ => return Err(RunError::NoVariable { slot }),
            };
            if found != expected.bytes {
                return Err(RunError::Size { slot, needed: expected.bytes, found });
            }
            if found > 0 && address & (expected.alignment - 1) != 0 {
                return Err(RunError::Misaligned { slot });
            }
            set(Operand::FIRST_SLOT + slot, address);
        }
        self.lent.require_distinct()
    }

    fn step(&self) -> Step<'_> {
        let exchange = self.exchange.as_deref();
        Step { tables: &self.tables, kernels: &self.kernels, bases: &self.bases, exchange }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stages, kernels) = (self.tables.stages.len(), self.kernels.len());
        write!(f, "Executable({stages} stages, {kernels} kernels)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Slot;

    #[test]
    fn one_variable_cannot_fill_two_slots() {
        let slots = vec![Slot { bytes: 4, alignment: 4, written: true }; 2];
        let tables = Tables { slots, ..Tables::default() };
        // SAFETY: the tables have no calls.
        let mut step = unsafe { Executable::new(tables, Buffer::default(), vec![], Box::new(())) };
        let (mut pool, mut arena) = (Pool::new(1).unwrap(), Buffer::default());
        let mut variables = [(); 2].map(|()| Buffer::zeroed(4).unwrap());
        let aliased = Err(RunError::Aliased { variable: 1 });
        for (given, outcome) in [([1, 0], Ok(())), ([1, 1], aliased), ([1, 1], aliased)] {
            let source = |slot: usize| Source::Variable(given[slot]);
            assert_eq!(step.run(&mut pool, &mut arena, &mut variables, source), outcome);
        }
    }
}
