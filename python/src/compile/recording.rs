//! The builder of programs, as Python drives it.

use std::sync::Arc;

use graphc::hosted;
use graphc_ir::program::{Action, Arg, Arguments, Builder, DeclId, DeclKind, Declaration};
use graphc_ir::program::{Operand, Results, Statement, Zeroed};
use graphc_ir::span::Language;
use graphc_ir::{DType, Span, SpanData, TensorType};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::program::Program;
use crate::error::{Unsupported, raise};

/// An argument that Python has no literal for: a tensor, an optimizer or an element type.
#[pyclass(frozen, module = "graphc._native")]
pub struct Word(Arg);

#[pymethods]
impl Word {
    #[staticmethod]
    fn dtype(name: &str) -> PyResult<Self> {
        Ok(Self(Arg::DType(dtype(name)?)))
    }
}

impl Word {
    fn operand(&self) -> PyResult<Operand> {
        match self.0 {
            Arg::Tensor(operand) => Ok(operand),
            _ => Err(PyTypeError::new_err("expected a tensor")),
        }
    }

    fn declared(&self) -> PyResult<DeclId> {
        match self.operand()? {
            Operand::Declared(declared) => Ok(declared),
            Operand::Local(_) => Err(PyTypeError::new_err("expected a declaration")),
        }
    }
}

/// A call that the builder refuses raises `Unsupported`, and leaves the program as it was.
#[derive(Default)]
#[pyclass(module = "graphc._native")]
pub struct Recording {
    builder: Builder,
    span: Span,
}

#[pymethods]
impl Recording {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Sets the place of the statements that follow.
    fn at(&mut self, file: &str, line: u32, column: u32, length: u32, module: Option<&str>) {
        let file = if *self.span.file == *file { self.span.file.clone() } else { file.into() };
        let module = module.map(Arc::from);
        self.span = Span::new(SpanData {
            file,
            line,
            column,
            length,
            module,
            language: Language::Python,
            ..SpanData::default()
        });
    }

    fn declare(
        &mut self,
        name: &str,
        is_param: bool,
        element: &str,
        shape: Vec<usize>,
        requires_grad: bool,
    ) -> PyResult<Word> {
        let declared = self.builder.declare(Declaration {
            name: name.into(),
            kind: if is_param { DeclKind::Param } else { DeclKind::State },
            ty: TensorType::new(dtype(element)?, &shape),
            requires_grad,
            init: None,
            span: self.span.clone(),
        });
        Ok(Word(declared.ok_or_else(|| self.mistake())?.into()))
    }

    /// Each group has the keyword arguments of a whole optimizer.
    fn optimizer(
        &mut self,
        name: &str,
        algorithm: &str,
        groups: Vec<Bound<'_, PyDict>>,
    ) -> PyResult<Word> {
        let groups = groups.iter().map(|group| arguments(&[], group)).collect::<PyResult<_>>()?;
        let declared = self.builder.optimizer(name, algorithm, groups, self.span.clone());
        Ok(Word(declared.ok_or_else(|| self.mistake())?.into()))
    }

    /// Calls an operation or an effect, and gives each result with its element type and shape.
    fn call(
        &mut self,
        name: &str,
        positional: Vec<Bound<'_, PyAny>>,
        keywords: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<(Word, &'static str, Vec<usize>)>> {
        let results = self.builder.call(name, arguments(&positional, keywords)?, self.span.clone());
        let result = |local| {
            let ty = self.builder.program().ty(Operand::Local(local));
            (Word(local.into()), ty.dtype.name(), ty.shape.to_vec())
        };
        Ok(results.ok_or_else(|| self.mistake())?.into_iter().map(result).collect())
    }

    /// Which of `results` is the first whose derivative, in PyTorch, reads one of `tensors` from
    /// memory. Unless `counts_own`, a result that saves only itself is passed over.
    fn first_saver(
        &self,
        results: Vec<PyRef<'_, Word>>,
        tensors: Vec<PyRef<'_, Word>>,
        counts_own: bool,
    ) -> PyResult<Option<usize>> {
        let operands = |words: &[PyRef<'_, Word>]| -> PyResult<Vec<_>> {
            words.iter().map(|word| word.operand()).collect()
        };
        let (program, tensors) = (self.builder.program(), operands(&tensors)?);
        Ok(operands(&results)?.into_iter().position(|result| {
            let Operand::Local(local) = result else { return false };
            let Action::Call { operation, arguments } = &program[program[local].statement].action
            else {
                return false;
            };
            let inputs = operation.autograd(program, arguments, program.ty(result)).inputs;
            inputs.into_iter().flat_map(|input| input.saved).flatten().any(|saved| {
                let tensor = saved.tensor.or(counts_own.then_some(result));
                !saved.copied && tensor.is_some_and(|tensor| tensors.contains(&tensor))
            })
        }))
    }

    /// Advice on a long loop that was unrolled, with its file and line.
    fn note_on_unrolling(&self) -> Option<(String, u32, String)> {
        let (span, advice) = self.builder.program().note_on_unrolling()?;
        Some((span.file.to_string(), span.line, advice))
    }

    /// The parameters to which the latest statement, a `backward`, gives a gradient.
    fn filled(&self) -> PyResult<Vec<String>> {
        let mut program = self.builder.program().clone();
        let is_param = |&id: &DeclId| program[id].kind == DeclKind::Param;
        let params = Zeroed::Params(program.declaration_ids().filter(is_param).collect());
        let before_last = program.statements.len().saturating_sub(1);
        program.statements.insert(before_last, effect(Action::ZeroGrad(params), &self.span));
        let lowered = hosted::lower(&hosted::program(program, &[]), &Default::default());
        Ok(lowered.map_err(raise)?.left.iter().map(ToString::to_string).collect())
    }

    /// The program so far, with these outputs. Only now is it known which states were never
    /// assigned and so can be `inputs`, and which parameters stayed `frozen`.
    fn program(
        &self,
        outputs: Vec<(String, PyRef<'_, Word>)>,
        inputs: Vec<PyRef<'_, Word>>,
        frozen: Vec<PyRef<'_, Word>>,
        sources: Vec<(String, String)>,
    ) -> PyResult<Program> {
        let mut program = self.builder.program().clone();
        for input in inputs {
            program.declarations[input.declared()?.index()].kind = DeclKind::Input;
        }
        for param in frozen {
            program.declarations[param.declared()?.index()].requires_grad = false;
        }
        for (name, value) in outputs {
            let (name, value) = (name.into(), value.operand()?);
            let output = effect(Action::Output { name, value }, program.span(value));
            program.statements.push(output);
        }
        Ok(Program(hosted::program(program, &sources)))
    }
}

impl Recording {
    fn mistake(&self) -> PyErr {
        let message = self.builder.mistakes().last().map(|mistake| mistake.message.clone());
        Unsupported::new_err(message.unwrap_or_default())
    }
}

fn effect(action: Action, span: &Span) -> Statement {
    Statement { action, results: Results::new(), allowed: Vec::new(), span: span.clone() }
}

fn dtype(name: &str) -> PyResult<DType> {
    DType::from_name(name).ok_or_else(|| PyTypeError::new_err(format!("no type is called {name}")))
}

fn arguments(positional: &[Bound<'_, PyAny>], keywords: &Bound<'_, PyDict>) -> PyResult<Arguments> {
    let keyword =
        |(name, value): (Bound<'_, PyAny>, _)| Ok((name.extract::<&str>()?.into(), arg(&value)?));
    Ok(Arguments {
        positional: positional.iter().map(arg).collect::<PyResult<_>>()?,
        keywords: keywords.iter().map(keyword).collect::<PyResult<_>>()?,
    })
}

fn arg(object: &Bound<'_, PyAny>) -> PyResult<Arg> {
    Ok(if let Ok(word) = object.cast::<Word>() {
        word.get().0.clone()
    } else if object.is_none() {
        Arg::None
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Arg::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Arg::Int).or_else(|_| object.extract().map(Arg::Float))?
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Arg::Float(number.value())
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        Arg::List(object.try_iter()?.map(|item| arg(&item?)).collect::<PyResult<_>>()?)
    } else {
        let kind = object.get_type().name()?;
        return Err(Unsupported::new_err(format!("it is given a `{kind}`")));
    })
}
