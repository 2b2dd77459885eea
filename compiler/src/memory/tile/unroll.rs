//! Writes out the kernels of every tile.

use std::ops::Range;

use graphc_ir::DType;
use rustc_hash::FxHashMap;

use super::region::{Part, Region, in_every_tile};
use super::survey::Survey;
use crate::cut::{Cut, Cuttable, Move};
use crate::form::{Arg, Buffer, BufferId, ExprKind, Home, Kernel, Kernels, Mode, Nest, Store};
use crate::partial;

/// Each region comes with the units in one of its tiles.
pub fn unroll(survey: &Survey, regions: &[(Region, usize)]) -> Kernels {
    let Kernels { buffers, kernels, outputs, .. } = survey.step;
    let mut step =
        Kernels { buffers: buffers.clone(), outputs: outputs.clone(), ..Kernels::default() };
    let mut done = 0;
    for (region, size) in regions {
        step.kernels.extend_from_slice(&kernels[done..region.window.start]);
        done = region.window.end;
        let parts = || region.window.clone().zip(&region.parts);
        let hoisted = parts().filter(|(_, part)| **part == Part::Hoisted);
        step.kernels.extend(hoisted.map(|(index, _)| kernels[index].clone()));
        let mut writer = TileWriter {
            survey,
            region,
            step: &mut step,
            units: 0..0,
            own: FxHashMap::default(),
            stand_ins: FxHashMap::default(),
            sums: FxHashMap::default(),
        };
        for first in (0..region.units).step_by(*size) {
            writer.units = first..region.units.min(first + size);
            writer.own.clear();
            for (index, part) in parts() {
                match *part {
                    Part::Tiled(cut) => writer.add(index, cut),
                    Part::Stays if writer.is_last() => {
                        writer.step.kernels.push(kernels[index].clone())
                    }
                    _ => {}
                }
            }
        }
    }
    step.kernels.extend_from_slice(&kernels[done..]);
    step
}

struct TileWriter<'a> {
    survey: &'a Survey<'a>,
    region: &'a Region,
    step: &'a mut Kernels,
    /// The tile that is being written, and its own buffer for each that is passed on.
    units: Range<usize>,
    own: FxHashMap<BufferId, BufferId>,
    /// Where a variable's new value waits for the last tile.
    stand_ins: FxHashMap<BufferId, BufferId>,
    /// For each product that sums over the rows, the sums of the tiles so far.
    sums: FxHashMap<usize, BufferId>,
}

impl TileWriter<'_> {
    fn is_last(&self) -> bool {
        self.units.end == self.region.units
    }

    fn add(&mut self, index: usize, cut: usize) {
        let (survey, region) = (self.survey, self.region);
        let (whole, cut) = (survey.kernel(index), &survey.kernel(index).cuts[cut]);
        let (mut nest, mut args) = self.restricted(whole, cut);
        if whole.has_product() && cut.partial_bytes.is_some() {
            // Each tile's sums are a buffer of their own, which can take the place of the last's.
            let earlier = self.sums.remove(&index);
            if let Some(bytes) = cut.partial_bytes.filter(|_| !self.is_last()) {
                let sums = self.step.add_buffer(Buffer::temporary(bytes, whole.kernel.value));
                self.sums.insert(index, sums);
                (nest, args) = partial::bare_product(&nest, &args, sums);
            }
            if let Some(buffer) = earlier {
                nest = partial::with_addends(nest, whole.touches[0].dtype, 1);
                args.push(Arg::Read { buffer, offset: 0 });
            }
        } else if cut.partial_bytes.is_some() && self.units.start > 0 {
            for store in &mut nest.stores {
                if let Mode::Reduce { resume, .. } = &mut store.mode {
                    *resume = true;
                    args[store.access.arg] = args[store.access.arg].amending();
                }
            }
        }
        self.step.kernels.push(Kernel::of_nest(nest, args, whole.kernel.value));

        let mut written: Vec<_> = in_every_tile(whole, cut).filter(|(t, _)| t.writes).collect();
        written.sort_by_key(|(touch, _)| touch.buffer);
        written.dedup_by_key(|(touch, _)| touch.buffer);
        for (touch, _) in written {
            let escapes = region.passed.get(&touch.buffer).is_some_and(|passed| passed.escapes);
            if escapes && survey.uses[touch.buffer].makers().max() == Some(index) {
                self.copy_out(touch.buffer, touch.dtype);
            }
            if let Some(&stand_in) = self.stand_ins.get(&touch.buffer).filter(|_| self.is_last()) {
                self.step.add_copy(stand_in, touch.buffer);
            }
        }
    }

    /// The kernel over this tile's rows, on this tile's buffers.
    fn restricted(&mut self, whole: &Cuttable, cut: &Cut) -> (Nest, Vec<Arg>) {
        let (region, per_unit) = (self.region, cut.extent / self.region.units);
        let mut args = whole.kernel.args.clone();
        let mut shortened = Vec::new();
        for (touch, step) in in_every_tile(whole, cut) {
            let old = &self.survey.step.buffers[touch.buffer.index()];
            let (known, bytes) = if region.passed.contains_key(&touch.buffer) {
                debug_assert!(matches!(step, Move::Rows(_)));
                (&mut self.own, old.bytes / region.units * self.units.len())
            } else if touch.writes && old.home != Home::Arena {
                (&mut self.stand_ins, old.bytes)
            } else {
                continue;
            };
            let new = || self.step.add_buffer(Buffer { bytes, home: Home::Arena, ..old.clone() });
            let buffer = *known.entry(touch.buffer).or_insert_with(new);
            shortened.extend(region.passed.contains_key(&touch.buffer).then_some(buffer));
            args[touch.arg] = args[touch.arg].with_buffer(buffer);
        }
        let rows = self.units.start * per_unit..self.units.end * per_unit;
        let held = |buffer| shortened.contains(&buffer).then_some(rows.len());
        let nest = whole.kernel.nest().expect("only a nest has cuts");
        let (nest, places) = cut.restrict(nest, &args, rows.clone(), held);
        (nest, args.iter().zip(places).map(|(arg, (offset, _))| arg.with_offset(offset)).collect())
    }

    /// Copies this tile's rows of a buffer into the whole of it.
    fn copy_out(&mut self, whole: BufferId, dtype: DType) {
        let Buffer { bytes, value, .. } = self.step.buffers[whole.index()];
        let period = self.region.passed[&whole].period;
        let unit = period / self.region.units;
        let extents = [bytes / period, unit * self.units.len() / dtype.bytes()];
        let mut nest = Nest::over(&extents);
        let [from, access] = [extents[1], period / dtype.bytes()]
            .map(|stride| nest.new_access([stride as isize, 1][..].into()));
        let loaded = nest.push(dtype, ExprKind::Load(from));
        nest.stores.push(Store { value: loaded, access, mode: Mode::Write });
        let long_axes: Vec<usize> = (0..2).filter(|&axis| extents[axis] > 1).collect();
        let args = vec![
            Arg::Read { buffer: self.own[&whole], offset: 0 },
            Arg::Write { buffer: whole, offset: unit * self.units.start },
        ];
        self.step.kernels.push(Kernel::of_nest(nest.with_axes(&long_axes), args, value));
    }
}
