//! What a compiled step needs in order to run. It knows nothing of the compiler.
//!
//! This crate is internal to `graphc`: its interface may change in any release.

mod buffer;
mod capacity;
mod denormals;
mod executable;
mod execute;
mod isa;
mod library;
mod pool;
mod routine;
mod sort;
pub mod standalone;
pub mod table;

pub use self::buffer::{Buffer, OutOfMemory};
pub use self::capacity::machine_memory;
pub use self::executable::{Executable, RunError, Source};
pub use self::execute::Timings;
pub use self::isa::Isa;
pub use self::library::{Kernel, LIBRARY_STRIDE, Library, LibraryFunction, library};
pub use self::pool::{Pool, default_threads};
pub use self::routine::{Exchange, Failure, Offender};
pub use self::table::ALIGNMENT;

/// Whether the code that calls a step's kernels was built with optimisation.
pub const IS_OPTIMISED: bool = !cfg!(unoptimised);
