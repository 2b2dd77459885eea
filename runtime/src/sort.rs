//! A stable argsort that needs no memory but its result.
//!
//! Each position is first joined to the leading bits of its element's key, so that sorting compares
//! plain integers. Only elements that agree in all of those bits are looked at again.

/// An element type whose order is that of an unsigned integer.
pub(crate) trait Keyed: Copy {
    fn key(self) -> u64;
}

impl Keyed for u8 {
    fn key(self) -> u64 {
        self.into()
    }
}

impl Keyed for i64 {
    fn key(self) -> u64 {
        self as u64 ^ 1 << 63
    }
}

/// The zeros are equal, and NaN is the largest.
impl Keyed for f64 {
    fn key(self) -> u64 {
        let size = (self.to_bits() << 1 >> 1) as i64;
        if self.is_nan() {
            u64::MAX
        } else {
            if self.is_sign_negative() { -size } else { size }.key()
        }
    }
}

impl Keyed for f32 {
    fn key(self) -> u64 {
        let size = i64::from(self.to_bits() << 1 >> 1);
        if self.is_nan() {
            1 << 31
        } else if self.is_sign_negative() {
            -size
        } else {
            size
        }
        .key()
    }
}

pub(crate) fn argsort<T: Keyed>(
    values: &[T],
    positions: &mut [i64],
    length: usize,
    descending: bool,
) {
    let key = |value: T| if descending { !value.key() } else { value.key() };
    let mask = length.next_power_of_two() as i64 - 1;
    for (row, words) in values.chunks(length.max(1)).zip(positions.chunks_mut(length.max(1))) {
        let keys = || row.iter().map(|&value| key(value));
        let (least, most) =
            keys().fold((u64::MAX, 0), |(low, high), key| (low.min(key), high.max(key)));
        let spare = (most - least).leading_zeros().min(63);
        for ((word, key), position) in words.iter_mut().zip(keys()).zip(0..) {
            *word = ((key - least) << spare >> 1) as i64 & !mask | position;
        }
        words.sort_unstable();
        if spare <= mask.count_ones() {
            for alike in words.chunk_by_mut(|a, b| a & !mask == b & !mask) {
                alike.sort_unstable_by_key(|word| (key(row[(word & mask) as usize]), *word));
            }
        }
        words.iter_mut().for_each(|word| *word &= mask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_stable_and_puts_nan_last() {
        let values = [2.0, f32::NAN, 0.0, 2.0, -0.0, -f32::NAN, f32::INFINITY, -3.0];
        for (descending, wanted) in
            [(false, [7, 2, 4, 0, 3, 6, 1, 5]), (true, [1, 5, 6, 0, 3, 2, 4, 7])]
        {
            let (mut single, mut double) = ([0; 8], [0; 8]);
            argsort(&values, &mut single, 8, descending);
            argsort(&values.map(f64::from), &mut double, 8, descending);
            assert_eq!([single, double], [wanted; 2]);
        }
    }

    #[test]
    fn it_tells_apart_elements_that_differ_in_their_last_bit() {
        let mut positions = [0; 6];
        argsort(&[i64::MAX, 3, 2, i64::MIN, 2, i64::MAX - 1], &mut positions, 6, false);
        assert_eq!(positions, [3, 2, 4, 1, 5, 0]);
    }
}
