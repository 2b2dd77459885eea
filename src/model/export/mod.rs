//! A model's steps as an object file for a C program.

mod example;
mod files;
mod header;
mod interface;
mod names;

use std::path::Path;

use graphc_compiler::emit::{self, Image, Linkage};
use graphc_ir::TensorType;
use graphc_ir::graph::{Check, SlotKind};
use graphc_runtime::standalone::description::Place;

pub use self::files::Exported;
use self::interface::Interface;
use super::compiled::failed_check;
use super::{Model, Step, Types, ir_types};
use crate::plan::Plan;
use crate::{Error, Result};

/// Steps to compile ahead of time, for a C program that holds no compiler. It comes from
/// [`Model::export`].
///
/// The steps share one arena and one block of variables, and keep the model's instruction set,
/// threads and budget. They give the same bits as the model does.
///
/// ```
/// use graphc::{Model, Tensor, f32s, nn};
///
/// let net = nn::Mlp::new("net", [64, 32, 10]);
/// let mut model = Model::builder().threads(1);
/// let predict = model.step(|x: Tensor| net.forward(x).argmax(1));
/// let mut model = model.build()?;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let exported = model.export("digits").step("predict", predict, f32s([1, 64])).write(&folder)?;
/// println!("{}", exported.commands().join("\n"));
/// # Ok::<(), graphc::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Export<'m, 'a> {
    model: &'m mut Model<'a>,
    name: String,
    steps: Vec<Result<Wanted>>,
}

#[derive(Debug)]
struct Wanted {
    name: String,
    index: usize,
    types: Vec<TensorType>,
}

impl<'a> Model<'a> {
    /// Starts an object file and its header. `name` names the files and starts every C identifier.
    pub fn export(&mut self, name: &str) -> Export<'_, 'a> {
        Export { model: self, name: name.into(), steps: Vec::new() }
    }
}

impl Export<'_, '_> {
    /// Adds a step for arguments of these types, as the C function `MODEL_NAME`. A step may be
    /// added again for other types, under another name.
    pub fn step<A, R>(mut self, name: &str, step: Step<A, R>, types: impl Types<A>) -> Self {
        let (name, types) = (name.into(), ir_types(types));
        self.steps.push(self.model.index_of(step).map(|index| Wanted { name, index, types }));
        self
    }

    /// Compiles the steps and writes, in a folder that is made if need be: the object file, its
    /// header, what the variables hold now, an example program and the runtime's sources.
    ///
    /// It replaces only files that it wrote and nobody has changed. An edited example stays, and any
    /// other file in the way is an error.
    pub fn write(self, folder: impl AsRef<Path>) -> Result<Exported> {
        let Self { model, name, steps } = self;
        let steps = steps.into_iter().collect::<Result<Vec<_>>>()?;
        if steps.is_empty() {
            return Err(Error::usage("an export needs at least one step"));
        }
        if model.settings.data_parallel {
            return Err(Error::usage("a data-parallel model cannot be exported"));
        }
        names::check(&name, steps.iter().map(|step| &*step.name))?;
        // Which gradients a step must leave behind is known only once all have been lowered.
        steps.iter().try_for_each(|step| model.lower(step.index, &step.types).map(drop))?;
        let options = model.settings.pipeline();
        let plan = |step: Wanted| {
            Ok((step.name, Plan::new(model.lower(step.index, &step.types)?, &options)?))
        };
        let plans = steps.into_iter().map(plan).collect::<Result<Vec<_>>>()?;
        let images = plans.iter().map(|(_, plan)| image(plan)).collect::<Result<Vec<_>>>()?;

        let target = model.settings.target;
        let interface = Interface::new(name, target, &plans, &images);
        let linkages = plans.iter().map(|(_, plan)| linkage(plan, &interface));
        let object =
            emit::object(&interface.name, target, images.into_iter().zip(linkages).collect());
        let object = object.map_err(Error::emit)?;

        let (store, mut indices) = (&mut model.machine.store, Vec::new());
        for variable in &interface.variables {
            let index = store.find(&variable.name)?;
            store.fill(index)?;
            indices.push(index);
        }
        let values: Vec<_> = indices.iter().map(|&index| store.bytes(index)).collect();
        files::write(folder.as_ref(), &interface, &object, &values)
    }
}

/// The C program may write to its variables at any time, so no packed copy of one can be kept.
fn image(plan: &Plan) -> Result<Image> {
    let packers = plan.packers()?.into_iter().map(|(source, packer)| {
        let image = emit::image(&packer.graph, &packer.plan, packer.target);
        Ok((source.index(), image.map_err(Error::emit)?))
    });
    Ok(plan.image()?.repacking(packers.collect::<Result<_>>()?))
}

fn linkage(plan: &Plan, interface: &Interface) -> Linkage {
    let (graph, mut inputs) = (plan.graph(), 0..);
    let places = plan.own_slots().iter().map(|slot| match slot.kind {
        SlotKind::Variable => Place::Variable { offset: interface.offset_of(&slot.name) },
        SlotKind::Input => {
            Place::Input { position: inputs.next().unwrap_or(0), name: slot.name.to_string() }
        }
    });
    // No C string holds a NUL, so one can stand for the value.
    let words = |check: &Check| {
        let message = failed_check(plan, check, graph, &'\0').to_string();
        let (before, after) = message.split_once('\0').unwrap_or((&message, ""));
        (before.to_owned(), after.to_owned())
    };
    Linkage { places: places.collect(), checks: graph.checks.iter().map(words).collect() }
}
