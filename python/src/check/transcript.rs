//! Builds the program of a recording. Python knows its stacks, tensors and optimizers by number.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use graphc_compiler::check::{Holder, Recording, Stack, check_recording};
use graphc_ir::diagnostic::Code;
use graphc_ir::ops::autograd::{Autograd, Dependence, Input, Kind, Saved, Sharing, Slope};
use graphc_ir::program::{Action, Arguments, Builder, DeclId, DeclKind, Declaration};
use graphc_ir::program::{Opaque, Operand, OptimizerId, Zeroed};
use graphc_ir::{DType, Language, Span, SpanData, TensorType, limits};
use pyo3::prelude::*;

use super::findings::{Finding, Findings};
use crate::error::Error;

#[pyclass]
#[derive(Default)]
pub struct Transcript {
    builder: Builder,
    recording: Recording,
    spans: Vec<Span>,
    tensors: Vec<Operand>,
    /// The builder takes only names that `.gir` could have, so these replace its own at the end.
    param_names: Vec<Arc<str>>,
    optimizer_names: Vec<Arc<str>>,
}

#[pymethods]
impl Transcript {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// `at` is the file, the line, the column and the length.
    fn stack(
        &mut self,
        caller: Option<usize>,
        function: usize,
        at: (String, u32, u32, u32),
        in_library: bool,
    ) -> usize {
        let ((file, line, column, length), number) = (at, self.spans.len());
        let (file, language, stack) = (file.into(), Language::Python, number as u32);
        let span = Span::new(SpanData {
            file,
            line,
            column,
            length,
            language,
            stack,
            ..SpanData::default()
        });
        let mut frames = caller.map_or(Vec::new(), |at| self.recording.stacks[at].frames.clone());
        frames.push((function, span.clone()));
        self.recording.stacks.push(Stack { frames, in_library });
        self.spans.push(span);
        number
    }

    fn param(
        &mut self,
        name: &str,
        shape: Vec<usize>,
        stack: usize,
        library_module: Option<usize>,
        is_excused: bool,
    ) -> usize {
        let declaration = Declaration {
            name: format!("p{}", self.param_names.len()).into(),
            kind: DeclKind::Param,
            ty: tensor_type(&shape, true),
            requires_grad: true,
            init: None,
            span: self.spans[stack].clone(),
        };
        let id = self.builder.declare(declaration).expect("the name is new and the type is valid");
        self.param_names.push(name.into());
        self.recording.library_modules.extend(library_module.map(|module| (id, module)));
        self.recording.excused.extend(is_excused.then_some(id));
        self.tensor(Operand::Declared(id))
    }

    /// `what` is the operation, its kind, and whether it gives a view and works in place. `result`
    /// is the shape, whether the elements are floats, and the name. Each input comes with its slope,
    /// and whether it has a history.
    fn call(
        &mut self,
        stack: usize,
        what: (String, String, bool, bool),
        result: (Vec<usize>, bool, Option<String>),
        inputs: Vec<(usize, usize, bool)>,
        saved: Option<Vec<Option<usize>>>,
    ) -> usize {
        let ((operation, kind_name, is_view, in_place), (shape, is_float, name)) = (what, result);
        let save = |tensor: &Option<usize>| Saved {
            tensor: tensor.map(|tensor| self.tensors[tensor]),
            copied: false,
            dependence: Dependence::General,
        };
        // PyTorch keeps and frees what a node saved as a whole, so one input can carry the list.
        let mut unlisted = saved.as_deref().unwrap_or_default();
        let input = |&(tensor, slope, has_history): &(usize, usize, bool)| {
            let slope = [Slope::Cut, Slope::Flat, Slope::General][slope];
            let is_taped = has_history && slope != Slope::Cut;
            let listed = if is_taped { std::mem::take(&mut unlisted) } else { &[] };
            let saved = saved.is_some().then(|| listed.iter().map(save).collect());
            Input { operand: self.tensors[tensor], slope, saved }
        };
        let sharing = match (is_view, &*kind_name) {
            (false, _) => Sharing::None,
            (true, "transpose") => Sharing::Scattered,
            (true, _) => Sharing::InOrder,
        };
        let autograd = Autograd {
            kind: kind(&kind_name),
            sharing,
            inputs: inputs.iter().map(input).collect(),
        };
        let call = Opaque { name: lasting(&operation), autograd, in_place, overwrites: Vec::new() };
        let ty = Some(tensor_type(&shape, is_float));
        let local = self.builder.opaque(call, ty, self.spans[stack].clone())[0];
        if let Some(name) = name {
            self.builder.name(local, &name);
        }
        self.tensor(Operand::Local(local))
    }

    fn overwrite(&mut self, stack: usize, operation: &str, saved: Vec<usize>) {
        let autograd = Autograd::default();
        let overwrites = self.operands(&saved);
        let call = Opaque { name: lasting(operation), autograd, in_place: true, overwrites };
        self.builder.opaque(call, None, self.spans[stack].clone());
    }

    /// `how` says whether it is a `backward`, retains its graph, and may have been read by a hook.
    fn run(
        &mut self,
        stack: usize,
        root: usize,
        targets: Option<Vec<usize>>,
        how: (bool, bool, bool),
        raised: Option<(String, String)>,
    ) {
        let ((is_backward, retains, is_hooked), root) = (how, self.tensors[root]);
        let retain_graph = Some(retains);
        let action = match is_backward {
            true => {
                let inputs = targets.map(|targets| self.params(&targets));
                Action::Backward { loss: root, gradient: None, retain_graph, inputs }
            }
            false => {
                let targets = self.operands(&targets.unwrap_or_default());
                Action::Grad { output: root, targets, grad_outputs: None, retain_graph }
            }
        };
        let statement = self.builder.observed(action, self.spans[stack].clone());
        self.recording.hooked.extend(is_hooked.then_some(statement));
        if let Some((code, message)) = raised {
            let code = Code::from_name(&code).expect("the recorder names only known codes");
            self.recording.raised.insert(statement, (code, message));
        }
    }

    fn optimizer(&mut self, name: &str, groups: Vec<Vec<usize>>, stack: usize) -> usize {
        // No check depends on the algorithm, or on which of two groups holds a parameter.
        let mut seen = HashSet::new();
        let group = |group: &Vec<usize>| {
            let mut params = self.params(group);
            params.retain(|&param| seen.insert(param));
            (!params.is_empty()).then(|| Arguments::new([params.into_iter().collect()]))
        };
        let (groups, number) =
            (groups.iter().filter_map(group).collect(), self.optimizer_names.len());
        self.builder.optimizer(&format!("o{number}"), "sgd", groups, self.spans[stack].clone());
        self.optimizer_names.push(name.into());
        number
    }

    fn step(&mut self, stack: usize, optimizer: usize) {
        self.builder.observed(Action::Step(OptimizerId::new(optimizer)), self.spans[stack].clone());
    }

    fn access(&mut self, stack: usize, effect: &str, params: Vec<usize>) {
        let params = self.params(&params);
        let each = |action: fn(DeclId) -> Action| params.iter().copied().map(action).collect();
        let actions: Vec<_> = match effect {
            "zero" => vec![Action::ZeroGrad(Zeroed::Params(params))],
            "clip" => vec![Action::ClipGradValue { params, clip_value: 0.0 }],
            "set" => each(|param| Action::SetGrad { param, value: Operand::Declared(param) }),
            _ => each(Action::GradOf),
        };
        for action in actions {
            self.builder.observed(action, self.spans[stack].clone());
        }
    }

    fn assign(&mut self, stack: usize, param: usize, value: usize) {
        for target in self.params(&[param]) {
            let action = Action::Assign { target, value: self.tensors[value] };
            self.builder.observed(action, self.spans[stack].clone());
        }
    }

    fn holder(
        &mut self,
        value: usize,
        path: &str,
        container: Option<(String, usize)>,
        stored: Option<(usize, String)>,
    ) {
        if let Operand::Local(value) = self.tensors[value] {
            self.recording.holders.push(Holder {
                moment: self.builder.program().statements.len(),
                value,
                path: path.into(),
                container: container.map(|(path, length)| (path.into(), length)),
                stored: stored.map(|(stack, name)| (self.spans[stack].clone(), name.into())),
            });
        }
    }

    /// `read` gives a file's text, and `spell` the splices for the changes of one help.
    fn check<'py>(
        &mut self,
        is_whole: bool,
        gives_warnings: bool,
        denies_warnings: bool,
        read: Bound<'py, PyAny>,
        spell: Bound<'py, PyAny>,
    ) -> PyResult<Vec<Finding>> {
        let Self { builder, mut recording, param_names, optimizer_names, .. } =
            std::mem::take(self);
        let mut program =
            builder.finish().map_err(|mistakes| Error::new_err(mistakes[0].message.clone()))?;
        program
            .declarations
            .iter_mut()
            .zip(param_names)
            .for_each(|(param, name)| param.name = name);
        program.optimizers.iter_mut().zip(optimizer_names).for_each(|(it, name)| it.name = name);
        recording.is_whole = is_whole;
        let mut found = check_recording(&program, &recording);
        found.retain(|found| gives_warnings || found.is_error());
        Findings::new(read, spell).present(found, denies_warnings)
    }
}

impl Transcript {
    fn tensor(&mut self, operand: Operand) -> usize {
        self.tensors.push(operand);
        self.tensors.len() - 1
    }

    fn operands(&self, tensors: &[usize]) -> Vec<Operand> {
        tensors.iter().map(|&tensor| self.tensors[tensor]).collect()
    }

    fn params(&self, tensors: &[usize]) -> Vec<DeclId> {
        let param = |&tensor: &usize| match self.tensors[tensor] {
            Operand::Declared(param) => Some(param),
            Operand::Local(_) => None,
        };
        tensors.iter().filter_map(param).collect()
    }
}

/// The checker reads only whether elements are floats, and the shapes of small losses.
fn tensor_type(shape: &[usize], is_float: bool) -> TensorType {
    let is_valid = shape.len() <= limits::MAX_RANK && limits::fits(shape);
    TensorType::new(
        if is_float { DType::F32 } else { DType::I64 },
        if is_valid { shape } else { &[2] },
    )
}

fn kind(name: &str) -> Kind {
    match name {
        "add" => Kind::Add,
        "subtract" => Kind::Subtract,
        "scale" => Kind::Scale,
        "blend" => Kind::Blend,
        "rearrange" | "transpose" => Kind::Rearrange,
        "detach" => Kind::Detach,
        "probabilities" => Kind::Probabilities,
        "log_softmax" => Kind::LogSoftmax,
        "distance" => Kind::Distance,
        "logit_loss" => Kind::LogitLoss,
        "likelihood_loss" => Kind::LikelihoodLoss,
        _ => Kind::Other,
    }
}

/// Each name of a function is kept for good, once. There are only so many functions.
fn lasting(name: &str) -> &'static str {
    static NAMES: LazyLock<Mutex<HashSet<&str>>> = LazyLock::new(Mutex::default);
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(name).copied().unwrap_or_else(|| {
        let name: &str = String::from(name).leak();
        names.insert(name);
        name
    })
}
