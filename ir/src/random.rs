//! The counter-based generator behind every random number, Threefry-2x32 (Salmon et al., 2011).
//!
//! A number depends only on its key and its counter, so a value that is recomputed, or computed
//! on another thread, draws the same numbers. It needs only 32-bit additions, rotations and
//! exclusive ors, which every vector unit has.

/// The fewest rounds that its authors found to pass BigCrush.
pub const ROUNDS: usize = 13;
/// How far each round rotates, repeating after eight.
pub const ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
/// Makes the third word of the key schedule from the other two.
pub const PARITY: u32 = 0x1BD1_1BDA;

/// Two random words for element `index` of the draw numbered `stream`.
#[inline(always)]
pub fn words(key: u64, stream: u32, index: u32) -> [u32; 2] {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let schedule = [low, high, low ^ high ^ PARITY];
    let (mut x, mut y) = (index.wrapping_add(low), stream.wrapping_add(high));
    // rustc does not unroll a loop of this length, and then cannot vectorise the caller's.
    macro_rules! rounds {
        ($($round:literal)*) => {
            const _: [usize; ROUNDS] = [$($round),*];
            $(
                x = x.wrapping_add(y);
                y = y.rotate_left(ROTATIONS[$round % 8]) ^ x;
                if $round % 4 == 3 {
                    let injection = $round / 4 + 1;
                    x = x.wrapping_add(schedule[injection % 3]);
                    y = y.wrapping_add(schedule[(injection + 1) % 3]).wrapping_add(injection as u32);
                }
            )*
        };
    }
    rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12);
    [x, y]
}

/// Uniform in `[0, 1)`, from the top 24 bits of the first word.
pub fn uniform_f32([first, _]: [u32; 2]) -> f32 {
    (first >> 8) as f32 / (1 << 24) as f32
}

/// Uniform in `[0, 1)`, from the top 27 bits of the first word and the top 26 of the second.
#[inline(always)]
pub fn uniform_f64([first, second]: [u32; 2]) -> f64 {
    // Exact, and made of conversions that every vector unit has.
    let [high, low] = [f64::from((first >> 5) as i32), f64::from((second >> 6) as i32)];
    (high * f64::from(1 << 26) + low) / (1u64 << 53) as f64
}

/// The key from which the tensor called `name` is drawn.
pub fn key(seed: u64, name: &str) -> u64 {
    let mix = |key: u64, byte: u32| {
        let [low, high] = words(key, u32::MAX, byte);
        u64::from(high) << 32 | u64::from(low)
    };
    name.bytes().fold(mix(seed, u32::MAX), |key, byte| mix(key, byte.into()))
}
