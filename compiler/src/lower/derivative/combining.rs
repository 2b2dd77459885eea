//! The derivatives of the primitives that combine elements: reductions, their running forms and
//! scatters. As elsewhere, `y` is the result and `g` its gradient.

use graphc_ir::compose::Term;
use graphc_ir::graph::Reduction;

pub fn of_reduction<'t>(
    kind: Reduction,
    axes: &[usize],
    x: Term<'t>,
    y: Term<'t>,
    g: Term<'t>,
) -> Term<'t> {
    let repeated = |reduced: Term<'t>| reduced.repeat_along(&x.shape(), axes);
    match kind {
        Reduction::Sum => repeated(g),
        Reduction::Product => repeated(g) * product_of_others(x, axes),
        Reduction::Max | Reduction::Min => {
            let winners = x.eq(repeated(y)).cast(x.dtype());
            repeated(g / winners.sum(axes)) * winners
        }
    }
}

/// For each element, the product of the others along the ascending `axes`. Nothing is divided, so
/// derivatives of every order are right at zeros.
fn product_of_others<'t>(x: Term<'t>, axes: &[usize]) -> Term<'t> {
    let Some((&axis, earlier)) = axes.split_last() else { return x.filled(1.0) };
    let before = |x: Term<'t>| x.cumulative(Reduction::Product, axis).shift(axis, 1, 1.0);
    let other_lines = product_of_others(x.prod(&[axis]), earlier).repeat_along(&x.shape(), &[axis]);
    before(x) * before(x.flip(axis)).flip(axis) * other_lines
}

pub fn of_cumulative<'t>(
    kind: Reduction,
    axis: usize,
    x: Term<'t>,
    y: Term<'t>,
    g: Term<'t>,
) -> Term<'t> {
    match kind {
        Reduction::Sum => g.flip(axis).cumsum(axis).flip(axis),
        Reduction::Product => {
            // Element i gets `y[i - 1] * s[i]`, where `s[i] = g[i] + x[i + 1] * s[i + 1]`. Each
            // round doubles the terms that `s` holds, and none divides by an `x` that may be zero.
            let (mut s, mut factors) = (g.flip(axis), x.flip(axis).shift(axis, 1, 0.0));
            for round in 0..x.size(axis).next_power_of_two().ilog2() {
                s = s + factors * s.shift(axis, 1 << round, 0.0);
                factors = factors * factors.shift(axis, 1 << round, 0.0);
            }
            y.shift(axis, 1, 1.0) * s.flip(axis)
        }
        Reduction::Max | Reduction::Min => {
            x.filled(0.0).scatter_add(axis, x.sources_of(y, axis), g)
        }
    }
}

/// The gradient of `base` if `of_base`, and otherwise that of `updates`.
pub fn of_scatter<'t>(
    combine: Option<Reduction>,
    axis: usize,
    of_base: bool,
    [base, index, updates]: [Term<'t>; 3],
    y: Term<'t>,
    g: Term<'t>,
) -> Term<'t> {
    let at_targets = |whole: Term<'t>| whole.gather(axis, index);
    let combined = |start: Term<'t>, parts| start.scatter(axis, index, parts, combine);
    match combine {
        None if of_base => combined(g, updates.filled(0.0)),
        Some(Reduction::Sum) if of_base => g,
        // As in PyTorch, an update that a later one replaces gets the gradient too.
        None | Some(Reduction::Sum) => at_targets(g),
        Some(Reduction::Product) if of_base => g * combined(base.filled(1.0), updates),
        Some(Reduction::Product) => {
            // The zeros are multiplied apart from the rest. The product of an update's other zeros
            // is written as their sum, which has the same first derivative if there is just one.
            let (is_zero, zeros) = (updates.eq(0.0), base.filled(0.0));
            let of_others = |parts| at_targets(zeros.scatter_add(axis, index, parts)) - parts;
            let count = of_others(is_zero.cast(base.dtype()));
            let of_zeros = count.eq(1.0).select(of_others(is_zero.select(updates, 0.0)), 0.0);
            let factors = updates.replace(is_zero, 1.0);
            at_targets(g * combined(base, factors)) / factors * of_zeros.replace(count.eq(0.0), 1.0)
        }
        Some(Reduction::Max | Reduction::Min) => {
            let [stays, wins] =
                [base.eq(y), updates.eq(at_targets(y))].map(|is| is.cast(y.dtype()));
            let share = g / stays.scatter_add(axis, index, wins);
            if of_base { share * stays } else { at_targets(share) * wins }
        }
    }
}
