//! Sums of products in Einstein's notation. Operands are multiplied from left to right.

use std::collections::BTreeMap;

use super::autograd::Saves;
use super::call::{numeric, same_dtype};
use super::window::diagonal;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::limits::MAX_RANK;
use crate::program::Arg;
use crate::signature::{Result, refuse, within_limits};
use crate::types::{Axes, Shape};

pub fn operations() -> Vec<Operation> {
    // The operands are a list, or up to four tensors.
    let einsum = op("einsum", "equation, operands, second=none, third=none, fourth=none", einsum);
    vec![einsum.saving(Saves::Factors)]
}

/// Letters, and below them the axes that `...` stands for, numbered so that the last ones agree.
type Labels = Axes<u8>;

fn is_elided(label: u8) -> bool {
    usize::from(label) < MAX_RANK
}

fn labels(text: &str, elided: usize) -> Result<Labels> {
    let (before, after, elided) = match text.split_once("...") {
        Some((before, after)) => (before, after, elided),
        None => (text, "", 0),
    };
    if !before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic()) {
        refuse!(Argument, "needs an equation of letters, commas, `...` and `->`");
    }
    let numbered = (MAX_RANK - elided) as u8..MAX_RANK as u8;
    Ok(before.bytes().chain(numbered).chain(after.bytes()).collect())
}

/// The first two positions that have one label.
fn repeated(labels: &[u8]) -> Option<[usize; 2]> {
    let earlier = |later: usize| labels[..later].iter().position(|&label| label == labels[later]);
    (0..labels.len()).find_map(|later| Some([earlier(later)?, later]))
}

/// A tensor with a label for each axis.
struct Labelled<'t>(Term<'t>, Labels);

impl<'t> Labelled<'t> {
    fn new(mut x: Term<'t>, text: &str) -> Result<Self> {
        let mut labels = labels(text, x.rank().saturating_sub(text.replace('.', "").len()))?;
        if labels.len() != x.rank() {
            refuse!(Shape, "has {} subscript(s) for {}", labels.len(), x.ty());
        }
        while let Some([first, second]) = repeated(&labels) {
            if x.size(first) != x.size(second) {
                refuse!(Shape, "repeats a letter on axes of different lengths in {}", x.ty());
            }
            x = diagonal(x, [first, second], 0);
            let label = labels.remove(second);
            labels.remove(first);
            labels.push(label);
        }
        Ok(Self(x, labels))
    }

    fn summed_to(self, keeps: impl Fn(u8) -> bool) -> Self {
        let Self(x, mut labels) = self;
        let axes: Axes<usize> = (0..labels.len()).filter(|&axis| !keeps(labels[axis])).collect();
        labels.retain(|label| keeps(*label));
        Self(x.sum(&axes), labels)
    }

    /// With these labels, repeated along those that it lacks.
    fn laid_on(&self, labels: &[u8], sizes: &BTreeMap<u8, usize>) -> Term<'t> {
        let shape: Shape = labels.iter().map(|label| sizes[label]).collect();
        let place = |own| labels.iter().position(|label| label == own).expect("a kept label");
        self.0.spread(&shape, &self.1.iter().map(place).collect::<Axes<_>>())
    }

    fn times(
        self,
        other: Self,
        keeps: impl Fn(u8) -> bool,
        sizes: &BTreeMap<u8, usize>,
    ) -> Result<Self> {
        let left = self.summed_to(|label| keeps(label) || other.1.contains(&label));
        let right = other.summed_to(|label| keeps(label) || left.1.contains(&label));
        let new = right.1.iter().filter(|label| !left.1.contains(label));
        let all: Labels = left.1.iter().chain(new).copied().collect();
        let kept: Labels = all.iter().copied().filter(|&label| keeps(label)).collect();
        within_limits(&kept.iter().map(|label| sizes[label]).collect::<Shape>())?;
        Ok(match left.0.dtype().is_float() {
            true => Self(left.0.einsum(right.0, [&left.1, &right.1, &kept]), kept),
            // Products are of floats, and integers must stay exact.
            false => {
                Self(left.laid_on(&all, sizes) * right.laid_on(&all, sizes), all).summed_to(keeps)
            }
        })
    }
}

fn einsum<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let Arg::Text(equation) = call.arg("equation") else {
        return Err(call.expected("equation", "a string"));
    };
    let equation = equation.replace(' ', "");
    let (given, wanted) =
        equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let mut terms = terms(call, given)?;

    let (mut sizes, mut counts) = (BTreeMap::new(), BTreeMap::<u8, usize>::new());
    for Labelled(x, labels) in &terms {
        for (&label, size) in labels.iter().zip(x.shape()) {
            let known = sizes.entry(label).or_insert(1);
            if size != 1 && ![1, size].contains(&std::mem::replace(known, size)) {
                refuse!(Shape, "gives one subscript two lengths, of which {} has one", x.ty());
            }
            *counts.entry(label).or_default() += 1;
        }
    }
    let all = || sizes.keys().copied();
    let result = match wanted {
        Some(text) => labels(text, all().filter(|&label| is_elided(label)).count())?,
        None => all()
            .filter(|&label| is_elided(label) || given.matches(char::from(label)).count() == 1)
            .collect(),
    };
    if !result.iter().all(|label| sizes.contains_key(label)) || repeated(&result).is_some() {
        refuse!(Argument, "needs a result whose letters differ, and each stand in some operand");
    }

    // An operand loses the axes along which it is broadcast.
    for Labelled(x, labels) in &mut terms {
        for axis in (0..labels.len()).rev() {
            if x.size(axis) != sizes[&labels[axis]] {
                *x = x.at(axis, 0);
                *counts.entry(labels.remove(axis)).or_default() -= 1;
            }
        }
    }
    let mut product: Option<Labelled> = None;
    for term in terms {
        term.1.iter().for_each(|&label| *counts.entry(label).or_default() -= 1);
        let keeps = |label| result.contains(&label) || counts[&label] > 0;
        product = Some(match product {
            Some(product) => product.times(term, keeps, &sizes)?,
            None => term.summed_to(keeps),
        });
    }
    Ok(product.expect("there is an operand").laid_on(&result, &sizes))
}

fn terms<'t>(call: &Call<'_, 't>, subscripts: &str) -> Result<Vec<Labelled<'t>>> {
    let mut operands = call.tensors("operands")?;
    for name in ["second", "third", "fourth"] {
        operands.extend(call.optional(name, |_, name| call.tensor(name))?);
    }
    let named = subscripts.split(',').count();
    if named != operands.len() {
        refuse!(
            Argument,
            "has an equation for {named} operand(s), but was given {}",
            operands.len()
        );
    }
    let term = |(text, &x)| {
        same_dtype(operands[0], x)?;
        Labelled::new(numeric(x)?, text)
    };
    subscripts.split(',').zip(&operands).map(term).collect()
}
