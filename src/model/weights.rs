//! A module's variables as a safetensors file, and loading all of a file or nothing.

use std::collections::BTreeMap;
use std::path::Path;

use graphc_ir::TensorType;
use graphc_runtime::Buffer;

use super::Model;
use super::checkpoint::VERSION_KEY;
use crate::data::safetensors::{read_with_notes, write_safetensors};
use crate::nn::Module;
use crate::{DType, Data, Error, Result};

/// How many wrong tensors an error lists.
const LISTED: usize = 20;

/// The tensors that a file must hold, by name.
pub(super) type Wanted = BTreeMap<String, TensorType>;

impl Model<'_> {
    /// Writes a module's parameters and states under their names, as PyTorch's `state_dict` has them.
    pub fn save_weights(&mut self, path: impl AsRef<Path>, module: &dyn Module) -> Result<()> {
        let indices = self.declare_module(module)?;
        let store = &mut self.machine.store;
        indices.iter().try_for_each(|&index| store.fill(index))?;
        let named = |&index: &usize| (&*store.entries[index].name, store.view(index));
        write_safetensors(path, indices.iter().map(named))
    }

    /// Reads a module's parameters and states by name, from PyTorch's weights or from a checkpoint.
    ///
    /// Floats of any width are converted. Every tensor that is missing, extra or misshapen is reported
    /// by name, and then nothing is loaded. Only PyTorch's `num_batches_tracked`, and whatever else a
    /// checkpoint holds, may be extra.
    pub fn load_weights(&mut self, path: impl AsRef<Path>, module: &dyn Module) -> Result<()> {
        let path = path.as_ref();
        let (mut tensors, notes) = read_with_notes(path)?;
        let indices = self.declare_module(module)?;
        let entries = indices.into_iter().map(|index| &self.machine.store.entries[index]);
        let wanted: Wanted =
            entries.map(|entry| (entry.name.to_string(), entry.ty.clone())).collect();

        let is_checkpoint = notes.contains_key(VERSION_KEY);
        let may_be_extra = |name: &str| is_checkpoint || name.ends_with("num_batches_tracked");
        tensors.retain(|name, _| wanted.contains_key(name) || !may_be_extra(name));
        for (name, data) in &mut tensors {
            let Some(ty) = wanted.get(name) else { continue };
            let found = data.view().dtype().to_ir();
            if found != ty.dtype && found.is_float() && ty.dtype.is_float() {
                *data = Data::converted(data.view(), DType::from_ir(ty.dtype));
            }
        }
        self.replace_all(path, tensors, &wanted)
    }

    fn declare_module(&mut self, module: &dyn Module) -> Result<Vec<usize>> {
        let params = module.params().into_iter().map(|param| param.0);
        let variables = params.chain(module.states().into_iter().map(|state| state.0));
        variables.map(|variable| self.machine.store.declare_one(&variable.declaration())).collect()
    }

    /// Changes every one of the `wanted` variables, or none.
    pub(super) fn replace_all(
        &mut self,
        path: &Path,
        tensors: BTreeMap<String, Data>,
        wanted: &Wanted,
    ) -> Result<()> {
        let mut faults = faults(&tensors, wanted);
        if !faults.is_empty() {
            let unlisted = faults.split_off(faults.len().min(LISTED)).len();
            faults.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
            let (path, faults) = (path.display(), faults.join("\n  "));
            let why = format!("{path} does not fit the model, so nothing was loaded:\n  {faults}");
            return Err(Error::data(why));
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

fn faults(tensors: &BTreeMap<String, Data>, wanted: &Wanted) -> Vec<String> {
    let wrong = wanted.iter().filter_map(|(name, ty)| match tensors.get(name).map(Data::view) {
        None => Some(format!("`{name}` is missing")),
        Some(found) if found.has_type(ty) => None,
        Some(found) => Some(format!("`{name}` is {}, and the model's is {ty}", found.ty())),
    });
    let extra = tensors.keys().filter(|name| !wanted.contains_key(*name));
    wrong
        .chain(extra.map(|name| format!("`{}` is not in the model", name.escape_debug())))
        .collect()
}
