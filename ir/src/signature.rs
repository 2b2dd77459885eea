//! Matches a call's arguments with its parameters, as Python does, and reads them by name.

use smallvec::SmallVec;

use crate::diagnostic::{Code, Diagnostic, Idiom};
use crate::limits::{MAX_ELEMENTS, MAX_RANK, MAX_WINDOW, fits};
use crate::program::{Arg, Arguments};
use crate::span::Span;
use crate::types::{Axes, DType, Scalar, Shape};

/// A diagnostic that still lacks its place. Its message continues the name of what was called.
pub type Mistake = Box<Diagnostic>;
pub type Result<T> = std::result::Result<T, Mistake>;

/// A mistake that converting `what` to `dtype` mends.
pub fn unconverted(message: String, what: &str, dtype: DType) -> Mistake {
    let help = format!("convert {what} with");
    mistake(Code::Type, message).suggest(&help, Idiom::Convert(dtype)).into()
}

pub(crate) fn mistake(code: Code, message: String) -> Mistake {
    Box::new(Diagnostic::new(code, Span::default(), message))
}

/// Returns a [`Mistake`] with the given code.
macro_rules! refuse {
    ($code:ident, $($message:tt)*) => {
        return Err($crate::signature::mistake($crate::diagnostic::Code::$code, format!($($message)*)))
    };
}
pub(crate) use refuse;

/// Keywords that PyTorch takes almost everywhere, and that have no meaning in a compiled step.
const FOREIGN: [&str; 11] = [
    "out",
    "device",
    "layout",
    "generator",
    "pin_memory",
    "memory_format",
    "requires_grad",
    "foreach",
    "fused",
    "capturable",
    "differentiable",
];

#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub default: Option<Arg>,
    /// PyTorch has this option, and graphc only its default.
    fixed: bool,
}

#[derive(Debug)]
pub struct Signature(Vec<Parameter>);

impl Signature {
    /// Reads a list such as `input, p=0.5, mode='nearest', inplace=false!`, where `!` marks an
    /// option that accepts only its default.
    pub fn parse(text: &'static str) -> Self {
        let parameter = |text: &'static str| {
            let (text, fixed) = text.strip_suffix('!').map_or((text, false), |text| (text, true));
            match text.split_once('=') {
                Some((name, default)) => Parameter { name, default: Some(literal(default)), fixed },
                None => Parameter { name: text, default: None, fixed },
            }
        };
        Self(text.split(", ").map(parameter).collect())
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.0
    }

    pub fn bind<'a>(&'a self, arguments: &'a Arguments) -> Result<Bound<'a>> {
        let (most, count) = (self.0.len(), arguments.positional.len());
        if count > most {
            let message = format!("takes at most {most} argument(s), but {count} were given");
            return Err(self.explained(Code::Argument, message));
        }
        let mut given: SmallVec<[_; 8]> = arguments.positional.iter().map(Some).collect();
        given.resize(most, None);
        for (keyword, value) in &arguments.keywords {
            let Some(position) = self.0.iter().position(|p| p.name == &**keyword) else {
                if FOREIGN.contains(&&**keyword) {
                    refuse!(Unsupported, "does not support PyTorch's option `{keyword}`");
                }
                let unknown =
                    self.explained(Code::Argument, format!("has no argument `{keyword}`"));
                return Err(unknown.did_you_mean(keyword, self.0.iter().map(|p| p.name)).into());
            };
            if given[position].replace(value).is_some() {
                refuse!(Argument, "is given `{keyword}` twice");
            }
        }
        let mut values = SmallVec::new();
        for (Parameter { name, default, fixed }, given) in self.0.iter().zip(given) {
            let Some(value) = given.or(default.as_ref()) else {
                return Err(self.explained(Code::Argument, format!("needs the argument `{name}`")));
            };
            let is_same = |default: &Arg| match (value.as_number(), default.as_number()) {
                (Some(value), Some(default)) => value == default,
                _ => value == default,
            };
            if *fixed && !default.as_ref().is_some_and(is_same) {
                refuse!(Unsupported, "supports only the default of PyTorch's option `{name}`");
            }
            values.push(value);
        }
        Ok(Bound { parameters: &self.0, values })
    }

    fn explained(&self, code: Code, message: String) -> Mistake {
        let names: Vec<_> = self.0.iter().map(|parameter| parameter.name).collect();
        mistake(code, message).note(format!("its arguments are: {}", names.join(", "))).into()
    }
}

fn literal(text: &str) -> Arg {
    match text {
        "none" => Arg::None,
        "true" | "false" => Arg::Bool(text == "true"),
        _ if text.starts_with('\'') => text.trim_matches('\'').into(),
        _ if text.starts_with('[') => {
            text.trim_matches(['[', ']']).split(' ').map(literal).collect()
        }
        _ => text.parse().map(Arg::Int).unwrap_or_else(|_| Arg::Float(text.parse().expect(text))),
    }
}

/// A value for every parameter of a signature.
pub struct Bound<'a> {
    parameters: &'a [Parameter],
    values: SmallVec<[&'a Arg; 8]>,
}

impl<'a> Bound<'a> {
    /// The argument for each parameter, in order.
    pub fn values(&self) -> &[&'a Arg] {
        &self.values
    }

    /// Panics if the signature has no such parameter.
    pub fn arg(&self, name: &str) -> &'a Arg {
        self.values[self.parameters.iter().position(|p| p.name == name).expect(name)]
    }

    pub fn is_given(&self, name: &str) -> bool {
        !matches!(self.arg(name), Arg::None)
    }

    /// Reads an argument that may be `none`.
    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.is_given(name).then(|| read(self, name)).transpose()
    }

    pub fn expected(&self, name: &str, what: &str) -> Mistake {
        let found = describe(self.arg(name));
        mistake(Code::Argument, format!("needs {what} for `{name}`, but was given {found}"))
    }

    /// Refuses the argument unless `holds`.
    pub fn require(&self, name: &str, holds: bool, what: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.expected(name, what)) }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.arg(name) {
            Arg::Bool(flag) => Ok(*flag),
            _ => Err(self.expected(name, "`true` or `false`")),
        }
    }

    pub fn int(&self, name: &str) -> Result<i64> {
        match self.arg(name) {
            Arg::Int(value) => Ok(*value),
            _ => Err(self.expected(name, "an integer")),
        }
    }

    /// An integer that can be an axis's length, and is at least `least`.
    pub fn count(&self, name: &str, least: usize) -> Result<usize> {
        match usize::try_from(self.int(name)?) {
            Ok(count) if count > MAX_ELEMENTS => refuse!(Limit, "has a `{name}` above 2^40"),
            Ok(count) if count >= least => Ok(count),
            _ => Err(self.expected(name, &format!("an integer of at least {least}"))),
        }
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.arg(name).as_number().ok_or_else(|| self.expected(name, "a number"))
    }

    pub fn non_negative(&self, name: &str) -> Result<f64> {
        let value = self.number(name)?;
        self.require(name, value >= 0.0, "a number of at least 0").map(|()| value)
    }

    pub fn fraction(&self, name: &str) -> Result<f64> {
        let value = self.number(name)?;
        self.require(name, (0.0..=1.0).contains(&value), "a number from 0 to 1").map(|()| value)
    }

    /// A number that is to stand beside elements of type `dtype`.
    pub fn scalar(&self, name: &str, dtype: DType) -> Result<Scalar> {
        element(self.arg(name), dtype)?.ok_or_else(|| self.expected(name, "a number"))
    }

    pub fn dtype(&self, name: &str) -> Result<DType> {
        match self.arg(name) {
            Arg::DType(dtype) => Ok(*dtype),
            _ => Err(self.expected(name, "`f32`, `f64`, `i64` or `bool`")),
        }
    }

    pub fn dtype_or(&self, default: DType) -> Result<DType> {
        Ok(self.optional("dtype", Self::dtype)?.unwrap_or(default))
    }

    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let chosen =
            |choice: &&&str| matches!(self.arg(name), Arg::Text(text) if &**text == **choice);
        let expected = || self.expected(name, &format!("one of {choices:?}"));
        choices.iter().find(chosen).copied().ok_or_else(expected)
    }

    /// The items of a list. Anything else stands for a list of itself.
    pub fn items(&self, name: &str) -> &'a [Arg] {
        match self.arg(name) {
            Arg::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    pub fn ints(&self, name: &str) -> Result<Axes<i64>> {
        let int = |item: &Arg| match item {
            Arg::Int(value) => Ok(*value),
            _ => Err(self.expected(name, "integers")),
        };
        self.items(name).iter().map(int).collect()
    }

    pub fn numbers(&self, name: &str) -> Result<Axes<f64>> {
        let number = |item: &Arg| item.as_number().ok_or_else(|| self.expected(name, "numbers"));
        self.items(name).iter().map(number).collect()
    }

    pub fn shape(&self, name: &str) -> Result<Shape> {
        let size =
            |&size| usize::try_from(size).map_err(|_| self.expected(name, "sizes of at least 0"));
        let shape = self.ints(name)?.iter().map(size).collect::<Result<Shape>>()?;
        within_limits(&shape).map(|()| shape)
    }

    /// A setting for each of `rank` spatial axes, which one integer may give for all.
    pub fn window(&self, name: &str, rank: usize, least: usize) -> Result<Axes<usize>> {
        let given = self.ints(name)?;
        if given.iter().any(|&value| value > MAX_WINDOW as i64) {
            refuse!(Limit, "has a `{name}` above 2^20");
        }
        if ![1, rank].contains(&given.len()) || given.iter().any(|&value| value < least as i64) {
            let what = format!("one integer of at least {least}, or a list of {rank}");
            return Err(self.expected(name, &what));
        }
        Ok(given.iter().cycle().take(rank).map(|&value| value as usize).collect())
    }

    pub fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        axis_of(self.int(name)?, rank)
    }

    /// Distinct axes, in the order given.
    pub fn axes(&self, name: &str, rank: usize) -> Result<Axes<usize>> {
        let mut axes = Axes::new();
        for dim in self.ints(name)? {
            let axis = axis_of(dim, rank)?;
            if axes.contains(&axis) {
                refuse!(Argument, "is given axis {axis} twice in `{name}`");
            }
            axes.push(axis);
        }
        Ok(axes)
    }
}

/// Counts a negative `dim` from the end.
pub(crate) fn axis_of(dim: i64, rank: usize) -> Result<usize> {
    let signed = rank as i64;
    if !(-signed..signed).contains(&dim) {
        refuse!(Shape, "has no axis {dim} to work on: there are {rank}");
    }
    Ok(dim.rem_euclid(signed) as usize)
}

pub(crate) fn within_limits(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        refuse!(Limit, "would have {} axes, and the limit is {MAX_RANK}", shape.len());
    }
    if !fits(shape) {
        refuse!(Limit, "would have the shape {shape:?}, and the limit is 2^40 elements");
    }
    Ok(())
}

/// A number as an element of type `dtype`; `None` if `arg` is not a number.
pub(crate) fn element(arg: &Arg, dtype: DType) -> Result<Option<Scalar>> {
    Ok(Some(match (arg, dtype) {
        (&Arg::Int(value), DType::I64) => Scalar::I64(value),
        (&Arg::Bool(value), _) => Scalar::from_f64(dtype, u8::from(value).into()),
        (&Arg::Int(value @ (0 | 1)), DType::Bool) => Scalar::Bool(value == 1),
        (&Arg::Int(value), DType::F32 | DType::F64) => Scalar::from_f64(dtype, value as f64),
        (&Arg::Float(value), DType::F32 | DType::F64) => Scalar::from_f64(dtype, value),
        (Arg::Int(_) | Arg::Float(_), _) => {
            let message = format!("cannot use {} beside `{dtype}` elements", describe(arg));
            return Err(unconverted(message, "them", DType::F32));
        }
        _ => return Ok(None),
    }))
}

fn describe(arg: &Arg) -> String {
    match arg {
        Arg::None => "`none`".into(),
        Arg::Bool(value) => format!("`{value}`"),
        Arg::Int(value) => value.to_string(),
        Arg::Float(value) => format!("{value:?}"),
        Arg::Text(text) => format!("{text:?}"),
        Arg::DType(dtype) => format!("the type `{dtype}`"),
        Arg::List(items) if items.len() > 8 => format!("a list of {}", items.len()),
        Arg::List(items) => {
            format!("[{}]", items.iter().map(describe).collect::<Vec<_>>().join(", "))
        }
        Arg::Tensor(_) | Arg::Poison => "a tensor".into(),
        Arg::Optimizer(_) => "an optimizer".into(),
    }
}
