//! Large random tensors, a block at a time, in loops that rustc vectorises.
//!
//! A seed must give the same values in every release, so each element has exactly the bits of
//! [`uniform`] or [`normal`].

use std::f64::consts::{LN_2, SQRT_2, TAU};

use crate::random;

/// A block starts at a multiple of this, and so never straddles two streams of the generator.
pub const BLOCK: usize = 256;

/// Element `index` of one of a tensor's two sequences of random words.
#[inline(always)]
pub fn words(key: u64, index: usize, half: u32) -> [u32; 2] {
    random::words(key, (index as u64 >> 32) as u32 * 2 + half, index as u32)
}

pub fn uniform(key: u64, index: usize, low: f64, high: f64) -> f64 {
    low + (high - low) * random::uniform_f64(words(key, index, 0))
}

pub fn normal(key: u64, index: usize, mean: f64, std: f64) -> f64 {
    let [first, second] = [0, 1].map(|half| random::uniform_f64(words(key, index, half)));
    mean + std * (-2.0 * libm::log(1.0 - first)).sqrt() * libm::cos(TAU * second)
}

#[derive(Clone, Copy)]
pub enum Law {
    Uniform { low: f64, high: f64 },
    Normal { mean: f64, std: f64 },
}

/// The elements of an `f32` tensor from `start` on.
pub fn fill_f32(law: Law, key: u64, start: usize, bytes: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(law: Law, key: u64, start: usize, bytes: &mut [u8]) {
            fill(law, key, start, bytes);
        }
        // SAFETY: the processor has the instructions.
        return unsafe { wide(law, key, start, bytes) };
    }
    fill(law, key, start, bytes);
}

#[inline(always)]
fn fill(law: Law, key: u64, start: usize, bytes: &mut [u8]) {
    let (mut first, mut second) = ([0.0; BLOCK], [0.0; BLOCK]);
    for (number, places) in bytes.as_chunks_mut().0.chunks_mut(BLOCK).enumerate() {
        let (start, count) = (start + number * BLOCK, places.len());
        let (first, second) = (&mut first[..count], &mut second[..count]);
        uniforms(key, start, 0, first);
        match law {
            Law::Uniform { low, high } => {
                for at in 0..count {
                    places[at] = ((low + (high - low) * first[at]) as f32).to_ne_bytes();
                }
            }
            Law::Normal { mean, std } => {
                uniforms(key, start, 1, second);
                // Each becomes one end of a range that holds what `normal` gives.
                for at in 0..count {
                    let radius = std * (-2.0 * log(1.0 - first[at])).sqrt();
                    let value = mean + radius * cos_of_turns(second[at]);
                    let doubt = (radius.abs() + mean.abs()) * 1e-13;
                    (first[at], second[at]) = (value - doubt, value + doubt);
                }
                let is_doubtful =
                    |at: usize| first[at] as f32 != second[at] as f32 || first[at] as f32 == 0.0;
                let mut has_doubt = false;
                for (at, place) in places.iter_mut().enumerate() {
                    *place = (first[at] as f32).to_ne_bytes();
                    has_doubt |= is_doubtful(at);
                }
                // Rarely the two round to different `f32`s, or leave the sign of a zero open.
                for at in (0..if has_doubt { count } else { 0 }).filter(|&at| is_doubtful(at)) {
                    places[at] = (normal(key, start + at, mean, std) as f32).to_ne_bytes();
                }
            }
        }
    }
}

#[inline(always)]
fn uniforms(key: u64, start: usize, half: u32, block: &mut [f64]) {
    let stream = (start as u64 >> 32) as u32 * 2 + half;
    // In a loop of their own, the words fill whole vectors.
    let (mut first, mut second) = ([0; BLOCK], [0; BLOCK]);
    for at in 0..block.len().min(BLOCK) {
        [first[at], second[at]] = random::words(key, stream, start as u32 + at as u32);
    }
    for (place, (first, second)) in block.iter_mut().zip(first.iter().zip(&second)) {
        *place = random::uniform_f64([*first, *second]);
    }
}

/// Within 1e-14 of the result, for a normal positive number.
#[inline(always)]
fn log(x: f64) -> f64 {
    const SHIFT: f64 = (1u64 << 52) as f64;
    // The biased exponent that leaves a mantissa between the roots of a half and of 2.
    let biased = (x.to_bits() + (2f64.to_bits() - SQRT_2.to_bits())) >> 52;
    let mantissa = f64::from_bits(x.to_bits() + 1f64.to_bits() - (biased << 52));
    let exponent = f64::from_bits(SHIFT.to_bits() | biased) - (SHIFT + 1023.0);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 0.0;
    for power in [17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (ratio * ratio) + 2.0 / power;
    }
    exponent * LN_2 + ratio * series
}

/// `cos(TAU * turns)` within 1e-14, for `turns` from 0 to 1.
#[inline(always)]
fn cos_of_turns(turns: f64) -> f64 {
    // The sine of this is wanted, and it is within a quarter turn of 0.
    let angle = TAU * ((turns - 0.5).abs() - 0.25);
    let mut series = 1.0;
    for power in [19.0, 17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0] {
        series = 1.0 - series * (angle * angle * (1.0 / (power * (power - 1.0))));
    }
    angle * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_functions_are_ten_times_as_close_as_is_relied_on() {
        let small = (1..=53).map(|bits| 0.5f64.powi(bits)).flat_map(|x| [x, 1.0 - x]);
        for x in (1..20_000).map(|n| f64::from(n) / 20_000.0).chain(small) {
            assert!((log(x) / libm::log(x) - 1.0).abs() < 1e-14, "{x}");
            assert!((cos_of_turns(x) - libm::cos(TAU * x)).abs() < 1e-14, "{x}");
        }
    }

    #[test]
    fn blocks_have_the_bits_of_single_draws() {
        let (start, mut bytes) = (u32::MAX as usize + 1 - BLOCK, vec![0; 4 * 50_001]);
        // A mean that cancels, or a huge or no deviation, leaves the most in doubt.
        for (a, b) in [(0.0, 0.02), (-1.0, 1.0), (0.0, 0.0), (1e-44, 1e-43), (0.0, 1e308)] {
            for law in [Law::Uniform { low: a, high: b }, Law::Normal { mean: a, std: b }] {
                fill_f32(law, 7, start, &mut bytes);
                for (index, &found) in (start..).zip(bytes.as_chunks().0) {
                    let single = if let Law::Normal { .. } = law { normal } else { uniform };
                    assert_eq!(found, (single(7, index, a, b) as f32).to_ne_bytes(), "{index}");
                }
            }
        }
    }
}
