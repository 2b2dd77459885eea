//! What a statement does.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Arg, Arguments, DeclId, EndScan, Opaque, Operand, OptimizerId, Scan};
use crate::ops::Operation;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Call {
        operation: &'static Operation,
        arguments: Arguments,
    },
    Opaque(Box<Opaque>),
    /// `a = w`: what a declared name holds now, whatever is assigned to it later.
    Read(DeclId),
    Output {
        name: Arc<str>,
        value: Operand,
    },
    Backward {
        loss: Operand,
        gradient: Option<Operand>,
        retain_graph: Option<bool>,
        inputs: Option<Vec<DeclId>>,
    },
    /// Has one result for each target.
    Grad {
        output: Operand,
        targets: Vec<Operand>,
        grad_outputs: Option<Operand>,
        retain_graph: Option<bool>,
    },
    GradOf(DeclId),
    SetGrad {
        param: DeclId,
        value: Operand,
    },
    ZeroGrad(Zeroed),
    /// Its result is the norm before clipping.
    ClipGradNorm {
        params: Vec<DeclId>,
        /// A number or a scalar tensor.
        max_norm: Arg,
        norm_type: f64,
    },
    ClipGradValue {
        params: Vec<DeclId>,
        clip_value: f64,
    },
    Step(OptimizerId),
    Assign {
        target: DeclId,
        value: Operand,
    },
    Scan(Box<Scan>),
    EndScan(Box<EndScan>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zeroed {
    Optimizer(OptimizerId),
    Params(Vec<DeclId>),
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Call { operation, .. } => operation.name,
            Self::Opaque(call) => call.name,
            Self::Read(_) => "read",
            Self::Output { .. } => "output",
            Self::Backward { .. } => "backward",
            Self::Grad { .. } => "grad",
            Self::GradOf(_) => "grad_of",
            Self::SetGrad { .. } => "set_grad",
            Self::ZeroGrad(_) => "zero_grad",
            Self::ClipGradNorm { .. } => "clip_grad_norm",
            Self::ClipGradValue { .. } => "clip_grad_value",
            Self::Step(_) => "step",
            Self::Assign { .. } => "assign",
            Self::Scan(_) => "scan",
            Self::EndScan(_) => "end_scan",
        }
    }

    /// The arguments with which a call of [`Self::name`] makes this action. `Read` and `Output`
    /// are not calls; theirs is the tensor that they read.
    pub fn arguments(&self) -> Cow<'_, Arguments> {
        fn list<T: Copy + Into<Arg>>(items: &[T]) -> Arg {
            items.iter().copied().collect()
        }
        Cow::Owned(match self {
            Self::Call { arguments, .. } => return Cow::Borrowed(arguments),
            Self::Opaque(call) => {
                Arguments::new(call.autograd.inputs.iter().map(|input| input.operand.into()))
            }
            Self::Scan(scan) => scan.arguments(),
            Self::EndScan(end) => end.arguments(),
            Self::Read(declared) | Self::GradOf(declared) => Arguments::new([(*declared).into()]),
            Self::Output { value, .. } => Arguments::new([(*value).into()]),
            Self::Backward { loss, gradient, retain_graph, inputs } => {
                Arguments::new([(*loss).into()])
                    .with_some("gradient", *gradient)
                    .with_some("retain_graph", *retain_graph)
                    .with_some("inputs", inputs.as_deref().map(list))
            }
            Self::Grad { output, targets, grad_outputs, retain_graph } => {
                Arguments::new([(*output).into(), list(targets)])
                    .with_some("grad_outputs", *grad_outputs)
                    .with_some("retain_graph", *retain_graph)
            }
            Self::SetGrad { param: target, value } | Self::Assign { target, value } => {
                Arguments::new([(*target).into(), (*value).into()])
            }
            Self::ZeroGrad(Zeroed::Params(params)) => Arguments::new([list(params)]),
            Self::ZeroGrad(Zeroed::Optimizer(optimizer)) | Self::Step(optimizer) => {
                Arguments::new([(*optimizer).into()])
            }
            Self::ClipGradNorm { params, max_norm, norm_type } => {
                Arguments::new([list(params), max_norm.clone()])
                    .with_some("norm_type", (*norm_type != 2.0).then_some(*norm_type))
            }
            Self::ClipGradValue { params, clip_value } => {
                Arguments::new([list(params), (*clip_value).into()])
            }
        })
    }
}
