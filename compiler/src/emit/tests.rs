//! The accuracy of the math functions, on every instruction set and at every width.

use graphc_ir::graph::{Binary, Op, Unary};
use graphc_ir::{DType, Scalar, random};

use super::Jitted;
use crate::interpret::elementwise;
use crate::vector::{Builder, Format, Ty, Width};
use crate::{Isa, Target};

const COUNT: usize = 4096;
const EDGES: [f64; 12] =
    [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 88.5, -87.0, 1e30, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// Every pair of edges, and then numbers of both signs from about 1e-6 to 1e6.
fn inputs(dtype: DType, side: u32) -> Vec<Scalar> {
    let draw = |index: usize| {
        let uniform =
            |stream| random::uniform_f64(random::words(side.into(), stream, index as u32));
        let is_edge = index < EDGES.len().pow(2);
        let reach = if index.is_multiple_of(2) { 40.0 } else { 6.0 };
        let value = match side {
            _ if !is_edge => (uniform(0) - 0.5).signum() * ((uniform(1) - 0.5) * reach).exp2(),
            0 => EDGES[index % EDGES.len()],
            _ => EDGES[index / EDGES.len()],
        };
        Scalar::from_f64(dtype, value)
    };
    (0..COUNT).map(draw).collect()
}

fn compiled(format: Format, op: &Op, operands: &[Vec<Scalar>; 2]) -> Vec<f64> {
    let (dtype, lanes) = (operands[0][0].dtype(), format.lanes());
    let mut code = Builder::new(format);
    let pointers = [0, 1, 2].map(|index| code.argument(index));
    code.repeat(COUNT / lanes, |code| {
        let [x, y] = [0, 1].map(|side| code.load(dtype.into(), pointers[side].at(0), lanes));
        let result = match *op {
            Op::Unary(op) => code.unary(op, x),
            Op::Binary(kind) => code.binary(kind, x, y),
            _ => unreachable!("{op} is no function"),
        };
        code.store(result, pointers[2].at(0), lanes);
        pointers.iter().for_each(|&pointer| code.advance(pointer, (lanes * dtype.bytes()) as i64));
    });
    let ty = graphc_ir::TensorType::new(dtype, &[COUNT]);
    let [x, y] = operands.clone().map(|scalars| graphc_ir::Data::from_scalars(ty.clone(), scalars));
    let mut results = vec![0u8; ty.bytes()];
    let words =
        [x.bytes().as_ptr() as usize, y.bytes().as_ptr() as usize, results.as_mut_ptr() as usize];
    // SAFETY: each of the three arrays has `COUNT` elements.
    unsafe { Jitted::new(&code.finish()).call(&words) };
    graphc_ir::Data::from_bytes(ty, results).scalars().map(Scalar::to_f64).collect()
}

#[test]
fn math_is_within_a_few_units_in_the_last_place_and_alike_at_every_width() {
    use Unary::{Cos, Erf, Exp, Expm1, Floor, Log, Log1p, Round, Sin, Sqrt, Tanh};
    let unary = [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Sqrt, Floor, Round].map(Op::Unary);
    let types = [
        (DType::F32, f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        (DType::F64, f64::EPSILON, f64::MIN_POSITIVE),
    ];
    for op in unary.into_iter().chain([Binary::Pow, Binary::Rem].map(Op::Binary)) {
        for (dtype, epsilon, least) in types {
            let operands = [0, 1].map(|side| inputs(dtype, side));
            for isa in Isa::ALL.into_iter().filter(|&isa| isa <= Isa::detect()) {
                let widths =
                    [Width::Scalar, Width::Narrow(Ty::from(dtype)), Width::Wide(Ty::from(dtype))];
                let [one, narrow, wide] = widths.map(|width| {
                    compiled(Format::new(&Target::new(isa, 1), width), &op, &operands)
                });
                for index in 0..COUNT {
                    let given = [operands[0][index], operands[1][index]];
                    let given = &given[..if matches!(op, Op::Unary(_)) { 1 } else { 2 }];
                    let (found, wanted) = (one[index], elementwise(&op, given, dtype).to_f64());
                    let is_same = |a: f64, b: f64| {
                        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() < least
                    };
                    let is_near = (found - wanted).abs() <= 4.0 * epsilon * wanted.abs()
                        && wanted.is_finite();
                    assert!(
                        is_near || is_same(found, wanted),
                        "{isa:?} {op} {given:?}: {found} for {wanted}"
                    );
                    assert!(
                        is_same(narrow[index], found) && is_same(wide[index], found),
                        "{isa:?} {op} {given:?} depends on the width"
                    );
                }
            }
        }
    }
}
