//! Denormal numbers take a hundred times as long on some processors, and a long training run
//! decays into them. Every thread treats them as zero while it runs kernels.

use std::marker::PhantomData;

/// Puts this thread in the mode that kernels assume, until it is dropped.
pub(crate) struct FlushDenormals {
    previous: mode::Word,
    not_send: PhantomData<*const ()>,
}

impl FlushDenormals {
    pub(crate) fn new() -> Self {
        let previous = mode::get();
        mode::set(mode::FLUSHING);
        Self { previous, not_send: PhantomData }
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        mode::set(self.previous);
    }
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    pub type Word = u32;
    /// Flush to zero, denormals are zero, round to nearest, and no traps.
    pub const FLUSHING: Word = 0x9FC0;

    pub fn get() -> Word {
        let mut word = 0;
        // SAFETY: it writes four bytes to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: no reserved bit is set, and nothing that runs in this mode relies on denormals.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    pub type Word = u64;
    /// Flush to zero, round to nearest, and no traps.
    pub const FLUSHING: Word = 1 << 24;

    pub fn get() -> Word {
        let word;
        // SAFETY: it only reads a control register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: no reserved bit is set, and nothing that runs in this mode relies on denormals.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

/// Other processors keep their denormals, on every thread alike.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub type Word = u8;
    pub const FLUSHING: Word = 0;

    pub fn get() -> Word {
        FLUSHING
    }

    pub fn set(_: Word) {}
}
