//! The packed copies of the weights that an inference step reads, and what keeps them current.

use graphc_runtime::{Buffer, Executable, Source};

use super::compiled::Machine;
use crate::plan::Plan;
use crate::{Error, Result};

pub(super) struct PackedWeights {
    packer: Executable,
    /// For each copy, the variable that it is of, and the version of that which it holds.
    sources: Vec<(usize, Option<u64>)>,
    copies: Vec<Buffer>,
    arena: Buffer,
}

impl PackedWeights {
    /// `None` if the plan reads its weights as they are.
    pub fn new(plan: &Plan, machine: &mut Machine) -> Result<Option<Self>> {
        let Some(packer) = plan.packer()? else { return Ok(None) };
        let (sources, copies) = packer.graph.slots.split_at(packer.graph.slots.len() / 2);
        let sources = sources.iter().map(|slot| Ok((machine.store.find(&slot.name)?, None)));
        let copies =
            copies.iter().map(|slot| Buffer::zeroed(slot.ty.bytes()).map_err(Error::memory));
        let image = machine.code.image(&packer.graph, &packer.plan, packer.target);
        Ok(Some(Self {
            packer: image.and_then(|image| image.load()).map_err(Error::emit)?,
            sources: sources.collect::<Result<_>>()?,
            copies: copies.collect::<Result<_>>()?,
            arena: Buffer::zeroed(packer.plan.placement.arena_bytes).map_err(Error::memory)?,
        }))
    }

    /// Packs the weights again if any has changed. They are all filled.
    pub fn refresh(&mut self, Machine { pool, store, .. }: &mut Machine) -> Result<()> {
        let mut is_stale = false;
        for (variable, version) in &mut self.sources {
            is_stale |= version.replace(store.version(*variable)) != Some(store.version(*variable));
        }
        let source = |slot: usize| match self.sources.get(slot) {
            Some(&(variable, _)) => Source::Input(store.bytes(variable)),
            None => Source::Variable(slot - self.sources.len()),
        };
        match is_stale {
            true => self
                .packer
                .run(pool, &mut self.arena, &mut self.copies, source)
                .map_err(Error::internal),
            false => Ok(()),
        }
    }

    pub fn bytes(&self, copy: usize) -> &[u8] {
        self.copies[copy].bytes()
    }
}
