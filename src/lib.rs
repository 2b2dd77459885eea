//! A compiler for whole neural-network training steps on the CPU.
//!
//! Write a step as you would in PyTorch: forward passes, backward passes and optimizer updates.
//! graphc traces it, checks its gradients, plans every byte that it needs, and compiles it to
//! vector code that runs without allocating.
//!
//! ```
//! use graphc::ndarray::array;
//! use graphc::{Model, Tensor, nn, optim};
//!
//! let net = nn::Mlp::new("net", [2, 16, 2]);
//! let opt = optim::Adam::new("opt", net.params()).lr(0.02);
//!
//! let mut model = Model::builder().seed(0);
//! let train = model.step(|x: Tensor, y: Tensor| {
//!     let loss = net.forward(x).cross_entropy(y);
//!     opt.zero_grad();
//!     loss.backward();
//!     opt.step();
//!     loss
//! });
//! let predict = model.step(|x: Tensor| net.forward(x).argmax(1));
//! let mut model = model.build()?;
//!
//! let (x, y) = (array![[0f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]], [0i64, 1, 1, 0]);
//! for _ in 0..200 {
//!     model.run(train, (&x, &y))?;
//! }
//! assert_eq!(model.run(predict, &x)?.as_slice::<i64>(), y);
//! # Ok::<(), graphc::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | write a step | [`Tensor`], [`nn`], [`optim`], [`Param`], [`State`], [`options`], [`func`], [`distributions`] |
//! | run it, save it and resume it | [`Model`], [`Builder`], [`View`] |
//! | feed it | [`data`], [`Argument`] |
//! | see its memory, kernels and speed | [`plan`] |
//! | read or write it as `.gir` text | [`Program`] |
//! | start from a pretrained model | [`onnx`] |
//! | ship it in a C program, without the compiler | [`Export`] |
//! | train on several machines | [`Job`] |
//!
//! # Cargo features
//!
//! | feature | gives |
//! |---|---|
//! | `cli`, on by default | The `graphc` command. The library is whole without it. |
//! | `mpi` | [`Job`], on the system's MPI. |
//!
//! # What stays the same
//!
//! Later releases keep this interface, and read the `.gir` files and checkpoints of earlier ones.
//! The wording of messages, the plan of a step and the last bits of its results may change. The
//! crates `graphc-ir`, `graphc-compiler`, `graphc-derive` and `graphc-runtime` are internal.

#![warn(missing_docs, missing_debug_implementations)]

/// Calls a macro with the type parameters and the indices of every tuple that graphc takes.
macro_rules! for_tuples {
    ($each:ident) => {
        $each! {
            (A 0)
            (A 0, B 1)
            (A 0, B 1, C 2)
            (A 0, B 1, C 2, D 3)
            (A 0, B 1, C 2, D 3, E 4)
            (A 0, B 1, C 2, D 3, E 4, F 5)
            (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
            (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
        }
    };
}

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;
pub mod data;
mod diagnostic;
pub mod distributions;
mod error;
mod files;
pub mod func;
mod job;
mod model;
pub mod nn;
pub mod onnx;
pub mod optim;
pub mod options;
pub mod plan;
mod program;
mod tensor;
mod trace;
mod values;
mod variable;

pub use ndarray;

pub use self::diagnostic::{Diagnostic, Location, Severity};
pub use self::error::{Error, ErrorKind, Result};
pub use self::job::Job;
#[doc(hidden)]
pub use self::model::hosted;
pub use self::model::{Argument, Arguments, Outputs, Results, StepFn, Types, VariableName};
pub use self::model::{Builder, Emitter, Export, Exported, Isa, Model, Named, Step, Warnings};
pub use self::program::Program;
pub use self::tensor::{Dims, Int, Ints, Operand, Pair, Spatial, Targets, Tensor, keepdim};
pub use self::tensor::{Tensors, scan, scan_with};
pub use self::trace::{allow, frozen, no_grad};
pub use self::values::{DType, Data, Element, TensorType, View, bools, f32s, f64s, i64s};
pub use self::variable::{Init, Param, State};

/// The Rust code of the manual is compiled with the tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/library.md")]
    struct Library;
    #[doc = include_str!("../docs/loops.md")]
    struct Loops;
    #[doc = include_str!("../docs/pytorch.md")]
    struct PyTorch;
    #[doc = include_str!("../docs/report.md")]
    struct Report;
}
