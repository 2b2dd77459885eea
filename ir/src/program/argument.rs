//! What a call is given.

use std::sync::Arc;

use super::{DeclId, LocalId, OptimizerId};
use crate::types::{DType, Scalar};

/// A tensor that a statement reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Local(LocalId),
    /// What the input, parameter or state holds when the statement runs.
    Declared(DeclId),
}

#[derive(Clone, Debug)]
pub enum Arg {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Arc<str>),
    DType(DType),
    List(Vec<Arg>),
    Tensor(Operand),
    Optimizer(OptimizerId),
    /// Stands for the result of a mistake that is already reported. No program holds it.
    Poison,
}

impl Arg {
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Int(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }

    /// Visits this argument or, if it is a list, everything in it.
    pub fn for_each_leaf<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::List(items) => items.iter().for_each(|item| item.for_each_leaf(visit)),
            leaf => visit(leaf),
        }
    }
}

/// NaN equals NaN, so that a program equals itself.
impl PartialEq for Arg {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) | (Self::Poison, Self::Poison) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::DType(a), Self::DType(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a == b,
            (Self::Optimizer(a), Self::Optimizer(b)) => a == b,
            _ => false,
        }
    }
}

macro_rules! arg_from {
    ($($value:ident: $source:ty => $arg:expr),* $(,)?) => {$(
        impl From<$source> for Arg {
            fn from($value: $source) -> Self {
                $arg
            }
        }
    )*};
}

arg_from!(
    value: bool => Arg::Bool(value),
    value: i32 => Arg::Int(value.into()),
    value: i64 => Arg::Int(value),
    value: isize => Arg::Int(value as i64),
    value: usize => Arg::Int(value.try_into().unwrap_or(i64::MAX)),
    value: f64 => Arg::Float(value),
    value: &str => Arg::Text(value.into()),
    value: DType => Arg::DType(value),
    value: Operand => Arg::Tensor(value),
    value: LocalId => Arg::Tensor(Operand::Local(value)),
    value: DeclId => Arg::Tensor(Operand::Declared(value)),
    value: OptimizerId => Arg::Optimizer(value),
    value: Scalar => match value {
        Scalar::I64(value) => Arg::Int(value),
        Scalar::Bool(value) => Arg::Bool(value),
        float => Arg::Float(float.to_f64()),
    },
);

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Arg>> FromIterator<T> for Arg {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// The arguments of a call, as they were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    pub positional: Vec<Arg>,
    pub keywords: Vec<(Arc<str>, Arg)>,
}

impl Arguments {
    pub fn new(positional: impl IntoIterator<Item = Arg>) -> Self {
        Self { positional: positional.into_iter().collect(), keywords: Vec::new() }
    }

    pub fn with(mut self, keyword: &str, value: impl Into<Arg>) -> Self {
        self.keywords.push((keyword.into(), value.into()));
        self
    }

    /// Adds the keyword only if there is a value for it.
    pub fn with_some(self, keyword: &str, value: Option<impl Into<Arg>>) -> Self {
        match value {
            Some(value) => self.with(keyword, value),
            None => self,
        }
    }

    /// Visits every argument that is not a list, however deep in lists it stands.
    pub fn for_each_leaf<'a>(&'a self, mut visit: impl FnMut(&'a Arg)) {
        let keywords = self.keywords.iter().map(|(_, value)| value);
        self.positional.iter().chain(keywords).for_each(|arg| arg.for_each_leaf(&mut visit));
    }

    pub fn for_each_operand(&self, mut visit: impl FnMut(Operand)) {
        self.for_each_leaf(|arg| {
            if let Arg::Tensor(operand) = arg {
                visit(*operand);
            }
        });
    }
}
