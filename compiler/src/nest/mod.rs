//! From a [`Nest`] to one sequential function of the vector IR.
//!
//! Extents and strides are constants, so every choice is made here and the code holds no test: a
//! `plan` picks the vector axis, the tile and the loop order by estimated cost, and the rest writes
//! what the plan says. A product uses plain loop nests to pack an operand and to finish a block.

mod analysis;
mod body;
mod loops;
mod normal;
mod probe;
mod product;
#[cfg(test)]
mod tests;
mod tiling;
mod writer;

pub use self::probe::Probe;
use self::writer::Writer;
use crate::Isa;
use crate::form::Nest;
use crate::vector::{Format, Function, Width};

/// A nest with fewer operations than this gains nothing from full vectors.
const HOT_OPERATIONS: usize = 256;

/// The function that computes `nest`.
pub fn lower(nest: &Nest, isa: Isa) -> Function {
    let (normal, arguments) = normal::normalise(nest);
    let mut writer = Writer::new(format(&normal, isa), &arguments);
    match normal.product {
        Some(_) => product::write(&mut writer, &normal, nest.args),
        None => loops::write(&mut writer, &normal),
    }
    writer.finish()
}

/// How much scratch memory the function needs, at an address that is a multiple of 64.
pub fn scratch_bytes(nest: &Nest, isa: Isa) -> usize {
    if nest.product.as_ref().is_none_or(|product| product.depth.is_empty()) {
        return 0;
    }
    let (normal, _) = normal::normalise(nest);
    product::scratch_bytes(&normal, format(&normal, isa))
}

/// Whether the types of a nest can share vectors. If not, all of it runs one element at a time.
pub fn vectorises(nest: &Nest) -> bool {
    analysis::lane_type(nest).is_some()
}

fn format(nest: &Nest, isa: Isa) -> Format {
    let points = nest.all_extents().into_iter().fold(1, usize::saturating_mul);
    let width = match analysis::lane_type(nest) {
        Some(float) if nest.product.is_some() || loops::has_vector_axis(nest, float) => {
            if points.saturating_mul(analysis::size(nest)) < HOT_OPERATIONS {
                Width::Narrow(float)
            } else {
                Width::Wide(float)
            }
        }
        _ => Width::Scalar,
    };
    Format::new(isa, width)
}
