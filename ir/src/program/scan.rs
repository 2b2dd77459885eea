//! `scan` and `end_scan`, and the rules for the statements between them.

use std::ops::Range;
use std::sync::LazyLock;

use super::{Action, Arg, Arguments, LocalId, Operand, Program, StatementId};
use crate::diagnostic::{Code, Diagnostic};
use crate::limits::{MAX_ROUNDS, MAX_SCAN_DEPTH, MAX_SCAN_TENSORS};
use crate::signature::{Bound, Result, Signature, mistake, refuse, within_limits};
use crate::span::Span;
use crate::types::{DType, TensorType};

pub(super) const NAMES: [&str; 2] = ["scan", "end_scan"];

static SIGNATURES: LazyLock<[Signature; 2]> = LazyLock::new(|| {
    [
        "carry, xs=none, length=none, max_length=none, reverse=false, vectorize=false",
        "carry, ys=none",
    ]
    .map(Signature::parse)
});

/// Starts a body, which runs up to the matching [`EndScan`]. Its results are what one round sees:
/// the carries, and then a row of each of `xs`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    pub carry: Vec<Operand>,
    pub xs: Vec<Operand>,
    /// The most rounds.
    pub length: usize,
    /// How many of them run, if a tensor says so.
    pub count: Option<Operand>,
    pub reverse: bool,
    /// Whether it is a `vmap`. It then has no carry and no count.
    pub vectorize: bool,
}

/// Its results are the carries after the last round, and then each of `ys` stacked.
#[derive(Clone, Debug, PartialEq)]
pub struct EndScan {
    pub start: StatementId,
    pub carry: Vec<Operand>,
    pub ys: Vec<Operand>,
}

fn lists(first: &[Operand], second: &[Operand]) -> Arguments {
    let list = |items: &[Operand]| items.iter().copied().collect::<Arg>();
    Arguments::new([list(first)].into_iter().chain((!second.is_empty()).then(|| list(second))))
}

impl Scan {
    pub(super) fn arguments(&self) -> Arguments {
        let bound = if self.count.is_some() { "max_length" } else { "length" };
        lists(&self.carry, &self.xs)
            .with_some("length", self.count)
            .with_some(bound, self.xs.is_empty().then_some(self.length))
            .with_some("reverse", self.reverse.then_some(true))
            .with_some("vectorize", self.vectorize.then_some(true))
    }
}

impl EndScan {
    pub(super) fn arguments(&self) -> Arguments {
        lists(&self.carry, &self.ys)
    }
}

impl Program {
    /// The scan that starts at this statement.
    pub fn scan(&self, start: StatementId) -> &Scan {
        match &self[start].action {
            Action::Scan(scan) => scan,
            _ => unreachable!("an `end_scan` names its `scan`"),
        }
    }

    /// For each local, whether it has a value for each round of a scan, and so none after it.
    pub fn locals_in_scans(&self) -> Vec<bool> {
        let (mut depth, mut inside) = (0, Vec::with_capacity(self.locals.len()));
        for statement in &self.statements {
            depth += usize::from(matches!(statement.action, Action::Scan(_)));
            depth -= usize::from(matches!(statement.action, Action::EndScan(_)));
            inside.extend(statement.results.iter().map(|_| depth > 0));
        }
        inside
    }
}

/// The scans of a program that is being built.
#[derive(Default)]
pub(super) struct Scans {
    /// From the outermost in.
    open: Vec<Open>,
    /// The locals of the bodies that have ended, in order, each with the place of its `scan`.
    ended: Vec<(Range<usize>, Span)>,
}

pub(super) struct Open {
    /// `None` if its `scan` was a mistake.
    pub start: Option<StatementId>,
    first_local: usize,
    span: Span,
}

type Checked = (Action, Vec<TensorType>);

impl Scans {
    pub fn begin(&mut self, program: &Program, is_valid: bool, span: Span) {
        let start = is_valid.then(|| StatementId::new(program.statements.len()));
        self.open.push(Open { start, first_local: program.locals.len(), span });
    }

    pub fn end(&mut self, program: &Program) -> Option<Open> {
        let open = self.open.pop()?;
        while self.ended.pop_if(|(inner, _)| inner.start >= open.first_local).is_some() {}
        self.ended.push((open.first_local..program.locals.len(), open.span.clone()));
        Some(open)
    }

    pub fn unended(&self) -> impl Iterator<Item = Diagnostic> {
        self.open.iter().map(|open| {
            Diagnostic::new(Code::Syntax, open.span.clone(), "this `scan` has no `end_scan`")
        })
    }

    pub fn require_visible(&self, arguments: &Arguments) -> Result<()> {
        let mut found = None;
        arguments.for_each_operand(|operand| {
            if let Operand::Local(local) = operand {
                found = found.or(self.ended_around(local));
            }
        });
        let Some(scan) = found else { return Ok(()) };
        let message = "is given a tensor from the body of a scan that has ended";
        Err(mistake(Code::Argument, message.into())
            .label(scan.clone(), "that tensor has another value in each round of this scan")
            .help("have the body return it, as a carry or as an output")
            .into())
    }

    fn ended_around(&self, local: LocalId) -> Option<&Span> {
        let after = self.ended.partition_point(|(locals, _)| locals.end <= local.index());
        let (locals, span) = self.ended.get(after)?;
        locals.contains(&local.index()).then_some(span)
    }

    /// Refuses what changes a variable or leaves the step, if a scan is open.
    pub fn require_outside(&self, what: &str) -> Result<()> {
        let Some(open) = self.open.last() else { return Ok(()) };
        Err(mistake(Code::Unsupported, format!("{what} inside a scan"))
            .label(open.span.clone(), "the scan starts here")
            .help(
                "a body only computes: pass values on as carries or outputs, and do this after it",
            )
            .into())
    }

    /// Of the effects, a body may hold only a `grad` that no carry can lead out of its round.
    pub fn admit(&self, program: &Program, action: &Action) -> Result<()> {
        let Action::Grad { targets, .. } = action else {
            return self.require_outside("cannot be used");
        };
        let carries =
            |open: &&Open| open.start.is_some_and(|at| !program.scan(at).carry.is_empty());
        let Some(open) = self.open.iter().rfind(carries) else { return Ok(()) };
        let is_inside = |target: &Operand| {
            matches!(*target, Operand::Local(local) if local.index() >= open.first_local
                && !matches!(program[program[local].statement].action, Action::Read(_)))
        };
        if targets.iter().all(is_inside) {
            return Ok(());
        }
        let message = "inside a scan with a carry can aim only at a tensor of the same round";
        Err(mistake(Code::Unsupported, message.into())
            .label(open.span.clone(), "the scan starts here")
            .help("make the target a carry, or call `requires_grad` on it inside the body")
            .into())
    }

    pub fn check_start(&self, program: &Program, arguments: &Arguments) -> Result<Checked> {
        if self.open.len() >= MAX_SCAN_DEPTH {
            refuse!(Limit, "is nested in {MAX_SCAN_DEPTH} others, which is the limit");
        }
        let given = &SIGNATURES[0].bind(arguments)?;
        let (carry, xs) = (tensors(given, "carry")?, tensors(given, "xs")?);
        let count = match *given.arg("length") {
            Arg::Tensor(count) if *program.ty(count) == TensorType::new(DType::I64, &[]) => {
                Some(count)
            }
            Arg::Tensor(count) => {
                refuse!(Type, "needs a number or an i64[] as `length`, not {}", program.ty(count))
            }
            _ if given.is_given("max_length") => {
                refuse!(Argument, "takes `max_length` only when `length` is a tensor")
            }
            _ => None,
        };
        let bound = if count.is_some() { "max_length" } else { "length" };
        let mut length = given.optional(bound, |given, name| given.count(name, 0))?;
        let mut types: Vec<_> = carry.iter().map(|&first| program.ty(first).clone()).collect();
        for ty in xs.iter().map(|&rows| program.ty(rows)) {
            let Some((&rows, row)) = ty.shape.split_first() else {
                refuse!(Shape, "goes along the first axis of each of `xs`, and {ty} has none");
            };
            let length = *length.get_or_insert(rows);
            if rows != length {
                refuse!(Shape, "has {length} rounds, but is given {ty}, which has {rows} rows");
            }
            types.push(TensorType::new(ty.dtype, row));
        }
        let Some(length) = length else { refuse!(Argument, "needs `xs` or `{bound}`") };
        if length > MAX_ROUNDS {
            refuse!(Limit, "has {length} rounds, and the limit is {MAX_ROUNDS}");
        }
        let (reverse, vectorize) = (given.flag("reverse")?, given.flag("vectorize")?);
        if vectorize && (count.is_some() || !carry.is_empty()) {
            refuse!(Argument, "cannot `vectorize` rounds with a carry, or a `length` tensor");
        }
        let scan = Scan { carry, xs, length, count, reverse, vectorize };
        Ok((Action::Scan(scan.into()), types))
    }
}

pub(super) fn check_end(
    program: &Program,
    start: StatementId,
    arguments: &Arguments,
) -> Result<Checked> {
    let given = &SIGNATURES[1].bind(arguments)?;
    let (carry, ys, scan) = (tensors(given, "carry")?, tensors(given, "ys")?, program.scan(start));
    let changed = |code, message| {
        let mistake = mistake(code, message).label(program[start].span.clone(), "it starts here");
        Err(mistake.help("a body gives back carries of the types that it got").into())
    };
    if carry.len() != scan.carry.len() {
        let (given, wanted) = (carry.len(), scan.carry.len());
        return changed(Code::Argument, format!("starts with {wanted} carries, and gets {given}"));
    }
    let mut types = Vec::new();
    for (index, (&first, &next)) in scan.carry.iter().zip(&carry).enumerate() {
        let (first, next) = (program.ty(first), program.ty(next));
        if first != next {
            let code = if first.shape == next.shape { Code::Type } else { Code::Shape };
            return changed(code, format!("starts carry {index} as {first}, but gets back {next}"));
        }
        types.push(first.clone());
    }
    for &y in &ys {
        let mut ty = program.ty(y).clone();
        ty.shape.insert(0, scan.length);
        within_limits(&ty.shape)?;
        types.push(ty);
    }
    Ok((Action::EndScan(EndScan { start, carry, ys }.into()), types))
}

fn tensors(given: &Bound, name: &str) -> Result<Vec<Operand>> {
    if !given.is_given(name) {
        return Ok(Vec::new());
    }
    if given.items(name).len() > MAX_SCAN_TENSORS {
        refuse!(Limit, "takes at most {MAX_SCAN_TENSORS} tensors as `{name}`");
    }
    let tensor = |item: &Arg| match *item {
        Arg::Tensor(operand) => Ok(operand),
        _ => Err(given.expected(name, "a list of tensors")),
    };
    given.items(name).iter().map(tensor).collect()
}
