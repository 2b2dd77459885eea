//! The passes from a program to machine code.
//!
//! This crate is internal to `graphc`: its interface may change in any release.

pub mod check;
mod edit;
pub mod emit;
pub mod form;
pub mod fuse;
mod index;
pub mod interpret;
pub mod lower;
pub mod memory;
pub mod nest;
pub mod pipeline;
pub mod simplify;
pub mod stage;
pub mod target;
#[cfg(test)]
mod tests;
pub mod vector;

pub use target::{Isa, Target};
