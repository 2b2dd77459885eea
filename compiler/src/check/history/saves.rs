//! What PyTorch's operations save for their derivatives, and which of them give views.

use graphc_ir::TensorType;
use graphc_ir::ops::Operation;
use graphc_ir::program::Arg;
use graphc_ir::signature::Bound;

/// What the derivative with respect to one argument needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saves {
    /// No gradient reaches this argument.
    NoGradient,
    Nothing,
    Result,
    /// The arguments that it is multiplied with.
    Factors,
    /// What the argument is divided by.
    Divisor,
    /// The argument called `weight`.
    Weight,
    /// A mask or indices, and no float.
    Selection,
    /// The tensor arguments, but for a bias that is only added.
    Arguments,
    ArgumentsAndResult,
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

impl Saves {
    /// Whether PyTorch holds only something computed from the argument.
    pub fn copies(self, given: &Bound, parameter: &str) -> bool {
        match (self, parameter) {
            (Self::Attention, "value") => false,
            (Self::Intermediate, "target") => {
                given.number("label_smoothing").is_ok_and(|s| s > 0.0)
            }
            _ => matches!(self, Self::Attention | Self::Copies | Self::Intermediate),
        }
    }

    /// The result also stands for what the operation computes on its way there.
    pub fn includes_result(self) -> bool {
        matches!(
            self,
            Self::ArgumentsAndResult | Self::Extremum | Self::Intermediate | Self::Attention
        )
    }
}

pub fn saves(operation: &Operation, given: &Bound, parameter: &str, result: &TensorType) -> Saves {
    match (operation.name, parameter) {
        ("detach", _) | (_, "running_mean" | "running_var") => Saves::NoGradient,
        ("with_gradient", "inputs") => Saves::Custom,
        ("with_gradient", _) => Saves::NoGradient,
        ("pad", _) if given.choice("mode", &["reflect", "replicate"]).is_ok() => Saves::Arguments,
        _ if !operation.saves => Saves::Nothing,
        ("linear", "bias") => Saves::Nothing,
        ("index_add" | "scatter_add" | "remainder" | "fmod", "input") => Saves::Nothing,
        ("lerp", _) if !matches!(given.arg("weight"), Arg::Tensor(_)) => Saves::Nothing,
        // PyTorch takes a mean for these.
        ("adaptive_avg_pool1d", _) if result.shape.ends_with(&[1]) => Saves::Nothing,
        ("adaptive_avg_pool2d", _) if result.shape.ends_with(&[1, 1]) => Saves::Nothing,
        ("scaled_dot_product_attention", _) if result.rank() == 2 => Saves::Attention,
        ("maximum" | "minimum" | "clamp" | "gather" | "index_add", _) => Saves::InertArguments,
        ("scatter_add", _) => Saves::Selection,
        ("dropout", _) if drops_nothing(given) => Saves::Nothing,
        ("exp" | "expm1" | "sqrt" | "rsqrt" | "reciprocal" | "tan", _) => Saves::Result,
        ("tanh" | "sigmoid" | "relu" | "softmax" | "log_softmax", _) => Saves::Result,
        ("mul" | "matmul" | "mm" | "bmm" | "linear", _) => Saves::Factors,
        ("div", "input") => Saves::Divisor,
        ("div", _) if !matches!(given.arg("input"), Arg::Tensor(_)) => Saves::Intermediate,
        ("lerp", "input" | "end") => Saves::Weight,
        ("cross_entropy", _) => Saves::Intermediate,
        ("l1_loss", _) | ("rms_norm", "weight") => Saves::Copies,
        ("where" | "masked_fill" | "dropout", _) => Saves::Selection,
        ("embedding" | "index_select" | "topk" | "sort", _) => Saves::Selection,
        ("amax" | "amin", _) => Saves::Extremum,
        ("std" | "normalize" | "logsumexp" | "vector_norm", _) | ("pow", "exponent") => {
            Saves::ArgumentsAndResult
        }
        _ => Saves::Arguments,
    }
}

/// Whether an operation saves its `bias` with its other arguments.
pub fn saves_bias(operation: &Operation) -> bool {
    operation.name == "layer_norm"
}

/// Whether the result depends on the shapes of the arguments and not on their values.
pub fn reads_only_shapes(operation: &Operation) -> bool {
    operation.name.ends_with("_like") || operation.name == "upstream_gradient"
}

/// How a result shares the memory of the first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    None,
    InOrder,
    Scattered,
    /// A view of what lies in order, and a copy of anything else.
    IfInOrder,
}

pub fn sharing(operation: &Operation, given: &Bound, same_type: bool) -> Sharing {
    match operation.name {
        "detach" | "squeeze" | "unsqueeze" => Sharing::InOrder,
        "to" | "reshape" | "flatten" if same_type => Sharing::InOrder,
        "dropout" if drops_nothing(given) => Sharing::InOrder,
        "reshape" | "flatten" => Sharing::IfInOrder,
        "narrow" | "select" | "slice" | "split" | "chunk" | "unbind" => match given.arg("dim") {
            Arg::Int(0) => Sharing::InOrder,
            _ => Sharing::Scattered,
        },
        "permute" | "transpose" | "expand" => Sharing::Scattered,
        _ => Sharing::None,
    }
}

/// Then PyTorch's `dropout` returns its argument.
fn drops_nothing(given: &Bound) -> bool {
    *given.arg("training") == Arg::Bool(false) || given.number("p").is_ok_and(|p| p == 0.0)
}
