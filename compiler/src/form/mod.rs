//! The forms that pass between the stages of the back end, in order.

mod body;
mod kernels;
mod listing;
mod nest;
mod reach;
mod stages;

pub use self::body::{Body, Role};
pub use self::kernels::{Address, Arg, Buffer, BufferId, Home, Kernel, Kernels, Routine, Work};
pub use self::nest::{Access, Expr, ExprId, ExprKind, Indirect, Mode, Nest, Product, Store};
pub use self::reach::{Purpose, Reach};
pub use self::stages::{Call, Callee, NestId, Operand, Run, Stage, Stages, Task};
