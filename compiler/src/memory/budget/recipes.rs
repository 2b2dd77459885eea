//! How each buffer of the arena is made, what that costs, and until when it can be done again.

use rustc_hash::FxHashMap;

use super::prune::pruned;
use crate::form::{Buffer, Home, Kernels, Routine, Work};
use crate::memory::uses::Uses;
use crate::memory::{aligned, cost};

#[derive(Clone, Default)]
pub struct Recipe {
    /// 0 outside the arena.
    pub bytes: usize,
    /// The kernels that write or amend it, in order.
    pub makers: Vec<usize>,
    /// The arena buffers that those read.
    pub ingredients: Vec<usize>,
    /// The buffers that it is an ingredient of.
    pub products: Vec<usize>,
    /// The kernels that read it. The caller, which reads outputs, comes after them all.
    pub readers: Vec<usize>,
    pub time: u64,
    /// The last kernel before which every variable that it comes from still has the right value.
    pub deadline: usize,
}

pub struct Recipes {
    pub kernels: Kernels,
    pub of: Vec<Recipe>,
}

impl Recipes {
    pub fn new(kernels: Kernels) -> Self {
        let (uses, end) = (Uses::of(&kernels), kernels.kernels.len());
        let written =
            kernels.buffers.iter().zip(&uses).filter_map(|(buffer, uses)| match buffer.home {
                Home::Slot(slot) => Some((slot, *uses.writers.first()?)),
                _ => None,
            });
        let replaced_at: FxHashMap<_, _> = written.collect();
        let recipe = |(buffer, uses): (&Buffer, Uses)| Recipe {
            bytes: aligned(buffer.arena_bytes()),
            deadline: match buffer.home {
                Home::Slot(slot) if uses.writers.is_empty() => {
                    replaced_at.get(&slot).copied().unwrap_or(end)
                }
                _ => end,
            },
            readers: uses.readers.into_vec(),
            ..Recipe::default()
        };
        let mut of: Vec<Recipe> = kernels.buffers.iter().zip(uses).map(recipe).collect();
        kernels.outputs.iter().for_each(|output| of[output.index()].readers.push(end));

        for (index, kernel) in kernels.kernels.iter().enumerate() {
            let repeats = !matches!(kernel.work, Work::Routine(Routine::AllReduce { .. }));
            for written in kernel.writes().map(|written| written.index()) {
                let kernel = &pruned(kernel, |other| other.index() == written);
                let deadline =
                    kernel.reads().map(|read| of[read.index()].deadline).min().unwrap_or(end);
                let ingredients: Vec<_> = kernel
                    .reads()
                    .map(|read| read.index())
                    .filter(|&read| of[read].bytes > 0)
                    .collect();
                let recipe = &mut of[written];
                if recipe.bytes > 0 && recipe.makers.last() != Some(&index) {
                    recipe.makers.push(index);
                    recipe.ingredients.extend(&ingredients);
                    recipe.time = recipe.time.saturating_add(cost::time(kernel, &kernels.buffers));
                    recipe.deadline = recipe.deadline.min(if repeats { deadline } else { 0 });
                    ingredients
                        .iter()
                        .for_each(|&ingredient| of[ingredient].products.push(written));
                }
            }
        }
        Self { kernels, of }
    }
}
