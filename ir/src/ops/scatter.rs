//! Operations that write at positions which are data. Where indices repeat, the updates apply in
//! row-major order, so of several that replace an element the last one stays.

use super::autograd::Saves;
use super::call::{expanded, numeric, same_dtype};
use super::division::floor_divide;
use super::index::{covered, from_either_end, lifted, with_index, with_vector};
use super::{Call, Operation, op};
use crate::compose::{Term, broadcast_shapes};
use crate::graph::{Reduction, Region};
use crate::signature::{Result, refuse};
use crate::types::{Axes, DType, Shape};

pub fn operations() -> Vec<Operation> {
    let operations = [
        op("scatter", "input, dim, index, src=none, reduce=none, value=none", scatter)
            .saving(Saves::Selection)
            .keeping_masks(),
        op("scatter_add", "input, dim, index, src", |c| by_element(c, "src", Combine::SUM))
            .saving(Saves::Selection)
            .but("input", Saves::Nothing),
        op("scatter_reduce", "input, dim, index, src, reduce, include_self=true", |c| {
            by_element(c, "src", Combine::named(c, &["sum", "prod", "mean", "amax", "amin"])?)
        })
        .saving(Saves::ArgumentsAndOutput)
        .keeping_masks(),
        op("index_add", "input, dim, index, source, alpha=1", |c| {
            let alpha = c.scalar("alpha", c.numeric("input")?.dtype())?;
            by_slice(c, Combine::SUM, |source| source * c.tape.fill_with(&[], alpha))
        })
        .saving(Saves::InertArguments)
        .but("input", Saves::Nothing)
        .never_saving(&["input"]),
        op("index_copy", "input, dim, index, source", |c| {
            by_slice(c, Combine::REPLACE, |source| source)
        })
        .saving(Saves::InertArguments)
        .but("input", Saves::Selection)
        .never_saving(&["input"])
        .keeping_masks(),
        op("index_reduce", "input, dim, index, source, reduce, include_self=true", |c| {
            by_slice(c, Combine::named(c, &["prod", "mean", "amax", "amin"])?, |source| source)
        })
        .saving(Saves::ArgumentsAndOutput)
        .keeping_masks(),
        op("index_put", "input, indices, values, accumulate=false", index_put)
            .saving(Saves::Selection)
            .keeping_masks(),
    ];
    operations.into()
}

/// How updates meet the element at their position.
#[derive(Clone, Copy)]
struct Combine {
    /// `None` replaces.
    kind: Option<Reduction>,
    averages: bool,
    /// Whether an element that is updated takes part itself.
    includes_self: bool,
}

impl Combine {
    const REPLACE: Self = Self { kind: None, averages: false, includes_self: true };
    const SUM: Self = Self { kind: Some(Reduction::Sum), ..Self::REPLACE };

    /// Reads `reduce` and `include_self`.
    fn named(call: &Call, choices: &[&'static str]) -> Result<Self> {
        let name = call.choice("reduce", choices)?;
        let kind = match name {
            "prod" => Reduction::Product,
            "amax" => Reduction::Max,
            "amin" => Reduction::Min,
            _ => Reduction::Sum,
        };
        Ok(Self {
            kind: Some(kind),
            averages: name == "mean",
            includes_self: call.flag("include_self")?,
        })
    }

    fn apply<'t>(
        self,
        x: Term<'t>,
        axis: usize,
        index: Term<'t>,
        updates: Term<'t>,
    ) -> Result<Term<'t>> {
        let Some(kind) = self.kind else { return Ok(x.scatter(axis, index, updates, None)) };
        let mut base = numeric(x)?;
        if !self.includes_self {
            let identity = x.tape.fill_with(&index.shape(), kind.identity(x.dtype()));
            base = base.scatter(axis, index, identity, None);
        }
        let combined = base.scatter(axis, index, updates, Some(kind));
        if !self.includes_self && matches!(kind, Reduction::Max | Reduction::Min) {
            // PyTorch counts an element that was left out, if it ties, among those that share the gradient.
            let wins = updates.eq(combined.gather(axis, index)).cast(x.dtype());
            let winners = x.filled(0.0).scatter_add(axis, index, wins);
            let share = (x.eq(combined) & winners.gt(0.0)).select(winners / (winners + 1.0), 1.0);
            return Ok(
                combined.with_derivative([combined], [share], |g, _, _, [share]| [g * share])
            );
        }
        if !self.averages {
            return Ok(combined);
        }
        let counts =
            x.filled(self.includes_self.into()).scatter_add(axis, index, updates.filled(1.0));
        let counts = counts.max(1.0);
        Ok(if x.dtype().is_float() { combined / counts } else { floor_divide(combined, counts) })
    }
}

fn scatter<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    if call.is_given("src") == call.is_given("value") {
        refuse!(Argument, "needs either `src` or `value`");
    }
    let kind = call.optional("reduce", |call, name| call.choice(name, &["add", "multiply"]))?;
    let kind = kind.map(|name| if name == "add" { Reduction::Sum } else { Reduction::Product });
    let source = if call.is_given("src") { "src" } else { "value" };
    by_element(call, source, Combine { kind, ..Combine::REPLACE })
}

/// `index` has a position for each update. The argument called `source` may be a number.
fn by_element<'t>(call: &Call<'_, 't>, source: &str, combine: Combine) -> Result<Term<'t>> {
    let (x, axis, index) = with_index(call)?;
    let updates = match call.is_tensor(source) {
        true => lifted(call.typed(source, x.dtype())?),
        false => call.tape.fill_with(&index.shape(), call.scalar(source, x.dtype())?),
    };
    // As in PyTorch, an empty index need not fit.
    if index.elements() == 0 {
        return Ok(call.tensor("input")?.copy().tied_to(updates));
    }
    let part = combine.apply(
        covered(x, index, Some(axis))?,
        axis,
        index,
        covered(updates, index, None)?,
    )?;
    let whole = x.assemble([(Region::dense(&vec![0; x.rank()]), part)]);
    Ok(whole.reshape(&call.tensor("input")?.shape()))
}

/// `index` has a position for each slice of `source`.
fn by_slice<'t>(
    call: &Call<'_, 't>,
    combine: Combine,
    scale: impl Fn(Term<'t>) -> Term<'t>,
) -> Result<Term<'t>> {
    let ((x, axis, index), given) = (with_vector(call)?, call.tensor("input")?);
    let mut shape = x.shape();
    shape[axis] = index.size(0);
    let is_scalar = *shape == [1] && call.tensor("source")?.rank() == 0;
    let source = call.shaped("source", x.dtype(), if is_scalar { &[] } else { &shape })?;
    let whole = combine.apply(x, axis, index.spread(&shape, &[axis]), scale(lifted(source)))?;
    Ok(whole.reshape(&given.shape()))
}

/// `input[indices] = values`, where `none` among the indices stands for Python's `:`.
fn index_put<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, adds) = (call.tensor("input")?, call.flag("accumulate")?);
    let values = match call.is_tensor("values") {
        true => call.tensor("values")?,
        false => call.tape.fill_with(&[], call.scalar("values", x.dtype())?),
    };
    same_dtype(x, values)?;
    let given = call.some_tensors("indices")?;
    if let [Some(mask)] = given[..]
        && mask.dtype() == DType::Bool
    {
        let values = laid_on_mask(values, mask, &x.shape())?;
        let mask = mask.spread(&x.shape(), &mask.all_axes());
        return Ok(mask.select(if adds { numeric(x)? + values } else { values }, x));
    }
    if given.len() > x.rank() {
        refuse!(Shape, "has {} indices for {}", given.len(), x.ty());
    }

    // The indexed axes move to the front and merge, so that one number names each row.
    let (indexed, whole): (Axes<usize>, Axes<usize>) =
        (0..x.rank()).partition(|&axis| given.get(axis).is_some_and(Option::is_some));
    let mut rows = call.tape.fill(DType::I64, &[], 0.0);
    for (&axis, &index) in indexed.iter().zip(given.iter().flatten()) {
        if index.dtype() != DType::I64 {
            refuse!(Type, "needs `i64` indices or a single mask, but was given {}", index.ty());
        }
        if broadcast_shapes(&rows.shape(), &index.shape()).is_none() {
            refuse!(Shape, "cannot broadcast the index {} with those before it", index.ty());
        }
        rows = rows * x.size(axis) as i64 + from_either_end(index, x.size(axis));
    }
    let order = [&indexed[..], &whole].concat();
    let (moved, row) = (x.permute(&order), x.permute(&whole).shape());
    let table = moved.reshape(&[&[x.count(&indexed) as usize], &row[..]].concat());

    // Neighbouring indices put their axes where they stand, and others put them first.
    let are_neighbours = indexed.windows(2).all(|pair| pair[1] == pair[0] + 1);
    let before = if are_neighbours { indexed[0] } else { 0 };
    let values =
        broadcast_value(values, &[&row[..before], &rows.shape(), &row[before..]].concat())?;
    let mut first = values.all_axes();
    first[..before + rows.rank()].rotate_left(before);
    let shape = [&[rows.elements()], &row[..]].concat();
    let index = rows.reshape(&shape[..1]).spread(&shape, &[0]);
    let combine = if adds { Combine::SUM } else { Combine::REPLACE };
    let table = combine.apply(table, 0, index, values.permute(&first).reshape(&shape))?;
    Ok(table.reshape(&moved.shape()).spread(&x.shape(), &order))
}

/// Broadcasts as an assignment does, which ignores leading axes of length 1.
fn broadcast_value<'t>(mut values: Term<'t>, shape: &[usize]) -> Result<Term<'t>> {
    while values.rank() > shape.len() && values.size(0) == 1 {
        values = values.at(0, 0);
    }
    expanded(values, shape)
}

/// A tensor of `shape` that has the next of `values` wherever `mask`, over its first axes, holds.
fn laid_on_mask<'t>(values: Term<'t>, mask: Term<'t>, shape: &[usize]) -> Result<Term<'t>> {
    let Some(row) = shape.strip_prefix(&mask.shape()[..]) else {
        refuse!(Shape, "has the mask {}, which does not fit the shape {shape:?}", mask.ty());
    };
    let count = values.rank().checked_sub(row.len() + 1).map_or(1, |axis| values.size(axis));
    let values = broadcast_value(values, &[count].iter().chain(row).copied().collect::<Shape>())?;
    if count == 1 {
        return Ok(values.at(0, 0).expand(shape));
    }
    let marks = mask.reshape(&[mask.elements()]).cast(DType::I64);
    marks
        .sum_all()
        .ne(count as i64)
        .forbid("was not given one value for each true element of its mask");
    Ok(values.index_select(0, marks.cumsum(0) - 1).reshape(shape))
}
