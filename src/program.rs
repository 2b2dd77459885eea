//! A step as text.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use graphc_ir::program::{self as ir, Action, DeclKind, Operand, Statement};
use graphc_ir::{DType, Scalar, text};

use crate::diagnostic::Texts;
use crate::error::did_you_mean;
use crate::{Diagnostic, Error, Result, TensorType};

/// One step with fixed shapes: read from `.gir` text, or traced by
/// [`Model::program`](crate::Model::program).
///
/// It prints as `.gir` text that reads back as the same step, with a comment after each traced
/// statement that keeps its source line and its module. To run it, give it to
/// [`Builder::load`](crate::Builder::load).
///
/// ```
/// use graphc::{Model, Program, View};
///
/// let text = "graphc 1\ninput x: f32[3]\noutput total = sum(x)";
/// let mut model = Model::builder();
/// let step = model.load(&Program::parse("total.gir", text)?);
/// let mut model = model.build()?;
///
/// let outputs = model.run(step, &[("x", View::new(&[1f32, 2.0, 3.0], &[3]))])?;
/// assert_eq!(outputs.get("total")?.scalar::<f32>(), 6.0);
/// # Ok::<(), graphc::Error>(())
/// ```
#[derive(Clone)]
pub struct Program {
    pub(crate) inner: Arc<ir::Program>,
    pub(crate) texts: Texts,
    /// The name and the text of the file that it was read from.
    pub(crate) source: Option<(Arc<str>, Arc<[u8]>)>,
}

impl Program {
    /// The most bytes that `.gir` text may have. Read no more than one past it.
    pub const MAX_BYTES: usize = text::MAX_BYTES;

    /// Reads a `.gir` file, as [`parse`](Self::parse) does.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut text) = (path.as_ref(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut text))
            .map_err(|source| Error::io("read", path, source))?;
        Self::parse(&path.to_string_lossy(), text)
    }

    /// Reads `.gir` text in UTF-8 or UTF-16. Diagnostics call it `file`.
    ///
    /// It finds mistakes of syntax, names, types and shapes; [`check`](Self::check) finds the rest.
    pub fn parse(file: &str, text: impl AsRef<[u8]>) -> Result<Self> {
        let (text, texts) = (text.as_ref(), Texts::default());
        texts.with(|sources| sources.add(file, text));
        let inner = text::parse(file, text).map_err(|mistakes| texts.error(mistakes))?.into();
        Ok(Self { inner, texts, source: Some((file.into(), text.into())) })
    }

    /// Gives `.gir` text the standard layout, and keeps its comments. Only its syntax must be right.
    pub fn format(file: &str, text: impl AsRef<[u8]>) -> Result<String> {
        text::format(file, text.as_ref()).map_err(|mistakes| {
            let texts = Texts::default();
            texts.with(|sources| sources.add(file, text.as_ref()));
            texts.error(mistakes)
        })
    }

    /// Every error and warning about its gradients and its state. It needs no data.
    pub fn check(&self) -> Vec<Diagnostic> {
        self.texts.attach(graphc_compiler::check::check(&[&self.inner], false))
    }

    /// As [`check`](Self::check), asking "would PyTorch run this?": every `backward` frees its
    /// graph unless it has `retain_graph=true`.
    pub fn check_eager(&self) -> Vec<Diagnostic> {
        self.texts.attach(graphc_compiler::check::check(&[&self.inner], true))
    }

    /// The name and type of each input, in order.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, TensorType)> {
        self.declared(|kind| kind == DeclKind::Input)
    }

    /// The name and type of each parameter and state, in order.
    pub fn variables(&self) -> impl Iterator<Item = (&str, TensorType)> {
        self.declared(|kind| kind != DeclKind::Input)
    }

    /// The name and type of each output, in order.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, TensorType)> {
        self.inner.statements.iter().filter_map(|statement| match &statement.action {
            Action::Output { name, value } => {
                Some((&**name, TensorType(self.inner.ty(*value).clone())))
            }
            _ => None,
        })
    }

    /// Each `lr=` that is a number, with the name of the `f64` variable that starts as it, such as
    /// `opt/lr`. Once the step is compiled or resumed, [`Model::set`](crate::Model::set) changes it.
    pub fn learning_rates(&self) -> impl Iterator<Item = (String, f64)> {
        self.inner.optimizers.iter().flat_map(|optimizer| {
            optimizer.groups.iter().enumerate().filter_map(|(index, group)| {
                let ir::Rate::Initially(rate) = group.rate else { return None };
                Some((graphc_compiler::lower::rate_name(&optimizer.name, index), rate))
            })
        })
    }

    /// The type of the input, parameter or state with this name.
    pub fn type_of(&self, name: &str) -> Result<TensorType> {
        let all = || self.declared(|_| true);
        all().find(|(declared, _)| *declared == name).map(|(_, ty)| ty).ok_or_else(|| {
            let hint = did_you_mean(name, all().map(|(declared, _)| declared));
            Error::usage(format!("the program does not declare `{}`{hint}", name.escape_debug()))
        })
    }

    /// The same program with one more output: the last value that is bound to `name`.
    pub fn watch(mut self, name: &str) -> Result<Self> {
        if self.outputs().any(|(output, _)| output == name) {
            return Ok(self);
        }
        let program = &self.inner;
        let Some(index) = program.locals.iter().rposition(|l| l.name.as_deref() == Some(name))
        else {
            let hint = did_you_mean(name, program.locals.iter().filter_map(|l| l.name.as_deref()));
            return Err(Error::usage(format!("the program binds nothing to `{name}`{hint}")));
        };
        let value = Operand::Local(ir::LocalId::new(index));
        let output = Statement {
            action: Action::Output { name: name.into(), value },
            results: ir::Results::new(),
            allowed: Vec::new(),
            span: program.span(value).clone(),
        };
        Arc::make_mut(&mut self.inner).statements.push(output);
        Ok(self)
    }

    /// The inputs that have no initialiser, and so must be given to every run.
    pub fn required_inputs(&self) -> impl Iterator<Item = &str> {
        let required = self.inner.declarations.iter().filter(|declared| is_required(declared));
        required.map(|declared| &*declared.name)
    }

    /// The same program with made-up initialisers for its [required inputs](Self::required_inputs),
    /// so that it can be timed with no data: floats from 0 to 1, `true`, and the index 0.
    #[must_use]
    pub fn with_stand_ins(mut self) -> Self {
        // A shared program is copied whole before it changes.
        if self.required_inputs().next().is_none() {
            return self;
        }
        let declarations = &mut Arc::make_mut(&mut self.inner).declarations;
        for input in declarations.iter_mut().filter(|declared| is_required(declared)) {
            input.init = Some(match input.ty.dtype {
                DType::F32 | DType::F64 => ir::Init::Uniform { low: 0.0, high: 1.0 },
                DType::I64 => ir::Init::Constant(Scalar::I64(0)),
                DType::Bool => ir::Init::Constant(Scalar::Bool(true)),
            });
        }
        self
    }

    fn declared(&self, wanted: fn(DeclKind) -> bool) -> impl Iterator<Item = (&str, TensorType)> {
        let declarations = self.inner.declarations.iter().filter(move |d| wanted(d.kind));
        declarations.map(|declared| (&*declared.name, TensorType(declared.ty.clone())))
    }
}

fn is_required(declared: &ir::Declaration) -> bool {
    declared.kind == DeclKind::Input && declared.init.is_none()
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::print_with_origins(&self.inner))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} statements)", self.inner.statements.len())
    }
}
