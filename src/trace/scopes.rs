//! Settings that hold for a part of a step.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use graphc_ir::diagnostic::{Code, Severity};

use super::with;
use crate::Param;

#[derive(Clone, Default)]
pub struct Scopes {
    pub module: Option<Arc<str>>,
    pub no_grad: bool,
    pub eval: bool,
    pub frozen: Vec<Arc<std::collections::HashSet<Arc<str>>>>,
    pub allowed: Vec<Code>,
}

/// While it lives, operations belong to the module that [`scope`] named.
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    outer: Option<Scopes>,
    /// The recording belongs to one thread.
    _not_send: PhantomData<*const ()>,
}

impl Scope {
    fn enter(change: impl FnOnce(&mut Scopes)) -> Self {
        let outer = with(|recorder| {
            let outer = recorder.scopes.clone();
            change(&mut recorder.scopes);
            outer
        });
        Self { outer, _not_send: PhantomData }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some(outer) = self.outer.take() {
            with(|recorder| recorder.scopes = outer);
        }
    }
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Scope")
    }
}

/// Says which module is running, until the result is dropped.
///
/// Diagnostics, memory plans and profiles give the name beside the line, since many layers may
/// share one line. Give the full name, such as `net.blocks.3`.
pub fn scope(name: &str) -> Scope {
    Scope::enter(|scopes| scopes.module = Some(name.into()).filter(|_| !name.is_empty()))
}

/// Runs `body` with layers in evaluation mode: dropout does nothing, and batch norm uses its
/// running statistics. Everywhere else they are in training mode.
pub fn eval<T>(body: impl FnOnce() -> T) -> T {
    let _scope = Scope::enter(|scopes| scopes.eval = true);
    body()
}

/// Whether this is outside every [`eval`].
pub fn is_training() -> bool {
    with(|recorder| !recorder.scopes.eval).unwrap_or(true)
}

/// Runs `body` so that nothing it computes has a history.
///
/// It is never needed to save time or memory: a gradient that nothing reads is not computed.
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    let _scope = Scope::enter(|scopes| scopes.no_grad = true);
    body()
}

/// Undoes any [`no_grad`] until the scope is dropped, and says whether there was one.
pub fn with_grad() -> (Scope, bool) {
    let mut was_off = false;
    (Scope::enter(|scopes| was_off = std::mem::take(&mut scopes.no_grad)), was_off)
}

/// For a `grad` that is called on the user's behalf, and is meant to give zeros where it does.
pub fn allowing_zero_gradients() -> Scope {
    Scope::enter(|scopes| scopes.allowed.extend([Code::UnusedTarget, Code::ZeroDerivative]))
}

/// Runs `body` so that these parameters get no gradient from it. Gradients still flow through
/// their layers to whatever came before.
///
/// To freeze a parameter for good, it is enough to leave it out of every optimizer.
pub fn frozen<T>(params: impl AsRef<[Param]>, body: impl FnOnce() -> T) -> T {
    let names = params.as_ref().iter().map(|param| param.name().into()).collect();
    let _scope = Scope::enter(|scopes| scopes.frozen.push(Arc::new(names)));
    body()
}

/// Runs `body` without the warning that has this code: `allow("never-zeroed", || opt.step())`.
#[track_caller]
pub fn allow<T>(code: &str, body: impl FnOnce() -> T) -> T {
    let at = Location::caller();
    let warning = Code::from_name(code).filter(|code| code.severity() == Severity::Warning);
    if warning.is_none() {
        let hint = crate::error::did_you_mean(code, crate::Diagnostic::codes());
        let message = format!("no warning is called `{code}`{hint}");
        with(|recorder| recorder.report(Code::UnknownName, at, message));
    }
    let _scope = Scope::enter(|scopes| scopes.allowed.extend(warning));
    body()
}
