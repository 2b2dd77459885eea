//! What a compiled step needs in order to run. It knows nothing of the compiler.
//!
//! This crate is internal to `graphc`: its interface may change in any release.
