//! A model's steps from their definitions to graphs, checked and lowered together.

use std::panic::Location;
use std::sync::Arc;

use graphc_compiler::check;
use graphc_compiler::lower::{self, Sharing, Usage};
use graphc_ir::TensorType;
use graphc_ir::graph::SlotKind;

use super::Warnings;
use super::builder::Settings;
use crate::diagnostic::Texts;
use crate::plan::Source;
use crate::trace::{self, Body};
use crate::{Diagnostic, Error, Program, Result, Severity};

pub(super) enum Definition<'a> {
    /// `arity` is `None` for a function of any number of tensors.
    Traced {
        body: Box<Body<'a>>,
        arity: Option<usize>,
        defined_at: &'static Location<'static>,
    },
    Loaded(Program),
}

/// A step for one set of shapes.
pub(super) struct Traced {
    pub program: Program,
    pub arguments: Vec<TensorType>,
    /// How many of its outputs, the last ones, are its results.
    results: usize,
    usage: Usage,
    /// The variables that it had when it was last lowered.
    pub variables: Vec<(Arc<str>, TensorType)>,
}

pub(super) struct Steps<'a> {
    definitions: Vec<Definition<'a>>,
    /// The latest trace of each step. Other steps are checked against it.
    pub known: Vec<Option<Traced>>,
    pub runs: Vec<u64>,
    pub sharing: Sharing,
    pub warnings: Vec<Diagnostic>,
    policy: Warnings,
    texts: Texts,
}

impl<'a> Steps<'a> {
    /// Traces and checks the steps that need no shapes.
    pub fn new(definitions: Vec<Definition<'a>>, policy: Warnings) -> Result<Self> {
        let (runs, texts) = (vec![0; definitions.len()], Texts::default());
        let mut steps = Self {
            definitions,
            known: Vec::new(),
            runs,
            sharing: Sharing::default(),
            warnings: Vec::new(),
            policy,
            texts,
        };
        for (index, definition) in steps.definitions.iter().enumerate() {
            if let Definition::Loaded(Program { source: Some((file, text)), .. }) = definition {
                steps.texts.with(|sources| sources.add(file, text));
            }
            let is_fixed = matches!(
                definition,
                Definition::Loaded(_) | Definition::Traced { arity: Some(0), .. }
            );
            steps.known.push(is_fixed.then(|| steps.trace(index, &[])).transpose()?);
        }
        steps.check()?;
        Ok(steps)
    }

    pub fn programs(&self) -> impl Iterator<Item = &graphc_ir::Program> {
        self.known.iter().flatten().map(|traced| &*traced.program.inner)
    }

    pub fn takes(&self, index: usize, count: usize) -> bool {
        match self.definitions[index] {
            Definition::Traced { arity, .. } => arity.is_none_or(|arity| arity == count),
            Definition::Loaded(_) => count == 0,
        }
    }

    pub fn trace(&self, index: usize, arguments: &[TensorType]) -> Result<Traced> {
        let (program, results) = match &self.definitions[index] {
            Definition::Loaded(program) => (program.clone(), program.outputs().count()),
            Definition::Traced { body, defined_at, .. } => {
                let (inner, results) = trace::record(body, defined_at, arguments)
                    .map_err(|mistakes| self.texts.error(mistakes))?;
                (Program { inner: inner.into(), texts: self.texts.clone(), source: None }, results)
            }
        };
        Ok(Traced {
            usage: Usage::of(&program.inner),
            program,
            arguments: arguments.into(),
            results,
            variables: Vec::new(),
        })
    }

    /// Afterwards, a step that was lowered under another [`Self::sharing`] is out of date.
    pub fn lower(
        &mut self,
        index: usize,
        arguments: &[TensorType],
        settings: &Settings,
    ) -> Result<Source> {
        if self.known[index].as_ref().is_none_or(|known| known.arguments != arguments) {
            let traced = self.trace(index, arguments)?;
            let earlier = self.known[index].replace(traced);
            self.check().inspect_err(|_| self.known[index] = earlier)?;
        }
        let usages = self.known.iter().flatten().map(|traced| &traced.usage);
        let sharing = Sharing::of(usages, self.known.iter().all(Option::is_some));
        let earlier = std::mem::replace(&mut self.sharing, sharing);
        self.refuse_lost_gradients(&earlier, index)?;

        let options = lower::Options {
            sharing: self.sharing.clone(),
            finite: settings.stop_at_nan,
            allow_infinity: settings.allow_infinity,
            data_parallel: settings.data_parallel,
            ..lower::Options::default()
        };
        let own = self.known[index].as_mut().expect("it was just traced");
        let lowered = lower::lower(&own.program.inner, &options)
            .map_err(|limit| self.texts.error([*limit]))?;
        let variables = lowered.graph.slots.iter().filter(|slot| slot.kind == SlotKind::Variable);
        own.variables = variables.map(|slot| (slot.name.clone(), slot.ty.clone())).collect();
        Ok(Source { program: own.program.clone(), results: own.results, options, lowered })
    }

    /// Gradients are dropped only once every step is traced. So one can be missed only by a step
    /// that reads it for some shapes of its arguments and not for others.
    fn refuse_lost_gradients(&self, earlier: &Sharing, index: usize) -> Result<()> {
        let reader = &self.known[index].as_ref().expect("it was just traced").usage;
        let have_run = (0..self.runs.len()).filter(|&other| other != index && self.runs[other] > 0);
        let mut have_run = have_run.flat_map(|other| &self.known[other]);
        match have_run.find_map(|ran| earlier.lost(&ran.usage, reader).next()) {
            Some(param) => Err(Error::usage(format!(
                "for arguments of these shapes, and not for earlier ones, this step reads the gradient of `{param}`, which another step has dropped; read it whatever the shapes"
            ))),
            None => Ok(()),
        }
    }

    fn check(&mut self) -> Result<()> {
        let programs: Vec<_> = self.programs().collect();
        let found = match programs.len() == self.known.len() {
            true => check::check(&programs, false),
            false => check::check_partial(&programs),
        };
        let mut found = self.texts.attach(found);
        if self.policy == Warnings::Deny {
            found = found.into_iter().map(Diagnostic::denied).collect();
        }
        if found.iter().any(|diagnostic| diagnostic.severity() == Severity::Error) {
            return Err(Error::program(found));
        }
        let unrolled = programs.iter().find_map(|program| program.note_on_unrolling());
        let note = unrolled.map(|(span, advice)| format!("note: {span}: {advice}"));
        if let Some(note) = note.filter(|_| self.policy == Warnings::Show) {
            static NOTED: std::sync::Once = std::sync::Once::new();
            NOTED.call_once(|| crate::error::notify(&note));
        }
        for warning in found {
            let is_same = |known: &Diagnostic| {
                (known.code(), known.location(), known.message())
                    == (warning.code(), warning.location(), warning.message())
            };
            if !self.warnings.iter().any(is_same) {
                if self.policy == Warnings::Show {
                    crate::error::notify(&warning.colored());
                }
                self.warnings.push(warning);
            }
        }
        Ok(())
    }
}
