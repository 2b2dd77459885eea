//! The machine that a step is compiled for.

pub use graphc_runtime::Isa;

/// The bytes in a line of the cache.
pub const LINE_BYTES: usize = 64;

/// Planning reads nothing else of the machine, so another machine's plan can be made on this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub architecture: Architecture,
    pub isa: Isa,
    pub emitter: Emitter,
    /// Whether a 3 x 3 convolution may trade a little precision for fewer multiplications.
    pub winograd: bool,
    /// The most threads that a step uses. It decides how sums are split, and so their last bits.
    pub threads: usize,
    pub profile: &'static Profile,
}

impl Target {
    pub fn new(isa: Isa, threads: usize) -> Self {
        let (architecture, profile) = (Architecture::HOST, &Profile::TYPICAL);
        Self { architecture, isa, emitter: Emitter::Wide, winograd: true, threads, profile }
    }

    /// Whether any function gets vectors of more than 128 bits.
    pub fn is_wide(&self) -> bool {
        self.emitter == Emitter::Wide
            && self.architecture == Architecture::X86
            && self.isa != Isa::Portable
    }

    pub fn vector_bytes(&self) -> usize {
        if self.is_wide() { self.isa.vector_bytes() } else { Isa::Portable.vector_bytes() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    X86,
    /// It also stands for Cranelift's other processors, which all have FMA and 32 registers too.
    Arm,
}

impl Architecture {
    pub const HOST: Self = if cfg!(target_arch = "x86_64") { Self::X86 } else { Self::Arm };

    /// That of a recent core: Skylake or Zen 2 and later; Neoverse V1 or Apple's M1.
    pub(crate) fn core(self) -> Core {
        match self {
            Self::X86 => Core { multiply_adds: 2, instructions: 3.7, load: 0.7, broadcast: 0.55 },
            Self::Arm => Core { multiply_adds: 4, instructions: 7.0, load: 0.4, broadcast: 0.35 },
        }
    }
}

/// What a core does in one cycle, and the cycles for which a read keeps its cache busy.
#[derive(Clone, Copy)]
pub(crate) struct Core {
    pub multiply_adds: usize,
    pub instructions: f64,
    pub load: f64,
    pub broadcast: f64,
}

impl Core {
    /// A multiply-add takes four cycles, so it needs this many independent sums to stay busy.
    pub fn sums_in_flight(self) -> usize {
        4 * self.multiply_adds
    }
}

/// What makes the machine code of a step's large functions. Cranelift makes all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Emitter {
    Cranelift,
    /// It gives way to Cranelift where the instruction set has no wider vectors.
    Wide,
}

/// What the planner assumes of the caches and the thread pool. A profile is fixed and never
/// measured, so that one program gets one plan, and the same bits, on every machine.
#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    /// Threads keep this many bytes apart where they write to one row.
    pub line_bytes: usize,
    /// The first-level cache.
    pub first_bytes: usize,
    /// What one core keeps close, about half of its second-level cache.
    pub near_bytes: usize,
    /// A larger buffer goes out to memory and back.
    pub outer_bytes: usize,
    /// The nanoseconds that threads take to meet, and that a call takes to start.
    pub barrier: u32,
    pub call: u32,
    /// The cycles that one of Winograd's transforms takes, which are mostly those of its 36 stores.
    pub transform: u32,
}

impl Profile {
    pub const TYPICAL: Self = Self {
        line_bytes: LINE_BYTES,
        first_bytes: 32 << 10,
        near_bytes: 512 << 10,
        outer_bytes: 8 << 20,
        barrier: 900,
        call: 25,
        transform: 130,
    };

    /// For tests: with it, tensors of a hundred elements are tiled, chained and shared out.
    pub const TINY: Self = Self {
        line_bytes: 8,
        first_bytes: 128,
        near_bytes: 256,
        outer_bytes: 1024,
        barrier: 1,
        call: 0,
        transform: 0,
    };
}
