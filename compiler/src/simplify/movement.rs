//! Rules for views, reshapes and assembled tensors.

use graphc_ir::graph::{Class, Op, Operands, Region, View, Walk};
use graphc_ir::types::Axes;
use graphc_ir::{Shape, TensorType, Value};

use super::Rewriter;
use super::regions::{Footprint, within};
use crate::edit::addend;
use crate::index::matching_runs;

/// The most pieces that one slice is compared with, which keeps the pass linear.
const PIECES_SEARCHED: usize = 512;
/// How many elementwise nodes a slice is pushed through in search of a piece.
const SLICE_DEPTH: usize = 4;

impl Rewriter<'_> {
    pub fn view(&mut self, source: Value, view: View, shape: &[usize]) -> Value {
        let (source, view) = self.innermost(source, view, shape);
        let node = &self[source];
        if let Op::Fill(element) = node.op {
            return self.fill(element, shape);
        }
        if *node.ty.shape == *shape
            && view == without_unit_walks(View::identity(shape.len()), shape)
        {
            return source;
        }
        let ty = TensorType::new(node.ty.dtype, shape);
        if ty.elements() * 2 <= node.ty.elements()
            && node.op.class() == Class::Elementwise
            && self.slices_to_pieces(source, &view, shape, SLICE_DEPTH) == Some(true)
        {
            // The result then need not wait for the other pieces.
            let node = node.clone();
            let operands: Operands = node
                .operands
                .iter()
                .map(|&operand| self.view(operand, view.clone(), shape))
                .collect();
            return self.elementwise(node.op, &operands, ty.dtype);
        }
        self.intern(Op::View(view.into()), &[source], ty)
    }

    /// Looks through views, and into the piece or the base that holds all that `view` reads.
    fn innermost(&self, mut source: Value, mut view: View, shape: &[usize]) -> (Value, View) {
        let mut budget = PIECES_SEARCHED;
        'descend: loop {
            view = without_unit_walks(view, shape);
            let node = &self[source];
            match &node.op {
                Op::View(inner) => view = inner.then(&view),
                Op::Assemble(regions) if regions.len() <= budget => {
                    budget -= regions.len();
                    let read = Footprint::of_view(&view, shape);
                    for (region, &piece) in regions.iter().zip(&node.operands[1..]) {
                        let written = Footprint::of_piece(region, self.graph.shape(piece));
                        // A sum that is made in place has no piece of its own to look into.
                        if written.holds(&read)
                            && addend(self.graph, node.operands[0], region, piece).is_none()
                        {
                            (source, view) = (piece, within(&view, region));
                            continue 'descend;
                        } else if !written.is_apart(&read) {
                            return (source, view);
                        }
                    }
                }
                _ => return (source, view),
            }
            source = node.operands[0];
        }
    }

    /// `None` if slicing `value` needs a computed tensor whole; else whether it finds a piece.
    fn slices_to_pieces(
        &self,
        value: Value,
        view: &View,
        shape: &[usize],
        depth: usize,
    ) -> Option<bool> {
        let node = &self[value];
        match node.op {
            Op::Fill(_) | Op::Slot(_) | Op::Literal(_) => Some(false),
            Op::Assemble(_) => {
                (self.innermost(value, view.clone(), shape).0 != value).then_some(true)
            }
            _ if node.op.class() == Class::Elementwise && depth > 0 => {
                node.operands.iter().try_fold(false, |found, &operand| {
                    Some(found | self.slices_to_pieces(operand, view, shape, depth - 1)?)
                })
            }
            _ => None,
        }
    }

    pub fn iota(&mut self, axis: usize, ty: &TensorType) -> Value {
        if ty.shape[axis] == 1 {
            return self.zeros(ty);
        }
        let line =
            self.intern(Op::Iota { axis: 0 }, &[], TensorType::new(ty.dtype, &[ty.shape[axis]]));
        let axes = (0..ty.rank()).map(|other| (other == axis).then_some(0));
        self.view(line, View::of_axes(1, axes), &ty.shape)
    }

    pub fn permute(&mut self, source: Value, order: &[usize]) -> Value {
        let shape: Shape = order.iter().map(|&axis| self[source].ty.shape[axis]).collect();
        self.view(source, View::of_axes(order.len(), order.iter().copied().map(Some)), &shape)
    }

    /// Merges the axes that it must, and splits by a view.
    pub fn reshape(&mut self, mut source: Value, shape: &[usize]) -> Value {
        if self[source].op == Op::Reshape {
            source = self[source].operands[0];
        }
        if let Some(element) = self.constant(source) {
            return self.fill(element, shape);
        }
        let from = self.shape(source);
        let runs = matching_runs(&from, shape);
        let (inner, view) = match &self[source].op {
            Op::View(view) => (self[source].operands[0], View::clone(view)),
            _ => (source, View::identity(from.len())),
        };
        let merged_shape: Shape = runs.iter().map(|run| run.extent).collect();
        let walks: Option<Axes<_>> =
            runs.iter().map(|run| merged_walk(&view, &from, &run.from)).collect();
        let merged = match walks {
            Some(walks) => self.view(inner, View { start: view.start, walks }, &merged_shape),
            None => self.intern(
                Op::Reshape,
                &[source],
                TensorType::new(self.dtype(source), &merged_shape),
            ),
        };
        let mut split = View::of_axes(runs.len(), shape.iter().map(|_| None));
        for (axis, run) in runs.iter().enumerate() {
            let mut step = 1;
            for &part in run.to.iter().rev() {
                split.walks[part] = Some(Walk { axis, step });
                step *= shape[part] as isize;
            }
        }
        self.view(merged, split, shape)
    }

    pub fn assemble(
        &mut self,
        mut base: Value,
        pieces: impl IntoIterator<Item = (Region, Value)>,
    ) -> Value {
        let ty = self[base].ty.clone();
        let background = self.constant(base);
        let shows = |&(_, piece): &(Region, Value)| {
            !self.is_empty(piece) && (background.is_none() || self.constant(piece) != background)
        };
        let (regions, mut operands): (Vec<Region>, Operands) =
            pieces.into_iter().filter(shows).unzip();
        let covered: usize = operands.iter().map(|&piece| self[piece].ty.elements()).sum();
        match *operands {
            [] => return base,
            [piece] if covered == ty.elements() => return piece,
            _ if covered == ty.elements() => base = self.zeros(&ty),
            _ => {}
        }
        operands.insert(0, base);
        self.intern(Op::Assemble(Vec::into_boxed_slice(regions)), &operands, ty)
    }
}

fn without_unit_walks(mut view: View, shape: &[usize]) -> View {
    for (walk, _) in view.walks.iter_mut().zip(shape).filter(|&(_, &extent)| extent == 1) {
        *walk = None;
    }
    view
}

/// The one walk that equals the walks of `axes` in row-major order, if there is one.
fn merged_walk(view: &View, shape: &[usize], axes: &[usize]) -> Option<Option<Walk>> {
    let continues = |pair: &[usize]| {
        let whole = |inner: Walk| Walk { step: inner.step * shape[pair[1]] as isize, ..inner };
        view.walks[pair[0]] == view.walks[pair[1]].map(whole)
    };
    axes.windows(2).all(continues).then(|| view.walks[axes[axes.len() - 1]])
}
