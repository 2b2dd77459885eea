//! Kernels and stages as text, for dumps and tests.

use std::fmt::{self, Display, Formatter, Write};

use graphc_ir::Graph;
use graphc_ir::graph::Phase;

use super::{
    Access, Arg, Body, Buffer, BufferId, Callee, ExprId, ExprKind, Home, Indirect, Kernel, Kernels,
    Mode, Nest, Routine, Stage, Stages, Work,
};

impl Kernels {
    /// `graph` is the one that `fuse` returned.
    pub fn listing(&self, graph: &Graph) -> String {
        let mut text = buffer_lines(&self.buffers, graph, |_| None);
        for (index, kernel) in self.kernels.iter().enumerate() {
            write_kernel(&mut text, index, kernel, graph);
        }
        self.outputs.iter().for_each(|buffer| _ = writeln!(text, "output {buffer}"));
        for (slot, buffer) in &self.updates {
            _ = writeln!(text, "update {slot} = {buffer}");
        }
        text
    }
}

impl Stages {
    pub fn listing(&self, graph: &Graph, offset: impl Fn(BufferId) -> Option<usize>) -> String {
        let mut text = buffer_lines(&self.buffers, graph, offset);
        for (index, stage) in self.stages.iter().enumerate() {
            _ = writeln!(text, "\nstage {index}: {}", sharing(stage));
            for index in stage.kernels.clone() {
                write_kernel(&mut text, index, &self.kernels[index], graph);
            }
        }
        self.outputs.iter().for_each(|buffer| _ = writeln!(text, "output {buffer}"));
        for (index, Body { graph, plan, rounds, .. }) in self.bodies.iter().enumerate() {
            let order = if rounds.reverse { " in reverse" } else { "" };
            _ = writeln!(text, "\nbody {index}: {} rounds{order}", rounds.length);
            let offset: &dyn Fn(BufferId) -> _ = &|buffer| plan.placement.offsets[buffer.index()];
            let body = plan.stages.listing(graph, offset);
            body.lines()
                .for_each(|line| _ = writeln!(text, "{}", format!("    {line}").trim_end()));
        }
        text
    }
}

impl Kernel {
    /// The kind of work and its extents, in a few words.
    pub fn summary(&self) -> String {
        let nest = match &self.work {
            Work::Nest(nest) => nest,
            Work::Routine(Routine::Scan { length, .. }) => return format!("scan [{length}]"),
            Work::Routine(routine) => {
                return lower_case(routine).split(' ').next().unwrap_or_default().to_owned();
            }
        };
        if let Some(product) = &nest.product {
            return format!("product {:?} x {:?}", nest.extents, product.depth);
        }
        let kinds = nest.stores.iter().filter_map(|store| match store.mode {
            Mode::Write => None,
            Mode::Reduce { .. } => Some("reduce"),
            Mode::Cumulative { .. } => Some("cumulative"),
            Mode::Scatter(..) => Some("scatter"),
        });
        format!("{} {:?}", kinds.min().unwrap_or("map"), nest.extents)
    }
}

/// For each task, how often it makes which calls.
fn sharing(stage: &Stage) -> String {
    let name = |callee| match callee {
        Callee::Nest(nest) => format!("{nest}"),
        Callee::Routine(_) => "routine".to_owned(),
    };
    let tasks = stage.tasks.iter().map(|task| {
        let runs = task.runs.iter().map(|run| {
            let calls: Vec<_> = run.calls.iter().map(|call| name(call.callee)).collect();
            format!("{} x ({})", run.repeat, calls.join(" "))
        });
        runs.collect::<Vec<_>>().join(", ")
    });
    tasks.collect::<Vec<_>>().join(" | ")
}

fn buffer_lines(
    buffers: &[Buffer],
    graph: &Graph,
    offset: impl Fn(BufferId) -> Option<usize>,
) -> String {
    let mut text = String::new();
    for (index, Buffer { bytes, home, value, .. }) in buffers.iter().enumerate() {
        let id = BufferId::new(index);
        let home = match (home, offset(id)) {
            (Home::Arena, Some(offset)) => format!("at {offset}"),
            (Home::Arena, None) => "temporary".to_owned(),
            (Home::Slot(slot), _) => format!("in {}", graph.slots[slot.index()].name),
            (Home::Constant(_), _) => "constant".to_owned(),
            (Home::Within { parent, offset }, _) => format!("at {parent}+{offset}"),
        };
        _ = writeln!(text, "{id}: {bytes} bytes {home}  # {value}: {}", graph[*value].ty);
    }
    text
}

fn write_kernel(text: &mut String, index: usize, kernel: &Kernel, graph: &Graph) {
    let origin = graph.origin(kernel.value);
    let phase = match origin.phase {
        Phase::Backward(pass) => format!(", pass {pass}"),
        Phase::Forward | Phase::Update => String::new(),
    };
    let args: Vec<_> = kernel.args.iter().map(Arg::to_string).collect();
    let (operation, line) = (origin.operation, origin.span.line);
    _ = writeln!(text, "k{index}({})  # {operation}, line {line}{phase}", args.join(", "));
    _ = match &kernel.work {
        Work::Nest(nest) => write!(text, "{nest}"),
        Work::Routine(routine) => writeln!(text, "  {routine:?}"),
    };
}

impl Display for Arg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (usage, buffer, offset) = match *self {
            Self::Read { buffer, offset } => ("", buffer, offset),
            Self::Write { buffer, offset } => ("write ", buffer, offset),
            Self::Amend { buffer, offset } => ("amend ", buffer, offset),
            Self::Integer(integer) => return write!(f, "{integer}"),
        };
        write!(f, "{usage}{buffer}")?;
        if offset > 0 { write!(f, "+{offset}") } else { Ok(()) }
    }
}

impl Display for Nest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "  over {:?}", self.extents)?;
        if let Some(product) = &self.product {
            let (depth, left, right) = (&product.depth, &product.left, &product.right);
            writeln!(f, "  product = sum over {depth:?} of {left} * {right}")?;
        }
        for (index, expr) in self.body.iter().enumerate() {
            writeln!(f, "  {}: {} = {}", ExprId::new(index), expr.dtype, expr.kind)?;
        }
        for store in &self.stores {
            write!(f, "  {}", store.access)?;
            match store.mode {
                Mode::Write => write!(f, " ="),
                Mode::Reduce { kind, resume: false } => write!(f, " = {} of", lower_case(kind)),
                Mode::Reduce { kind, resume: true } => write!(f, " {}=", lower_case(kind)),
                Mode::Cumulative { kind, axis } => {
                    write!(f, " = cumulative {}[{axis}]", lower_case(kind))
                }
                Mode::Scatter(indirect, None) => write!(f, "{indirect} ="),
                Mode::Scatter(indirect, Some(kind)) => {
                    write!(f, "{indirect} {}=", lower_case(kind))
                }
            }?;
            writeln!(f, " {}", store.value)?;
        }
        Ok(())
    }
}

impl Display for ExprKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(element) => write!(f, "{element}"),
            Self::Load(access) => write!(f, "{access}"),
            Self::Gather(access, indirect) => write!(f, "{access}{indirect}"),
            Self::Position(access) => write!(f, "position {access}"),
            Self::Product => write!(f, "product"),
            Self::Random { key, stream, counter } => write!(f, "random[{stream}] {key} {counter}"),
            Self::Unary(op, a) => write!(f, "{} {a}", lower_case(op)),
            Self::Binary(op, a, b) => write!(f, "{} {a} {b}", lower_case(op)),
            Self::Compare(op, a, b) => write!(f, "{} {a} {b}", lower_case(op)),
            Self::Select(a, b, c) => write!(f, "select {a} {b} {c}"),
            Self::Cast(a) => write!(f, "cast {a}"),
            Self::MulAdd(a, b, c) => write!(f, "mul_add {a} {b} {c}"),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "a{}{:?}", self.arg, self.strides)
    }
}

impl Display for Indirect {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{} * {} of {}]", self.stride, self.index, self.extent)
    }
}

fn lower_case(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}
