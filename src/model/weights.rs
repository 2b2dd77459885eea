//! A module's variables as a safetensors file, and loading all of a file or nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use graphc_ir::TensorType;

use super::Model;
use super::checkpoint::VERSION_KEY;
use crate::data::{TensorFile, write_safetensors};
use crate::nn::Module;
use crate::{DType, Error, Result};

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
    /// Floats of any width are converted, and a tied tensor is loaded under each of its names. Every
    /// tensor that is missing, extra or misshapen is reported by name, and then nothing is loaded.
    /// Only PyTorch's `num_batches_tracked`, and whatever else a checkpoint holds, may be extra.
    pub fn load_weights(&mut self, path: impl AsRef<Path>, module: &dyn Module) -> Result<()> {
        let mut file = TensorFile::open(path)?;
        let indices = self.declare_module(module)?;
        let entries = indices.into_iter().map(|index| &self.machine.store.entries[index]);
        let wanted: Wanted =
            entries.map(|entry| (entry.name.to_string(), entry.ty.clone())).collect();

        let is_checkpoint = file.notes().contains_key(VERSION_KEY);
        let may_be_extra = |name: &str| is_checkpoint || name.ends_with("num_batches_tracked");
        let fits = |found: &TensorType, ty: &TensorType| {
            found == ty || found.shape == ty.shape && found.dtype.is_float() && ty.dtype.is_float()
        };
        self.replace_all(&mut file, &wanted, fits, may_be_extra)
    }

    fn declare_module(&mut self, module: &dyn Module) -> Result<Vec<usize>> {
        let params = module.params().into_iter().map(|param| param.0);
        let variables = params.chain(module.states().into_iter().map(|state| state.0));
        variables.map(|variable| self.machine.store.declare_one(&variable.declaration())).collect()
    }

    /// Changes every one of the `wanted` variables, or none.
    pub(super) fn replace_all(
        &mut self,
        file: &mut TensorFile,
        wanted: &Wanted,
        fits: impl Fn(&TensorType, &TensorType) -> bool,
        may_be_extra: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut faults = Vec::new();
        for (name, ty) in wanted {
            match file.contains(name).then(|| file.type_of(name)).transpose()? {
                None => faults.push(format!("`{name}` is missing")),
                Some(found) if fits(&found.0, ty) => {}
                Some(found) => faults.push(format!("`{name}` is {found}, and the model's is {ty}")),
            }
        }
        let used: BTreeSet<_> = wanted.keys().filter_map(|name| file.stored_name(name)).collect();
        let extra = file.names().filter(|name| !used.contains(name) && !may_be_extra(name));
        faults.extend(extra.map(|name| format!("`{}` is not in the model", name.escape_debug())));
        if !faults.is_empty() {
            let unlisted = faults.split_off(faults.len().min(LISTED)).len();
            faults.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
            let (path, faults) = (file.path().display(), faults.join("\n  "));
            let why = format!("{path} does not fit the model, so nothing was loaded:\n  {faults}");
            return Err(Error::data(why));
        }
        let (store, mut loaded) = (&mut self.machine.store, Vec::new());
        for (name, ty) in wanted {
            let buffer = file.read_as(name, DType::from_ir(ty.dtype))?.into_buffer();
            loaded.push((store.declare(&name.as_str().into(), ty, None)?, buffer));
        }
        loaded.into_iter().for_each(|(index, buffer)| store.replace(index, buffer));
        Ok(())
    }
}
