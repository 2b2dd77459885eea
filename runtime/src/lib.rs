//! What a compiled step needs in order to run. It knows nothing of the compiler.
//!
//! This crate is internal to `graphc`: its interface may change in any release.

/// A math function that kernels leave to the runtime for rare arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryFunction {
    Pow,
    Sin,
    Cos,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Erf,
}
