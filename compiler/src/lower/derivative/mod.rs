//! The derivative of each primitive, written in primitives.

mod combining;

use std::f64::consts::FRAC_2_SQRT_PI;

use graphc_ir::compose::Term;
use graphc_ir::graph::{Binary, ConvForm, Einsum, Loop, Node, Op, Region, Unary, View, Walk};
use graphc_ir::types::{Axes, Shape};

use self::combining::{of_cumulative, of_reduction, of_scatter};

/// The gradient of operand `position` of `node`, whose result is `y` with the gradient `g`.
/// That operand holds floats. `None` stands for zeros.
pub fn of_operand<'t>(node: &Node, position: usize, y: Term<'t>, g: Term<'t>) -> Option<Term<'t>> {
    let operand = |position: usize| y.tape.term(node.operands[position]);
    let x = operand(position);
    Some(match &node.op {
        Op::Unary(kind) => return unary(*kind, x, y, g),
        Op::Binary(kind) => binary(*kind, position == 0, [operand(0), operand(1)], y, g),
        Op::Select if position == 1 => operand(0).select(g, 0.0),
        Op::Select => g.replace(operand(0), 0.0),
        Op::Cast => g.cast(x.dtype()),
        Op::Reduce { kind, axes } => of_reduction(*kind, axes, x, y, g),
        Op::Cumulative { kind, axis } => of_cumulative(*kind, *axis, x, y, g),
        Op::View(view) => unview(view, &x.shape(), g),
        Op::Reshape => g.reshape(&x.shape()),
        Op::Assemble(regions) if position == 0 => {
            let cleared = |(index, region): (usize, &Region)| {
                (region.clone(), operand(index + 1).filled(0.0))
            };
            g.assemble(regions.iter().enumerate().map(cleared))
        }
        Op::Assemble(regions) => g.view(regions[position - 1].view(), &x.shape()),
        Op::Einsum(labels) => {
            let Einsum { left, right, result } = &**labels;
            match position {
                0 => g.einsum(operand(1), [result, right, left]),
                _ => operand(0).einsum(g, [left, result, right]),
            }
        }
        Op::Conv(form, conv) => {
            let other = operand(1 - position);
            let (first, second, form) = match (form, position) {
                (ConvForm::Features, 0) => (g, other, ConvForm::Image),
                (ConvForm::Features, _) => (other, g, ConvForm::Weight),
                (ConvForm::Image, 0) => (g, other, ConvForm::Features),
                (ConvForm::Image, _) => (g, other, ConvForm::Weight),
                (ConvForm::Weight, 0) => (other, g, ConvForm::Image),
                (ConvForm::Weight, _) => (other, g, ConvForm::Features),
            };
            first.conv(second, form, **conv, &x.shape())
        }
        // Only a `grad` inside the body comes here. One from outside reverses the whole scan.
        Op::Loop(Loop::Slice) => {
            let row = g.unsqueeze(0);
            x.filled(0.0).scatter_add(0, operand(0).expand(&row.shape()), row)
        }
        Op::Gather { axis } => x.filled(0.0).scatter_add(*axis, operand(1), g),
        Op::Scatter { axis, combine } => {
            of_scatter(*combine, *axis, position == 0, [0, 1, 2].map(operand), y, g)
        }
        Op::Slot(_) | Op::Fill(_) | Op::Literal(_) | Op::Iota { .. } | Op::Random { .. } => {
            return None;
        }
        Op::Compare(_) | Op::Argsort { .. } => return None,
        Op::MulAdd | Op::Copy | Op::AllReduce | Op::Loop(_) => {
            unreachable!("no pass reaches {}", node.op)
        }
    })
}

fn unary<'t>(kind: Unary, x: Term<'t>, y: Term<'t>, g: Term<'t>) -> Option<Term<'t>> {
    Some(match kind {
        Unary::Not | Unary::Floor | Unary::Round => return None,
        Unary::Neg => -g,
        Unary::Abs => g * x.sign(),
        Unary::Sqrt => g / (y * 2.0),
        Unary::Exp => g * y,
        Unary::Expm1 => g * (y + 1.0),
        Unary::Log => g / x,
        Unary::Log1p => g / (x + 1.0),
        Unary::Sin => g * x.cos(),
        Unary::Cos => g * -x.sin(),
        Unary::Tanh => g * (1.0 - y.square()),
        Unary::Erf => g * ((-x.square()).exp() * FRAC_2_SQRT_PI),
    })
}

fn binary<'t>(
    kind: Binary,
    left: bool,
    [a, b]: [Term<'t>; 2],
    y: Term<'t>,
    g: Term<'t>,
) -> Term<'t> {
    let (own, other) = if left { (a, b) } else { (b, a) };
    match kind {
        Binary::Sub if !left => -g,
        Binary::Add | Binary::Sub => g,
        Binary::Mul => g * other,
        Binary::Div if left => g / b,
        Binary::Div => -g * (y / b),
        Binary::Max => g.replace(a.eq(b), g * 0.5).replace(own.lt(other), 0.0),
        Binary::Min => g.replace(a.eq(b), g * 0.5).replace(own.gt(other), 0.0),
        Binary::Pow if left => (g * (b * a.pow(b - 1.0))).replace(b.eq(0.0), 0.0),
        Binary::Pow => g * (y * a.log()).replace(a.eq(0.0) & b.ge(0.0), 0.0),
        Binary::Rem if left => g,
        Binary::Rem => g * ((y - a) / b).round(),
        Binary::And | Binary::Or => unreachable!("booleans have no gradient"),
    }
}

/// Sums what the view repeated, and puts the rest back where the view read it.
fn unview<'t>(view: &View, source: &[usize], g: Term<'t>) -> Term<'t> {
    let shape = g.shape();
    if shape.contains(&0) {
        return g.tape.fill(g.dtype(), source, 0.0).tied_to(g);
    }
    let repeated = |&axis: &usize| view.walks[axis].is_none() && shape[axis] > 1;
    let (summed, kept): (Axes<usize>, Axes<usize>) = (0..shape.len()).partition(repeated);
    let mut back = View::of_axes(kept.len(), source.iter().map(|_| None));
    let mut extents = Shape::from_elem(1, source.len());
    let mut region = Region::dense(&view.start);
    for (axis, &original) in kept.iter().enumerate() {
        let Some(walk) = view.walks[original] else { continue };
        let last = shape[original] - 1;
        extents[walk.axis] = last + 1;
        back.walks[walk.axis] = Some(Walk { axis, step: walk.step.signum() });
        region.step[walk.axis] = walk.step.unsigned_abs();
        if walk.step < 0 {
            back.start[axis] = last;
            region.start[walk.axis] -= last * walk.step.unsigned_abs();
        }
    }
    let mut piece = g.sum(&summed);
    if back != View::identity(kept.len()) {
        piece = piece.view(back, &extents);
    }
    if extents.as_slice() == source {
        return piece;
    }
    g.tape.fill(g.dtype(), source, 0.0).assemble([(region, piece)])
}
