//! Packs a weight once for the many runs that do not change it: a scan's rounds, or inference.
//!
//! A product reads its weight a panel of columns at a time, and would otherwise copy each panel
//! into that order on every run. Here its columns become two axes, and its weight a slot of its own:
//!
//! ```text
//! y[m, n] = x[m, k] w[n, k]    =>    y[m, p, c] = x[m, k] packed[p, k, c]    where n = 64 p + c
//! ```

use std::sync::Arc;

use graphc_ir::graph::{Op, OriginId, Slot, SlotId, SlotKind, View, Walk};
use graphc_ir::types::Axes;
use graphc_ir::{Graph, Shape, TensorType, Value};

use crate::form::{Arg, Buffer, BufferId, Home, Kernels, Nest, Work};
use crate::index::Strided;
use crate::vector::{Format, Width};
use crate::{Target, nest};

/// With more rows, a product's own packing is a small part of its time, and is not worth the memory.
/// With fewer, it reads the weight as it lies.
pub const ROWS: std::ops::RangeInclusive<usize> = 4..=1024;

/// What a slot that has been added holds: these elements of another, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    pub source: SlotId,
    shape: Shape,
    place: Strided,
}

impl Packed {
    /// Adds the nodes that make it from `weight`, which is what its source holds.
    pub fn make(&self, graph: &mut Graph, weight: Value, origin: OriginId) -> Value {
        let dtype = graph.dtype(weight);
        let walks = self.place.strides.iter().map(|&step| Some(Walk { axis: 0, step }));
        let view = View { start: [self.place.offset][..].into(), walks: walks.collect() };
        let steps = [
            (Op::Reshape, TensorType::new(dtype, &[graph[weight].ty.elements()])),
            (Op::View(view.into()), TensorType::new(dtype, &self.shape)),
        ];
        steps.into_iter().fold(weight, |x, (op, ty)| graph.add(op, &[x], &ty, origin))
    }

    /// The step that writes it to the slot `copy` of `graph`.
    pub fn packer(&self, graph: &Graph, copy: &Slot) -> Graph {
        let (mut packer, origin) = (Graph::default(), OriginId::new(0));
        let source = Slot { kind: SlotKind::Input, ..graph.slots[self.source.index()].clone() };
        (packer.origins, packer.slots) = (graph.origins[..1].into(), vec![source, copy.clone()]);
        let weight = packer.apply(Op::Slot(SlotId::new(0)), &[], origin);
        let value = self.make(&mut packer, weight, origin);
        packer.updates.push((SlotId::new(1), value));
        packer
    }
}

/// `is_steady` says which slots keep their value from run to run. The new slots come last.
pub fn pack(
    graph: &mut Graph,
    step: &mut Kernels,
    is_steady: &[bool],
    target: &Target,
) -> Vec<Packed> {
    let (mut all, mut buffers) = (Vec::new(), Vec::new());
    for kernel in &mut step.kernels {
        let Work::Nest(nest) = &mut kernel.work else { continue };
        let is_weight = |arg: usize| match kernel.args[arg] {
            Arg::Read { buffer, .. } => {
                matches!(step.buffers[buffer.index()].home, Home::Slot(slot) if is_steady[slot.index()])
            }
            _ => false,
        };
        let Some((mut split, arg, axes)) = in_panels(nest, is_weight, target) else { continue };
        let Arg::Read { buffer, offset } = kernel.args[arg] else { continue };
        let Buffer { home: Home::Slot(source), bytes, value, .. } = step.buffers[buffer.index()]
        else {
            continue;
        };
        let (extents, dtype) = (split.all_extents(), graph.slots[source.index()].ty.dtype);
        let weight = split.accesses_mut().find(|access| access.arg == arg).expect("its operand");
        let shape: Shape = axes.iter().map(|&axis| extents[axis]).collect();
        let strides = axes.iter().map(|&axis| weight.strides[axis]).collect();
        let place = Strided { offset: offset / dtype.bytes(), strides };
        let ty = TensorType::new(dtype, &shape);
        let is_in_order = place.strides == Strided::row_major(&shape).strides
            || (place.strides.last() == Some(&1) && ty.bytes() <= target.profile.first_bytes);
        if is_in_order || ty.bytes() > bytes {
            continue;
        }
        weight.strides = Strided::dense(&extents, axes.into_iter()).strides;
        let packed = Packed { source, shape, place };
        let known = all.iter().position(|other| *other == packed).unwrap_or_else(|| {
            let home = Home::Slot(SlotId::new(graph.slots.len()));
            step.buffers.push(Buffer { home, ..Buffer::temporary(ty.bytes(), value) });
            let name = format!("{}, packed", graph.slots[source.index()].name).into();
            graph.slots.push(Slot { name, ty, kind: SlotKind::Variable });
            buffers.push(BufferId::new(step.buffers.len() - 1));
            all.push(packed);
            all.len() - 1
        });
        (kernel.args[arg], *nest) =
            (Arg::Read { buffer: buffers[known], offset: 0 }, Arc::new(split));
    }
    all
}

/// The nest with its columns in panels, the argument that is its weight, and that one's axes in the
/// order that they are read.
fn in_panels(
    nest: &Nest,
    is_weight: impl Fn(usize) -> bool,
    target: &Target,
) -> Option<(Nest, usize, Axes<usize>)> {
    let (product, across) = (nest.product.as_ref()?, nest.extents.len().checked_sub(1)?);
    let weight = match [&product.left, &product.right].map(|side| (side, side.strides[across])) {
        [(_, 0), (weight, _)] | [(weight, _), (_, 0)] => weight,
        _ => return None,
    };
    is_weight(weight.arg).then_some(())?;
    let rows = (0..across).filter(|&axis| weight.strides[axis] == 0).map(|axis| nest.extents[axis]);
    let format = Format::new(target, Width::Wide(product.dtype.into()));
    let (columns, widest) = (nest.extents[across], format.registers() / 8 * format.lanes());
    if !ROWS.contains(&rows.product())
        || columns < format.lanes() / 2
        || weight.strides[across] == 0
    {
        return None;
    }
    let mut split = nest.clone();
    let widest = nest::panel_width(nest, target)?.min(widest);
    let mut widths = (widest / 2..=widest).rev().step_by(format.lanes());
    if let Some(width) = widths.find(|&width| width < columns && columns.is_multiple_of(width)) {
        split.extents[across] = width;
        split.extents.insert(across, columns / width);
        for access in split.accesses_mut() {
            access.strides.insert(across, access.strides[across] * width as isize);
        }
    }
    let (arg, last) = (weight.arg, split.extents.len() - 1);
    let strides = split.accesses_mut().find(|access| access.arg == arg)?.strides.clone();
    let others = (0..strides.len()).filter(|&axis| axis != last && strides[axis] != 0);
    Some((split, arg, others.chain([last]).collect()))
}
