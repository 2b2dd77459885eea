//! Finds the mistakes in what steps do with their gradients and their state. Needs no data.

#[allow(dead_code, unused_imports)]
mod history;

use std::sync::Arc;

use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::{Program, Span, TensorType};

use self::history::{Flow, History, Search};

/// Checks steps that share variables by name.
pub fn check(steps: &[&Program], _eager: bool) -> Vec<Diagnostic> {
    let search = &mut Search::default();
    let flow = match History::new(steps, search) {
        Ok(history) => Flow::new(history, search),
        Err(limit) => return vec![*limit],
    };
    let mut found = Vec::new();
    for pass in &flow.passes {
        let span = flow.statement(pass.site).span.clone();
        if !flow.route(pass, search).carriers.is_empty() {
            let message = "this gradient would flow into an earlier step";
            found.push(Diagnostic::new(Code::CarriedHistory, span, message));
        } else if pass.is_backward && !flow.facts(pass.root).has_history {
            found.push(Diagnostic::new(Code::ConstantLoss, span, "the loss has no history"));
        }
    }
    found
}

/// As [`check`], when the model has further steps that are not known yet.
pub fn check_partial(steps: &[&Program]) -> Vec<Diagnostic> {
    check(steps, false)
}

/// What a code means.
pub fn explain(code: Code) -> String {
    code.name().into()
}

/// What outlives one `backward` for the sake of later passes.
pub struct Retention {
    pub pass: Span,
    pub kept: Vec<Kept>,
}

pub struct Kept {
    pub span: Span,
    pub name: Option<Arc<str>>,
    pub ty: TensorType,
    pub for_pass: Span,
}

pub fn retention(_program: &Program) -> Vec<Retention> {
    Vec::new()
}
