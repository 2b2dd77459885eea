//! What each code means, with a wrong and a right program.

use graphc_ir::diagnostic::Code;

/// Markdown. Its first block of code has the mistake, and every later one is right.
pub fn explain(code: Code) -> &'static str {
    match code {
        Code::Syntax => include_str!("syntax.md"),
        Code::UnknownName => include_str!("unknown-name.md"),
        Code::DuplicateName => include_str!("duplicate-name.md"),
        Code::Argument => include_str!("bad-argument.md"),
        Code::Type => include_str!("type-mismatch.md"),
        Code::Shape => include_str!("shape-mismatch.md"),
        Code::Unsupported => include_str!("unsupported.md"),
        Code::Limit => include_str!("limit.md"),
        Code::SuspectArgument => include_str!("suspect-argument.md"),
        Code::NoHistory => include_str!("no-history.md"),
        Code::FreedGraph => include_str!("freed-graph.md"),
        Code::CarriedHistory => include_str!("carried-history.md"),
        Code::ConstantLoss => include_str!("constant-loss.md"),
        Code::StaleGradient => include_str!("stale-gradient.md"),
        Code::NoGradient => include_str!("no-gradient.md"),
        Code::DetachedLoss => include_str!("detached-loss.md"),
        Code::MixedGradients => include_str!("mixed-gradients.md"),
        Code::NeverZeroed => include_str!("never-zeroed.md"),
        Code::LateClip => include_str!("late-clip.md"),
        Code::LeakedHistory => include_str!("leaked-history.md"),
        Code::LossBroadcast => include_str!("loss-broadcast.md"),
        Code::DoubleSoftmax => include_str!("double-softmax.md"),
        Code::UnusedTarget => include_str!("unused-target.md"),
        Code::LostGradient => include_str!("lost-gradient.md"),
        Code::ZeroDerivative => include_str!("zero-derivative.md"),
        Code::SharedTarget => include_str!("shared-target.md"),
        Code::InplaceOverwrite => include_str!("inplace-overwrite.md"),
    }
}
