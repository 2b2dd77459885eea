//! What an object file tells the runtime about its steps, and its form as bytes.
//!
//! The bytes are the version and then every field in order, with each number in LEB128. Only the
//! runtime of the same version reads them.

use std::ops::Range;

use crate::isa::Isa;
use crate::table::{Call, Callee, Operand, Routine, Run, Scan, Slot, Tables};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub instructions: Isa,
    /// The most threads that any stage can use.
    pub threads: usize,
    pub steps: Vec<StepDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepDescription {
    pub tables: Tables,
    /// Where each kernel starts in the code.
    pub entries: Vec<usize>,
    /// Where this step's constants start among those of all steps.
    pub constants: usize,
    /// One for each slot.
    pub places: Vec<Place>,
    /// For each check, the words before and after the value that fails it.
    pub checks: Vec<(String, String)>,
}

/// Where a run finds a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Input { position: usize, name: String },
    Variable { offset: usize },
}

impl Description {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        VERSION.to_owned().write(&mut bytes);
        self.write(&mut bytes);
        bytes
    }

    /// `None` unless this version wrote them.
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        String::read(&mut bytes).filter(|version| version == VERSION)?;
        Self::read(&mut bytes).filter(|_| bytes.is_empty())
    }
}

trait Field: Sized {
    fn write(&self, bytes: &mut Vec<u8>);
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

impl Field for u64 {
    fn write(&self, bytes: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let digits = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80)?)?;
        Some(digits.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
    }
}

/// A type that is stored as another.
macro_rules! stored_as {
    ($($ty:ty: $stored:ty, $to:expr, $from:expr;)*) => {$(
        impl Field for $ty {
            fn write(&self, bytes: &mut Vec<u8>) {
                let to: fn(&Self) -> $stored = $to;
                to(self).write(bytes);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let from: fn($stored) -> Option<Self> = $from;
                from(Field::read(bytes)?)
            }
        }
    )*};
}

stored_as! {
    usize: u64, |&number| number as u64, |number| number.try_into().ok();
    i64: u64, |&number| number as u64, |number| Some(number as i64);
    u8: u64, |&byte| byte.into(), |number| number.try_into().ok();
    bool: u64, |&truth| truth.into(), |number| Some(number != 0);
    String: Vec<u8>, |text| text.clone().into(), |bytes| String::from_utf8(bytes).ok();
    Isa: usize, |&set| set as usize, |number| Self::ALL.get(number).copied();
    Callee: usize,
        |callee| match *callee {
            Self::Routine(routine) => routine as usize,
            Self::Kernel(kernel) => Routine::ALL.len() + kernel,
        },
        |number| Some(match Routine::ALL.get(number) {
            Some(&routine) => Self::Routine(routine),
            None => Self::Kernel(number - Routine::ALL.len()),
        });
    Place: (bool, (usize, String)),
        |place| match place {
            Self::Input { position, name } => (true, (*position, name.clone())),
            Self::Variable { offset } => (false, (*offset, String::new())),
        },
        |(is_input, (number, name))| Some(match is_input {
            true => Self::Input { position: number, name },
            false => Self::Variable { offset: number },
        });
}

macro_rules! records {
    ($($ty:ty { $($field:ident),* })*) => {$(
        impl Field for $ty {
            fn write(&self, bytes: &mut Vec<u8>) {
                $(self.$field.write(bytes);)*
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Field::read(bytes)?),* })
            }
        }
    )*};
}

records! {
    Description { instructions, threads, steps }
    StepDescription { tables, entries, constants, places, checks }
    Tables { arena_bytes, slots, outputs, stages, tasks, runs, calls, operands, scans }
    Scan { stage, length, reverse, count, bases, body }
    Slot { bytes, alignment, written }
    Run { repeat, calls }
    Call { callee, operands, label }
    Operand { base, offset, stride }
    Range<usize> { start, end }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
        self.1.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::read(bytes)?, B::read(bytes)?))
    }
}

impl<T: Field> Field for Vec<T> {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.len().write(bytes);
        self.iter().for_each(|item| item.write(bytes));
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        (0..usize::read(bytes)?).map(|_| T::read(bytes)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_bytes_of_this_version_read_back() {
        let callees = Routine::ALL.map(Callee::Routine).into_iter().chain([Callee::Kernel(300)]);
        let tables = Tables {
            arena_bytes: usize::MAX,
            calls: callees.map(|callee| Call { callee, operands: 127..128, label: 0 }).collect(),
            operands: vec![Operand { base: 3, offset: i64::MIN, stride: -4 }],
            ..Tables::default()
        };
        let places =
            vec![Place::Input { position: 1, name: "é".into() }, Place::Variable { offset: 64 }];
        let checks = vec![("index ".into(), " is wrong".into())];
        let steps =
            vec![StepDescription { tables, entries: vec![0], constants: 0, places, checks }];
        let description = Description { instructions: Isa::Avx2, threads: 2, steps };

        let mut bytes = description.to_bytes();
        assert_eq!(Description::from_bytes(&bytes), Some(description));
        assert!((0..bytes.len()).all(|end| Description::from_bytes(&bytes[..end]).is_none()));
        bytes[1] += 1;
        assert_eq!(Description::from_bytes(&bytes), None);
    }
}
