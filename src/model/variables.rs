//! Reading and changing a model's variables between runs.

use graphc_ir::program::Init;
use graphc_ir::{DType, Scalar, TensorType};

use super::Model;
use crate::optim::Optimizer;
use crate::{Argument, Data, Error, Param, Result, State, View};

/// Names a variable: a [`Param`], a [`State`], or the name of one that a traced or loaded step has.
pub trait VariableName: sealed::VariableName {}

mod sealed {
    use crate::variable::Variable;

    pub trait VariableName {
        fn name(&self) -> &str;

        fn variable(&self) -> Option<&Variable> {
            None
        }
    }
}

impl VariableName for &str {}
impl sealed::VariableName for &str {
    fn name(&self) -> &str {
        self
    }
}

macro_rules! variable_names {
    ($($variable:ident),*) => {$(
        impl VariableName for &$variable {}
        impl sealed::VariableName for &$variable {
            fn name(&self) -> &str {
                $variable::name(self)
            }

            fn variable(&self) -> Option<&crate::variable::Variable> {
                Some(&self.0)
            }
        }
    )*};
}
variable_names!(Param, State);

impl Model<'_> {
    /// What a variable holds now.
    pub fn get(&mut self, variable: impl VariableName) -> Result<View<'_>> {
        let index = self.variable(variable)?;
        self.machine.store.fill(index)?;
        Ok(self.machine.store.view(index))
    }

    /// Overwrites a variable, and compiles nothing again. The value must have the variable's type,
    /// but a variable that is a single float takes any number.
    pub fn set(&mut self, variable: impl VariableName, value: impl Argument) -> Result<()> {
        let (index, mut staging) = (self.variable(variable)?, Data::empty());
        let (store, value) = (&mut self.machine.store, value.view(&mut staging));
        match (store.entries[index].ty.dtype, value.shape) {
            (DType::F32, []) => store.write(index, View::new(&[value.scalar::<f32>()], &[])),
            (DType::F64, []) => store.write(index, View::new(&[value.scalar::<f64>()], &[])),
            _ => store.write(index, value),
        }
    }

    /// Every variable that has a value, with its name: optimizer state and random state too.
    pub fn variables(&self) -> impl Iterator<Item = (&str, View<'_>)> {
        let store = &self.machine.store;
        let filled = store.entries.iter().enumerate().filter(|(_, entry)| entry.is_filled);
        filled.map(|(index, entry)| (&*entry.name, store.view(index)))
    }

    /// Sets the learning rate of an optimizer's first group, and compiles nothing again.
    /// Its other groups keep the ratio to the first that they were made with.
    pub fn set_lr(&mut self, optimizer: &Optimizer, lr: f64) -> Result<()> {
        let groups = &optimizer.0.groups;
        let ratio = |own: f64| if groups[0].lr > 0.0 { own / groups[0].lr } else { 1.0 };
        groups.iter().enumerate().try_for_each(|(index, group)| {
            self.set_group_lr(optimizer, index, lr * ratio(group.lr))
        })
    }

    /// Sets the learning rate of one of an optimizer's groups, counted from 0.
    pub fn set_group_lr(&mut self, optimizer: &Optimizer, group: usize, lr: f64) -> Result<()> {
        let name = &optimizer.0.name;
        let group = optimizer
            .0
            .groups
            .get(group)
            .ok_or_else(|| Error::usage(format!("`{name}` has no group {group}")))?;
        if !(lr >= 0.0 && lr.is_finite()) {
            return Err(Error::usage(format!("`{name}` cannot have the learning rate {lr}")));
        }
        let (store, init) = (&mut self.machine.store, Init::Constant(Scalar::F64(group.lr)));
        let index = store.declare(&group.rate, &TensorType::new(DType::F64, &[]), Some(&init))?;
        store.write(index, View::new(&[lr], &[]))
    }

    fn variable(&mut self, variable: impl VariableName) -> Result<usize> {
        match variable.variable() {
            Some(described) => self.machine.store.declare_one(&described.declaration()),
            None => self.machine.store.find(variable.name()),
        }
    }
}
