//! The gradient that a parameter has gathered since it was last zeroed.

use graphc_ir::compose::Term;
use graphc_ir::program::Declaration;
use graphc_ir::{DType, Scalar};

use super::sharing::Usage;
use super::variables::{Handle, Role, Variables};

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
    /// This step has thrown away whatever earlier steps left.
    emptied: bool,
    /// It was read while not `emptied`.
    inherited: bool,
    /// It holds a gradient that this step computed.
    filled: bool,
    applied: bool,
    /// Every rank of a data-parallel job holds the same gradient.
    pub averaged: bool,
}

impl<'t> Accumulator<'t> {
    pub fn carried(param: &Declaration, variables: &mut Variables<'t>) -> Self {
        let (name, zero) = (&param.name, Scalar::from_f64(param.ty.dtype, 0.0));
        let sum = variables.own(format!("{name}/grad"), Role::Accumulator, &param.ty.shape, zero);
        let flag =
            variables.own(format!("{name}/has_grad"), Role::Accumulator, &[], Scalar::Bool(false));
        let present = variables.read(flag);
        let gradient =
            Gradient { sum: present.select(variables.read(sum), 0.0), present: Some(present) };
        Self { gradient: Some(gradient), carried: Some((sum, flag)), ..Self::default() }
    }

    pub fn add(&mut self, more: Term<'t>) {
        let sum = self.gradient.map_or(more, |gradient| gradient.sum + more);
        self.gradient = Some(Gradient { sum, present: None });
        (self.changed, self.filled, self.applied, self.averaged) = (true, true, false, false);
    }

    pub fn empty(&mut self) {
        self.gradient = None;
        (self.changed, self.emptied, self.filled) = (true, true, false);
    }

    /// `None` if it is surely empty.
    pub fn read(&mut self) -> Option<Gradient<'t>> {
        self.inherited |= !self.emptied;
        self.gradient
    }

    /// Reads it for an optimizer.
    pub fn apply(&mut self) -> Option<Gradient<'t>> {
        self.applied = true;
        self.read()
    }

    /// Replaces the sum, if there is one.
    pub fn map(&mut self, map: impl FnOnce(Term<'t>) -> Term<'t>) {
        if let Some(Gradient { sum, present }) = self.read() {
            self.gradient = Some(Gradient { sum: map(sum), present });
            self.changed = true;
        }
    }

    /// Whether it has a gradient whatever other steps do, or `None` if that depends on them.
    pub fn is_filled(&self) -> Option<bool> {
        (self.filled || self.emptied).then_some(self.filled)
    }

    /// Leaves a carried gradient for the next step, and notes how this step used it.
    pub fn finish(self, param: &Declaration, variables: &mut Variables<'t>, usage: &mut Usage) {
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
        for (holds, names) in [
            (self.inherited, &mut usage.inherited),
            (self.filled, &mut usage.left),
            (self.filled && !self.applied, &mut usage.pending),
        ] {
            if holds {
                names.insert(param.name.clone());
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
