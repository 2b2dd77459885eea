//! Layers, with PyTorch's initial values and parameter names.
//!
//! A layer is plain data: it names its variables and holds no numbers, which belong to a
//! [`Model`](crate::Model). Make it outside any step, and call its `forward` inside. A layer
//! called `"fc"` has the parameters `fc.weight` and `fc.bias`.

mod attention;
mod conv;
mod field;
mod linear;
mod loaded;
mod module;
mod norm;
mod recurrent;
mod simple;

pub use graphc_derive::Module;

pub use self::attention::MultiheadAttention;
pub use self::conv::{Conv2d, ConvTranspose2d};
#[doc(hidden)]
pub use self::field::Field;
pub use self::linear::{Linear, Mlp};
pub use self::loaded::Loaded;
pub use self::module::Module;
pub use self::norm::{BatchNorm, LayerNorm};
pub use self::recurrent::{Gru, Lstm, LstmCell};
pub use self::simple::{Dropout, Embedding};
pub use crate::trace::{Scope, eval, is_training, scope};
use crate::{Init, Param};

/// The name of a part of the module `name`. A module called `""` adds nothing to its parts' names.
fn part(name: &str, part: impl std::fmt::Display) -> String {
    if name.is_empty() { part.to_string() } else { format!("{name}.{part}") }
}

#[track_caller]
fn fan_in_param(name: String, shape: impl AsRef<[usize]>, fan_in: usize) -> Param {
    Param::new(name, shape, Init::fan_in(fan_in))
}
