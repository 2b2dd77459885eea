//! Registers, instructions and functions.

use graphc_ir::DType;
use graphc_ir::graph::Compare;
use graphc_runtime::LibraryFunction;
use smallvec::SmallVec;

use crate::{Architecture, Isa, Target};

graphc_ir::entity!(
    /// A register with one value in each lane.
    Vreg, "v"
);
graphc_ir::entity!(
    /// A register with one address or 64-bit integer.
    Areg, "a"
);

/// What a lane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    F32,
    F64,
    I32,
    I64,
    /// True or false. In memory it is a byte, 0 or 1.
    Mask,
}

impl Ty {
    /// The size of an element in memory.
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
            Self::Mask => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The integer type of the same size.
    pub fn integer(self) -> Self {
        if self.bytes() == 8 { Self::I64 } else { Self::I32 }
    }
}

impl From<DType> for Ty {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::I64 => Self::I64,
            DType::Bool => Self::Mask,
        }
    }
}

/// How many lanes a function's registers have. With more than one, the function holds only the
/// given float type, the integer type of the same size, and masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// One lane, from Cranelift. All types mix.
    Scalar,
    /// 128 bits, from Cranelift.
    Narrow(Ty),
    /// The instruction set's full width. It is `Narrow` where there is no wide emitter.
    Wide(Ty),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub architecture: Architecture,
    pub isa: Isa,
    pub width: Width,
}

impl Format {
    pub fn new(target: &Target, width: Width) -> Self {
        let width = match width {
            Width::Wide(float) if !target.is_wide() => Width::Narrow(float),
            _ => width,
        };
        Self { architecture: target.architecture, isa: target.isa, width }
    }

    pub fn lanes(self) -> usize {
        match self.width {
            Width::Scalar => 1,
            Width::Narrow(float) => 16 / float.bytes(),
            Width::Wide(float) => self.isa.vector_bytes() / float.bytes(),
        }
    }

    /// How many vectors fit in the processor's registers.
    pub fn registers(self) -> usize {
        if self.is_avx512() || self.architecture == Architecture::Arm { 32 } else { 16 }
    }

    pub fn is_wide(self) -> bool {
        matches!(self.width, Width::Wide(_))
    }

    pub fn is_avx512(self) -> bool {
        self.is_wide() && self.isa == Isa::Avx512
    }

    /// Whether a multiply-add destroys its first factor, as Cranelift's does on x86. Reading that
    /// again for each sum is then quicker than copying it, and the sums move from register to register.
    pub fn overwrites_factor(self) -> bool {
        self.architecture == Architecture::X86 && self.has_fma() && !self.is_wide()
    }

    /// Whether `a * b + c` is rounded once. It never depends on the width.
    pub fn has_fma(self) -> bool {
        self.isa != Isa::Portable || self.architecture != Architecture::X86
    }
}

/// The address `base + offset`, in bytes. It needs no alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mem {
    pub base: Areg,
    pub offset: i64,
}

impl Areg {
    pub fn at(self, offset: i64) -> Mem {
        Mem { base: self, offset }
    }
}

impl Mem {
    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// The second operand of address arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    Register(Areg),
    Constant(i64),
}

impl From<Areg> for Integer {
    fn from(register: Areg) -> Self {
        Self::Register(register)
    }
}

impl From<i64> for Integer {
    fn from(constant: i64) -> Self {
        Self::Constant(constant)
    }
}

/// Signed, wrapping arithmetic on address registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarOp {
    Add,
    Mul,
    Min,
    Max,
    /// By a constant, shifting zeros in.
    ShiftRight,
}

/// The cache that a prefetch fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cache {
    /// The first level, and the line is taken from any other core that holds it.
    ToWrite,
    L2,
}

/// Bits for every lane. Those of a mask are 0 or 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    Splat(u64),
    Lanes(Box<[u64]>),
}

impl Constant {
    pub fn lane(&self, lane: usize) -> u64 {
        match self {
            Self::Splat(bits) => *bits,
            Self::Lanes(lanes) => lanes[lane],
        }
    }

    /// The first `lanes` in little-endian order. A true lane of a mask is all ones.
    pub fn to_bytes(&self, ty: Ty, lanes: usize, lane_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(lanes * lane_bytes);
        for bits in (0..lanes).map(|lane| self.lane(lane)) {
            let bits = if ty == Ty::Mask { bits.wrapping_neg() } else { bits };
            bytes.extend_from_slice(&bits.to_le_bytes()[..lane_bytes]);
        }
        bytes
    }
}

#[derive(Clone, Debug)]
pub struct Register {
    pub ty: Ty,
    /// No instruction writes a constant, and any instruction may read it.
    pub constant: Option<Constant>,
}

/// Arithmetic on lanes. Integers are signed and wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The same bits, perhaps as another type of the same size.
    Move,
    Add,
    Sub,
    Mul,
    /// Integers only with one lane, and with a divisor that is neither 0 nor -1.
    Div,
    /// `a * b + c`, rounded once.
    MulAdd,
    /// `c - a * b`, rounded once.
    NegMulAdd,
    /// `if a > b { a } else { b }`, of floats.
    Larger,
    /// `if a < b { a } else { b }`, of floats.
    Smaller,
    Sqrt,
    Floor,
    Round,
    /// `a * 2^b` for a whole `b`, both floats. AVX-512 only.
    Scale,
    And,
    Or,
    Xor,
    /// `!a & b`
    AndNot,
    ShiftLeft(u8),
    /// Shifts zeros in.
    ShiftRight(u8),
    /// AVX-512 only.
    RotateLeft(u8),
    /// Integers have only `Eq` and `Lt`.
    Compare(Compare),
    /// `[mask, if_true, if_false]`, which are not masks.
    Select,
    /// As `Select`, bit by bit, with three floats. AVX-512 only.
    SelectBits,
    /// Between number types, as Rust's `as`. With several lanes, only from `I32` to `F32`.
    Convert,
    /// Lane `i` is the lane with the `i`th number of the two operands laid end to end.
    Shuffle([u8; 16]),
}

/// `count` is how many lanes, from the first, touch memory. A load makes the others zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inst {
    /// Runs what lies before the matching `End` `count` times, which is at least 2.
    Loop {
        count: usize,
    },
    /// Runs it once if `value`, without its sign, is less than `bound`.
    IfBelow {
        value: Areg,
        bound: Integer,
    },
    End,

    Compute {
        dst: Vreg,
        op: Op,
        operands: SmallVec<[Vreg; 3]>,
    },
    /// Replaces the lanes of `dst` that `mask` picks by the runtime's `function` of `operands`.
    /// It is slow, and costs almost nothing when no lane is picked.
    Library {
        dst: Vreg,
        function: LibraryFunction,
        mask: Vreg,
        operands: [Vreg; 2],
    },

    Load {
        dst: Vreg,
        from: Mem,
        count: usize,
    },
    Broadcast {
        dst: Vreg,
        from: Mem,
    },
    /// The 16 bytes at each address, side by side. Wide only.
    LoadBlocks {
        dst: Vreg,
        from: SmallVec<[Mem; 4]>,
    },
    /// `indices` count elements. Wide only, and not for masks.
    Gather {
        dst: Vreg,
        from: Mem,
        indices: Vreg,
        count: usize,
    },
    Store {
        value: Vreg,
        to: Mem,
        count: usize,
    },
    /// AVX-512 only, and not for masks.
    Scatter {
        value: Vreg,
        to: Mem,
        indices: Vreg,
        count: usize,
    },
    /// The address need not be valid.
    Prefetch {
        at: Mem,
        cache: Cache,
    },

    /// The low bits of an address register in every integer lane.
    Splat {
        dst: Vreg,
        from: Areg,
    },
    /// The first integer lane, with its sign.
    FirstLane {
        dst: Areg,
        from: Vreg,
    },
    Argument {
        dst: Areg,
        index: usize,
    },
    SetInteger {
        dst: Areg,
        value: Integer,
    },
    LoadInteger {
        dst: Areg,
        from: Mem,
    },
    Scalar {
        dst: Areg,
        op: ScalarOp,
        left: Areg,
        right: Integer,
    },
}

/// A [`graphc_runtime::Kernel`] before it is machine code.
///
/// A register is written before it is read, and one that is first written inside a loop is not read
/// after that loop.
#[derive(Clone, Debug)]
pub struct Function {
    pub format: Format,
    pub vectors: Vec<Register>,
    /// The number of address registers.
    pub addresses: usize,
    pub body: Vec<Inst>,
}

impl Function {
    pub fn ty(&self, register: Vreg) -> Ty {
        self.vectors[register.index()].ty
    }

    pub fn constant(&self, register: Vreg) -> Option<&Constant> {
        self.vectors[register.index()].constant.as_ref()
    }
}
