//! What an operator sees of its node.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::graph::Graph;
use super::names::{listed, quoted};
use super::tensors::Tensors;
use super::value::{Value, axis_of, widened};
use super::{Attempt, proto};

/// The most numbers in a setting, such as the sizes of a split.
pub const MAX_LIST: usize = 1 << 16;

pub type Attributes<'m> = BTreeMap<&'m str, &'m proto::Attribute>;

/// What a name stands for.
#[derive(Clone)]
pub enum Bound<'g> {
    Tensor(Value<'g>),
    Sequence(Rc<[Value<'g>]>),
    /// An optional input that is left out.
    Absent,
    /// The output with this index of a node that cannot give it. That matters only if it is read.
    Unsupported(usize),
}

pub struct Node<'m, 'g> {
    pub graph: &'g Graph,
    pub tensors: &'m Tensors,
    pub opset: i64,
    pub inputs: Vec<Bound<'g>>,
    pub attributes: Attributes<'m>,
    /// How many outputs it names.
    pub outputs: usize,
}

impl<'m, 'g> Node<'m, 'g> {
    pub fn optional(&self, index: usize) -> Attempt<Option<Value<'g>>> {
        match self.inputs.get(index) {
            None | Some(Bound::Absent) => Ok(None),
            Some(Bound::Tensor(value)) => Ok(Some(*value)),
            Some(_) => refuse!("input {index} is not a tensor"),
        }
    }

    pub fn input(&self, index: usize) -> Attempt<Value<'g>> {
        self.optional(index)?.ok_or_else(|| format!("input {index} is missing"))
    }

    /// Every input, of which there is at least one.
    pub fn all(&self) -> Attempt<Vec<Value<'g>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn sequence(&self, index: usize) -> Attempt<&[Value<'g>]> {
        match self.inputs.get(index) {
            Some(Bound::Sequence(items)) => Ok(items),
            _ => refuse!("input {index} is not a sequence"),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&'m proto::Attribute> {
        self.attributes.get(name).copied()
    }

    pub fn required(&self, name: &str) -> Attempt<&'m proto::Attribute> {
        self.attribute(name).ok_or_else(|| format!("the attribute `{name}` is missing"))
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    /// A required attribute that is at least 1, and small enough to multiply a size by.
    pub fn count(&self, name: &str) -> Attempt<usize> {
        match self.required(name)?.i {
            count @ 1..=0x10_0000 => Ok(count as usize),
            other => refuse!("`{name}` cannot be {other}"),
        }
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.attribute(name).map_or(default, |attribute| widened(attribute.f))
    }

    /// One of `choices`, of which the first is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Attempt<&'static str> {
        let Some(attribute) = self.attribute(name) else { return Ok(choices[0]) };
        choices.iter().copied().find(|choice| choice.as_bytes() == attribute.s).ok_or_else(|| {
            let given = quoted(&String::from_utf8_lossy(&attribute.s));
            format!("`{name}` is {given}, and only these are supported: {}", listed(choices))
        })
    }

    pub fn ints(&self, name: &str) -> Option<&'m [i64]> {
        self.attribute(name).map(|attribute| &attribute.ints[..])
    }

    /// The attribute `axis`, counted from the start.
    pub fn axis(&self, default: i64, rank: usize) -> Attempt<usize> {
        axis_of(self.int("axis", default), rank)
    }

    /// Integers that are an attribute in early opsets, and an input in later ones.
    pub fn setting(&self, name: &str, index: usize) -> Attempt<Option<Vec<i64>>> {
        match self.ints(name) {
            Some(ints) if ints.len() > MAX_LIST => refuse!("`{name}` is too long"),
            Some(ints) => Ok(Some(ints.to_vec())),
            None => self.optional(index)?.map(|input| input.ints(&quoted(name))).transpose(),
        }
    }

    pub fn required_setting(&self, name: &str, index: usize) -> Attempt<Vec<i64>> {
        self.setting(name, index)?.ok_or_else(|| format!("`{name}` is missing"))
    }
}
