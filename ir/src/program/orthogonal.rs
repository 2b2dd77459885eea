//! Random orthogonal matrices.

/// How many vectors meet each earlier one while it is in the cache.
const PANEL: usize = 16;

/// Makes `vectors`, each of `length` elements, orthonormal by modified Gram-Schmidt. If they were
/// independent normal draws, every orthonormal set is then equally likely.
pub fn orthonormalise(vectors: &mut [f64], length: usize) {
    for start in (0..vectors.len()).step_by(PANEL * length) {
        let (earlier, rest) = vectors.split_at_mut(start);
        let size = rest.len().min(PANEL * length);
        let mut panel = &mut rest[..size];
        earlier.chunks(length).for_each(|unit| remove(unit, panel));
        while let Some((unit, later)) = panel.split_at_mut_checked(length) {
            let norm = dot(unit, unit).sqrt();
            unit.iter_mut().for_each(|element| *element /= norm);
            remove(unit, later);
            panel = later;
        }
    }
}

/// Takes from each vector its part along `unit`.
fn remove(unit: &[f64], vectors: &mut [f64]) {
    for vector in vectors.chunks_mut(unit.len()) {
        let along = dot(unit, vector);
        vector.iter_mut().zip(unit).for_each(|(element, unit)| *element -= along * unit);
    }
}

/// Several sums at once, so that it can be vectorised and still has the same bits everywhere.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
