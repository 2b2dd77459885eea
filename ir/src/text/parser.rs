//! The grammar of one line.

use std::ops::Range;

use super::syntax::{Argument, Declaration, Line, Statement, Term, TermId, TermKind, Word};
use super::token::{Kind, Token, token_at};
use super::{MAX_NESTING, MAX_TERMS};
use crate::diagnostic::Code;

/// Why a line does not parse.
#[derive(Clone, Debug)]
pub struct Fault {
    pub code: Code,
    pub range: Range<usize>,
    pub message: String,
    pub help: Option<&'static str>,
}

type Parsed<T> = Result<T, Box<Fault>>;

fn fault(code: Code, range: Range<usize>, message: impl Into<String>) -> Box<Fault> {
    Box::new(Fault { code, range, message: message.into(), help: None })
}

pub fn parse_line(text: &str) -> Parsed<Line<'_>> {
    let next = token_at(text, 0);
    let start = next.start;
    let mut parser = Parser { text, next, end: start, depth: 0, terms: vec![], arguments: vec![] };
    let statement = parser.statement()?;
    if parser.next.kind != Kind::End {
        return Err(parser.expected("the end of the line"));
    }
    let Parser { terms, arguments, next, end, .. } = parser;
    Ok(Line { statement, terms, arguments, range: start..end, comment: word(next) })
}

/// The names that a line which does not parse was probably meant to declare or bind.
pub fn names_given(text: &str) -> Vec<&str> {
    let (mut names, mut token) = (Vec::new(), token_at(text, 0));
    while token.kind == Kind::Name {
        let next = token_at(text, token.range().end);
        if next.kind != Kind::Name && !next.is('(') {
            names.push(token.text);
        }
        token = if next.is(',') { token_at(text, next.range().end) } else { next };
    }
    names
}

fn word(token: Token<'_>) -> Word<'_> {
    Word { text: token.text, range: token.range() }
}

/// Whether the word is a value, like `inf`, and so cannot name one.
pub fn is_literal(word: &str) -> bool {
    literal(word).is_some()
}

/// Python's spellings are accepted.
fn literal(word: &str) -> Option<TermKind<'static>> {
    Some(match word {
        "true" | "True" => TermKind::Bool(true),
        "false" | "False" => TermKind::Bool(false),
        "none" | "None" => TermKind::None,
        "inf" => TermKind::Float(f64::INFINITY),
        "nan" => TermKind::Float(f64::NAN),
        _ => return None,
    })
}

struct Parser<'a> {
    text: &'a str,
    next: Token<'a>,
    /// Where the last token taken ends.
    end: usize,
    depth: usize,
    terms: Vec<Term<'a>>,
    arguments: Vec<Argument<'a>>,
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Parsed<Statement<'a>> {
        if self.next.kind == Kind::End {
            return Ok(Statement::Blank);
        }
        Ok(match (self.next.text, self.second().kind) {
            ("graphc", Kind::Number) => {
                self.take();
                Statement::Header(word(self.take()))
            }
            ("input" | "param" | "state", Kind::Name) => Statement::Declare(self.declaration()?),
            ("optim", Kind::Name) => {
                self.take();
                Statement::Optimizer(self.new_name()?, self.assigned()?)
            }
            // An output is never read, so it may be called `nan`.
            ("output", Kind::Name) => {
                self.take();
                Statement::Output(word(self.take()), self.assigned()?)
            }
            (_, Kind::Symbol('=' | ',')) => {
                let mut names = vec![self.new_name()?];
                while self.take_if(',') && !self.next.is('=') {
                    names.push(self.new_name()?);
                }
                Statement::Bind(names, self.assigned()?)
            }
            (_, Kind::Name) if self.next.kind == Kind::Name => {
                let message = format!("no statement starts with {}", describe(self.next));
                let mut fault = fault(Code::Syntax, self.next.range(), message);
                fault.help =
                    Some("the keywords are `input`, `param`, `state`, `optim` and `output`");
                return Err(fault);
            }
            _ => Statement::Effect(self.sum()?),
        })
    }

    fn declaration(&mut self) -> Parsed<Declaration<'a>> {
        let (keyword, name) = (self.take().text, self.new_name()?);
        self.require(':')?;
        if self.next.kind != Kind::Name {
            return Err(self.expected("a type such as `f32[64, 784]`"));
        }
        let dtype = word(self.take());
        if !self.next.is('[') {
            return Err(self.expected("a shape such as `[64, 784]`, or `[]` for a scalar"));
        }
        let shape = self.atom()?;
        let marker = if keyword == "param" { "frozen" } else { "requires_grad" };
        let marked = self.next.text == marker;
        if marked || self.next.text == "requires_grad" {
            self.take();
        }
        let requires_grad = marked != (keyword == "param");
        let init = if self.take_if('=') { Some(self.sum()?) } else { None };
        Ok(Declaration { keyword, name, dtype, shape, requires_grad, init })
    }

    fn new_name(&mut self) -> Parsed<Word<'a>> {
        if self.next.kind != Kind::Name || is_literal(self.next.text) {
            return Err(self.expected("a name"));
        }
        Ok(word(self.take()))
    }

    /// `=` and a value.
    fn assigned(&mut self) -> Parsed<TermId> {
        self.require('=')?;
        self.sum()
    }

    fn sum(&mut self) -> Parsed<TermId> {
        self.chain(&[('+', "add"), ('-', "sub")], Self::product)
    }

    fn product(&mut self) -> Parsed<TermId> {
        self.chain(&[('*', "mul"), ('/', "div"), ('@', "matmul")], Self::signed)
    }

    /// Operands joined from the left by operators of one precedence.
    fn chain(
        &mut self,
        operators: &[(char, &'static str)],
        operand: fn(&mut Self) -> Parsed<TermId>,
    ) -> Parsed<TermId> {
        let start = self.next.start;
        let mut left = operand(self)?;
        while let Some(&(_, name)) = operators.iter().find(|(symbol, _)| self.next.is(*symbol)) {
            let first = self.positional(left, start);
            self.take();
            let right_start = self.next.start;
            let right = operand(self)?;
            let arguments = self.store([first, self.positional(right, right_start)]);
            left = self.push(TermKind::Call(name, arguments), start)?;
        }
        Ok(left)
    }

    fn signed(&mut self) -> Parsed<TermId> {
        let mut signs = Vec::new();
        while self.next.is('-') {
            if signs.len() == MAX_NESTING {
                return Err(self.too_deep());
            }
            signs.push(self.take().start);
        }
        let mut start = self.next.start;
        let mut value = if self.next.kind == Kind::Number {
            // The sign is read with the digits, or the least integer would not fit.
            let sign = signs.pop();
            start = sign.unwrap_or(start);
            let kind = number(self.take(), sign.is_some())?;
            self.push(kind, start)?
        } else {
            self.atom()?
        };
        while let Some(sign) = signs.pop() {
            let arguments = self.store([self.positional(value, start)]);
            (value, start) = (self.push(TermKind::Call("neg", arguments), sign)?, sign);
        }
        Ok(value)
    }

    fn atom(&mut self) -> Parsed<TermId> {
        let first = self.next;
        let kind = match first.kind {
            Kind::Name if self.second().is('(') => {
                self.take();
                TermKind::Call(first.text, self.items(')')?)
            }
            Kind::Name => literal(self.take().text).unwrap_or(TermKind::Name(first.text)),
            Kind::Text => TermKind::Text(&self.take().text[1..first.text.len() - 1]),
            Kind::Symbol('[') => TermKind::List(self.items(']')?),
            Kind::Symbol('(') => {
                self.open()?;
                let inside = self.sum()?;
                return self.close(first, ')', "`)`").map(|()| inside);
            }
            _ => return Err(self.expected("a value")),
        };
        self.push(kind, first.start)
    }

    /// The arguments of a call or the items of a list, with the brackets.
    fn items(&mut self, close: char) -> Parsed<Range<usize>> {
        let open = self.open()?;
        let mut items: Vec<Argument<'a>> = Vec::new();
        while !self.next.is(close) && self.next.kind != Kind::End {
            let start = self.next.start;
            let mut keyword = None;
            if close == ')' && self.next.kind == Kind::Name && self.second().is('=') {
                keyword = Some(word(self.take()));
                self.take();
            }
            let value = self.sum()?;
            if keyword.is_none() && items.last().is_some_and(|last| last.keyword.is_some()) {
                let message = "an argument by position cannot follow one by keyword";
                return Err(fault(Code::Syntax, start..self.end, message));
            }
            items.push(Argument { keyword, value, range: start..self.end });
            if !self.take_if(',') {
                break;
            }
        }
        self.close(open, close, if close == ')' { "`,` or `)`" } else { "`,` or `]`" })?;
        Ok(self.store(items))
    }

    fn open(&mut self) -> Parsed<Token<'a>> {
        self.depth += 1;
        if self.depth > MAX_NESTING { Err(self.too_deep()) } else { Ok(self.take()) }
    }

    fn close(&mut self, open: Token<'_>, close: char, expected: &str) -> Parsed<()> {
        self.depth -= 1;
        if self.next.kind == Kind::End {
            let message = format!("this `{}` is never closed", open.text);
            let mut fault = fault(Code::Syntax, open.range(), message);
            fault.help = Some("a statement ends with its line");
            return Err(fault);
        }
        if self.take_if(close) { Ok(()) } else { Err(self.expected(expected)) }
    }

    fn positional(&self, value: TermId, start: usize) -> Argument<'a> {
        Argument { keyword: None, value, range: start..self.end }
    }

    fn store(&mut self, arguments: impl IntoIterator<Item = Argument<'a>>) -> Range<usize> {
        let start = self.arguments.len();
        self.arguments.extend(arguments);
        start..self.arguments.len()
    }

    fn push(&mut self, kind: TermKind<'a>, start: usize) -> Parsed<TermId> {
        if self.terms.len() == MAX_TERMS {
            let message = format!("this line has more than {MAX_TERMS} names, numbers and calls");
            return Err(fault(Code::Limit, start..self.end, message));
        }
        self.terms.push(Term { kind, range: start..self.end });
        Ok(self.terms.len() - 1)
    }

    fn second(&self) -> Token<'a> {
        token_at(self.text, self.next.range().end)
    }

    fn take(&mut self) -> Token<'a> {
        let taken = self.next;
        (self.end, self.next) = (taken.range().end, self.second());
        taken
    }

    fn take_if(&mut self, symbol: char) -> bool {
        let found = self.next.is(symbol);
        if found {
            self.take();
        }
        found
    }

    fn require(&mut self, symbol: char) -> Parsed<()> {
        if self.take_if(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn too_deep(&self) -> Box<Fault> {
        let message = format!("this expression is nested more than {MAX_NESTING} deep");
        let mut fault = fault(Code::Limit, self.next.range(), message);
        fault.help = Some("give the inner part a name on a line of its own");
        fault
    }

    fn expected(&self, what: &str) -> Box<Fault> {
        let range =
            if self.next.kind == Kind::End { self.end..self.end } else { self.next.range() };
        let message = format!("expected {what}, found {}", describe(self.next));
        let mut fault = fault(Code::Syntax, range, message);
        fault.help = python_habit(self.text[..self.end].chars().next_back(), self.next);
        fault
    }
}

fn describe(token: Token<'_>) -> String {
    match token.kind {
        Kind::End => "the end of the line".into(),
        Kind::Text => "a string".into(),
        Kind::UnclosedText => "a string that is never closed".into(),
        Kind::Symbol(symbol) if !symbol.is_ascii_graphic() => {
            format!("the character U+{:04X}", u32::from(symbol))
        }
        _ => format!("`{:.40}`", token.text),
    }
}

/// What to write instead of Python that `.gir` lacks.
fn python_habit(previous: Option<char>, found: Token<'_>) -> Option<&'static str> {
    let Kind::Symbol(symbol) = found.kind else { return None };
    Some(match (previous?, symbol) {
        ('*', '*') | (_, '^') => "write a power as `pow(x, 2)`",
        ('+' | '-' | '*' | '/', '=') => "write `a = a + b`, or `assign(a, a + b)` for a state",
        ('=', '=') | (_, '<' | '>' | '!') => "compare with `eq`, `ne`, `lt`, `le`, `gt` or `ge`",
        (_, '[') => "take part of a tensor with `select`, `narrow` or `index_select`",
        (_, '.') => "there are no methods: write `relu(x)` for `x.relu()`",
        (_, ',') => "a list is written in square brackets",
        (_, ';') => "write one statement on each line",
        _ => return None,
    })
}

fn number(token: Token<'_>, negative: bool) -> Parsed<TermKind<'static>> {
    let digits = token.text.replace('_', "");
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let signed = digits.parse::<i128>().ok().map(|value| if negative { -value } else { value });
        return signed.and_then(|value| value.try_into().ok()).map(TermKind::Integer).ok_or_else(
            || {
                let mut fault =
                    fault(Code::Syntax, token.range(), "this integer does not fit in `i64`");
                fault.help = Some("add `.0` to make it a float");
                fault
            },
        );
    }
    match digits.parse::<f64>() {
        Ok(value) => Ok(TermKind::Float(if negative { -value } else { value })),
        Err(_) => {
            Err(fault(Code::Syntax, token.range(), format!("{} is not a number", describe(token))))
        }
    }
}
