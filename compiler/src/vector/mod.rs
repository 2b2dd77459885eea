//! The vector IR: one function as explicit loops over registers of a fixed width.
//!
//! A [`Builder`] takes the graph's arithmetic and writes it in the few [`Inst`]ructions that the
//! function's emitter has, so each math function, reduction and transpose is written only once.

mod access;
mod arithmetic;
mod builder;
mod function;
mod lanes;
mod math;
mod operands;
mod print;
mod tidy;

pub use self::builder::Builder;
pub use self::function::{
    Areg, Cache, Constant, Format, Function, Inst, Integer, Mem, Op, Register, ScalarOp, Ty, Vreg,
    Width,
};
