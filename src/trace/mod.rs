//! Records what a closure does to its tensors as a program.
//!
//! The recording lives in a thread-local, so that a tensor is a plain `Copy` handle.

mod given;
mod recorder;
mod scopes;

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe, Location};

use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::limits::MAX_RESULTS;
use graphc_ir::program::Program;
use graphc_ir::{Data, Language, Span, SpanData, TensorType};

pub use self::given::{Give, Given, Keywords};
pub use self::recorder::TraceId;
use self::recorder::{Recorder, Use};
pub use self::scopes::{
    Scope, allow, allowing_zero_gradients, eval, frozen, is_training, no_grad, scope, with_grad,
};
use crate::Tensor;
use crate::variable::Variable;

thread_local! {
    static CURRENT: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// A step's function, from its arguments to its results.
pub type Body<'a> = dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + 'a;

/// Runs `body` on tensors of these types. Its results become the program's last outputs, and the
/// number says how many they are.
pub fn record(
    body: &Body<'_>,
    defined_at: &'static Location<'static>,
    arguments: &[TensorType],
) -> Result<(Program, usize), Vec<Diagnostic>> {
    let mut recorder = Recorder::new();
    let inputs: Vec<Tensor> = arguments.iter().map(|ty| recorder.input(ty, defined_at)).collect();
    let outer = CURRENT.replace(Some(recorder));
    let results = panic::catch_unwind(AssertUnwindSafe(|| body(&inputs)));
    let recorder = CURRENT.replace(outer).expect("an inner trace puts the outer one back");
    match results {
        Ok(results) => Ok((recorder.finish(&results, defined_at)?, results.len())),
        // A panic after a mistake usually comes from a poisoned shape. The mistake says more.
        Err(panic) => match recorder.finish(&[], defined_at) {
            Ok(_) => panic::resume_unwind(panic),
            Err(mistakes) => Err(mistakes),
        },
    }
}

/// `None` outside any step.
fn with<T>(record: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    CURRENT.with_borrow_mut(|recorder| recorder.as_mut().map(record))
}

/// A tensor made outside any step. Using it in one is a mistake that points here.
fn stray(made_at: &'static Location<'static>) -> Tensor {
    Tensor { trace: None, operand: None, made_at }
}

#[track_caller]
pub fn caller() -> Span {
    let location = Location::caller();
    let (line, column) = (location.line(), location.column());
    Span::new(SpanData {
        file: location.file().into(),
        line,
        column,
        language: Language::Rust,
        ..SpanData::default()
    })
}

/// Stands for the result of a mistake that is already reported.
#[track_caller]
pub fn poison() -> Tensor {
    let at = Location::caller();
    with(|recorder| recorder.tensor(None, at)).unwrap_or(stray(at))
}

/// Calls an operation by its name in `.gir`.
#[track_caller]
pub fn call(name: &str, positional: &[&dyn Give], keywords: Keywords) -> Tensor {
    call_for(1, name, positional, keywords)[0]
}

/// As [`call`], for where the caller is the standard library, and `at` is the user's own line.
pub fn call_at(at: &'static Location<'static>, name: &str, positional: &[&dyn Give]) -> Tensor {
    let result = with(|recorder| {
        let results = recorder.call(name, positional, &[], Use::Read, at);
        results.first().copied().unwrap_or(recorder.tensor(None, at))
    });
    result.unwrap_or(stray(at))
}

/// Calls an operation that has `count` results.
#[track_caller]
pub fn call_for(
    count: usize,
    name: &str,
    positional: &[&dyn Give],
    keywords: Vec<(&str, Given)>,
) -> Vec<Tensor> {
    let at = Location::caller();
    let results = with(|recorder| recorder.call(name, positional, &keywords, Use::Read, at));
    let results = results.unwrap_or_default();
    // The pieces of a long axis could outnumber what memory holds.
    let (count, missing) = (count.min(results.len().max(MAX_RESULTS)), poison());
    (0..count).map(|index| results.get(index).copied().unwrap_or(missing)).collect()
}

/// Calls something that acts on variables or accumulators, and gives its result if it has one.
///
/// Panics outside a step, where it would silently do nothing.
#[track_caller]
pub fn effect(name: &str, positional: &[&dyn Give], keywords: Keywords) -> Tensor {
    let at = Location::caller();
    let result = with(|recorder| {
        let results = recorder.call(name, positional, &keywords, Use::Name, at);
        results.first().copied().unwrap_or(recorder.tensor(None, at))
    });
    let Some(result) = result else {
        panic!("`{name}` works only inside a step: call it in the closure given to `Builder::step`")
    };
    result
}

#[track_caller]
pub fn read(variable: &Variable) -> Tensor {
    let at = Location::caller();
    with(|recorder| recorder.read(variable, at)).unwrap_or(stray(at))
}

/// The parameter that this tensor was read from, or else the tensor.
pub fn whole_param(tensor: Tensor) -> Tensor {
    with(|recorder| recorder.whole_param(tensor)).unwrap_or(tensor)
}

#[track_caller]
pub fn constant(data: &Data) -> Tensor {
    let at = Location::caller();
    with(|recorder| recorder.constant(data, at)).unwrap_or(stray(at))
}

#[track_caller]
pub fn name(tensor: Tensor, name: &str) {
    let at = Location::caller();
    with(|recorder| recorder.name(tensor, name, at));
}

#[track_caller]
pub fn watch(tensor: Tensor, name: &str) {
    let at = Location::caller();
    with(|recorder| recorder.output(name, tensor, at));
}

#[track_caller]
pub fn shape_mistake(message: String) {
    let at = Location::caller();
    with(|recorder| recorder.report(Code::Shape, at, message));
}

/// `None` if the tensor is poisoned or is not of the current step.
pub fn type_of(tensor: Tensor) -> Option<TensorType> {
    with(|recorder| recorder.type_of(tensor)).flatten()
}
