//! A nest with its memory, and the comparison of its compiled function with a plain evaluation.

use crate::emit::Jitted;
use crate::form::{Access, ExprId, ExprKind, Mode, Nest, Store};
use crate::{Architecture, Emitter, Isa, Profile, Target, nest};
use graphc_ir::{DType, Data, Scalar, TensorType};

use super::evaluate::evaluate;
use super::fenced::{Edge, Fenced};

#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Element { array: usize, index: usize },
    Integer(i64),
}

pub struct Case {
    pub nest: Nest,
    pub arguments: Vec<Argument>,
    pub arrays: Vec<Vec<Scalar>>,
    state: u64,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self { nest: Nest::over(&[]), arguments: Vec::new(), arrays: Vec::new(), state: seed << 32 }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.state += 1;
        graphc_ir::random::words(self.state, 0, 0)[0] as usize % bound
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A small whole number, so that sums are exact in any order.
    pub fn value(&mut self, dtype: DType) -> Scalar {
        let value =
            if dtype == DType::Bool { self.below(2) as f64 } else { self.below(7) as f64 - 3.0 };
        Scalar::from_f64(dtype, value)
    }

    pub fn argument(&mut self, argument: Argument, strides: &[isize]) -> Access {
        self.arguments.push(argument);
        self.nest.new_access(strides.into())
    }

    /// A new array that a box reaches all of. Strides beyond the first `rank` only make room.
    pub fn array(
        &mut self,
        dtype: DType,
        extents: &[usize],
        strides: &[isize],
        rank: usize,
    ) -> Access {
        let reach = || extents.iter().zip(strides).map(|(&n, &stride)| (n as isize - 1) * stride);
        let before = reach().filter(|&reach| reach < 0).sum::<isize>().unsigned_abs();
        let length = reach().map(isize::unsigned_abs).sum::<usize>() + 1;
        let elements = (0..length).map(|_| self.value(dtype)).collect();
        self.arrays.push(elements);
        let first = Argument::Element { array: self.arrays.len() - 1, index: before };
        self.argument(first, &strides[..rank])
    }

    pub fn push(&mut self, dtype: DType, kind: ExprKind) -> ExprId {
        self.nest.push(dtype, kind)
    }

    pub fn store(&mut self, value: ExprId, access: Access, mode: Mode) {
        self.nest.stores.push(Store { value, access, mode });
    }

    /// Panics unless every target leaves all the memory as the evaluation does.
    pub fn check(&self) {
        self.check_on(targets().map(|target| Target { winograd: false, ..target }), 0.0);
    }

    /// `slack` is an error that is allowed whatever the element's size.
    pub fn check_on(&self, targets: impl Iterator<Item = Target>, slack: f64) {
        let mut expected = self.arrays.clone();
        evaluate(&self.nest, &self.arguments, &mut expected);
        for (target, edge) in targets.flat_map(|each| [(each, Edge::Start), (each, Edge::End)]) {
            for (array, (found, expected)) in
                self.run(&target, edge).iter().zip(&expected).enumerate()
            {
                for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
                    let error = (found.to_f64() - expected.to_f64()).abs();
                    let is_near = found.dtype().is_float()
                        && error < slack + 1e-5 * (1.0 + expected.to_f64().abs());
                    assert!(
                        is_near || found.bits() == expected.bits(),
                        "{target:?}, array {array}[{index}]: {found:?} for {expected:?} in {:?}",
                        self.nest
                    );
                }
            }
        }
    }

    /// Runs the nest with one edge of each array next to memory that cannot be touched.
    pub fn run(&self, target: &Target, edge: Edge) -> Vec<Vec<Scalar>> {
        let ty = |array: &[Scalar]| TensorType::new(array[0].dtype(), &[array.len()]);
        let data = self.arrays.iter().map(|array| Data::from_scalars(ty(array), array.clone()));
        let mut memories: Vec<_> = data.map(|data| Fenced::new(data.bytes(), edge)).collect();
        // All ones is NaN, so reading scratch memory before writing it shows in the result.
        let mut scratch = Fenced::new(&vec![0xFF; nest::scratch_bytes(&self.nest, target)], edge);
        let word = |&argument: &Argument| match argument {
            Argument::Integer(value) => value as usize,
            Argument::Element { array, index } => {
                memories[array].address() + index * self.arrays[array][0].dtype().bytes()
            }
        };
        let words: Vec<usize> =
            self.arguments.iter().map(word).chain([scratch.address()]).collect();
        let jitted = Jitted::new(&nest::lower(&self.nest, target));
        // SAFETY: each array was sized for its access, and the scratch memory as the nest asked.
        unsafe { jitted.call(&words) };
        let is_intact = memories.iter().chain([&scratch]).all(Fenced::is_intact);
        assert!(is_intact, "{target:?} writes out of bounds in {:?}", self.nest);
        let read = |(array, memory): (&Vec<Scalar>, &Fenced)| {
            Data::from_bytes(ty(array), memory.contents().into()).scalars().collect()
        };
        self.arrays.iter().zip(&memories).map(read).collect()
    }
}

/// Each instruction set that the machine has. With FMA, also Cranelift alone, and ARM's plans for
/// tiny caches, which that can run as well.
pub fn targets() -> impl Iterator<Item = Target> + Clone {
    let narrow = Target { emitter: Emitter::Cranelift, ..Target::new(Isa::Avx2, 1) };
    let arm = Target { architecture: Architecture::Arm, profile: &Profile::TINY, ..narrow };
    let all = Isa::ALL.map(|isa| Target::new(isa, 1)).into_iter().chain([narrow, arm]);
    all.filter(|target| target.isa <= Isa::detect())
}
