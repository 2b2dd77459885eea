//! What PyTorch's autograd makes of a call: where gradients go, what is saved for them, and what is
//! a view. It is all that the checker knows of an operation.
//!
//! Each row of the table states its `Rules`, which [`Operation::autograd`] applies to one call.
//! A call that graphc has only seen PyTorch make brings its [`Autograd`] ready-made.

use smallvec::SmallVec;

use super::Operation;
use crate::program::{Arg, Arguments, Operand, Program};
use crate::signature::Bound;
use crate::types::TensorType;

/// One result of one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autograd {
    pub kind: Kind,
    pub sharing: Sharing,
    /// The tensors whose values it reads, in the order of the signature.
    pub inputs: SmallVec<[Input; 2]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub operand: Operand,
    pub slope: Slope,
    /// What its derivative needs. `None` if that is nothing at all, not even a number or a mask.
    pub saved: Option<SmallVec<[Saved; 2]>>,
}

/// How a result changes with one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slope {
    /// No gradient passes.
    Cut,
    /// A gradient passes, and is zero.
    Flat,
    General,
}

/// A tensor whose value a derivative needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saved {
    /// `None` for the result.
    pub tensor: Option<Operand>,
    /// PyTorch holds something computed from it, which an update of it does not disturb.
    pub copied: bool,
    pub dependence: Dependence,
}

/// How a derivative depends on a saved tensor, which decides what a higher derivative needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// It only compares it, or reads its shape.
    Inert,
    /// The same, but PyTorch passes a gradient of zero to it.
    Stepwise,
    Factor,
    General,
}

/// The operations that some diagnostic is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Other,
    Add,
    Subtract,
    /// Multiplies its one tensor by a number.
    Scale,
    /// A weighted mean of its first two inputs.
    Blend,
    /// Gives the elements of its input in another shape, order or type.
    Rearrange,
    Detach,
    /// Gives its result a history of its own.
    RequiresGrad,
    /// Reads only the shapes of its arguments.
    Like,
    /// A softmax or a sigmoid.
    Probabilities,
    LogSoftmax,
    /// A loss that compares its first two inputs, element by element.
    Distance,
    /// A loss that applies a softmax or a sigmoid to its first input.
    LogitLoss,
    /// A loss whose first input holds the logarithms of probabilities.
    LikelihoodLoss,
}

/// How a result shares the memory of the first input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    #[default]
    None,
    InOrder,
    Scattered,
    /// A view of what lies in order, and a copy of anything else.
    IfInOrder,
}

/// What the derivative with respect to one argument needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Saves {
    /// No gradient reaches this argument.
    NoGradient,
    Nothing,
    Output,
    /// The arguments that it is multiplied with.
    Factors,
    /// What the argument is divided by.
    Divisor,
    /// The argument called `weight`.
    Weight,
    /// A mask or indices, and no float.
    Selection,
    Arguments,
    ArgumentsAndOutput,
    /// The arguments, only to compare them or for their shapes.
    InertArguments,
    /// The values, and something computed from the queries and keys.
    Attention,
    /// Something computed from the arguments.
    Copies,
    /// The same, which a higher derivative reaches only through the operation itself.
    Intermediate,
    /// The argument and the result, only to compare them.
    Extremum,
    /// What the user's own derivative reads.
    Custom,
}

/// A call, for the rules that depend on its arguments.
pub(super) struct Checked<'c, 'a> {
    pub given: &'c Bound<'a>,
    pub result: &'c TensorType,
    /// Whether the result has the type of the first tensor.
    pub keeps_type: bool,
}

/// What a row says of its operation.
pub(super) struct Rules {
    saves: Saves,
    exceptions: Vec<Exception>,
    /// Parameters that no derivative needs, such as a bias that is only added.
    unsaved: &'static [&'static str],
    linearity: Linearity,
    sharing: fn(&Checked) -> Sharing,
    kind: Kind,
    keeps_masks: bool,
}

/// Where the first that applies overrules [`Rules::saves`].
struct Exception {
    /// `None` for every parameter.
    parameter: Option<&'static str>,
    applies: fn(&Checked) -> bool,
    saves: Saves,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Linearity {
    Curved,
    PiecewiseLinear,
    PiecewiseConstant,
}

impl Rules {
    pub fn new(saves: Saves) -> Self {
        Self {
            saves,
            exceptions: Vec::new(),
            unsaved: &[],
            linearity: Linearity::Curved,
            sharing: |_| Sharing::None,
            kind: Kind::Other,
            keeps_masks: saves == Saves::Nothing,
        }
    }
}

/// What follows `op(..).saving(..)` in a row.
impl Operation {
    /// The derivative with respect to `parameter` saves something else.
    pub(super) fn but(self, parameter: &'static str, saves: Saves) -> Self {
        self.but_if(parameter, |_| true, saves)
    }

    pub(super) fn but_if(
        mut self,
        parameter: impl Into<Option<&'static str>>,
        applies: fn(&Checked) -> bool,
        saves: Saves,
    ) -> Self {
        self.rules.exceptions.push(Exception { parameter: parameter.into(), applies, saves });
        self
    }

    pub(super) fn never_saving(mut self, parameters: &'static [&'static str]) -> Self {
        self.rules.unsaved = parameters;
        self
    }

    /// Its second derivative with respect to any one argument is zero.
    pub(super) fn piecewise_linear(mut self) -> Self {
        self.rules.linearity = Linearity::PiecewiseLinear;
        self
    }

    /// Its derivative is zero.
    pub(super) fn piecewise_constant(mut self) -> Self {
        self.rules.linearity = Linearity::PiecewiseConstant;
        self
    }

    pub(super) fn viewing(mut self, sharing: fn(&Checked) -> Sharing) -> Self {
        self.rules.sharing = sharing;
        self
    }

    /// A [`Kind::Scale`] counts as one only in calls with a single tensor.
    pub(super) fn of_kind(mut self, kind: Kind) -> Self {
        self.rules.kind = kind;
        self
    }

    /// A mask's infinities pass it, as they pass everything that saves nothing.
    pub(super) fn keeping_masks(mut self) -> Self {
        self.rules.keeps_masks = true;
        self
    }
}

/// A tensor argument, and the parameter that it is given for.
type Given = (&'static str, Operand);

impl Operation {
    pub fn keeps_masks(&self) -> bool {
        self.rules.keeps_masks
    }

    /// For a call in `program`, and a result of it with this type.
    pub fn autograd(
        &self,
        program: &Program,
        arguments: &Arguments,
        result: &TensorType,
    ) -> Autograd {
        let bound = self.bind(arguments).expect("the builder has checked every call");
        let (rules, given) = (&self.rules, &bound);
        let mut tensors: SmallVec<[Given; 4]> = SmallVec::new();
        if rules.kind != Kind::Like {
            for (parameter, arg) in self.parameters().iter().zip(given.values()) {
                arg.for_each_leaf(&mut |leaf| {
                    if let Arg::Tensor(operand) = *leaf {
                        tensors.push((parameter.name, operand));
                    }
                });
            }
        }
        let keeps_type = tensors.first().is_some_and(|&(_, first)| program.ty(first) == result);
        let call = &Checked { given, result, keeps_type };
        let input = |(position, &(parameter, operand)): (usize, &Given)| {
            let applies =
                |e: &&Exception| e.parameter.is_none_or(|p| p == parameter) && (e.applies)(call);
            let saves = rules.exceptions.iter().find(applies).map_or(rules.saves, |e| e.saves);
            let slope = match (saves, rules.linearity) {
                _ if !result.dtype.is_float() => Slope::Cut,
                (Saves::NoGradient, _) => Slope::Cut,
                (_, Linearity::PiecewiseConstant) => Slope::Flat,
                _ => Slope::General,
            };
            Input { operand, slope, saved: rules.saved(program, given, saves, &tensors, position) }
        };
        // `2 / x` has one tensor too, but its derivative needs that tensor.
        let inputs: SmallVec<_> = tensors.iter().enumerate().map(input).collect();
        let is_scale =
            matches!(&inputs[..], [Input { saved, .. }] if saved.iter().all(|s| s.is_empty()));
        Autograd {
            kind: if rules.kind == Kind::Scale && !is_scale { Kind::Other } else { rules.kind },
            sharing: (rules.sharing)(call),
            inputs,
        }
    }
}

impl Rules {
    /// What is saved for the derivative with respect to `tensors[position]`.
    fn saved(
        &self,
        program: &Program,
        given: &Bound,
        saves: Saves,
        tensors: &[Given],
        position: usize,
    ) -> Option<SmallVec<[Saved; 2]>> {
        let dependence = |is_own: bool| match saves {
            Saves::Factors => Dependence::Factor,
            Saves::InertArguments | Saves::Extremum => Dependence::Inert,
            _ if is_own && self.linearity == Linearity::PiecewiseLinear => Dependence::Stepwise,
            _ => Dependence::General,
        };
        let output = Saved { tensor: None, copied: false, dependence: dependence(true) };
        match saves {
            Saves::NoGradient | Saves::Nothing => return None,
            Saves::Output => return Some([output].into_iter().collect()),
            Saves::Custom => {
                // The arguments are the value, its upstream gradient, the inputs and their gradients.
                let tensor = Some(tensors[position + (tensors.len() - 2) / 2].1);
                return Some([Saved { tensor, copied: true, ..output }].into_iter().collect());
            }
            _ => {}
        }
        let is_saved = |&(at, &(parameter, operand)): &(usize, &Given)| match (saves, parameter) {
            _ if self.unsaved.contains(&parameter) => false,
            (Saves::Factors | Saves::Divisor, _) | (Saves::Attention, "value") => at != position,
            (Saves::Weight, _) => parameter == "weight",
            (Saves::Selection, _) => !program.ty(operand).dtype.is_float(),
            _ => true,
        };
        let save = |(at, &(parameter, operand)): (usize, &Given)| Saved {
            tensor: Some(operand),
            copied: match (saves, parameter) {
                (Saves::Attention, "value") => false,
                (Saves::Intermediate, "target") => {
                    given.number("label_smoothing").is_ok_and(|smoothing| smoothing > 0.0)
                }
                _ => matches!(saves, Saves::Attention | Saves::Copies | Saves::Intermediate),
            },
            dependence: dependence(at == position),
        };
        // The output also stands for what the operation computes on its way there.
        let saves_output = matches!(
            saves,
            Saves::ArgumentsAndOutput | Saves::Extremum | Saves::Intermediate | Saves::Attention
        );
        let arguments = tensors.iter().enumerate().filter(is_saved).map(save);
        Some(arguments.chain(saves_output.then_some(output)).collect())
    }
}
