//! Matrix products. Leading axes stay apart, so that no operand is copied to merge them.

use super::autograd::Saves;
use super::call::{expanded, ranked, same_dtype};
use super::{Call, Operation, op};
use crate::compose::{Term, broadcast_shapes};
use crate::limits::MAX_RANK;
use crate::signature::{Result, refuse};
use crate::types::{Axes, DType};

const ROW: u8 = MAX_RANK as u8;
const COLUMN: u8 = ROW + 1;
const SUMMED: u8 = ROW + 2;

pub fn operations() -> Vec<Operation> {
    vec![
        op("matmul", "input, other", |c| matmul(c.numeric("input")?, c.numeric("other")?))
            .saving(Saves::Factors),
        op("mm", "input, mat2", |c| {
            matmul(ranked(c.numeric("input")?, 2..=2)?, ranked(c.numeric("mat2")?, 2..=2)?)
        })
        .saving(Saves::Factors),
        op("bmm", "input, mat2", bmm).saving(Saves::Factors),
        op("linear", "input, weight, bias=none", linear)
            .saving(Saves::Factors)
            .but("bias", Saves::Nothing)
            .never_saving(&["bias"]),
    ]
}

fn matmul<'t>(left: Term<'t>, right: Term<'t>) -> Result<Term<'t>> {
    same_dtype(left, right)?;
    let [left_shape, right_shape] = [left.shape(), right.shape()];
    let batch = |shape: &[usize]| Axes::from_slice(&shape[..shape.len().saturating_sub(2)]);
    let agree = left_shape
        .last()
        .is_some_and(|depth| right_shape.get(right.rank().max(2) - 2) == Some(depth));
    if !agree || broadcast_shapes(&batch(&left_shape), &batch(&right_shape)).is_none() {
        refuse!(Shape, "cannot multiply {} by {}", left.ty(), right.ty());
    }
    if left.dtype() != DType::I64 {
        return Ok(product(left, right));
    }
    // Products are of floats, and integers must stay exact.
    let left = if right.rank() > 1 { left.unsqueeze(left.rank()) } else { left };
    let right = if left_shape.len() > 1 && right.rank() > 1 {
        right.unsqueeze(right.rank() - 2)
    } else {
        right
    };
    let terms = left * right;
    Ok(terms.sum(&[terms.rank() - right_shape.len().min(2)]))
}

/// `left @ right`, for floats whose shapes agree.
pub fn product<'t>(left: Term<'t>, right: Term<'t>) -> Term<'t> {
    let batch = |x: Term| Axes::from_slice(&x.shape()[..x.rank().saturating_sub(2)]);
    let shape = broadcast_shapes(&batch(left), &batch(right)).expect("checked shapes");
    // An operand loses the axes along which it is repeated.
    let labelled = |x: Term<'t>, matrix: [u8; 2]| {
        let (own, last) = (batch(x), if x.rank() == 1 { &[SUMMED] } else { &matrix[..] });
        let skipped = shape.len() - own.len();
        let kept: Axes<usize> =
            (0..own.len()).filter(|&axis| own[axis] == shape[skipped + axis]).collect();
        let labels: Axes<u8> =
            kept.iter().map(|axis| (skipped + axis) as u8).chain(last.iter().copied()).collect();
        (x.permute(&kept.into_iter().chain(own.len()..x.rank()).collect::<Axes<_>>()), labels)
    };
    let matrix = [(ROW, left), (COLUMN, right)].into_iter().filter(|(_, x)| x.rank() > 1);
    let result: Axes<u8> = (0..shape.len() as u8).chain(matrix.map(|(label, _)| label)).collect();
    let ((left, left_labels), (right, right_labels)) =
        (labelled(left, [ROW, SUMMED]), labelled(right, [SUMMED, COLUMN]));
    left.einsum(right, [&left_labels, &right_labels, &result])
}

fn bmm<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (left, right) =
        (ranked(call.numeric("input")?, 3..=3)?, ranked(call.numeric("mat2")?, 3..=3)?);
    if left.size(0) != right.size(0) {
        refuse!(
            Shape,
            "needs batches of one length, but was given {} and {}",
            left.ty(),
            right.ty()
        );
    }
    matmul(left, right)
}

fn linear<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, weight) = (call.float("input")?, ranked(call.float("weight")?, 1..=2)?);
    same_dtype(x, weight)?;
    if x.shape().last() != weight.shape().last() {
        refuse!(
            Shape,
            "cannot apply the weight {} to {}: their last axes differ",
            weight.ty(),
            x.ty()
        );
    }
    let rows = || 0..x.rank() as u8 - 1;
    let columns = &[COLUMN][..weight.rank() - 1];
    let [left, right, result]: [Axes<u8>; 3] = [
        rows().chain([SUMMED]).collect(),
        [columns, &[SUMMED]].concat().into(),
        rows().chain(columns.iter().copied()).collect(),
    ];
    let y = x.einsum(weight, [&left, &right, &result]);
    match call.optional("bias", |_, name| call.typed(name, x.dtype()))? {
        Some(bias) => Ok(y + expanded(bias, &y.shape())?),
        None => Ok(y),
    }
}
