//! The arithmetic of F(4 x 4, 3 x 3), on one vector of channels.
//!
//! Each of a convolution's three tensors has a matrix that takes its patch to the values of a
//! polynomial at six points. There the convolution is a product, point by point, and the transposed
//! matrix of the third tensor brings it back. So all three forms use the same matrices.

use crate::vector::{Builder, Ty, Vreg};

/// The points are 0, ±NEAR, ±FAR and infinity. These give half the error of the usual 1 and 2.
const NEAR: f64 = 0.75;
const FAR: f64 = 1.5;
pub const POINTS: usize = 6;
/// The side of a tile of features.
pub const TILE: usize = 4;
pub const TAPS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tensor {
    Image,
    Filter,
    Features,
}

/// The rows for 0, NEAR, FAR and infinity. That of a negative point has its odd columns negated.
type Matrix = [[f64; POINTS]; 4];

impl Tensor {
    fn matrix(self) -> Matrix {
        let (near, far) = (NEAR * NEAR, FAR * FAR);
        let powers = |x: f64, scale: f64| [0, 1, 2, 3, 4, 5].map(|power| x.powi(power) / scale);
        let only = |column: usize| [0, 1, 2, 3, 4, 5].map(|other| f64::from(other == column));
        match self {
            Self::Features => [only(0), powers(NEAR, 1.0), powers(FAR, 1.0), only(TILE - 1)],
            // The scales are the denominators of Lagrange's interpolation.
            Self::Filter => [
                powers(0.0, near * far),
                powers(NEAR, 2.0 * near * (near - far)),
                powers(FAR, 2.0 * far * (far - near)),
                only(TAPS - 1),
            ],
            // Each row is the polynomial whose roots are all the other points.
            Self::Image => [
                [near * far, 0.0, -near - far, 0.0, 1.0, 0.0],
                [0.0, -NEAR * far, -far, NEAR, 1.0, 0.0],
                [0.0, -FAR * near, -near, FAR, 1.0, 0.0],
                [0.0, near * far, 0.0, -near - far, 0.0, 1.0],
            ],
        }
    }

    /// Calls `put` with each of the 36 values of a patch. Beyond `size` the patch counts as zero.
    pub fn expand(
        self,
        code: &mut Builder,
        size: [usize; 2],
        get: impl Fn(&mut Builder, [usize; 2]) -> Vreg,
        put: impl Fn(&mut Builder, [usize; 2], Vreg),
    ) {
        along_both(code, size, |code, line| expand(code, &self.matrix(), line), get, put);
    }

    /// The reverse: from the 36 values to a patch of `size`.
    pub fn contract(
        self,
        code: &mut Builder,
        size: [usize; 2],
        get: impl Fn(&mut Builder, [usize; 2]) -> Vreg,
        put: impl Fn(&mut Builder, [usize; 2], Vreg),
    ) {
        let line = |code: &mut Builder, line: &[Vreg]| {
            contract(code, &self.matrix(), line, size[0].max(size[1]))
        };
        let put_inside = |code: &mut Builder, at: [usize; 2], value| {
            if at[0] < size[0] && at[1] < size[1] {
                put(code, at, value);
            }
        };
        along_both(code, [POINTS; 2], line, get, put_inside);
    }
}

/// Applies `line` to each row, and then to each column of the results.
fn along_both(
    code: &mut Builder,
    [rows, columns]: [usize; 2],
    line: impl Fn(&mut Builder, &[Vreg]) -> Vec<Vreg>,
    get: impl Fn(&mut Builder, [usize; 2]) -> Vreg,
    put: impl Fn(&mut Builder, [usize; 2], Vreg),
) {
    let mut halfway = Vec::with_capacity(rows);
    for row in 0..rows {
        let values: Vec<Vreg> = (0..columns).map(|column| get(code, [row, column])).collect();
        halfway.push(line(code, &values));
    }
    for column in 0..halfway[0].len() {
        let values: Vec<Vreg> = halfway.iter().map(|row| row[column]).collect();
        for (row, value) in line(code, &values).into_iter().enumerate() {
            put(code, [row, column], value);
        }
    }
}

fn expand(code: &mut Builder, [zero, near, far, infinity]: &Matrix, line: &[Vreg]) -> Vec<Vreg> {
    let terms = |row: &[f64; POINTS]| (*row).into_iter().zip(line.iter().copied());
    let mut values = vec![combine(code, terms(zero))];
    for row in [near, far] {
        let [even, odd] = [0, 1].map(|first| combine(code, terms(row).skip(first).step_by(2)));
        values.extend([code.add(even, odd), code.sub(even, odd)]);
    }
    values.push(combine(code, terms(infinity)));
    values
}

fn contract(code: &mut Builder, matrix: &Matrix, line: &[Vreg], count: usize) -> Vec<Vreg> {
    let pairs =
        [1, 3].map(|at| [code.add(line[at], line[at + 1]), code.sub(line[at], line[at + 1])]);
    let column = |column: usize| {
        let values = [line[0], pairs[0][column % 2], pairs[1][column % 2], line[POINTS - 1]];
        combine(code, matrix.iter().map(|row| row[column]).zip(values))
    };
    (0..count).map(column).collect()
}

/// The sum of each value times its factor. It starts from one that needs no multiplying.
fn combine(code: &mut Builder, terms: impl Iterator<Item = (f64, Vreg)>) -> Vreg {
    let mut terms: Vec<_> = terms.filter(|&(factor, _)| factor != 0.0).collect();
    terms.sort_by_key(|&(factor, _)| factor != 1.0);
    let sum = terms.into_iter().fold(None, |sum, (factor, value)| {
        let times = code.number(Ty::F32, factor);
        Some(match sum {
            None if factor == 1.0 => value,
            None => code.mul(value, times),
            Some(sum) => code.mul_add(value, times, sum),
        })
    });
    sum.unwrap_or_else(|| code.number(Ty::F32, 0.0))
}
