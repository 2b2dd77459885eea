//! The tensor handle, and its operations a family to a file.

/// Defines methods that call the operation of the same name with the same arguments in order.
/// `as "name"` calls another one, and an argument after `;` holds keywords. So an operation that
/// `.gir` has gets its Rust form from one entry.
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        fn $method:ident($($argument:ident: $ty:ty),* $(; $keywords:ident: $keywords_ty:ty)?)
            $(as $name:literal)?;
    )*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[must_use]
            #[track_caller]
            pub fn $method(self $(, $argument: $ty)* $(, $keywords: $keywords_ty)?) -> Tensor {
                let name = [$($name,)? stringify!($method)][0];
                let keywords = [$($keywords.0,)? Vec::new()].concat();
                $crate::trace::call(name, &[&self $(, &$argument)*], keywords)
            }
        )*}
    };
}

mod arguments;
mod creation;
mod elementwise;
mod gradient;
mod layers;
mod operators;
mod reduction;
mod scan;
mod shape;

use std::fmt;
use std::panic::Location;

use graphc_ir::program;

pub use self::arguments::{Dims, Int, Ints, Operand, Pair, Spatial, Targets, keepdim};
pub use self::scan::{Tensors, scan, scan_with};
pub(crate) use self::scan::{end_scan, start_scan};
use crate::trace::{self, TraceId};
use crate::{DType, TensorType};

/// A tensor inside a step: a small handle that knows its type and shape, and holds no numbers.
///
/// The closure given to [`Builder::step`](crate::Builder::step) runs once for each new shape of
/// its arguments, and what it does to its tensors is recorded and compiled. Operations have
/// PyTorch's names, broadcasting and values. Tensors never change: `a += b` binds `a` anew.
///
/// No operation returns a `Result`. A mistake is recorded with the caller's line and poisons its
/// result, and compiling the step returns every independent mistake at once. A tensor belongs to
/// the one run of the closure that made it; what must last longer is a [`State`](crate::State).
#[derive(Clone, Copy)]
pub struct Tensor {
    /// `None` if it was made outside any step.
    pub(crate) trace: Option<TraceId>,
    /// `None` if it is poisoned.
    pub(crate) operand: Option<program::Operand>,
    pub(crate) made_at: &'static Location<'static>,
}

impl Tensor {
    fn ty(self) -> Option<TensorType> {
        trace::type_of(self).map(TensorType)
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.ty().map_or(DType::F32, |ty| ty.dtype())
    }

    /// The length of each axis. It is empty for a poisoned tensor, so prefer [`size`](Self::size)
    /// or [`dims`](Self::dims) to indexing it.
    pub fn shape(self) -> Vec<usize> {
        self.ty().map_or(Vec::new(), |ty| ty.shape().to_vec())
    }

    /// How many elements it has.
    pub fn numel(self) -> usize {
        self.shape().iter().product()
    }

    /// The length of one axis. A negative axis counts from the end.
    #[track_caller]
    pub fn size(self, dim: impl Int) -> usize {
        let Some(ty) = self.ty() else { return 1 };
        let dim = dim.widened();
        let from_start = if dim < 0 { dim + ty.shape().len() as i128 } else { dim };
        let Some(&size) = ty.shape().get(from_start as usize) else {
            trace::shape_mistake(format!("{ty} has no axis {dim}"));
            return 1;
        };
        size
    }

    /// The shape as an array, to take apart: `let [batch, time, width] = x.dims();`. Any other
    /// number of axes is a mistake.
    #[track_caller]
    pub fn dims<const N: usize>(self) -> [usize; N] {
        let Some(ty) = self.ty() else { return [1; N] };
        let Ok(dims) = ty.shape().try_into() else {
            trace::shape_mistake(format!("expected {N} axes, found {ty}"));
            return [1; N];
        };
        dims
    }

    /// Gives it a name for diagnostics, the memory plan and the `.gir` text, and returns it.
    #[track_caller]
    pub fn named(self, name: &str) -> Tensor {
        trace::name(self, name);
        self
    }

    /// Keeps its numbers for [`Model::watched`](crate::Model::watched), and returns it.
    ///
    /// That costs memory and may prevent fusion, as returning it from the step would.
    #[track_caller]
    pub fn watch(self, name: &str) -> Tensor {
        trace::watch(self.named(name), name);
        self
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty() {
            Some(ty) => write!(f, "Tensor({ty})"),
            None => f.write_str("Tensor(?)"),
        }
    }
}
