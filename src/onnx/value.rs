//! A tensor of a [`Graph`], and the steps that many operators share.

use std::sync::Arc;

use graphc_ir::compose::broadcast_shapes;
use graphc_ir::program::{Arg, Arguments, Operand};
use graphc_ir::{DType, Data, Scalar, Shape, TensorType};

use super::Attempt;
use super::graph::{Graph, Role};
use super::names::legal;
use super::node::MAX_LIST;

/// The most characters that a value keeps of its name.
const NAME_LENGTH: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Value<'g> {
    pub graph: &'g Graph,
    pub operand: Operand,
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.operand == other.operand
    }
}

impl From<Value<'_>> for Arg {
    fn from(value: Value<'_>) -> Self {
        value.operand.into()
    }
}

impl<'g> Value<'g> {
    pub fn ty(self) -> TensorType {
        self.graph.builder.borrow().program().ty(self.operand).clone()
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn shape(self) -> Shape {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.ty().rank()
    }

    pub fn size(self, axis: usize) -> usize {
        self.ty().shape[axis]
    }

    pub fn elements(self) -> usize {
        self.ty().elements()
    }

    pub fn dims<const RANK: usize>(self) -> Attempt<[usize; RANK]> {
        let dims = self.shape()[..].try_into();
        dims.map_err(|_| format!("it needs {RANK} axes, and has {}", self.ty()))
    }

    pub fn with_rank_from(self, least: usize) -> Attempt<Self> {
        if self.rank() < least {
            refuse!("it needs at least {least} axes, and has {}", self.ty());
        }
        Ok(self)
    }

    /// `None` for the result of a call.
    pub fn role(self) -> Option<Role> {
        let Operand::Declared(id) = self.operand else { return None };
        Some(self.graph.declared.borrow()[id.index()].role)
    }

    /// ONNX's name for a stored tensor.
    pub fn name(self) -> Option<String> {
        let Operand::Declared(id) = self.operand else { return None };
        self.graph.declared.borrow()[id.index()].name.clone()
    }

    /// Gives it a name, unless it has one.
    pub fn suggest_name(self, name: &str) {
        let name: String = name.chars().take(NAME_LENGTH).collect();
        match self.operand {
            Operand::Local(local) => self.graph.builder.borrow_mut().name(local, &legal(&name)),
            Operand::Declared(id) => {
                _ = self.graph.declared.borrow_mut()[id.index()].name.get_or_insert(name)
            }
        }
    }

    pub fn data(self) -> Option<Arc<Data>> {
        self.graph.known.borrow().get(&self.operand).cloned()
    }

    pub fn is_constant(self) -> bool {
        self.role() == Some(Role::Constant)
    }

    /// The element of a constant that has only one.
    pub fn single(self) -> Option<Scalar> {
        self.data().filter(|_| self.is_constant() && self.elements() == 1).map(|data| data.get(0))
    }

    /// The elements of a setting, which is called `what` in an error.
    pub fn known(self, what: &str) -> Attempt<Vec<Scalar>> {
        if self.elements() > MAX_LIST {
            refuse!("{what} is too long");
        }
        match self.data() {
            Some(data) => Ok(data.scalars().collect()),
            None => refuse!("{what} must be known at import, and it is computed as the model runs"),
        }
    }

    pub fn ints(self, what: &str) -> Attempt<Vec<i64>> {
        let int = |element| match element {
            Scalar::I64(int) => Ok(int),
            _ => refuse!("{what} must be integers, and is {}", self.ty()),
        };
        self.known(what)?.into_iter().map(int).collect()
    }

    pub fn scalar(self, what: &str) -> Attempt<Scalar> {
        match self.known(what)?[..] {
            [only] => Ok(only),
            _ => refuse!("{what} must be one number, and is {}", self.ty()),
        }
    }

    pub fn number(self, what: &str) -> Attempt<f64> {
        self.scalar(what).map(Scalar::to_f64)
    }

    /// As a number if it is a constant of one element.
    pub fn arg(self) -> Arg {
        self.single().map_or(self.into(), number_arg)
    }

    pub fn apply(self, name: &'static str, others: &[Self]) -> Attempt<Self> {
        self.graph.call(name, Arguments::new([self].iter().chain(others).map(|&x| x.into())))
    }

    pub fn cast(self, dtype: DType) -> Attempt<Self> {
        if self.dtype() == dtype { Ok(self) } else { call!(to(self, dtype)) }
    }

    pub fn reshape(self, shape: &[usize]) -> Attempt<Self> {
        if self.shape()[..] == *shape { Ok(self) } else { call!(reshape(self, list(shape))) }
    }

    pub fn permute(self, order: &[usize]) -> Attempt<Self> {
        let stays = order.iter().copied().eq(0..self.rank());
        if stays { Ok(self) } else { call!(permute(self, list(order))) }
    }

    pub fn narrow(self, axis: usize, start: usize, length: usize) -> Attempt<Self> {
        let is_whole = (start, Some(&length)) == (0, self.shape().get(axis));
        if is_whole { Ok(self) } else { call!(narrow(self, axis, start, length)) }
    }

    /// Broadcasts it against `shape`, which may grow too.
    pub fn broadcast(self, shape: &[usize]) -> Attempt<Self> {
        match broadcast_shapes(&self.shape(), shape) {
            Some(common) if common == self.shape() => Ok(self),
            Some(common) => call!(expand(self, list(&common))),
            None => refuse!("it cannot broadcast {} with {shape:?}", self.ty()),
        }
    }

    /// Shapes a vector so that it broadcasts along `axis` of a tensor with `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Attempt<Self> {
        let mut shape = vec![1; rank - axis];
        shape[0] = self.elements();
        self.reshape(&shape)
    }

    /// Adds positions before and after each of the last axes, or cuts them where negative.
    pub fn pad(self, margins: &[[i64; 2]], value: impl Into<Arg>) -> Attempt<Self> {
        if margins.iter().all(|margin| *margin == [0, 0]) {
            return Ok(self);
        }
        call!(pad(self, last_axis_first(margins); value = value))
    }

    pub fn times(self, factor: f64) -> Attempt<Self> {
        if factor == 1.0 { Ok(self) } else { call!(mul(self, factor)) }
    }

    pub fn plus(self, term: Option<Self>) -> Attempt<Self> {
        term.map_or(Ok(self), |term| call!(add(self, term)))
    }
}

pub fn list<T: Copy + Into<Arg>>(items: &[T]) -> Arg {
    items.iter().copied().collect()
}

/// Margins in the order that `pad` takes them.
pub fn last_axis_first(margins: &[[i64; 2]]) -> Arg {
    margins.iter().rev().flatten().copied().collect()
}

/// The number with the fewest digits that rounds to `single`: 1e-5 rather than 9.999999747e-6.
pub fn widened(single: f32) -> f64 {
    let short = format!("{single:e}").parse::<f64>().ok();
    short.filter(|&short| short as f32 == single).unwrap_or(single.into())
}

pub fn number_arg(number: Scalar) -> Arg {
    match number {
        Scalar::F32(single) => widened(single).into(),
        other => other.into(),
    }
}

/// Counts a negative axis from the end.
pub fn axis_of(axis: i64, rank: usize) -> Attempt<usize> {
    if !(-(rank as i64)..rank as i64).contains(&axis) {
        refuse!("there is no axis {axis} among {rank}");
    }
    Ok(axis.rem_euclid(rank as i64) as usize)
}

/// Distinct axes in the order given, or all of them.
pub fn axes_of(given: Option<&[i64]>, rank: usize) -> Attempt<Vec<usize>> {
    let Some(given) = given else { return Ok((0..rank).collect()) };
    let mut axes = Vec::new();
    for &axis in given {
        let axis = axis_of(axis, rank)?;
        if axes.contains(&axis) {
            refuse!("axis {axis} is given twice");
        }
        axes.push(axis);
    }
    Ok(axes)
}

pub fn sizes_of(given: &[i64]) -> Attempt<Vec<usize>> {
    let size = |&size| usize::try_from(size).map_err(|_| format!("{size} is not a size"));
    given.iter().map(size).collect()
}
