//! Compiled nests against a plain evaluation, on every instruction set that the machine has.

mod case;
mod evaluate;
mod fenced;
mod generate;

use crate::form::{ExprKind, Indirect, Mode};
use crate::{Profile, Target};
use graphc_ir::DType::{Bool, F32, I64};
use graphc_ir::Scalar;
use graphc_ir::graph::{Compare, Reduction};

use self::case::{Argument, Case, targets};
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
fn winograd_is_right_in_all_three_forms() {
    for seed in 0..36 {
        let mut case = Case::new(seed);
        let [batch, groups] = [(); 2].map(|()| case.pick(&[1, 1, 2, 3]));
        let [rows, columns] = [(); 2].map(|()| case.pick(&[4, 5, 6, 7, 13]));
        let [c, o] = [(); 2].map(|()| case.pick(&[16, 20, 35, 70]));
        // The axes are batch, row, column, group, two taps, and the channels in and out.
        let (pixel, turn) = (groups * c, case.pick(&[1, -1]));
        let line = (columns + 2) * pixel;
        let image = [(rows + 2) * line, line, pixel, c, turn * line, turn * pixel, 1, 0];
        let filters =
            [[0, 0, 0, 9 * c * o, 3, 1, 9, 9 * c], [0, 0, 0, 9 * c * o, 3 * c * o, c * o, o, 1]];
        let (plane, all) = (rows * columns, groups * o);
        let features = [
            [all * plane, columns, 1, o * plane, 0, 0, 0, plane],
            [all * plane, columns * all, all, o, 0, 0, 0, 1],
        ];
        let (other, free, depth): (_, &[usize], &[usize]) = match seed % 3 {
            0 => (case.pick(&features), &[3, 4, 5, 6, 7], &[0, 1, 2]),
            _ => (case.pick(&filters), &[0, 1, 2, 3, 7], &[4, 5, 6]),
        };
        let extents = [batch, rows, columns, groups, 3, 3, c, o].map(|extent| extent as usize);
        let long =
            |axes: &[usize]| Vec::from_iter(axes.iter().copied().filter(|&a| extents[a] > 1));
        let (free, depth) = (long(free), long(depth));
        let [left, right] = [image, other]
            .map(|strides| Vec::from_iter(free.iter().chain(&depth).map(|&axis| strides[axis])));
        let [free, depth] =
            [free, depth].map(|axes| Vec::from_iter(axes.iter().map(|&a| extents[a])));
        let case = case.with_product(F32, &free, &depth, [&left, &right]).with_dense_result();
        const EAGER: Profile = Profile { transform: 0, ..Profile::TYPICAL };
        let profile = if seed % 2 == 0 { &EAGER } else { &Profile::TINY };
        let target = Target { profile, ..targets().cycle().nth(seed as usize / 6).unwrap() };
        assert!(crate::nest::winograd(&case.nest, &target).is_some(), "{:?}", case.nest);
        // The terms are whole numbers, so any mistake would be at least 1.
        case.check_on([target].into_iter(), 2e-3);
    }
}

#[test]
fn a_scatter_keeps_to_its_rows() {
    for (rows, width) in [(0..2, 40), (2..3, 16), (1..7, 5), (0..7, 130)] {
        let mut case = Case::new(width as u64);
        case.nest.extents = [90, width][..].into();
        let [from, to] = [(); 2].map(|()| {
            let index = ExprKind::Load(case.array(I64, &[90, width], &[1, 0], 2));
            let table = case.array(F32, &[90, width, 7], &[0, 1, width as isize], 2);
            (table, Indirect { index: case.push(I64, index), stride: width as isize, extent: 7 })
        });
        let value = case.push(F32, ExprKind::Gather(from.0, from.1));
        case.store(value, to.0, Mode::Scatter(to.1, Some(Reduction::Sum)));
        case.nest.target_rows = Some(rows);
        case.check();
        case.check_on(targets().map(|target| Target { profile: &Profile::TINY, ..target }), 0.0);
    }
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
            for target in targets() {
                let ratio =
                    case.run(&target, Edge::End)[0][index].to_f64() / (0.1 * extents[0] as f64);
                assert!((ratio - 1.0).abs() < 1e-5, "{target:?}, {extents:?}: {ratio}");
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
