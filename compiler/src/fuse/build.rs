//! Writes each group out as a loop nest over buffers.

use std::sync::Arc;

use cranelift::codegen::entity::SecondaryMap;
use graphc_ir::graph::{Einsum, Loop, Op, Reduction, View};
use graphc_ir::types::Axes;
use graphc_ir::{DType, Graph, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::group::{Group, How, Kind, Mapped, Sink};
use super::layout::Layouts;
use crate::form::{
    Access, Arg, Buffer, BufferId, ExprId, ExprKind, Home, Indirect, Kernel, Kernels, Mode, Nest,
    Product, Routine, Store, Work,
};
use crate::index::Strided;

pub fn kernels(graph: &Graph, layouts: &Layouts, groups: Vec<Group>) -> Kernels {
    let mut memory =
        Memory { graph, layouts, buffers: Vec::new(), buffer_of: vec![None; graph.len()] };
    let outputs = graph.outputs.iter().map(|&(_, value)| memory.locate(value).0).collect();
    let updates =
        graph.updates.iter().map(|&(slot, value)| (slot, memory.locate(value).0)).collect();
    // Last to first, so that a group knows which of its values are loaded.
    let mut nests = FxHashSet::default();
    let mut kernels: Vec<Kernel> = groups
        .into_iter()
        .rev()
        .filter_map(|group| kernel(&mut memory, &group, &mut nests))
        .collect();
    kernels.reverse();
    without_needless_copies(Kernels { buffers: memory.buffers, kernels, outputs, updates })
}

/// A base that nothing else reads is made right where its pieces are then added to it.
fn without_needless_copies(mut step: Kernels) -> Kernels {
    let mut reads = SecondaryMap::<BufferId, u32>::new();
    let results = step.outputs.iter().copied().chain(step.updates.iter().map(|&(_, new)| new));
    step.kernels.iter().flat_map(Kernel::reads).chain(results).for_each(|read| reads[read] += 1);
    let mut renamed = SecondaryMap::<BufferId, Option<BufferId>>::new();
    step.kernels.reverse();
    step.kernels.retain_mut(|kernel| {
        for arg in &mut kernel.args {
            let new = arg.address().and_then(|address| renamed[address.buffer]);
            *arg = new.map_or(*arg, |new| arg.with_buffer(new));
        }
        match (&kernel.work, &kernel.args[..]) {
            (Work::Routine(Routine::Copy { .. }), [Arg::Read { buffer: base, .. }, whole])
                if reads[*base] == 1 && step.buffers[base.index()].home == Home::Arena =>
            {
                renamed[*base] = whole.address().map(|address| address.buffer);
                false
            }
            _ => true,
        }
    });
    step.kernels.reverse();
    step
}

/// Gives a value a buffer when it is first asked for.
struct Memory<'a> {
    graph: &'a Graph,
    layouts: &'a Layouts,
    buffers: Vec<Buffer>,
    buffer_of: Vec<Option<BufferId>>,
}

impl Memory<'_> {
    fn locate(&mut self, value: Value) -> (BufferId, Strided) {
        let (value, place) = self.layouts.locate(self.graph, value);
        let buffer = self.buffer_of[value.index()].get_or_insert_with(|| {
            let home = match &self.graph[value].op {
                &Op::Slot(slot) => Home::Slot(slot),
                Op::Literal(data) => Home::Constant(data.clone()),
                _ => Home::Arena,
            };
            self.buffers
                .push(Buffer { home, ..Buffer::temporary(self.graph[value].ty.bytes(), value) });
            BufferId::new(self.buffers.len() - 1)
        });
        (*buffer, place)
    }

    fn is_read(&self, value: Value) -> bool {
        self.buffer_of[value.index()].is_some()
    }
}

/// Equal kernels share their nest, through `nests`.
fn kernel(memory: &mut Memory, group: &Group, nests: &mut FxHashSet<Arc<Nest>>) -> Option<Kernel> {
    let is_check = matches!(group.kind, Kind::Routine(Routine::Check { .. }));
    if !is_check && !group.written().any(|value| memory.is_read(value)) {
        return None;
    }
    if let Kind::Routine(routine) = group.kind {
        if let Some(Loop::Call(call)) = memory.graph.loop_op(group.value) {
            let args = scan_args(memory, group, &call.written);
            return Some(Kernel { work: Work::Routine(routine), args, value: group.value });
        }
        let mut args = vec![Arg::Read { buffer: memory.locate(group.loads[0].0).0, offset: 0 }];
        args.extend(
            group.written().map(|value| Arg::Write { buffer: memory.locate(value).0, offset: 0 }),
        );
        return Some(Kernel { work: Work::Routine(routine), args, value: group.value });
    }
    let stored: Vec<&Mapped> = group.owned.iter().filter(|own| memory.is_read(own.value)).collect();
    let sinks: Vec<&Sink> =
        group.sinks.iter().filter(|sink| memory.is_read(sink.target.value)).collect();
    let mut builder = NestBuilder {
        graph: memory.graph,
        memory,
        computed: group.computed.iter().collect(),
        known: FxHashMap::default(),
        nest: Nest::over(&group.extents),
        args: Vec::new(),
        product: None,
    };
    for own in stored {
        builder.store(&Sink { source: own.clone(), target: own.clone(), how: How::Write });
    }
    sinks.into_iter().for_each(|sink| builder.store(sink));
    let NestBuilder { mut nest, args, product, .. } = builder;
    if let Some((_, order)) = &product {
        nest = nest.with_axes(order);
    }
    let value = product.map_or(group.value, |(value, _)| value);
    let nest = nests.get(&nest).cloned().unwrap_or_else(|| Arc::new(nest));
    nests.insert(nest.clone());
    Some(Kernel { work: Work::Nest(nest), args, value })
}

/// A result that nothing reads gets a buffer all the same, as the body's arena does.
fn scan_args(memory: &mut Memory, group: &Group, written: &[usize]) -> Vec<Arg> {
    let graph = memory.graph;
    let mut args: Vec<Arg> = (graph[group.value].operands.iter())
        .map(|&operand| Arg::Read { buffer: memory.locate(operand).0, offset: 0 })
        .collect();
    for (index, &bytes) in written.iter().enumerate() {
        let is_this = |value: &Value| graph.loop_op(*value) == Some(&Loop::Result(index));
        let buffer = match group.written().find(is_this) {
            Some(result) => memory.locate(result).0,
            None => {
                memory.buffers.push(Buffer::temporary(bytes, group.value));
                BufferId::new(memory.buffers.len() - 1)
            }
        };
        args.push(Arg::Write { buffer, offset: 0 });
    }
    args
}

struct NestBuilder<'a, 'm> {
    graph: &'a Graph,
    memory: &'a mut Memory<'m>,
    computed: FxHashSet<&'a Mapped>,
    known: FxHashMap<Mapped, ExprId>,
    nest: Nest,
    args: Vec<Arg>,
    /// The product's node, and the order of axes that suits it.
    product: Option<(Value, Axes<usize>)>,
}

/// What an access does to its buffer.
type Use = fn(BufferId, usize) -> Arg;
const READ: Use = |buffer, offset| Arg::Read { buffer, offset };
const WRITE: Use = |buffer, offset| Arg::Write { buffer, offset };
const AMEND: Use = |buffer, offset| Arg::Amend { buffer, offset };

impl NestBuilder<'_, '_> {
    fn store(&mut self, Sink { source, target, how }: &Sink) {
        let value = self.expr(source.clone());
        let (buffer, mut place) = self.memory.locate(target.value);
        let (usage, mode) = match how {
            How::Write => (WRITE, Mode::Write),
            How::Replace => (AMEND, Mode::Write),
            How::Add => (AMEND, Mode::Reduce { kind: Reduction::Sum, resume: true }),
            &How::Reduce(kind) => (WRITE, Mode::Reduce { kind, resume: false }),
            &How::Cumulative(kind, axis) => (WRITE, Mode::Cumulative { kind, axis }),
            How::Scatter { index, axis, combine } => (
                AMEND,
                Mode::Scatter(
                    self.indirect(index.clone(), target.value, &mut place, *axis),
                    *combine,
                ),
            ),
        };
        let access =
            self.access(usage, buffer, place.through(&target.map), self.graph.dtype(target.value));
        self.nest.stores.push(Store { value, access, mode });
    }

    /// Takes `axis` out of `place`, to be moved along by `index` instead.
    fn indirect(
        &mut self,
        index: Mapped,
        tensor: Value,
        place: &mut Strided,
        axis: usize,
    ) -> Indirect {
        let stride = std::mem::take(&mut place.strides[axis]);
        Indirect { index: self.expr(index), stride, extent: self.graph.shape(tensor)[axis] }
    }

    fn access(&mut self, usage: Use, buffer: BufferId, place: Strided, dtype: DType) -> Access {
        self.args.push(usage(buffer, place.offset * dtype.bytes()));
        self.nest.new_access(place.strides)
    }

    fn position(&mut self, place: Strided) -> Access {
        self.args.push(Arg::Integer(place.offset as i64));
        self.nest.new_access(place.strides)
    }

    fn expr(&mut self, mut mapped: Mapped) -> ExprId {
        while let Op::View(view) = &self.graph[mapped.value].op {
            mapped = Mapped {
                value: self.graph[mapped.value].operands[0],
                map: view.then(&mapped.map).into(),
            };
        }
        if let Some(&known) = self.known.get(&mapped) {
            return known;
        }
        let node = &self.graph[mapped.value];
        let kind = if !self.computed.contains(&mapped) {
            let (buffer, place) = self.memory.locate(mapped.value);
            ExprKind::Load(self.access(READ, buffer, place.through(&mapped.map), node.ty.dtype))
        } else if node.op == Op::Copy {
            return self.expr(Mapped { value: node.operands[0], map: mapped.map });
        } else {
            self.compute(&mapped)
        };
        let id = self.nest.push(node.ty.dtype, kind);
        self.known.insert(mapped, id);
        id
    }

    fn compute(&mut self, Mapped { value, map }: &Mapped) -> ExprKind {
        let node = &self.graph[*value];
        let mapped = |index: usize| Mapped { value: node.operands[index], map: map.clone() };
        let mut operand = |index: usize| self.expr(mapped(index));
        match &node.op {
            &Op::Fill(element) => ExprKind::Const(element),
            &Op::Unary(op) => ExprKind::Unary(op, operand(0)),
            &Op::Binary(op) => ExprKind::Binary(op, operand(0), operand(1)),
            &Op::Compare(op) => ExprKind::Compare(op, operand(0), operand(1)),
            Op::Select => ExprKind::Select(operand(0), operand(1), operand(2)),
            Op::MulAdd => ExprKind::MulAdd(operand(0), operand(1), operand(2)),
            Op::Cast => ExprKind::Cast(operand(0)),
            &Op::Iota { axis } => {
                let strides = (0..node.ty.rank()).map(|other| isize::from(other == axis)).collect();
                ExprKind::Position(self.position(Strided { offset: 0, strides }.through(map)))
            }
            &Op::Random { stream } => {
                let (buffer, place) = self.memory.locate(node.operands[0]);
                let everywhere = View::of_axes(0, map.walks.iter().map(|_| None));
                let kind = ExprKind::Load(self.access(
                    READ,
                    buffer,
                    place.through(&everywhere),
                    DType::I64,
                ));
                let key = self.nest.push(DType::I64, kind);
                let counter = self.position(Strided::row_major(&node.ty.shape).through(map));
                ExprKind::Random { key, stream, counter }
            }
            &Op::Gather { axis } => {
                let (buffer, mut place) = self.memory.locate(node.operands[0]);
                let indirect = self.indirect(mapped(1), node.operands[0], &mut place, axis);
                ExprKind::Gather(
                    self.access(READ, buffer, place.through(map), node.ty.dtype),
                    indirect,
                )
            }
            Op::Einsum(labels) => {
                self.nest.product = Some(self.product(*value, labels, map));
                self.product =
                    Some((*value, Strided::row_major(&node.ty.shape).through(map).order()));
                ExprKind::Product
            }
            op => unreachable!("{op:?} is not computed point by point"),
        }
    }

    fn product(&mut self, value: Value, labels: &Einsum, map: &View) -> Product {
        let node = &self.graph[value];
        let left_axes = labels.left.iter().zip(self.graph.shape(node.operands[0]));
        let (summed, depth): (Axes<u8>, Axes<usize>) = left_axes
            .filter(|&(label, &extent)| extent > 1 && !labels.result.contains(label))
            .map(|(&l, &e)| (l, e))
            .unzip();
        let [left, right] = [(0, &labels.left), (1, &labels.right)].map(|(side, own)| {
            let (buffer, place) = self.memory.locate(node.operands[side]);
            let stride = |label: &u8| {
                own.iter().position(|other| other == label).map_or(0, |axis| place.strides[axis])
            };
            let free = Strided {
                offset: place.offset,
                strides: labels.result.iter().map(stride).collect(),
            };
            let mut whole = free.through(map);
            whole.strides.extend(summed.iter().map(stride));
            self.access(READ, buffer, whole, node.ty.dtype)
        });
        Product { dtype: node.ty.dtype, depth, left, right }
    }
}
