//! What `#[derive(Module)]` makes of each field.

use super::Module;

/// A module, or a setting that can hold no variable. It is for the derive macro alone.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "derive `Module` for it, or mark the field `#[module(skip)]` if it holds no variables"
)]
pub trait Field {
    /// Itself, if it is a module.
    fn as_module(&self) -> Option<&dyn Module> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<M: Module> Field for M {
    fn as_module(&self) -> Option<&dyn Module> {
        Some(self)
    }
}

impl Field for &str {}

macro_rules! settings {
    ($($ty:ty),*) => {$(
        impl Field for $ty {}
        impl Field for Option<$ty> {}
        impl Field for Vec<$ty> {}
        impl<const N: usize> Field for [$ty; N] {}
    )*};
}
settings!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64, String, crate::DType);
