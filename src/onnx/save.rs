//! An imported model as a `.gir` file and a file of weights.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use graphc_ir::program::Init;

use super::Imported;
use crate::data::safetensors::{Contents, Notes};
use crate::data::{TensorFile, write_atomically};
use crate::files::{self, Found, Generated, Seal};
use crate::{Error, Program, Result, View};

const SEAL_KEY: &str = "graphc.import";

impl Imported {
    /// Writes the program as `.gir` text, and its weights as safetensors. Neither may replace the
    /// other, or a file that the model was read from.
    pub fn save(&self, program: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<()> {
        self.write(program.as_ref(), weights.as_ref(), |_| Ok(()))
    }

    /// As [`save`](Self::save), with the weights of `NAME.gir` in `NAME.safetensors`, which it gives.
    ///
    /// A file of that name is an error, unless an import wrote it and nobody has changed it.
    pub fn save_beside(&self, program: impl AsRef<Path>) -> Result<PathBuf> {
        let program = program.as_ref();
        let weights = program.with_extension("safetensors");
        self.write(program, &weights, |file| match file.look_at(&weights) {
            Found::Free | Found::Same => Ok(()),
            Found::Unsealed if is_unsealed_import(program, &weights) => {
                files::set_aside(&weights, "old", "may have been trained since it was imported")
            }
            Found::Unsealed | Found::Edited { .. } => Err(Error::usage(format!(
                "{} is not as an import wrote it, so nothing was written: move it away, or give \
                 the weights another name",
                weights.display()
            ))),
        })?;
        Ok(weights)
    }

    fn write(
        &self,
        program: &Path,
        weights: &Path,
        make_way: impl FnOnce(&Generated<'_>) -> Result<()>,
    ) -> Result<()> {
        let sources = self.files.iter().flat_map(|file| [(program, &**file), (weights, file)]);
        let mut pairs = sources.chain([(weights, program)]);
        if let Some((written, kept)) = pairs.find(|(a, b)| files::is_same_file(a, b)) {
            let (written, kept) = (written.display(), kept.display());
            return Err(Error::usage(format!("writing {written} would overwrite {kept}")));
        }
        let variables = self.program.inner.declarations.iter();
        let values = variables.filter_map(|variable| match &variable.init {
            // Only written, never read as numbers, so the bytes need no alignment.
            Some(Init::Values(data)) => {
                Some((&*variable.name, View::of_type(data.ty(), data.bytes())))
            }
            _ => None,
        });
        let contents = Contents::new(weights, values)?;
        let file = Generated::new(|out, seal| {
            contents
                .write(out, &Notes::from_iter(seal.map(|seal| (SEAL_KEY.into(), seal.to_string()))))
        });
        make_way(&file)?;
        file.write(weights)?;
        write_atomically(program, |out| writeln!(out, "{}# weights: {}", self.text, file.seal()))
    }
}

/// Whether the two files look like an import by graphc 0.1.0, which sealed nothing.
fn is_unsealed_import(program: &Path, weights: &Path) -> bool {
    let text = files::head(program, Program::MAX_BYTES as u64);
    if Seal::is_in(&text) || weights.is_symlink() || !weights.is_file() {
        return false;
    }
    let (Ok(program), Ok(file)) = (Program::parse("", text), TensorFile::open(weights)) else {
        return false;
    };
    let declared: BTreeSet<_> = program.variables().map(|(name, _)| name).collect();
    file.notes().is_empty() && file.names().all(|name| declared.contains(name))
}
