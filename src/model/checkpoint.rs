//! Checkpoints and weights, as safetensors files.

use std::collections::BTreeMap;
use std::path::Path;

use graphc_ir::{DType, TensorType};
use graphc_runtime::Buffer;
use serde::{Deserialize, Serialize};

use super::Model;
use crate::data::safetensors::{self, Notes};
use crate::nn::Module;
use crate::{Data, Error, Result};

const VERSION: &str = "1";
const VERSION_KEY: &str = "graphc.checkpoint";
const PROGRESS_KEY: &str = "graphc.progress";
/// How many wrong tensors an error lists.
const LISTED: usize = 20;

/// What a checkpoint holds besides tensors.
#[derive(Serialize, Deserialize)]
struct Progress {
    seed: u64,
    steps: Vec<StepProgress>,
}

#[derive(Serialize, Deserialize)]
struct StepProgress {
    runs: u64,
    /// The element type and the shape of each argument, if the step has been traced.
    arguments: Option<Vec<(String, Vec<usize>)>>,
}

impl Model<'_> {
    /// Writes all that a run depends on: parameters, states, optimizer and random state, carried
    /// gradients, the seed and how often each step has run. An earlier file stays whole until the new
    /// one is.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let traced: Vec<_> = self
            .steps
            .known
            .iter()
            .map(|known| known.as_ref().map(|known| known.arguments.clone()))
            .collect();
        for (index, arguments) in traced
            .iter()
            .enumerate()
            .filter(|&(index, _)| self.steps.runs[index] == 0)
            .collect::<Vec<_>>()
        {
            arguments.as_ref().map(|arguments| self.lower(index, arguments)).transpose()?;
        }
        (0..self.machine.store.entries.len())
            .try_for_each(|index| self.machine.store.fill(index))?;
        let spelled = |types: Vec<TensorType>| {
            types.iter().map(|ty| (ty.dtype.to_string(), ty.shape.to_vec())).collect()
        };
        let steps = traced
            .into_iter()
            .zip(&self.steps.runs)
            .map(|(types, &runs)| StepProgress { runs, arguments: types.map(spelled) });
        let progress = Progress { seed: self.machine.store.seed, steps: steps.collect() };
        let progress = serde_json::to_string(&progress).map_err(Error::internal)?;
        let notes =
            Notes::from([(VERSION_KEY.into(), VERSION.into()), (PROGRESS_KEY.into(), progress)]);
        safetensors::write_with_notes(path.as_ref(), self.variables().collect(), &notes)
    }

    /// Continues from what [`save`](Self::save) wrote, with the bits of an unbroken run.
    ///
    /// Steps are matched in the order that they were added. Every tensor that is missing, extra or
    /// misshapen is reported by name, and then nothing is loaded.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let (tensors, notes) = safetensors::read_with_notes(path)?;
        let progress = progress(path, &notes)?;
        let mut wanted = BTreeMap::new();
        for (index, step) in progress.steps.iter().enumerate().take(self.steps.runs.len()) {
            let Some(spelled) = &step.arguments else { continue };
            let types = spelled
                .iter()
                .map(|(dtype, shape)| parse_type(dtype, shape))
                .collect::<Option<Vec<_>>>();
            let types = types.filter(|types| self.steps.takes(index, types.len()));
            let types = types.ok_or_else(|| {
                Error::data(format!(
                    "step {index} of {} takes other arguments than this model's",
                    path.display()
                ))
            })?;
            let slots = self.lower(index, &types)?.lowered.graph.slots;
            wanted.extend(
                slots
                    .into_iter()
                    .filter(|slot| slot.kind == graphc_ir::graph::SlotKind::Variable)
                    .map(|slot| (slot.name.to_string(), slot.ty)),
            );
        }
        // Which gradients are carried depends on the steps traced so far, and so does whether every
        // variable has shown itself.
        let is_gradient = |name: &str| name.ends_with("/grad") || name.ends_with("/has_grad");
        let is_complete = progress.steps.iter().all(|step| step.arguments.is_some());
        wanted.retain(|name, _| !is_gradient(name) || tensors.contains_key(name));
        for (name, data) in &tensors {
            let declared = self
                .machine
                .store
                .find(name)
                .ok()
                .map(|index| self.machine.store.entries[index].ty.clone());
            let is_awaited = is_gradient(name) || (!is_complete && name.ends_with("/lr"));
            wanted.extend(
                declared.or(is_awaited.then(|| data.view().ty().0)).map(|ty| (name.clone(), ty)),
            );
        }
        self.replace_all(path, tensors, &wanted)?;

        let store = &mut self.machine.store;
        store
            .entries
            .iter_mut()
            .for_each(|entry| entry.is_filled = wanted.contains_key(&*entry.name));
        store.seed = progress.seed;
        self.cache.retain(|_| false);
        self.steps.runs.iter_mut().enumerate().for_each(|(index, runs)| {
            *runs = progress.steps.get(index).map_or(0, |step| step.runs)
        });
        Ok(())
    }

    /// Writes a module's parameters and states under their names, as PyTorch's `state_dict` has them.
    pub fn save_weights(&mut self, path: impl AsRef<Path>, module: &dyn Module) -> Result<()> {
        let indices = self.declare_module(module)?;
        let store = &mut self.machine.store;
        indices.iter().try_for_each(|&index| store.fill(index))?;
        crate::data::write_safetensors(
            path,
            indices.iter().map(|&index| (&*store.entries[index].name, store.view(index))),
        )
    }

    /// Reads a module's parameters and states by name, from PyTorch's weights or from a checkpoint.
    ///
    /// Floats of any width are converted. Every tensor that is missing, extra or misshapen is reported
    /// by name, and then nothing is loaded. Only PyTorch's `num_batches_tracked`, and whatever else a
    /// checkpoint holds, may be extra.
    pub fn load_weights(&mut self, path: impl AsRef<Path>, module: &dyn Module) -> Result<()> {
        let path = path.as_ref();
        let (mut tensors, notes) = safetensors::read_with_notes(path)?;
        let entries = self
            .declare_module(module)?
            .into_iter()
            .map(|index| &self.machine.store.entries[index]);
        let wanted: BTreeMap<_, _> =
            entries.map(|entry| (entry.name.to_string(), entry.ty.clone())).collect();
        tensors.retain(|name, _| {
            wanted.contains_key(name)
                || !(notes.contains_key(VERSION_KEY) || name.ends_with("num_batches_tracked"))
        });
        for (name, data) in &mut tensors {
            let found = data.view().dtype().to_ir();
            if let Some(ty) = wanted
                .get(name)
                .filter(|ty| ty.dtype != found && ty.dtype.is_float() && found.is_float())
            {
                *data = Data::converted(data.view(), crate::DType::from_ir(ty.dtype));
            }
        }
        self.replace_all(path, tensors, &wanted)
    }

    fn declare_module(&mut self, module: &dyn Module) -> Result<Vec<usize>> {
        let variables = module
            .params()
            .into_iter()
            .map(|param| param.0)
            .chain(module.states().into_iter().map(|state| state.0));
        variables.map(|variable| self.machine.store.declare_one(&variable.declaration())).collect()
    }

    /// Changes every one of the `wanted` variables, or none.
    fn replace_all(
        &mut self,
        path: &Path,
        tensors: BTreeMap<String, Data>,
        wanted: &BTreeMap<String, TensorType>,
    ) -> Result<()> {
        let wrong =
            wanted.iter().filter_map(|(name, ty)| match tensors.get(name).map(Data::view) {
                None => Some(format!("`{name}` is missing")),
                Some(found) => (!found.has_type(ty))
                    .then(|| format!("`{name}` is {}, and the model's is {ty}", found.ty())),
            });
        let extra = tensors
            .keys()
            .filter(|name| !wanted.contains_key(*name))
            .map(|name| format!("`{name}` is not in the model"));
        let mut faults: Vec<String> = wrong.chain(extra).collect();
        if !faults.is_empty() {
            let unlisted = faults.split_off(faults.len().min(LISTED)).len();
            faults.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
            return Err(Error::data(format!(
                "{} does not fit the model, so nothing was loaded:\n  {}",
                path.display(),
                faults.join("\n  ")
            )));
        }
        let (store, mut loaded) = (&mut self.machine.store, Vec::new());
        for (name, data) in tensors {
            let buffer = Buffer::from_bytes(data.view().bytes).map_err(Error::memory)?;
            loaded.push((store.declare(&name.as_str().into(), &wanted[&name], None)?, buffer));
        }
        loaded.into_iter().for_each(|(index, buffer)| store.replace(index, buffer));
        Ok(())
    }
}

fn progress(path: &Path, notes: &Notes) -> Result<Progress> {
    match notes.get(VERSION_KEY).map(String::as_str) {
        Some(VERSION) => {
            let text = notes.get(PROGRESS_KEY).map_or("", String::as_str);
            let malformed = |why: &dyn std::fmt::Display| Error::malformed(path, "checkpoint", why);
            let progress: Progress = serde_json::from_str(text).map_err(|why| malformed(&why))?;
            match progress.steps.iter().find(|step| isize::try_from(step.runs).is_err()) {
                Some(step) => Err(malformed(&format!("no step can have run {} times", step.runs))),
                None => Ok(progress),
            }
        }
        Some(other) => Err(Error::data(format!(
            "{} is a checkpoint of version {other:.20}, and this graphc reads version {VERSION}",
            path.display()
        ))),
        None => Err(Error::data(format!(
            "{} holds tensors, but is not a checkpoint: load it as weights or data",
            path.display()
        ))),
    }
}

pub(super) fn parse_type(dtype: &str, shape: &[usize]) -> Option<TensorType> {
    let dtype = [DType::F32, DType::F64, DType::I64, DType::Bool]
        .into_iter()
        .find(|known| known.to_string() == dtype)?;
    Some(TensorType::new(dtype, shape))
}
