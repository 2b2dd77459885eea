//! Checkpoints: safetensors files of every variable, with notes on how far the run has come.

use std::collections::BTreeSet;
use std::path::Path;

use graphc_ir::{DType, TensorType};
use serde::{Deserialize, Serialize};

use super::Model;
use super::weights::Wanted;
use crate::data::safetensors::{Contents, Notes};
use crate::data::{Format, TensorFile, write_atomically};
use crate::{Error, Result, files};

const VERSION: &str = "1";
pub(super) const VERSION_KEY: &str = "graphc.checkpoint";
const PROGRESS_KEY: &str = "graphc.progress";

/// What a checkpoint holds besides tensors.
#[derive(Serialize, Deserialize)]
struct Progress {
    seed: u64,
    steps: Vec<StepProgress>,
    /// The variables that none of those steps had, such as a step's that was yet to be traced.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unused: BTreeSet<String>,
}

impl Progress {
    fn runs(&self) -> u64 {
        self.steps.iter().fold(0, |total, step| total.saturating_add(step.runs))
    }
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
    ///
    /// A checkpoint at `path` that is further along, as when a run starts afresh by mistake, is not
    /// replaced: `run.safetensors` is first renamed to `run.step5000.safetensors`, with a note.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let mut steps = Vec::new();
        for (index, runs) in self.steps.runs.clone().into_iter().enumerate() {
            let types = self.steps.known[index].as_ref().map(|known| known.arguments.clone());
            if let Some(types) = types.as_ref().filter(|_| !self.cache.has_step(index)) {
                // Resuming will look for the variables that it has now, which lowering declares.
                self.lower(index, types)?;
            }
            let spelled = |ty: &TensorType| (ty.dtype.to_string(), ty.shape.to_vec());
            let arguments = types.map(|types| types.iter().map(spelled).collect());
            steps.push(StepProgress { runs, arguments });
        }
        let store = &mut self.machine.store;
        (0..store.entries.len()).try_for_each(|index| store.fill(index))?;
        let mut unused: BTreeSet<_> = store.entries.iter().map(|e| e.name.to_string()).collect();
        for (name, _) in self.steps.known.iter().flatten().flat_map(|step| &step.variables) {
            unused.remove(&**name);
        }
        let progress = Progress { seed: store.seed, steps, unused };
        let text = serde_json::to_string(&progress).map_err(Error::internal)?;
        let notes =
            Notes::from([(VERSION_KEY.into(), VERSION.into()), (PROGRESS_KEY.into(), text)]);
        let path = path.as_ref();
        let contents = Contents::new(path, self.variables())?;
        if let Some(runs) = runs_saved(path).filter(|&runs| runs > progress.runs()) {
            files::set_aside(path, &format!("step{runs}"), "is further along than this run")?;
        }
        write_atomically(path, |out| contents.write(out, &notes))
    }

    /// Continues from what [`save`](Self::save) wrote, with the bits of an unbroken run.
    ///
    /// Steps are matched in the order that they were added. Every tensor that is missing, extra or
    /// misshapen is reported by name, and then nothing is loaded.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut file = TensorFile::open_as(path, Some(Format::Safetensors))?;
        let progress = progress(path, file.notes())?;
        let mut wanted = self.retrace(path, &progress)?;
        wanted.retain(|name, _| !is_gradient(name) || file.contains(name));
        for name in file.names().map(String::from).collect::<Vec<_>>() {
            let is_awaited = is_gradient(&name) || progress.unused.contains(&name);
            let awaited = is_awaited.then(|| file.type_of(&name)).transpose()?;
            let ty = self.machine.store.type_of(&name).cloned().or(awaited.map(|ty| ty.0));
            wanted.extend(ty.map(|ty| (name, ty)));
        }
        self.replace_all(&mut file, &wanted, TensorType::eq, |_| false)?;

        for entry in &mut self.machine.store.entries {
            entry.is_filled = wanted.contains_key(&*entry.name);
        }
        self.machine.store.seed = progress.seed;
        self.cache.retain(|_| false);
        for (index, runs) in self.steps.runs.iter_mut().enumerate() {
            *runs = progress.steps.get(index).map_or(0, |step| step.runs);
        }
        Ok(())
    }

    /// Lowers the steps that the checkpoint's model had traced, and gives their variables.
    fn retrace(&mut self, path: &Path, progress: &Progress) -> Result<Wanted> {
        let mut traced = Vec::new();
        for (index, step) in progress.steps.iter().enumerate().take(self.steps.runs.len()) {
            let Some(spelled) = &step.arguments else { continue };
            let types = spelled.iter().map(|(dtype, shape)| parse_type(dtype, shape));
            let types = types.collect::<Option<Vec<_>>>();
            let Some(types) = types.filter(|types| self.steps.takes(index, types.len())) else {
                let path = path.display();
                let why = format!("step {index} of {path} takes other arguments than this model's");
                return Err(Error::data(why));
            };
            self.lower(index, &types)?;
            traced.push((index, types));
        }
        // An optimizer has state only for the gradients that reach it, perhaps from a later step.
        for (index, types) in traced.iter().rev().skip(1) {
            self.lower(*index, types)?;
        }
        let steps = traced.iter().flat_map(|&(index, _)| &self.steps.known[index]);
        let variables = steps.flat_map(|step| &step.variables);
        Ok(variables.map(|(name, ty)| (name.to_string(), ty.clone())).collect())
    }
}

/// Which gradients are carried depends on the steps traced so far, so either side may lack one.
fn is_gradient(name: &str) -> bool {
    name.ends_with("/grad") || name.ends_with("/has_grad")
}

/// How far the checkpoint at `path` has come, if there is one.
fn runs_saved(path: &Path) -> Option<u64> {
    let file = path.is_file().then(|| TensorFile::open(path))?.ok()?;
    Some(progress(path, file.notes()).ok()?.runs())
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
            "{} is a checkpoint of version {:.20}, and this graphc reads version {VERSION}",
            path.display(),
            other.escape_debug().to_string()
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
