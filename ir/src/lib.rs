//! The forms that a step takes before it becomes kernels.
//!
//! This crate is internal to `graphc`: its interface may change in any release.

pub mod compose;
pub mod diagnostic;
pub mod graph;
pub mod limits;
pub mod ops;
pub mod optim;
pub mod program;
pub mod random;
pub mod recognise;
pub mod signature;
pub mod span;
pub mod text;
pub mod types;

pub use graph::{Graph, Value};
pub use program::Program;
pub use span::{Language, Span, SpanData};
pub use types::{DType, Data, Scalar, Shape, TensorType};

/// Defines a typed 32-bit index into one of the compiler's tables.
#[macro_export]
macro_rules! entity {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            #[inline]
            pub fn new(index: usize) -> Self {
                Self(u32::try_from(index).expect("the size limits keep every table under 2^32 entries"))
            }

            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}
