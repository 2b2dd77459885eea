//! What a C program sees of the exported steps: its functions, and where each tensor lies.

use std::collections::HashMap;
use std::sync::Arc;

use graphc_compiler::Target;
use graphc_compiler::emit::Image;
use graphc_ir::TensorType;
use graphc_ir::graph::SlotKind;
use graphc_runtime::ALIGNMENT;

use super::names::Members;
use crate::plan::Plan;

pub(super) struct Interface {
    pub name: String,
    pub target: Target,
    /// Both sizes are whole multiples of the alignment and not zero, as `aligned_alloc` wants.
    pub arena_bytes: usize,
    pub variables_bytes: usize,
    pub variables: Vec<Member>,
    pub functions: Vec<Function>,
    offsets: HashMap<Arc<str>, usize>,
}

pub(super) struct Function {
    /// With the model's name before it.
    pub name: String,
    pub inputs: Vec<Member>,
    pub outputs: Vec<Member>,
}

/// A tensor in a C struct.
pub(super) struct Member {
    pub name: Arc<str>,
    pub identifier: String,
    pub ty: TensorType,
    /// Of a variable in its block, or of an output in the arena.
    pub offset: usize,
}

impl Interface {
    pub fn new(name: String, target: Target, plans: &[(String, Plan)], images: &[Image]) -> Self {
        let (mut variables, mut offsets, mut end) = (Members::new(&name), HashMap::new(), 0);
        for slot in plans.iter().flat_map(|(_, plan)| plan.own_slots()) {
            if slot.kind == SlotKind::Variable && !offsets.contains_key(&slot.name) {
                offsets.insert(slot.name.clone(), end);
                variables.add(&slot.name, &slot.ty, end);
                end += padded(slot.ty.bytes());
            }
        }
        let function = |((step, plan), image): (&(String, Plan), &Image)| {
            let (graph, mut inputs, mut outputs) =
                (plan.graph(), Members::new(&name), Members::new(&name));
            for slot in graph.slots.iter().filter(|slot| slot.kind == SlotKind::Input) {
                inputs.add(&slot.name, &slot.ty, 0);
            }
            for ((name, value), place) in graph.outputs.iter().zip(&image.tables().outputs) {
                outputs.add(name, &graph[*value].ty, place.start);
            }
            Function { name: format!("{name}_{step}"), inputs: inputs.all, outputs: outputs.all }
        };
        let arena_bytes = images.iter().map(|image| image.tables().arena_bytes).max();
        Self {
            target,
            arena_bytes: padded(arena_bytes.unwrap_or(0)),
            variables_bytes: padded(end),
            variables: variables.all,
            functions: plans.iter().zip(images).map(function).collect(),
            offsets,
            name,
        }
    }

    pub fn offset_of(&self, variable: &str) -> usize {
        self.offsets[variable]
    }
}

/// C has no empty arrays or structs, so even those take room.
fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}
