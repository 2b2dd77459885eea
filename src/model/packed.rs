//! The packed copy of a weight that an inference step reads, and what keeps it current.

use graphc_compiler::pipeline::Planned;
use graphc_runtime::{Buffer, Executable, Source};

use super::compiled::Machine;
use crate::{Error, Result};

pub(super) struct PackedWeight {
    packer: Executable,
    variable: usize,
    /// The version of the variable that the copy holds.
    version: Option<u64>,
    copy: [Buffer; 1],
}

impl PackedWeight {
    pub fn new(packer: &Planned, machine: &mut Machine) -> Result<Self> {
        let slots = &packer.graph.slots;
        let image = machine.code.image(&packer.graph, &packer.plan, packer.target);
        Ok(Self {
            packer: image.and_then(|image| image.load()).map_err(Error::emit)?,
            variable: machine.store.find(&slots[0].name)?,
            version: None,
            copy: [Buffer::zeroed(slots[1].ty.bytes()).map_err(Error::memory)?],
        })
    }

    /// Packs the weight again if it has changed. It is filled.
    pub fn refresh(&mut self, Machine { pool, store, .. }: &mut Machine) -> Result<()> {
        let version = Some(store.version(self.variable));
        if self.version != version {
            let mut arena = Buffer::zeroed(self.packer.arena_bytes()).map_err(Error::memory)?;
            let source = |slot| match slot {
                0 => Source::Input(store.bytes(self.variable)),
                _ => Source::Variable(0),
            };
            self.packer.run(pool, &mut arena, &mut self.copy, source).map_err(Error::internal)?;
            self.version = version;
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        self.copy[0].bytes()
    }
}
