//! Writes a program so that reading it gives an equal one.

use rustc_hash::FxHashSet;

use super::origin::Origin;
use super::parser::is_literal;
use super::token::{Kind, token_at};
use super::{HEADER, INDENT};
use crate::program::{Action, Arg, Arguments, DeclKind, Declaration, LocalId, Operand};
use crate::program::{Optimizer, Program, Statement};
use crate::span::Span;
use crate::types::DType;

/// A call is nested in the next one only while its text is shorter than this, which also bounds
/// how deep the nesting goes.
const NESTED_WIDTH: usize = 60;

/// Equal programs give equal text, but for the names of their locals.
pub fn print(program: &Program) -> String {
    write(Printer::new(program))
}

/// The same with a comment after each traced statement, which says where it came from.
pub fn print_with_origins(program: &Program) -> String {
    write(Printer { keeps_origins: true, ..Printer::new(program) })
}

fn write(mut printer: Printer<'_>) -> String {
    let program = printer.program;
    printer.line(HEADER);
    program.declarations.iter().for_each(|declaration| printer.declaration(declaration));
    program.optimizers.iter().for_each(|optimizer| printer.optimizer(optimizer));
    if !program.statements.is_empty() {
        printer.line("");
    }
    program.statements.iter().for_each(|statement| printer.statement(statement));
    printer.output
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Sum,
    Product,
    Atom,
}

#[derive(Clone)]
struct Expression {
    text: String,
    precedence: Precedence,
}

struct Printer<'a> {
    program: &'a Program,
    output: String,
    /// How often each local is read.
    reads: Vec<u32>,
    /// For each local, its name or the call that makes it.
    spellings: Vec<Expression>,
    /// Locals that have no line yet, in order. The next call may nest the last few.
    pending: Vec<LocalId>,
    taken: FxHashSet<String>,
    keeps_origins: bool,
    /// That of the pending calls, and of the next line.
    origin: Origin,
    /// How many scans are open.
    depth: usize,
}

impl<'a> Printer<'a> {
    fn new(program: &'a Program) -> Self {
        let mut reads = vec![0u32; program.locals.len()];
        for statement in &program.statements {
            for local in locals_read(&statement.action.arguments()) {
                reads[local.index()] = reads[local.index()].saturating_add(1);
            }
        }
        let declared = program.declarations.iter().map(|declaration| &declaration.name);
        let optimizers = program.optimizers.iter().map(|optimizer| &optimizer.name);
        let taken = declared.chain(optimizers).map(|name| name.to_string()).collect();
        let spellings = vec![atom(String::new()); reads.len()];
        Self {
            program,
            output: String::new(),
            reads,
            spellings,
            pending: Vec::new(),
            taken,
            keeps_origins: false,
            origin: Origin::default(),
            depth: 0,
        }
    }

    fn declaration(
        &mut self,
        Declaration { name, kind, ty, requires_grad, init, span, .. }: &Declaration,
    ) {
        self.move_to(span);
        let marker = match (kind, requires_grad) {
            (DeclKind::Param, false) => " frozen",
            (DeclKind::Input | DeclKind::State, true) => " requires_grad",
            _ => "",
        };
        let init = init.as_ref().map_or(String::new(), |init| {
            let (name, arguments) = init.call();
            format!(" = {}", self.call(name, &arguments))
        });
        self.commented(&format!("{} {name}: {ty}{marker}{init}", kind.keyword()), None);
    }

    fn optimizer(&mut self, Optimizer { name, algorithm, groups, span, .. }: &Optimizer) {
        self.move_to(span);
        let call = match &groups[..] {
            [only] => self.call(algorithm.name(), &only.arguments),
            _ => {
                let groups: Vec<_> =
                    groups.iter().map(|g| self.call("group", &g.arguments)).collect();
                format!("{}({})", algorithm.name(), groups.join(", "))
            }
        };
        self.commented(&format!("optim {name} = {call}"), None);
    }

    fn statement(&mut self, Statement { action, results, allowed, span, .. }: &Statement) {
        self.move_to(span);
        let arguments = action.arguments();
        // Nesting must keep the order of the calls, so it takes only the latest, in their order.
        let read = locals_read(&arguments);
        for local in read.iter().rev() {
            self.pending.pop_if(|last| last == local);
        }
        if read.iter().any(|local| self.pending.binary_search(local).is_ok()) {
            self.flush();
        }
        let expression = match action {
            Action::Read(declared) => atom(self.program[*declared].name.to_string()),
            Action::Output { name, value } => {
                atom(format!("output {name} = {}", self.operand(*value, Precedence::Sum)))
            }
            _ => self
                .infix(action.name(), &arguments)
                .unwrap_or_else(|| atom(self.call(action.name(), &arguments))),
        };
        if let (Action::Call { .. }, &[result], []) = (action, &results[..], &allowed[..])
            && self.reads[result.index()] == 1
            && self.program[result].name.is_none()
            && expression.text.len() < NESTED_WIDTH
        {
            self.spellings[result.index()] = expression;
            self.pending.push(result);
            return;
        }
        self.flush();
        let names: Vec<_> = results.iter().map(|&result| self.christen(result)).collect();
        let mut line = expression.text;
        if !names.is_empty() {
            line = format!("{} = {line}", names.join(", "));
        }
        let codes: Vec<_> = allowed.iter().map(|code| code.name()).collect();
        self.depth -= usize::from(matches!(action, Action::EndScan(_)));
        self.commented(&line, (!codes.is_empty()).then(|| format!("allow({})", codes.join(", "))));
        self.depth += usize::from(matches!(action, Action::Scan(_)));
    }

    /// A line has one origin, so a call from another is not nested in it.
    fn move_to(&mut self, span: &Span) {
        if self.keeps_origins
            && let origin = Origin::of(span)
            && origin != self.origin
        {
            self.flush();
            self.origin = origin;
        }
    }

    fn commented(&mut self, text: &str, allow: Option<String>) {
        let parts: Vec<_> = allow.into_iter().chain(self.origin.comment()).collect();
        match parts.is_empty() {
            true => self.line(text),
            false => self.line(&format!("{text}  # {}", parts.join(" "))),
        }
    }

    /// Gives each pending call a line of its own.
    fn flush(&mut self) {
        for local in std::mem::take(&mut self.pending) {
            let call = std::mem::take(&mut self.spellings[local.index()].text);
            let name = self.christen(local);
            self.commented(&format!("{name} = {call}"), None);
        }
    }

    /// A name that nothing else has: the user's, if that is free.
    fn christen(&mut self, local: LocalId) -> String {
        let given = self.program[local].name.as_deref().filter(|name| is_name(name));
        let mut name = given.map_or_else(|| local.to_string(), str::to_string);
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", local.index());
        }
        self.spellings[local.index()] = atom(name.clone());
        name
    }

    fn infix(&self, name: &str, arguments: &Arguments) -> Option<Expression> {
        let ([left, right], []) = (&arguments.positional[..], &arguments.keywords[..]) else {
            return None;
        };
        let (symbol, precedence, tighter) = match name {
            "add" => ('+', Precedence::Sum, Precedence::Product),
            "sub" => ('-', Precedence::Sum, Precedence::Product),
            "mul" => ('*', Precedence::Product, Precedence::Atom),
            "div" => ('/', Precedence::Product, Precedence::Atom),
            "matmul" => ('@', Precedence::Product, Precedence::Atom),
            _ => return None,
        };
        let text = format!("{} {symbol} {}", self.arg(left, precedence), self.arg(right, tighter));
        Some(Expression { text, precedence })
    }

    fn call(&self, name: &str, Arguments { positional, keywords }: &Arguments) -> String {
        let positional = positional.iter().map(|arg| self.arg(arg, Precedence::Sum));
        let keywords =
            keywords.iter().map(|(key, arg)| format!("{key}={}", self.arg(arg, Precedence::Sum)));
        format!("{name}({})", positional.chain(keywords).collect::<Vec<_>>().join(", "))
    }

    fn arg(&self, arg: &Arg, needed: Precedence) -> String {
        match arg {
            Arg::None | Arg::Poison => "none".into(),
            Arg::Bool(value) => value.to_string(),
            Arg::Int(value) => value.to_string(),
            Arg::Float(value) if value.is_nan() => "nan".into(),
            Arg::Float(value) => format!("{value:?}"),
            Arg::Text(text) => format!("\"{text}\""),
            Arg::DType(dtype) => dtype.to_string(),
            Arg::List(items) => {
                let items: Vec<_> =
                    items.iter().map(|item| self.arg(item, Precedence::Sum)).collect();
                format!("[{}]", items.join(", "))
            }
            Arg::Tensor(operand) => self.operand(*operand, needed),
            Arg::Optimizer(optimizer) => self.program[*optimizer].name.to_string(),
        }
    }

    fn operand(&self, operand: Operand, needed: Precedence) -> String {
        match operand {
            Operand::Declared(declared) => self.program[declared].name.to_string(),
            Operand::Local(local) => match &self.spellings[local.index()] {
                Expression { text, precedence } if *precedence < needed => format!("({text})"),
                Expression { text, .. } => text.clone(),
            },
        }
    }

    fn line(&mut self, text: &str) {
        self.output.push_str(&INDENT.repeat(self.depth));
        self.output.push_str(text);
        self.output.push('\n');
    }
}

fn atom(text: String) -> Expression {
    Expression { text, precedence: Precedence::Atom }
}

fn locals_read(arguments: &Arguments) -> Vec<LocalId> {
    let mut locals = Vec::new();
    arguments.for_each_operand(|operand| {
        if let Operand::Local(local) = operand {
            locals.push(local);
        }
    });
    locals
}

fn is_name(text: &str) -> bool {
    let token = token_at(text, 0);
    token.kind == Kind::Name
        && token.text == text
        && !is_literal(text)
        && DType::from_name(text).is_none()
}
