//! Matrix products.

use std::collections::BTreeMap;

use graphc_ir::limits::MAX_RANK;

use super::{Operator, op, renamed};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    vec![
        renamed("MatMul", "matmul", 2),
        op("Gemm", "alpha beta transA transB", gemm),
        op("Einsum", "equation", einsum),
    ]
}

fn gemm<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let oriented = |index, name| {
        let x = node.input(index)?;
        if node.flag(name, false) {
            x.permute(&(0..x.rank()).rev().collect::<Vec<_>>())
        } else {
            Ok(x)
        }
    };
    let (a, alpha, beta) =
        (oriented(0, "transA")?, node.float("alpha", 1.0), node.float("beta", 1.0));
    let bias =
        node.optional(2)?.filter(|_| beta != 0.0).map(|bias| bias.times(beta)).transpose()?;
    if node.flag("transB", false) && alpha == 1.0 && a.dtype().is_float() {
        return call!(linear(a, node.input(1)?.with_rank_from(2)?, bias));
    }
    call!(matmul(a, oriented(1, "transB")?))?.times(alpha)?.plus(bias)
}

/// Letters, and below them the axes that `...` stands for, numbered so that the last ones agree.
type Labels = Vec<u8>;

fn labels(term: &str, elided: usize) -> Attempt<Labels> {
    let (before, after, elided) = match term.split_once("...") {
        Some((before, after)) => (before, after, elided),
        None => (term, "", 0),
    };
    if !before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic()) {
        refuse!("the equation may hold only letters, commas, `...` and `->`");
    }
    let numbered = (MAX_RANK - elided) as u8..MAX_RANK as u8;
    let labels: Labels = before.bytes().chain(numbered).chain(after.bytes()).collect();
    if (0..labels.len()).any(|index| labels[..index].contains(&labels[index])) {
        refuse!("a letter stands twice in one term, and diagonals are not supported");
    }
    Ok(labels)
}

/// A tensor with a label for each axis.
struct Term<'g>(Value<'g>, Labels);

impl<'g> Term<'g> {
    fn filtered(&self, keep: impl Fn(&u8) -> bool) -> Labels {
        self.1.iter().copied().filter(keep).collect()
    }

    fn axes(&self, labels: &[u8]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.1.iter().position(|own| own == label)).collect()
    }

    fn summed_to(self, keep: impl Fn(&u8) -> bool) -> Attempt<Self> {
        match &self.axes(&self.filtered(|label| !keep(label)))[..] {
            [] => Ok(self),
            axes => Ok(Self(call!(sum(self.0, list(axes)))?, self.filtered(keep))),
        }
    }

    /// With one axis for each group of labels.
    fn grouped(&self, groups: [&Labels; 3]) -> Attempt<Value<'g>> {
        let groups = groups.map(|group| self.axes(group));
        let size = |axes: &Vec<usize>| axes.iter().map(|&axis| self.0.size(axis)).product();
        self.0.permute(&groups.concat())?.reshape(&groups.each_ref().map(size))
    }

    /// The product, summed over the labels that are not to be kept.
    fn times(self, other: Self, keep: impl Fn(&u8) -> bool) -> Attempt<Self> {
        let left = self.summed_to(|label| keep(label) || other.1.contains(label))?;
        let right = other.summed_to(|label| keep(label) || left.1.contains(label))?;
        let batch = left.filtered(|label| right.1.contains(label) && keep(label));
        let summed = left.filtered(|label| right.1.contains(label) && !keep(label));
        let rows = left.filtered(|label| !right.1.contains(label));
        let columns = right.filtered(|label| !left.1.contains(label));
        let (a, b) =
            (left.grouped([&batch, &rows, &summed])?, right.grouped([&batch, &summed, &columns])?);
        let leading = [batch, rows].concat();
        let sizes = left.axes(&leading).into_iter().map(|axis| left.0.size(axis));
        let sizes = sizes.chain(right.axes(&columns).into_iter().map(|axis| right.0.size(axis)));
        let product = call!(matmul(a, b))?.reshape(&sizes.collect::<Vec<_>>())?;
        Ok(Self(product, [leading, columns].concat()))
    }
}

fn einsum<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let equation = String::from_utf8_lossy(&node.required("equation")?.s).replace(' ', "");
    node.graph.spend(equation.len())?;
    let (given, wanted) =
        equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let terms = terms(given, &node.all()?)?;
    let mut counts = BTreeMap::<u8, usize>::new();
    terms.iter().flat_map(|term| &term.1).for_each(|label| *counts.entry(*label).or_default() += 1);
    let is_elided = |label: &u8| usize::from(*label) < MAX_RANK;
    let result = match wanted {
        Some(term) => labels(term, counts.keys().filter(|label| is_elided(label)).count())?,
        None => {
            counts.keys().copied().filter(|label| is_elided(label) || counts[label] == 1).collect()
        }
    };
    if !result.iter().all(|label| counts.contains_key(label)) {
        refuse!("the result has a letter that no input has");
    }
    let mut product: Option<Term> = None;
    for term in terms {
        term.1.iter().for_each(|label| *counts.entry(*label).or_default() -= 1);
        let keep = |label: &u8| result.contains(label) || counts[label] > 0;
        product = Some(match product {
            Some(product) => product.times(term, keep)?,
            None => term.summed_to(keep)?,
        });
    }
    let product = product.expect("there is an input");
    product.0.permute(&product.axes(&result))
}

/// The inputs, broadcast so that a label has one length.
fn terms<'g>(given: &str, inputs: &[Value<'g>]) -> Attempt<Vec<Term<'g>>> {
    if given.split(',').count() != inputs.len() {
        refuse!("the equation does not have a term for each of {} inputs", inputs.len());
    }
    let (mut terms, mut sizes) = (Vec::new(), BTreeMap::new());
    for (text, &x) in given.split(',').zip(inputs) {
        let labels = labels(text, x.rank().saturating_sub(text.replace('.', "").len()))?;
        if labels.len() != x.rank() {
            refuse!("a term of the equation does not fit {}", x.ty());
        }
        for (&label, size) in labels.iter().zip(x.shape()) {
            let known = sizes.entry(label).or_insert(size);
            *known = if *known == 1 { size } else { *known };
        }
        terms.push(Term(x, labels));
    }
    let expanded = |Term(x, labels): Term<'g>| {
        let shape: Vec<usize> = labels.iter().map(|label| sizes[label]).collect();
        Ok(Term(x.broadcast(&shape)?, labels))
    };
    terms.into_iter().map(expanded).collect()
}
