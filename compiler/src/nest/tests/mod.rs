//! Compiled nests against a plain evaluation, on every instruction set that the machine has.

mod case;
mod evaluate;
mod fenced;
mod generate;

use crate::form::{ExprKind, Mode};
use graphc_ir::DType::{Bool, F32, I64};
use graphc_ir::Scalar;
use graphc_ir::graph::{Compare, Reduction};

use self::case::{Argument, Case, isas};
use self::fenced::Edge;

/// `GRAPHC_TEST_NESTS` asks for more random nests of each kind.
fn check_random(generate: fn(u64) -> Case) {
    let count = std::env::var("GRAPHC_TEST_NESTS").map_or(80, |count| count.parse().unwrap());
    (0..count).for_each(|seed| generate(seed).check());
}

fn check_product(extents: &[usize], depth: &[usize], left: &[isize], right: &[isize]) {
    let product = |seed| Case::new(seed).with_product(F32, extents, depth, [left, right]);
    product(0).with_dense_result().check();
    product(extents[0] as u64).with_epilogue().check();
}

#[test]
fn random_elementwise_nests_are_right() {
    check_random(Case::elementwise);
}

#[test]
fn random_reductions_are_right() {
    check_random(Case::reduction);
}

#[test]
fn random_running_sums_and_scatters_are_right() {
    check_random(Case::sequential);
}

#[test]
fn random_products_are_right() {
    check_random(Case::einsum);
}

#[test]
fn products_cut_into_blocks_are_right() {
    check_product(&[13, 70], &[701], &[701, 0, 1], &[0, 701, 1]);
    check_product(&[50, 66], &[40], &[1024, 0, 1], &[0, 1, 1024]);
    check_product(&[9, 20], &[9001], &[1, 0, 9], &[0, 1, 20]);
    check_product(&[270, 200], &[400], &[1, 0, 270], &[0, 1, 200]);
    check_product(&[3], &[70_001], &[70_001, 1], &[0, 1]);
}

#[test]
fn convolutions_and_their_gradients_are_right() {
    for (c, o, step) in [(16, 16, 1), (3, 20, 1), (20, 3, 1), (8, 32, 2)] {
        let (rows, columns, pitch) = (3, 19, 41 * c);
        let [channels, outputs] = [c, o].map(|n| n as usize);
        let image = [step * pitch, step * c, 0, pitch, c, 1];
        let weight = [0, 0, 1, 3 * c * o, c * o, o];
        let flipped = [0, 0, 1, -3 * c * o, -c * o, o];
        check_product(&[rows, columns, outputs], &[3, 3, channels], &image, &weight);
        check_product(&[rows, columns, outputs], &[3, 3, channels], &image, &flipped);
        let image = [pitch, c, 1, 0, step * pitch, step * c];
        check_product(
            &[3, 3, channels, outputs],
            &[rows, columns],
            &image,
            &[0, 0, 0, 1, 19 * o, o],
        );
    }
    check_product(&[5, 9, 24], &[3, 3], &[264, 24, 1, 264, 24], &[0, 0, 1, 72, 24]);
}

#[test]
fn long_sums_keep_their_precision() {
    const LENGTH: usize = 33_554_467;
    // Along the vector, across it, and with no vector at all.
    for (extents, strides) in [(&[LENGTH][..], &[0][..]), (&[LENGTH / 16, 16], &[0, 1])] {
        for mixed in [false, true] {
            let mut case = Case::new(0);
            case.nest.extents = extents.into();
            let tenth = match mixed {
                true => ExprKind::Cast(
                    case.push(graphc_ir::DType::F64, ExprKind::Const(Scalar::F64(0.1))),
                ),
                false => ExprKind::Const(Scalar::F32(0.1)),
            };
            let (tenth, sum) =
                (case.push(F32, tenth), case.array(F32, extents, strides, extents.len()));
            case.store(tenth, sum, Mode::Reduce { kind: Reduction::Sum, resume: false });
            let Argument::Element { index, .. } = case.arguments[0] else { unreachable!() };
            for isa in isas() {
                let ratio = case.run(isa, Edge::End)[0][index].to_f64() / (0.1 * extents[0] as f64);
                assert!((ratio - 1.0).abs() < 1e-5, "{isa:?}, {extents:?}: {ratio}");
            }
        }
    }
}

#[test]
fn labels_too_large_for_a_lane_compare_exactly() {
    for op in [Compare::Eq, Compare::Lt, Compare::Le] {
        let labels = [i64::MIN, -(1 << 32), 5, (1 << 32) + 5, (1 << 33) + 9, i64::MAX];
        let mut case = Case::new(0);
        case.nest.extents = [labels.len(), 40][..].into();
        case.arrays.push(labels.map(Scalar::I64).into());
        let label = case.argument(Argument::Element { array: 0, index: 0 }, &[1, 0]);
        let position = case.argument(Argument::Integer(1 << 32), &[0, 1]);
        let [label, position] =
            [ExprKind::Load(label), ExprKind::Position(position)].map(|kind| case.push(I64, kind));
        let holds = case.push(Bool, ExprKind::Compare(op, position, label));
        let (value, access) =
            (case.push(F32, ExprKind::Cast(holds)), case.array(F32, &[6, 40], &[40, 1], 2));
        case.store(value, access, Mode::Write);
        case.check();
    }
}
