//! Writes machine code to an object file.

use std::mem::offset_of;

use cranelift_module::{DataDescription, DataId, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use graphc_runtime::ALIGNMENT;
use graphc_runtime::standalone::c;
use graphc_runtime::standalone::description::{Description, Place, StepDescription};

use super::{CODE_ALIGNMENT, Error, Image, append, clif};
use crate::Target;

/// How a step meets the program that it is linked to.
#[derive(Debug)]
pub struct Linkage {
    /// One for each slot.
    pub places: Vec<Place>,
    /// For each check, the words before and after the value that fails it.
    pub checks: Vec<(String, String)>,
}

/// An object file for this system, whose one public symbol, `NAME_image`, is a [`c::Image`].
/// Every step was compiled for `target`.
pub fn object(name: &str, target: Target, steps: Vec<(Image, Linkage)>) -> Result<Vec<u8>, Error> {
    let (mut code, mut constants) = (Vec::new(), Vec::new());
    let describe = |(image, Linkage { places, checks }): (Image, Linkage)| {
        let start = constants.len().next_multiple_of(ALIGNMENT);
        constants.resize(start, 0);
        constants.extend_from_slice(image.constants.bytes());
        let entries = append(&mut code, &image.functions);
        StepDescription { tables: image.tables, entries, constants: start, places, checks }
    };
    let steps = steps.into_iter().map(describe).collect();
    let description =
        Description { instructions: target.isa, threads: target.threads, steps }.to_bytes();

    let builder =
        ObjectBuilder::new(clif::backend(target.isa, true)?, name, default_libcall_names());
    let mut module = ObjectModule::new(builder.map_err(Error::backend)?);
    define_image(&mut module, name, &code, constants, description)?;
    module.finish().emit().map_err(Error::backend)
}

fn define_image(
    module: &mut ObjectModule,
    name: &str,
    code: &[u8],
    constants: Vec<u8>,
    description: Vec<u8>,
) -> Result<(), Error> {
    use cranelift_module::Linkage::{Export, Local};

    let mut fields = vec![0; size_of::<c::Image>()];
    fields[offset_of!(c::Image, description_bytes)..][..size_of::<usize>()]
        .copy_from_slice(&description.len().to_ne_bytes());
    let mut image = data(fields);

    let signature = clif::signature(module.isa());
    let kernels = module.declare_function(&format!("{name}_kernels"), Local, &signature);
    let kernels = kernels.map_err(Error::backend)?;
    module
        .define_function_bytes(kernels, CODE_ALIGNMENT as u64, code, &[])
        .map_err(Error::backend)?;
    let kernels = module.declare_func_in_data(kernels, &mut image);
    image.write_function_addr(offset_of!(c::Image, code) as u32, kernels);

    for (part, field, bytes) in [
        ("constants", offset_of!(c::Image, constants), constants),
        ("description", offset_of!(c::Image, description), description),
    ] {
        let id = define(module, &format!("{name}_{part}"), Local, &data(bytes))?;
        let address = module.declare_data_in_data(id, &mut image);
        image.write_data_addr(field as u32, address, 0);
    }
    define(module, &format!("{name}_image"), Export, &image).map(drop)
}

fn data(bytes: Vec<u8>) -> DataDescription {
    let mut data = DataDescription::new();
    data.define(bytes.into());
    data.set_align(ALIGNMENT as u64);
    data
}

fn define(
    module: &mut ObjectModule,
    symbol: &str,
    linkage: cranelift_module::Linkage,
    data: &DataDescription,
) -> Result<DataId, Error> {
    let id = module.declare_data(symbol, linkage, false, false).map_err(Error::backend)?;
    module.define_data(id, data).map_err(Error::backend)?;
    Ok(id)
}
