//! The instruction sets that kernels are written in, and which of them this processor has.

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// 128-bit vectors, on any processor that Cranelift supports.
    Portable,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
}

impl Isa {
    pub const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The widest that this processor has.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") {
                let is_wide =
                    has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl");
                return if is_wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }

    pub fn vector_bytes(self) -> usize {
        match self {
            Self::Portable => 16,
            Self::Avx2 => 32,
            Self::Avx512 => 64,
        }
    }

    /// What this processor lacks to run code with these instructions.
    pub fn lacking(self) -> Option<&'static str> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Portable if !std::arch::is_x86_feature_detected!("sse4.2") => Some("SSE4.2"),
            Self::Avx2 if self > Self::detect() => Some("AVX2 and FMA"),
            Self::Avx512 if self > Self::detect() => Some("AVX-512 F, DQ, BW and VL"),
            _ => None,
        }
    }
}
