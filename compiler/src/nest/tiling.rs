//! Cutting boxes into blocks, and listing the vectors in a tile.

use graphc_ir::types::Axes;

/// The place of one vector in a tile.
#[derive(Clone, Debug)]
pub struct Point {
    pub offsets: Axes<usize>,
    /// How many lanes are inside the tile.
    pub count: usize,
}

impl Point {
    /// How many elements an access with these strides moves to reach the point.
    pub fn distance(&self, strides: &[isize]) -> i64 {
        self.offsets.iter().zip(strides).map(|(&offset, &by)| offset as i64 * by as i64).sum()
    }
}

/// The vectors that cover a tile. Those along the vector axis are neighbours in the list, and the
/// other axes are in row-major order.
pub fn points(tile: &[usize], vector: Option<usize>, lanes: usize) -> Vec<Point> {
    let mut points = vec![Point { offsets: Axes::from_elem(0, tile.len()), count: 1 }];
    let others = (0..tile.len()).filter(|&axis| Some(axis) != vector);
    for axis in others.chain(vector).filter(|&axis| tile[axis] > 1) {
        let step = if Some(axis) == vector { lanes } else { 1 };
        let mut spread = Vec::with_capacity(points.len() * tile[axis].div_ceil(step));
        for point in &points {
            for offset in (0..tile[axis]).step_by(step) {
                let mut offsets = point.offsets.clone();
                offsets[axis] = offset;
                spread.push(Point { offsets, count: step.min(tile[axis] - offset) });
            }
        }
        points = spread;
    }
    points
}

/// A size of at most `most` for the parts of `whole`. A divisor is best, since a remainder needs
/// code of its own; failing one that is large enough, the parts are as even as they can be.
pub fn even_part(whole: usize, most: usize) -> usize {
    let most = most.clamp(1, whole);
    let divisor = (most - most / 3..=most).rev().find(|&part| whole.is_multiple_of(part));
    divisor.unwrap_or_else(|| whole.div_ceil(whole.div_ceil(most)))
}

/// Grows `unit` along `axes`, last first, into a block of at most `most` units.
pub fn grow(unit: &[usize], extents: &[usize], axes: &[usize], most: usize) -> Axes<usize> {
    let mut block: Axes<usize> = unit.into();
    let mut room = most;
    for &axis in axes.iter().rev() {
        let units = extents[axis].div_ceil(unit[axis]);
        block[axis] = extents[axis].min(even_part(units, room) * unit[axis]);
        if units > room {
            break;
        }
        room /= units;
    }
    block
}

/// How many tiles cover a box along `axes`.
pub fn tile_count(tile: &[usize], extents: &[usize], axes: &[usize]) -> usize {
    axes.iter().map(|&axis| extents[axis].div_ceil(tile[axis])).product()
}
