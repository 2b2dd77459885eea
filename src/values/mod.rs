//! Numbers on their way into and out of a step.

mod data;
mod types;
mod view;

pub use self::data::Data;
pub use self::types::{DType, Element, TensorType, bools, f32s, f64s, i64s};
pub use self::view::View;
