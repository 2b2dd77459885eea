//! The gradient that a parameter has gathered since it was last zeroed.

use graphc_ir::compose::Term;
use graphc_ir::program::Declaration;
use graphc_ir::{DType, Scalar};

use super::variables::{Handle, Role, Variables, accumulator_names};

#[derive(Clone, Copy)]
pub struct Gradient<'t> {
    /// Zeros if `present` is false.
    pub sum: Term<'t>,
    /// A scalar that tells whether there is a gradient, where only the running step can know.
    pub present: Option<Term<'t>>,
}

#[derive(Default)]
pub struct Accumulator<'t> {
    gradient: Option<Gradient<'t>>,
    /// The variables of a carried accumulator: its sum and its flag.
    carried: Option<(Handle, Handle)>,
    changed: bool,
    /// It holds a gradient that this step computed.
    pub filled: bool,
    /// Every rank of a data-parallel job holds the same gradient.
    pub averaged: bool,
}

impl<'t> Accumulator<'t> {
    pub fn carried(param: &Declaration, variables: &mut Variables<'t>) -> Self {
        let ([sum, flag], zero) =
            (accumulator_names(&param.name), Scalar::from_f64(param.ty.dtype, 0.0));
        let sum = variables.own(sum, Role::Accumulator, &param.ty.shape, zero);
        let flag = variables.own(flag, Role::Accumulator, &[], Scalar::Bool(false));
        let present = variables.read(flag);
        let gradient =
            Gradient { sum: present.select(variables.read(sum), 0.0), present: Some(present) };
        Self { gradient: Some(gradient), carried: Some((sum, flag)), ..Self::default() }
    }

    pub fn add(&mut self, more: Term<'t>) {
        let sum = self.gradient.map_or(more, |gradient| gradient.sum + more);
        self.gradient = Some(Gradient { sum, present: None });
        (self.changed, self.filled, self.averaged) = (true, true, false);
    }

    pub fn empty(&mut self) {
        self.gradient = None;
        (self.changed, self.filled) = (true, false);
    }

    /// `None` if it is surely empty.
    pub fn read(&self) -> Option<Gradient<'t>> {
        self.gradient
    }

    /// Replaces the sum, if there is one.
    pub fn map(&mut self, map: impl FnOnce(Term<'t>) -> Term<'t>) {
        if let Some(Gradient { sum, present }) = self.read() {
            self.gradient = Some(Gradient { sum: map(sum), present });
            self.changed = true;
        }
    }

    /// Leaves a carried gradient for the next step.
    pub fn finish(self, variables: &mut Variables<'t>) {
        if let Some((sum, flag)) = self.carried.filter(|_| self.changed) {
            let tape = variables.read(flag).tape;
            if let Some(gradient) = self.gradient {
                variables.write(sum, gradient.sum);
            }
            if self.gradient.is_none_or(|gradient| gradient.present.is_none()) {
                variables
                    .write(flag, tape.fill(DType::Bool, &[], f64::from(self.gradient.is_some())));
            }
        }
    }
}

/// The norm of all the gradients together.
pub fn total_norm<'t>(sums: &[Term<'t>], order: f64, zero: Term<'t>) -> Term<'t> {
    let parts = sums.iter().filter(|sum| sum.elements() > 0).map(|&sum| {
        let part = match order {
            1.0 => sum.abs().sum_all(),
            2.0 => sum.square().sum_all(),
            f64::INFINITY => sum.abs().amax(&sum.all_axes()),
            _ => sum.abs().pow(order).sum_all(),
        };
        part.cast(zero.dtype())
    });
    let combine =
        |total: Term<'t>, part| if order.is_infinite() { total.max(part) } else { total + part };
    let total = parts.reduce(combine).unwrap_or(zero);
    match order {
        1.0 | f64::INFINITY => total,
        2.0 => total.sqrt(),
        _ => total.pow(1.0 / order),
    }
}
