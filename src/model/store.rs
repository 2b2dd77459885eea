//! The memory of a model's variables, by name.

use std::collections::HashMap;
use std::sync::Arc;

use graphc_compiler::lower::Lowered;
use graphc_ir::graph::SlotKind;
use graphc_ir::program::{DeclKind, Declaration, Init};
use graphc_ir::{Program, TensorType};
use graphc_runtime::Buffer;

use crate::error::did_you_mean;
use crate::{Error, Result, View};

pub(super) struct Entry {
    pub name: Arc<str>,
    pub ty: TensorType,
    pub init: Option<Init>,
    /// Whether its buffer holds a value. A variable gets its memory when it is first needed.
    pub is_filled: bool,
    /// Grows whenever its value may have changed.
    version: u64,
}

pub(super) struct Store {
    pub seed: u64,
    /// How many draw first values.
    pub threads: usize,
    pub entries: Vec<Entry>,
    /// One for each entry.
    buffers: Vec<Buffer>,
    by_name: HashMap<Arc<str>, usize>,
}

impl Store {
    pub fn new(seed: u64, threads: usize) -> Self {
        Self { seed, threads, entries: Vec::new(), buffers: Vec::new(), by_name: HashMap::new() }
    }

    /// The variable's number. The first declaration of a name gives its initial value.
    pub fn declare(
        &mut self,
        name: &Arc<str>,
        ty: &TensorType,
        init: Option<&Init>,
    ) -> Result<usize> {
        let index = *self.by_name.entry(name.clone()).or_insert(self.entries.len());
        if index == self.entries.len() {
            self.entries.push(Entry {
                name: name.clone(),
                ty: ty.clone(),
                init: None,
                is_filled: false,
                version: 0,
            });
            self.buffers.push(Buffer::default());
        }
        let entry = &mut self.entries[index];
        if entry.ty != *ty {
            return Err(Error::data(format!(
                "two variables are called `{name}`: one is {} and one {ty}",
                entry.ty
            )));
        }
        entry.init = entry.init.take().or_else(|| init.cloned());
        Ok(index)
    }

    pub fn declare_one(&mut self, declared: &Declaration) -> Result<usize> {
        declared
            .validate()
            .map_err(|mistake| Error::usage(format!("`{}` {}", declared.name, mistake.message)))?;
        self.declare(&declared.name, &declared.ty, declared.init.as_ref())
    }

    pub fn declare_program(&mut self, program: &Program) -> Result<()> {
        let mut variables =
            program.declarations.iter().filter(|declared| declared.kind != DeclKind::Input);
        variables.try_for_each(|declared| self.declare_one(declared).map(drop))
    }

    pub fn declare_slots(&mut self, lowered: &Lowered) -> Result<()> {
        let mut variables = lowered
            .graph
            .slots
            .iter()
            .zip(&lowered.slots)
            .filter(|(slot, _)| slot.kind == SlotKind::Variable);
        variables.try_for_each(|(slot, info)| {
            self.declare(&slot.name, &slot.ty, info.init.as_ref()).map(drop)
        })
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        self.by_name.get(name).copied().ok_or_else(|| {
            let hint = did_you_mean(name, self.entries.iter().map(|entry| &*entry.name));
            Error::usage(format!(
                "no step that has been traced has a variable called `{name}`{hint}"
            ))
        })
    }

    pub fn type_of(&self, name: &str) -> Option<&TensorType> {
        self.by_name.get(name).map(|&index| &self.entries[index].ty)
    }

    /// Gives a variable its initial value, unless it has a value.
    pub fn fill(&mut self, index: usize) -> Result<()> {
        let Entry { name, ty, init, is_filled, .. } = &self.entries[index];
        if !is_filled {
            self.replace(index, initial(name, ty, init.as_ref(), self.seed, self.threads)?);
        }
        Ok(())
    }

    /// Only for a variable that is filled.
    pub fn view(&self, index: usize) -> View<'_> {
        View::of_type(&self.entries[index].ty, self.buffers[index].bytes())
    }

    pub fn bytes(&self, index: usize) -> &[u8] {
        self.buffers[index].bytes()
    }

    pub fn version(&self, index: usize) -> u64 {
        self.entries[index].version
    }

    /// Every variable's memory, of which the caller changes only those `written`.
    pub fn lend(&mut self, written: &[usize]) -> &mut [Buffer] {
        written.iter().for_each(|&index| self.entries[index].version += 1);
        &mut self.buffers
    }

    pub fn bytes_mut(&mut self, index: usize) -> &mut [u8] {
        self.lend(&[index])[index].bytes_mut()
    }

    pub fn write(&mut self, index: usize, value: View<'_>) -> Result<()> {
        let Entry { name, ty, is_filled, .. } = &self.entries[index];
        if !value.has_type(ty) {
            return Err(Error::data(format!("`{name}` is {ty}, but was given {}", value.ty())));
        }
        match is_filled {
            true => self.bytes_mut(index).copy_from_slice(value.bytes),
            false => self.replace(index, Buffer::from_bytes(value.bytes).map_err(Error::memory)?),
        }
        Ok(())
    }

    /// Frees a variable, which then starts afresh if it is needed again.
    pub fn forget(&mut self, name: &str) {
        if let Some(&index) = self.by_name.get(name) {
            (self.buffers[index], self.entries[index].is_filled) = (Buffer::default(), false);
        }
    }

    pub fn replace(&mut self, index: usize, buffer: Buffer) {
        (self.lend(&[index])[index], self.entries[index].is_filled) = (buffer, true);
    }
}

pub(super) fn initial(
    name: &str,
    ty: &TensorType,
    init: Option<&Init>,
    seed: u64,
    threads: usize,
) -> Result<Buffer> {
    let init = init.ok_or_else(|| {
        Error::data(format!("`{name}` has no initialiser, and was given no value"))
    })?;
    let mut buffer = Buffer::zeroed(ty.bytes()).map_err(Error::memory)?;
    init.draw_into(ty, seed, name, threads, buffer.bytes_mut());
    Ok(buffer)
}
