//! Functions whose time shows the machine's limits, to set beside those of a step's kernels.

use std::thread;
use std::time::Instant;

use graphc_runtime::{Buffer, OutOfMemory};

use crate::emit::Jitted;
use crate::vector::{Builder, Format, Function, Ty, Width};
use crate::{Emitter, Isa, Target};

/// A function of one argument, an address that is a multiple of 64.
pub struct Probe {
    function: Function,
    /// How many bytes it uses at that address. They must be zero, and stay so.
    bytes: usize,
    /// The floating-point operations that a call does, or the bytes that it moves.
    work: u64,
}

impl Probe {
    /// Nothing but independent multiply-adds of `f32`, for about a millisecond.
    pub fn arithmetic(target: &Target) -> Self {
        const ROUNDS: usize = 400_000;
        // Cranelift's own loop stays far below the peak, so where the wide emitter can run, it measures
        // that, and only the lanes of the target count.
        let isa = if target.is_wide() { target.isa } else { target.isa.min(Isa::Avx2) };
        let widest = Target { emitter: Emitter::Wide, isa, ..*target };
        let mut code = Builder::new(Format::new(&widest, Width::Wide(Ty::F32)));
        let count = target.architecture.core().sums_in_flight() * 3 / 2;
        let (memory, lanes) = (code.argument(0), code.lanes());
        let bytes = lanes * Ty::F32.bytes();
        let place = |index: usize| memory.at((index * bytes) as i64);
        let factor = code.load(Ty::F32, place(0), lanes);
        let sums: Vec<_> =
            (0..count).map(|index| code.load(Ty::F32, place(index), lanes)).collect();
        let sums: Vec<_> = sums.into_iter().map(|sum| code.variable(sum)).collect();
        // Each product is of its own sum, or a processor without a fused instruction would share it.
        let fused = code.format().has_fma();
        code.repeat(ROUNDS, |code| {
            for &sum in &sums {
                code.accumulate(sum, factor, if fused { factor } else { sum });
            }
        });
        for (index, &sum) in sums.iter().enumerate() {
            code.store(sum, place(index), lanes);
        }
        Self {
            function: code.finish(),
            bytes: count * bytes,
            work: (2 * target.vector_bytes() / Ty::F32.bytes() * count * ROUNDS) as u64,
        }
    }

    /// Copies the first half of about `bytes` to the second.
    pub fn memory(target: &Target, bytes: usize) -> Self {
        const ROUND_BYTES: usize = 256;
        let rounds = (bytes / 2 / ROUND_BYTES).max(1);
        let half = rounds * ROUND_BYTES;
        let mut code = Builder::new(Format::new(target, Width::Wide(Ty::F32)));
        let (memory, lanes) = (code.argument(0), code.lanes());
        code.repeat(rounds, |code| {
            for offset in (0..ROUND_BYTES).step_by(lanes * Ty::F32.bytes()) {
                let value = code.load(Ty::F32, memory.at(offset as i64), lanes);
                code.store(value, memory.at((half + offset) as i64), lanes);
            }
            code.advance(memory, ROUND_BYTES as i64);
        });
        Self { function: code.finish(), bytes: 2 * half, work: 2 * half as u64 }
    }

    /// The best rate, in operations or bytes a second, of calls on this many threads at once.
    pub fn rate(&self, threads: usize) -> Result<f64, OutOfMemory> {
        const TRIES: usize = 12;
        let jitted = Jitted::new(&self.function);
        let best = || {
            let mut memory = Buffer::zeroed(self.bytes)?;
            let times = (0..TRIES).map(|_| {
                let start = Instant::now();
                // SAFETY: the memory is this thread's, aligned, zeroed and as large as was asked.
                unsafe { jitted.call(&[memory.bytes_mut().as_mut_ptr() as usize]) };
                start.elapsed()
            });
            Ok(self.work as f64 / times.min().unwrap_or_default().as_secs_f64())
        };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, best).ok();
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let own = best();
            others.into_iter().filter_map(|other| other.join().ok()).chain([own]).sum()
        })
    }
}
