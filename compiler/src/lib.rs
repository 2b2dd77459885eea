//! The passes from a program to machine code.
//!
//! This crate is internal to `graphc`: its interface may change in any release.

pub mod check;
pub mod cost;
mod cut;
mod edit;
pub mod emit;
pub mod form;
mod fuse;
mod index;
pub mod interpret;
mod loops;
pub mod lower;
pub mod memory;
pub mod nest;
mod packing;
mod partial;
pub mod pipeline;
mod simplify;
mod stage;
mod target;
#[cfg(test)]
mod tests;
mod vector;

pub use target::{Architecture, Emitter, Isa, Profile, Target};
