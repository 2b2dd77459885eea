//! The values that `--data` gives to a program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::data::{read_npy, read_safetensors};
use crate::{Data, Model, Program, View};
use clap::Args;

use super::console;
use super::failure::{Failure, Outcome};

#[derive(Args)]
pub struct Files {
    /// Values by declared name: a safetensors file, NAME.npy or NAME=FILE.npy. An input with one more
    /// leading axis holds batches: `run` takes them in rotation, and timing takes the first
    #[arg(long, value_name = "FILE")]
    pub data: Vec<PathBuf>,
}

/// The inputs that have data, each with how many batches that holds, if it has an axis for them.
pub struct Inputs(Vec<(String, Data, Option<usize>)>);

impl Inputs {
    /// Reads the files, and gives the model's variables their values.
    pub fn load(files: &[PathBuf], program: &Program, model: &mut Model<'_>) -> Outcome<Self> {
        let mut given = BTreeMap::new();
        for file in files {
            given.extend(read(file)?);
        }
        let mut inputs = Vec::new();
        for (name, ty) in program.inputs() {
            let Some(data) = given.remove(name) else { continue };
            let found = data.view().ty();
            let batches = match found.shape().split_first() {
                _ if found == ty => None,
                Some((&count @ 1.., rest)) if found.dtype() == ty.dtype() && rest == ty.shape() => {
                    Some(count)
                }
                _ => {
                    return Err(Failure::Wrong(format!(
                        "`{name}` is {ty}, but its data is {found}: give that type, or one more leading axis for a batch each step"
                    )));
                }
            };
            inputs.push((name.to_owned(), data, batches));
        }
        for (name, ty) in program.variables() {
            match given.remove(name) {
                Some(data) if data.view().ty() == ty => model.set(name, &data)?,
                Some(data) => {
                    return Err(Failure::Wrong(format!(
                        "`{name}` is {ty}, but its data is {}",
                        data.view().ty()
                    )));
                }
                None => {}
            }
        }
        for unknown in given.keys().filter_map(|name| program.type_of(name).err()) {
            console::warn(format_args!("some data is not used, because {unknown}"));
        }
        Ok(Self(inputs))
    }

    pub fn first_batch(&self) -> Vec<(&str, View<'_>)> {
        let mut views = Vec::new();
        self.batch(0, &mut views);
        views
    }

    /// Puts the inputs of the step with this number in `views`. Batches are used in rotation.
    pub fn batch<'a>(&'a self, number: usize, views: &mut Vec<(&'a str, View<'a>)>) {
        views.clear();
        views.extend(self.0.iter().map(|(name, data, batches)| {
            (name.as_str(), batches.map_or(data.view(), |count| data.view().row(number % count)))
        }));
    }
}

/// A safetensors file, `NAME.npy`, or `NAME=FILE.npy`.
fn read(file: &Path) -> Outcome<BTreeMap<String, Data>> {
    if file.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("npy")) {
        return Ok(read_safetensors(file)?);
    }
    let (name, path) =
        match file.to_str().and_then(|text| text.split_once('=')).filter(|_| !file.exists()) {
            Some((name, path)) => (name.into(), Path::new(path)),
            None => (file.file_stem().unwrap_or_default().to_string_lossy(), file),
        };
    Ok(BTreeMap::from([(name.into_owned(), read_npy(path)?)]))
}
