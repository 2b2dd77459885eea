//! From a [`Nest`] to one sequential function of the vector IR.
//!
//! Extents and strides are constants, so every choice is made here and none at run time: a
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
mod winograd;
mod writer;

pub(crate) use self::loops::scattered_rows;
pub use self::probe::Probe;
use self::writer::Writer;
use crate::Target;
use crate::form::Nest;
use crate::vector::{Format, Function, Width};

/// A nest with fewer operations than this gains nothing from full vectors.
const HOT_OPERATIONS: usize = 256;

/// The function that computes `nest`.
pub fn lower(nest: &Nest, target: &Target) -> Function {
    let (mut normal, arguments) = normal::normalise(nest);
    // A convolution's windows can only be told while each has an axis of its own.
    if let Some(plan) = winograd::Plan::new(&normal, target) {
        let mut writer = Writer::new(plan.shape.format, target.profile, &arguments);
        plan.write(&mut writer, nest.args);
        return writer.finish();
    }
    normal::coalesce(&mut normal);
    let mut writer = Writer::new(format(&normal, target), target.profile, &arguments);
    match normal.product {
        Some(_) => product::write(&mut writer, &normal, nest.args),
        None => loops::write(&mut writer, &normal),
    }
    writer.finish()
}

/// How much scratch memory the function needs, at an address that is a multiple of 64.
pub fn scratch_bytes(nest: &Nest, target: &Target) -> usize {
    if nest.product.as_ref().is_none_or(|product| product.depth.is_empty()) {
        return 0;
    }
    if let Some(plan) = winograd::Plan::new(nest, target) {
        return plan.scratch_bytes();
    }
    let (mut normal, _) = normal::normalise(nest);
    normal::coalesce(&mut normal);
    product::scratch_bytes(&normal, format(&normal, target), target.profile)
}

/// The columns of a product's weight that it reads together, as one panel.
pub(crate) fn panel_width(nest: &Nest, target: &Target) -> Option<usize> {
    match winograd::Plan::new(nest, target) {
        Some(plan) => Some(plan.block[plan.feature]),
        None => product::tile_width(nest, format(nest, target), target.profile),
    }
}

/// What the planner has to know of a convolution that is computed by Winograd's method.
pub(crate) struct Winograd {
    /// Its time, as a share of the direct product's.
    pub share: f64,
    /// The extent of a tile along each of [`Nest::all_extents`]. A cut should not go through one.
    pub tile: graphc_ir::types::Axes<usize>,
}

pub(crate) fn winograd(nest: &Nest, target: &Target) -> Option<Winograd> {
    winograd::Plan::new(nest, target).map(|plan| Winograd { share: plan.share, tile: plan.tile })
}

/// Whether the types of a nest can share vectors. If not, all of it runs one element at a time.
pub fn vectorises(nest: &Nest) -> bool {
    analysis::lane_type(nest).is_some()
}

fn format(nest: &Nest, target: &Target) -> Format {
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
    Format::new(target, width)
}
