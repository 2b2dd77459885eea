//! A nest with its memory, and the comparison of its compiled function with a plain evaluation.

use crate::emit::Jitted;
use crate::form::{Access, ExprId, ExprKind, Mode, Nest, Store};
use crate::{Isa, nest};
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

    /// Panics unless every instruction set leaves all the memory as the evaluation does.
    pub fn check(&self) {
        let mut expected = self.arrays.clone();
        evaluate(&self.nest, &self.arguments, &mut expected);
        for (isa, edge) in isas().flat_map(|isa| [(isa, Edge::Start), (isa, Edge::End)]) {
            for (array, (found, expected)) in self.run(isa, edge).iter().zip(&expected).enumerate()
            {
                for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
                    let error = (found.to_f64() - expected.to_f64()).abs();
                    let is_near =
                        found.dtype().is_float() && error < 1e-5 * (1.0 + expected.to_f64().abs());
                    assert!(
                        is_near || found.bits() == expected.bits(),
                        "{isa:?}, array {array}[{index}]: {found:?} for {expected:?} in {:?}",
                        self.nest
                    );
                }
            }
        }
    }

    /// Runs the nest with one edge of each array next to memory that cannot be touched.
    pub fn run(&self, isa: Isa, edge: Edge) -> Vec<Vec<Scalar>> {
        let ty = |array: &[Scalar]| TensorType::new(array[0].dtype(), &[array.len()]);
        let data = self.arrays.iter().map(|array| Data::from_scalars(ty(array), array.clone()));
        let mut memories: Vec<_> = data.map(|data| Fenced::new(data.bytes(), edge)).collect();
        // All ones is NaN, so reading scratch memory before writing it shows in the result.
        let mut scratch = Fenced::new(&vec![0xFF; nest::scratch_bytes(&self.nest, isa)], edge);
        let word = |&argument: &Argument| match argument {
            Argument::Integer(value) => value as usize,
            Argument::Element { array, index } => {
                memories[array].address() + index * self.arrays[array][0].dtype().bytes()
            }
        };
        let words: Vec<usize> =
            self.arguments.iter().map(word).chain([scratch.address()]).collect();
        let jitted = Jitted::new(&nest::lower(&self.nest, isa));
        // SAFETY: each array was sized for its access, and the scratch memory as the nest asked.
        unsafe { jitted.call(&words) };
        let is_intact = memories.iter().chain([&scratch]).all(Fenced::is_intact);
        assert!(is_intact, "{isa:?} writes out of bounds in {:?}", self.nest);
        let read = |(array, memory): (&Vec<Scalar>, &Fenced)| {
            Data::from_bytes(ty(array), memory.contents().into()).scalars().collect()
        };
        self.arrays.iter().zip(&memories).map(read).collect()
    }
}

pub fn isas() -> impl Iterator<Item = Isa> {
    Isa::ALL.into_iter().filter(|&isa| isa <= Isa::detect())
}
