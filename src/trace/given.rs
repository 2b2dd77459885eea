//! What Rust code can give to an operation, before a trace has looked at it.

use graphc_ir::program::Arg;

use crate::optim::Optimizer;
use crate::variable::Variable;
use crate::{DType, Param, State, Tensor};

#[derive(Clone, Debug)]
pub enum Given {
    /// Holds no tensor, so it means the same in any trace.
    Plain(Arg),
    Tensor(Tensor),
    Variable(Variable),
    Optimizer(Optimizer),
    List(Vec<Given>),
}

pub type Keywords = Vec<(&'static str, Given)>;

/// The supertrait that seals the public traits of arguments.
pub trait Give {
    fn give(&self) -> Given;
}

macro_rules! plain {
    ($($ty:ty),*) => {$(
        impl Give for $ty {
            fn give(&self) -> Given {
                Given::Plain((*self).into())
            }
        }
    )*};
}
plain!(bool, i32, i64, isize, usize, f64, &str);

macro_rules! give {
    ($($value:ident: $ty:ty => $given:expr),* $(,)?) => {$(
        impl Give for $ty {
            fn give(&self) -> Given {
                let $value = self;
                $given
            }
        }
    )*};
}
give!(
    value: f32 => f64::from(*value).give(),
    value: DType => Given::Plain(value.to_ir().into()),
    value: Tensor => Given::Tensor(*value),
    value: Param => Given::Variable(value.0.clone()),
    value: &State => Given::Variable(value.0.clone()),
    value: Optimizer => Given::Optimizer(value.clone()),
    value: Given => value.clone(),
    _value: () => Given::List(Vec::new()),
    _value: std::ops::RangeFull => Given::Plain(Arg::None),
);

impl<T: Give> Give for Option<T> {
    fn give(&self) -> Given {
        self.as_ref().map_or(Given::Plain(Arg::None), Give::give)
    }
}

impl<T: Give> Give for [T] {
    fn give(&self) -> Given {
        Given::List(self.iter().map(Give::give).collect())
    }
}

impl<T: Give, const N: usize> Give for [T; N] {
    fn give(&self) -> Given {
        self.as_slice().give()
    }
}

impl<T: Give> Give for Vec<T> {
    fn give(&self) -> Given {
        self.as_slice().give()
    }
}

impl<T: Give> Give for &[T] {
    fn give(&self) -> Given {
        (**self).give()
    }
}

impl<T: Give> Give for &Vec<T> {
    fn give(&self) -> Given {
        (**self).give()
    }
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),+))*) => {$(
        impl<$($ty: Give),+> Give for ($($ty,)+) {
            fn give(&self) -> Given {
                Given::List(vec![$(self.$index.give()),+])
            }
        }
    )*};
}
for_tuples!(tuples);

impl Given {
    pub fn is_none(&self) -> bool {
        matches!(self, Self::Plain(Arg::None))
    }
}
