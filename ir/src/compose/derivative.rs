//! Where a value's gradient goes, when that is not simply to its operands.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Tape, Term};
use crate::graph::Value;

/// Takes the gradient, the result, and the inputs followed by the saved values.
type Formula = dyn for<'t> Fn(Term<'t>, Term<'t>, &[Term<'t>]) -> Vec<Term<'t>> + Send + Sync;

/// Replaces the derivative of a node's primitive.
#[derive(Clone)]
pub enum Derivative {
    /// No gradient passes.
    Cut,
    /// The primitive's own derivative, and a gradient of zero for one more value. A pass reaches
    /// that value, as it would in PyTorch, and computes nothing for it.
    Tied(Value),
    /// An operation's own formula, which gives a gradient for each input.
    Written { inputs: Vec<Value>, saved: Vec<Value>, formula: Arc<Formula> },
    /// The user's formula: `gradients` are nodes computed from `upstream`, which stands for the
    /// incoming gradient. A pass copies them with the true gradient in its place.
    Traced { inputs: Vec<Value>, upstream: Value, gradients: Vec<Value> },
}

impl Derivative {
    /// The same derivative for a copy of its node.
    pub fn map(&self, map: impl Fn(Value) -> Value) -> Self {
        let all = |values: &[Value]| values.iter().map(|&value| map(value)).collect();
        match self {
            Self::Cut => Self::Cut,
            Self::Tied(other) => Self::Tied(map(*other)),
            Self::Written { inputs, saved, formula } => {
                Self::Written { inputs: all(inputs), saved: all(saved), formula: formula.clone() }
            }
            Self::Traced { inputs, upstream, gradients } => Self::Traced {
                inputs: all(inputs),
                upstream: map(*upstream),
                gradients: all(gradients),
            },
        }
    }

    /// Every value that this derivative names.
    pub fn values(&self) -> SmallVec<[Value; 8]> {
        match self {
            Self::Cut => SmallVec::new(),
            Self::Tied(other) => SmallVec::from_slice(&[*other]),
            Self::Written { inputs, saved: others, .. }
            | Self::Traced { inputs, gradients: others, .. } => {
                inputs.iter().chain(others).copied().collect()
            }
        }
    }
}

impl Tape {
    pub fn derivative(&self, value: Value) -> Option<Derivative> {
        self.0.borrow().derivatives.get(&value).cloned()
    }

    pub fn set_derivative(&self, value: Value, derivative: Derivative) {
        self.0.borrow_mut().derivatives.insert(value, derivative);
    }
}

impl<'t> Term<'t> {
    /// An equal value with another derivative.
    pub fn differentiated_by(self, derivative: Derivative) -> Self {
        let copy = self.copy();
        self.tape.set_derivative(copy.value, derivative);
        copy
    }

    pub fn detach(self) -> Self {
        self.differentiated_by(Derivative::Cut)
    }

    /// See [`Derivative::Tied`].
    pub fn tied_to(self, other: Self) -> Self {
        self.differentiated_by(Derivative::Tied(other.value))
    }

    /// An equal value whose gradient depends on it, with a slope of zero. PyTorch's gradient of
    /// `relu(x)` does, so a penalty on it gives a bias zeros, and an optimizer decays that bias.
    pub fn reached_by_every_order(self) -> Self {
        self.with_derivative([self], [], |g, _, [x], []| [g.tied_to(x)])
    }

    /// Gives this result its own derivative. `formula` takes the gradient, the result, `inputs`
    /// and `saved`, and returns the gradient of each input. It can be differentiated in turn.
    pub fn with_derivative<const N: usize, const M: usize>(
        self,
        inputs: [Self; N],
        saved: [Self; M],
        formula: impl for<'u> Fn(Term<'u>, Term<'u>, [Term<'u>; N], [Term<'u>; M]) -> [Term<'u>; N]
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let formula: Arc<Formula> = Arc::new(move |gradient, result, terms| {
            let inputs = std::array::from_fn(|index| terms[index]);
            formula(gradient, result, inputs, std::array::from_fn(|index| terms[N + index])).into()
        });
        let (inputs, saved) = (inputs.map(|term| term.value), saved.map(|term| term.value));
        self.differentiated_by(Derivative::Written {
            inputs: inputs.into(),
            saved: saved.into(),
            formula,
        })
    }
}
