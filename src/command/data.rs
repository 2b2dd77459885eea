//! The values that `--data` gives to a program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;

use super::console;
use super::failure::{Failure, Outcome};
use super::options::{Compiling, Loaded};
use crate::data::TensorFile;
use crate::{DType, Data, Model, Program, TensorType, View};

#[derive(Args)]
pub struct Files {
    /// Values by declared name: a safetensors or .npz file, NAME.npy or NAME=FILE.npy. An input with
    /// more rows, or with one more leading axis, holds batches: `run` takes them in rotation, and
    /// timing takes the first
    #[arg(long, value_name = "FILE")]
    pub data: Vec<PathBuf>,
}

impl Files {
    /// Loads a step in order to time it. An input that has no value gets a made-up one.
    pub fn load_for_timing(
        &self,
        program: &Program,
        compiling: &Compiling,
    ) -> Outcome<(Loaded, Inputs)> {
        let mut loaded = compiling.load(&program.clone().with_stand_ins())?;
        let inputs = Inputs::load(&self.data, program, &mut loaded.0)?;
        let is_given = |name: &str| inputs.0.iter().any(|given| given.name == name);
        let lacking = program.required_inputs().filter(|name| !is_given(name));
        let lacking: Vec<_> = lacking.map(|name| format!("`{name}`")).collect();
        if !lacking.is_empty() {
            console::tell(format_args!(
                "note: the values of {} are made up, with 0 for every index; --data gives real ones",
                lacking.join(", ")
            ));
        }
        Ok((loaded, inputs))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.data.iter().map(|argument| split(argument).1)
    }
}

/// The inputs that have data.
pub struct Inputs(Vec<Given>);

struct Given {
    name: String,
    ty: TensorType,
    /// One batch after another.
    data: Data,
    /// `None` if it is the same in every step.
    batches: Option<usize>,
}

impl Inputs {
    /// Reads the files, and gives the model's variables their values.
    pub fn load(files: &[PathBuf], program: &Program, model: &mut Model<'_>) -> Outcome<Self> {
        let mut sources = Sources::open(files, program)?;
        for (name, ty) in program.variables() {
            let Some((file, stored)) = sources.find(name) else { continue };
            let found = file.type_of(&stored)?;
            if found.shape() != ty.shape() || !converts(&found, &ty) {
                return Err(Failure::Wrong(format!("`{name}` is {ty}, but its data is {found}")));
            }
            model.set(name, &file.read_as(&stored, ty.dtype())?)?;
        }
        let mut inputs = Vec::new();
        for (name, ty) in program.inputs() {
            let Some((file, stored)) = sources.find(name) else { continue };
            let batches = count_batches(name, &ty, &file.type_of(&stored)?)?;
            let data = file.read_as(&stored, ty.dtype())?;
            inputs.push(Given { name: name.to_owned(), ty, data, batches });
        }
        warn_of_uneven_batches(&inputs);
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
        views.extend(self.0.iter().map(|given| (given.name.as_str(), given.batch(number))));
    }

    /// Where the batch with this number lies in the data, as NumPy would write it: `x[64:96]`.
    pub fn describe(&self, number: usize) -> Option<String> {
        let places = self.0.iter().filter_map(|Given { name, ty, data, batches }| {
            let index = number % (*batches)?;
            Some(match data.view().shape().len() > ty.shape().len() {
                true => format!("{name}[{index}]"),
                false => {
                    format!("{name}[{}:{}]", index * ty.shape()[0], (index + 1) * ty.shape()[0])
                }
            })
        });
        let (places, count) =
            (places.collect::<Vec<_>>(), self.0.iter().filter_map(|given| given.batches).max()?);
        Some(format!("batch {} ({})", number % count, places.join(", ")))
    }
}

impl Given {
    fn batch(&self, number: usize) -> View<'_> {
        let index = self.batches.map_or(0, |count| number % count);
        self.data.view().piece(index, self.ty.shape())
    }
}

fn converts(found: &TensorType, ty: &TensorType) -> bool {
    found.dtype() == ty.dtype() || matches!(ty.dtype(), DType::F32 | DType::F64)
}

/// How many batches of type `ty` the data holds.
fn count_batches(name: &str, ty: &TensorType, found: &TensorType) -> Outcome<Option<usize>> {
    let wrong = |advice| {
        Err(Failure::Wrong(format!("`{name}` is {ty}, but its data is {found}: {advice}")))
    };
    if !converts(found, ty) {
        return wrong(format!("save it as {}", ty.dtype()));
    }
    match (found.shape(), ty.shape()) {
        (found, shape) if found == shape => Ok(None),
        (&[count @ (1..), ref rest @ ..], shape) if rest == shape => Ok(Some(count)),
        (&[rows, ref rest @ ..], &[size @ (1..), ref row @ ..]) if rest == row && rows > size => {
            if !rows.is_multiple_of(size) {
                console::warn(format_args!(
                    "`{name}` has {rows} rows, and batches of {size} leave out the last {}",
                    rows % size
                ));
            }
            Ok(Some(rows / size))
        }
        _ => wrong("give that shape, more such rows, or one more leading axis for batches".into()),
    }
}

fn warn_of_uneven_batches(inputs: &[Given]) {
    let mut counts = inputs.iter().filter_map(|given| Some((&given.name, given.batches?)));
    if let Some((first, count)) = counts.next()
        && let Some((other, its_count)) = counts.find(|&(_, its_count)| its_count != count)
    {
        console::warn(format_args!(
            "the inputs hold different numbers of batches, {count} in `{first}` and {its_count} in \
             `{other}`, so they fall out of step once the shorter starts again"
        ));
    }
}

/// The open files, each with the name that `NAME=FILE` gives to its one tensor.
struct Sources<'a>(Vec<(Option<&'a str>, TensorFile)>);

impl<'a> Sources<'a> {
    fn open(arguments: &'a [PathBuf], program: &Program) -> Outcome<Self> {
        let declared = program.inputs().chain(program.variables());
        let declared: BTreeSet<&str> = declared.map(|(name, _)| name).collect();
        let (mut sources, mut unused) = (Vec::new(), BTreeSet::new());
        for (name, path) in arguments.iter().map(|argument| split(argument)) {
            let file = TensorFile::open(path)?;
            match (name, file.names().count()) {
                (Some(name), 1) => {
                    unused.extend((!declared.contains(name)).then(|| name.to_owned()))
                }
                (Some(name), count) => {
                    let path = path.display();
                    let why = format!("`{name}=` names one tensor, and {path} holds {count}");
                    return Err(Failure::Usage(why));
                }
                (None, _) => {
                    let used: BTreeSet<_> =
                        declared.iter().filter_map(|name| file.stored_name(name)).collect();
                    unused
                        .extend(file.names().filter(|name| !used.contains(name)).map(String::from));
                }
            }
            sources.push((name, file));
        }
        for unknown in unused.iter().filter_map(|name| program.type_of(name).err()) {
            console::warn(format_args!("some data is not used, because {unknown}"));
        }
        Ok(Self(sources))
    }

    /// The last file that has a value for `name`, and what it calls that.
    fn find(&mut self, name: &str) -> Option<(&mut TensorFile, String)> {
        self.0.iter_mut().rev().find_map(|(given, file)| {
            let stored = match given {
                Some(given) => file.names().next().filter(|_| *given == name),
                None => file.stored_name(name),
            };
            let stored = stored?.to_owned();
            Some((file, stored))
        })
    }
}

/// `FILE`, or `NAME=FILE`.
fn split(argument: &Path) -> (Option<&str>, &Path) {
    let parts = argument.to_str().and_then(|text| text.split_once('='));
    match parts.filter(|(name, _)| !argument.exists() && !name.contains(std::path::is_separator)) {
        Some((name, path)) => (Some(name), Path::new(path)),
        None => (None, argument),
    }
}
