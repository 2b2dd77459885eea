//! One line as it was written. Nothing here knows what a name means.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Word<'a> {
    pub text: &'a str,
    /// In bytes from the start of the line, like every range here.
    pub range: Range<usize>,
}

/// An index into [`Line::terms`].
pub type TermId = usize;

#[derive(Clone, Debug)]
pub struct Term<'a> {
    pub kind: TermKind<'a>,
    pub range: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum TermKind<'a> {
    Integer(i64),
    Float(f64),
    Bool(bool),
    None,
    Text(&'a str),
    Name(&'a str),
    /// Its items, as a range of [`Line::arguments`].
    List(Range<usize>),
    /// An operation's name and a range of [`Line::arguments`]. `a + b` is a call of `add`.
    Call(&'a str, Range<usize>),
}

#[derive(Clone, Debug)]
pub struct Argument<'a> {
    pub keyword: Option<Word<'a>>,
    pub value: TermId,
    /// With the keyword and any parentheses round the value.
    pub range: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Declaration<'a> {
    /// `input`, `param` or `state`.
    pub keyword: &'a str,
    pub name: Word<'a>,
    pub dtype: Word<'a>,
    pub shape: TermId,
    pub requires_grad: bool,
    pub init: Option<TermId>,
}

#[derive(Clone, Debug)]
pub enum Statement<'a> {
    Blank,
    /// `graphc` and the format's version.
    Header(Word<'a>),
    Declare(Declaration<'a>),
    Optimizer(Word<'a>, TermId),
    Output(Word<'a>, TermId),
    Bind(Vec<Word<'a>>, TermId),
    Effect(TermId),
}

/// The terms lie flat, each after those inside it, so a chain of any length needs no recursion.
#[derive(Clone, Debug)]
pub struct Line<'a> {
    pub statement: Statement<'a>,
    pub terms: Vec<Term<'a>>,
    pub arguments: Vec<Argument<'a>>,
    /// The statement, without its indentation and comment.
    pub range: Range<usize>,
    /// From the `#` on. Empty where there is none.
    pub comment: Word<'a>,
}
