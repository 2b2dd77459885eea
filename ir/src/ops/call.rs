//! What an operation sees of its call, and the checks that many operations share.

use std::cell::RefCell;
use std::ops::{Deref, RangeInclusive};

use crate::compose::{Tape, Term, broadcast_shapes};
use crate::program::{Arg, DeclId, Operand};
use crate::signature::{Bound, Result, element, refuse, unconverted};
use crate::types::{DType, Shape, TensorType};

/// Reads tensor arguments; the others are read through [`Bound`].
pub struct Call<'a, 't> {
    pub tape: &'t Tape,
    bound: Bound<'a>,
    read: &'a dyn Fn(Operand) -> Term<'t>,
    assigned: RefCell<Vec<(DeclId, Term<'t>)>>,
}

impl<'a> Deref for Call<'a, '_> {
    type Target = Bound<'a>;

    fn deref(&self) -> &Bound<'a> {
        &self.bound
    }
}

impl<'a, 't> Call<'a, 't> {
    pub fn new(tape: &'t Tape, bound: Bound<'a>, read: &'a dyn Fn(Operand) -> Term<'t>) -> Self {
        Self { tape, bound, read, assigned: RefCell::default() }
    }

    pub fn into_assigned(self) -> Vec<(DeclId, Term<'t>)> {
        self.assigned.into_inner()
    }

    /// Gives the state that the argument names a new value.
    pub fn assign(&self, name: &str, value: Term<'t>) -> Result<()> {
        let Arg::Tensor(Operand::Declared(state)) = *self.arg(name) else {
            return Err(self.expected(name, "the name of a state"));
        };
        self.assigned.borrow_mut().push((state, value));
        Ok(())
    }

    pub fn is_tensor(&self, name: &str) -> bool {
        matches!(self.arg(name), Arg::Tensor(_))
    }

    pub fn tensor(&self, name: &str) -> Result<Term<'t>> {
        match *self.arg(name) {
            Arg::Tensor(operand) => Ok((self.read)(operand)),
            _ => Err(self.expected(name, "a tensor")),
        }
    }

    /// A list of at least one tensor.
    pub fn tensors(&self, name: &str) -> Result<Vec<Term<'t>>> {
        let tensor = |item: &Arg| match *item {
            Arg::Tensor(operand) => Some((self.read)(operand)),
            _ => None,
        };
        let tensors: Option<Vec<_>> = self.items(name).iter().map(tensor).collect();
        tensors
            .filter(|all| !all.is_empty())
            .ok_or_else(|| self.expected(name, "a list of tensors"))
    }

    /// A list of tensors and `none`s, with at least one tensor.
    pub fn some_tensors(&self, name: &str) -> Result<Vec<Option<Term<'t>>>> {
        let item = |item: &Arg| match *item {
            Arg::Tensor(operand) => Some(Some((self.read)(operand))),
            Arg::None => Some(None),
            _ => None,
        };
        let items: Option<Vec<_>> = self.items(name).iter().map(item).collect();
        items
            .filter(|all| all.iter().any(Option::is_some))
            .ok_or_else(|| self.expected(name, "a list of tensors"))
    }

    pub fn float(&self, name: &str) -> Result<Term<'t>> {
        floating(self.tensor(name)?)
    }

    /// A tensor of floats or integers.
    pub fn numeric(&self, name: &str) -> Result<Term<'t>> {
        numeric(self.tensor(name)?)
    }

    pub fn typed(&self, name: &str, dtype: DType) -> Result<Term<'t>> {
        let tensor = self.tensor(name)?;
        if tensor.dtype() != dtype {
            let message =
                format!("needs `{dtype}` elements in `{name}`, but was given {}", tensor.ty());
            return Err(unconverted(message, "it", dtype));
        }
        Ok(tensor)
    }

    /// A tensor whose whole type is fixed by the other arguments.
    pub fn shaped(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<Term<'t>> {
        let tensor = self.typed(name, dtype)?;
        if tensor.shape().as_slice() != shape {
            let wanted = TensorType::new(dtype, shape);
            refuse!(Shape, "needs {wanted} for `{name}`, but was given {}", tensor.ty());
        }
        Ok(tensor)
    }

    pub fn shaped_or_none(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Term<'t>>> {
        self.optional(name, |_, name| self.shaped(name, dtype, shape))
    }

    /// A tensor or a number with the element type of `other`, whose shapes broadcast together.
    pub fn beside(&self, name: &str, other: Term<'t>) -> Result<Term<'t>> {
        if !self.is_tensor(name) {
            let number = element(self.arg(name), other.dtype())?;
            let number = number.ok_or_else(|| self.expected(name, "a tensor or a number"))?;
            return Ok(self.tape.fill_with(&other.shape(), number));
        }
        let tensor = self.tensor(name)?;
        same_dtype(other, tensor)?;
        common_shape(other, tensor).map(|_| tensor)
    }

    /// Two arguments of which at least one is a tensor.
    pub fn pair(&self, left: &str, right: &str) -> Result<(Term<'t>, Term<'t>)> {
        if self.is_tensor(right) && !self.is_tensor(left) {
            let tensor = self.tensor(right)?;
            return Ok((self.beside(left, tensor)?, tensor));
        }
        let tensor = self.tensor(left)?;
        Ok((tensor, self.beside(right, tensor)?))
    }
}

pub fn floating(tensor: Term<'_>) -> Result<Term<'_>> {
    if !tensor.dtype().is_float() {
        let message = format!("needs floats, but was given {}", tensor.ty());
        return Err(unconverted(message, "it", DType::F32));
    }
    Ok(tensor)
}

pub fn numeric(tensor: Term<'_>) -> Result<Term<'_>> {
    if tensor.dtype() == DType::Bool {
        let message = format!("needs numbers, but was given {}", tensor.ty());
        return Err(unconverted(message, "it", DType::F32));
    }
    Ok(tensor)
}

pub fn ranked(tensor: Term<'_>, ranks: RangeInclusive<usize>) -> Result<Term<'_>> {
    if !ranks.contains(&tensor.rank()) {
        let wanted = match ranks.into_inner() {
            (least, most) if least == most => least.to_string(),
            (least, usize::MAX) => format!("at least {least}"),
            (least, most) => format!("{least} to {most}"),
        };
        refuse!(Shape, "needs a tensor with {wanted} axes, but was given {}", tensor.ty());
    }
    Ok(tensor)
}

pub fn same_dtype(left: Term, right: Term) -> Result<()> {
    if left.dtype() != right.dtype() {
        let message =
            format!("needs one element type, but was given {} and {}", left.ty(), right.ty());
        let wanted =
            if right.dtype().is_float() && !left.dtype().is_float() { right } else { left };
        return Err(unconverted(message, "one", wanted.dtype()));
    }
    Ok(())
}

pub fn common_shape(left: Term, right: Term) -> Result<Shape> {
    match broadcast_shapes(&left.shape(), &right.shape()) {
        Some(shape) => Ok(shape),
        None => refuse!(Shape, "cannot broadcast {} with {}", left.ty(), right.ty()),
    }
}

/// Broadcasts `tensor` to `shape`, which must not have to grow.
pub fn expanded<'t>(tensor: Term<'t>, shape: &[usize]) -> Result<Term<'t>> {
    if broadcast_shapes(&tensor.shape(), shape).as_deref() != Some(shape) {
        refuse!(Shape, "cannot broadcast {} to {shape:?}", tensor.ty());
    }
    Ok(tensor.expand(shape))
}
