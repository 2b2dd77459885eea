//! The slots of a step, and what each holds as the step goes on.
//!
//! Names that lowering makes contain a `/`, which no declared name does. Checkpoints store
//! variables under these names, so they must never change.

use std::sync::Arc;

use graphc_ir::compose::{Tape, Term};
use graphc_ir::graph::{SlotId, SlotKind};
use graphc_ir::program::{DeclId, DeclKind, Init, Program};
use graphc_ir::{Scalar, TensorType};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Declared(DeclId),
    /// A group's learning rate, an `f64[]` called [`rate_name`].
    Rate,
    /// `OPTIMIZER/step`, with a count for each parameter, or the like of `OPTIMIZER/exp_avg/PARAM`.
    OptimizerState,
    /// `PARAM/grad`, which means nothing unless `PARAM/has_grad` is true.
    Accumulator,
    RandomKey,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlotInfo {
    pub role: Role,
    /// `None` only for a declaration that has no initialiser.
    pub init: Option<Init>,
}

/// The variable that holds the learning rate of one of an optimizer's groups.
pub fn rate_name(optimizer: &str, group: usize) -> String {
    group_variable(optimizer, group, "lr")
}

/// The variables of a carried accumulator: its sum, and whether it has one.
pub fn accumulator_names(param: &str) -> [String; 2] {
    [format!("{param}/grad"), format!("{param}/has_grad")]
}

pub(super) fn group_variable(optimizer: &str, group: usize, what: &str) -> String {
    match group {
        0 => format!("{optimizer}/{what}"),
        _ => format!("{optimizer}/{what}/{group}"),
    }
}

struct Variable<'t> {
    slot: SlotId,
    info: SlotInfo,
    /// What it held at the start, then after each assignment.
    versions: Vec<Term<'t>>,
}

/// Points at a variable. That of a declaration has the declaration's number.
#[derive(Clone, Copy)]
pub(super) struct Handle(usize);

impl From<DeclId> for Handle {
    fn from(declared: DeclId) -> Self {
        Self(declared.index())
    }
}

pub(super) struct Variables<'t> {
    tape: &'t Tape,
    all: Vec<Variable<'t>>,
    own: FxHashMap<String, Handle>,
}

impl<'t> Variables<'t> {
    pub fn new(tape: &'t Tape) -> Self {
        Self { tape, all: Vec::new(), own: FxHashMap::default() }
    }

    /// Every declaration must be added, in order, before any other variable.
    pub fn declare(&mut self, program: &Program, id: DeclId) {
        let declaration = &program[id];
        let kind =
            if declaration.kind == DeclKind::Input { SlotKind::Input } else { SlotKind::Variable };
        let info = SlotInfo { role: Role::Declared(id), init: declaration.init.clone() };
        self.add(declaration.name.clone(), declaration.ty.clone(), kind, info);
    }

    /// A variable of lowering's own, made on first use with `first` in every element.
    pub fn own(&mut self, name: String, role: Role, shape: &[usize], first: Scalar) -> Handle {
        if let Some(&handle) = self.own.get(&name) {
            return handle;
        }
        let info = SlotInfo { role, init: Some(Init::Constant(first)) };
        let ty = TensorType::new(first.dtype(), shape);
        let handle = self.add(name.as_str().into(), ty, SlotKind::Variable, info);
        self.own.insert(name, handle);
        handle
    }

    fn add(&mut self, name: Arc<str>, ty: TensorType, kind: SlotKind, info: SlotInfo) -> Handle {
        let (slot, start) = self.tape.slot(name, ty, kind);
        self.all.push(Variable { slot, info, versions: vec![start] });
        Handle(self.all.len() - 1)
    }

    pub fn versions(&self, variable: impl Into<Handle>) -> &[Term<'t>] {
        &self.all[variable.into().0].versions
    }

    pub fn read(&self, variable: impl Into<Handle>) -> Term<'t> {
        let versions = self.versions(variable);
        versions[versions.len() - 1]
    }

    pub fn write(&mut self, variable: impl Into<Handle>, value: Term<'t>) {
        self.all[variable.into().0].versions.push(value);
    }

    /// Records the updates in the graph, and describes each of its slots.
    pub fn finish(self) -> Vec<SlotInfo> {
        let mut graph = self.tape.graph_mut();
        // The tape adds one slot by itself.
        let any_key = Init::Randint { low: i64::MIN, high: i64::MAX };
        let mut slots =
            vec![SlotInfo { role: Role::RandomKey, init: Some(any_key) }; graph.slots.len()];
        for Variable { slot, info, versions } in self.all {
            if let [_, .., last] = versions[..] {
                graph.updates.push((slot, last.value));
            }
            slots[slot.index()] = info;
        }
        slots
    }
}
