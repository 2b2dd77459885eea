//! The bytes that each call of a stage reads and writes, worked out from its function.

use graphc_ir::DType;
use smallvec::{SmallVec, smallvec};

use super::FaultKind;
use crate::form::{
    Access, Body, BufferId, Call, Callee, ExprKind, Home, Indirect, Mode, Nest, Operand, Role,
    Routine, Stage, Stages,
};

/// One access of one call.
pub struct Touch {
    pub buffer: BufferId,
    pub writes: bool,
    /// Each point of the call uses the pattern's element for that point, once, and no other.
    pointwise: bool,
    pattern: Pattern,
    pub task: usize,
    /// Counted through the whole stage.
    pub run: usize,
    pub call: usize,
    /// How often the run repeats, and how many bytes the pattern moves each time.
    repeat: (usize, i128),
}

/// Elements at `start + Σ position × stride`, all in bytes.
#[derive(PartialEq, Eq)]
struct Pattern {
    start: i128,
    element: usize,
    /// `(extent, stride)`
    axes: SmallVec<[(usize, i128); 4]>,
}

impl Pattern {
    /// The first byte and one past the last, with `more` as a further axis.
    fn hull(&self, more: (usize, i128)) -> (i128, i128) {
        let (mut low, mut high) = (self.start, self.start + self.element as i128);
        for &(extent, stride) in self.axes.iter().chain([&more]) {
            let reach = stride.saturating_mul(extent as i128 - 1);
            low = low.saturating_add(reach.min(0));
            high = high.saturating_add(reach.max(0));
        }
        (low, high)
    }

    fn is_empty(&self) -> bool {
        self.element == 0 || self.axes.iter().any(|&(extent, _)| extent == 0)
    }

    /// The same bytes from the lowest on, as `(extent, stride)` with strides that ascend from 1.
    fn in_bytes(&self) -> (i128, Vec<(i128, i128)>) {
        let moving = self.axes.iter().filter(|&&(extent, stride)| extent > 1 && stride != 0);
        let mut axes: Vec<_> =
            moving.map(|&(extent, stride)| (extent as i128, stride.abs())).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let mut joined = vec![(self.element as i128, 1)];
        for (extent, stride) in axes {
            match joined.last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= extent,
                _ => joined.push((extent, stride)),
            }
        }
        (self.hull((1, 0)).0, joined)
    }

    /// Whether this has every byte of `other`. It writes each distance in `other` as positions on its
    /// own axes, and those must add up to less than each axis's extent.
    fn covers(&self, other: &Self) -> bool {
        let ((start, own), (other_start, others)) = (self.in_bytes(), other.in_bytes());
        let mut reached = vec![0; own.len()];
        let moves = others.iter().map(|&(extent, stride)| (extent - 1, stride));
        for (times, mut distance) in moves.chain([(1, other_start - start)]) {
            for (reached, &(_, stride)) in reached.iter_mut().zip(&own).rev() {
                *reached += times * (distance / stride);
                distance %= stride;
            }
        }
        start <= other_start
            && reached.iter().zip(&own).all(|(reached, (extent, _))| reached < extent)
    }
}

impl Touch {
    pub fn is_within(&self, bytes: usize) -> bool {
        let (low, high) = self.pattern.hull(self.repeat);
        self.pattern.is_empty() || 0 <= low && high <= bytes as i128
    }
}

/// Whether a stage is right with `written` and `read` at one address.
///
/// Each element is stored once, by one call. So a read is safe if its bytes all belong to a store
/// that is certain to come after it: a store at the same point of the same call, or one in a later
/// call of the same repetition of the same run.
pub fn replaces_safely(written: BufferId, read: BufferId, touches: &[Touch]) -> bool {
    touches.chunk_by(|a, b| a.run == b.run).all(|run| {
        let stores: Vec<&Touch> = run.iter().filter(|t| t.buffer == written && t.writes).collect();
        let comes_first = |load: &Touch, store: &Touch| {
            let moves_along = load.repeat == store.repeat || load.repeat.0 == 1;
            let same_point = load.pointwise && load.pattern == store.pattern;
            let earlier_call = load.call < store.call && store.pattern.covers(&load.pattern);
            moves_along && (load.call == store.call && same_point || earlier_call)
        };
        let mut loads = run.iter().filter(|touch| touch.buffer == read);
        stores.iter().all(|store| store.pointwise)
            && loads.all(|load| stores.iter().any(|store| comes_first(load, store)))
    })
}

/// In the order of the calls, and within a call the reads first. `scratch` has the bytes of working
/// memory that each nest uses.
pub fn of_stage(stage: &Stage, step: &Stages, scratch: &[usize]) -> Result<Vec<Touch>, FaultKind> {
    let mut touches = Vec::new();
    let tasks = stage.tasks.iter().enumerate();
    let runs = tasks.flat_map(|(index, task)| task.runs.iter().map(move |run| (index, run)));
    for (run_index, (task, run)) in runs.filter(|(_, run)| run.repeat > 0).enumerate() {
        for (call_index, call) in run.calls.iter().enumerate() {
            for Use { operand, writes, pointwise, element, axes } in uses(call, step, scratch)? {
                let Some(&Operand { buffer: Some(buffer), offset, stride }) =
                    call.operands.get(operand)
                else {
                    return Err(FaultKind::Malformed);
                };
                touches.push(Touch {
                    buffer,
                    writes,
                    pointwise,
                    pattern: Pattern { start: offset.into(), element, axes },
                    task,
                    run: run_index,
                    call: call_index,
                    repeat: (run.repeat, stride.into()),
                });
            }
        }
    }
    Ok(touches)
}

/// What a function does with one of its operands.
struct Use {
    operand: usize,
    writes: bool,
    pointwise: bool,
    element: usize,
    axes: SmallVec<[(usize, i128); 4]>,
}

impl Use {
    fn dense(operand: usize, writes: bool, bytes: usize) -> Self {
        Self { operand, writes, pointwise: false, element: 1, axes: smallvec![(bytes, 1)] }
    }

    fn strided(access: &Access, extents: &[usize], dtype: DType) -> Result<Self, FaultKind> {
        if access.strides.len() != extents.len() {
            return Err(FaultKind::Malformed);
        }
        let element = dtype.bytes();
        let strides = access.strides.iter().map(|&stride| stride as i128 * element as i128);
        let axes = extents.iter().copied().zip(strides).collect();
        Ok(Self { operand: access.arg, writes: false, pointwise: false, element, axes })
    }

    fn pointwise(self) -> Self {
        Self { pointwise: true, ..self }
    }

    fn indirect(mut self, indirect: &Indirect) -> Self {
        self.axes.push((indirect.extent.max(1), indirect.stride as i128 * self.element as i128));
        self
    }
}

fn uses(call: &Call, step: &Stages, scratch: &[usize]) -> Result<Vec<Use>, FaultKind> {
    match call.callee {
        Callee::Routine(Routine::Scan { body, .. }) => {
            let uses = step.bodies.get(body).and_then(scan_uses);
            uses.filter(|uses| uses.len() == call.operands.len()).ok_or(FaultKind::Malformed)
        }
        Callee::Routine(routine) => Ok(routine_uses(routine)),
        Callee::Nest(id) => {
            let nest = step.nests.get(id.index()).ok_or(FaultKind::Malformed)?;
            let mut uses = nest_uses(nest)?;
            match call.operands.get(nest.args..) {
                Some([_]) if scratch[id.index()] == 0 => {}
                Some([_]) => uses.push(Use::dense(nest.args, true, scratch[id.index()])),
                _ => return Err(FaultKind::Malformed),
            }
            Ok(uses)
        }
    }
}

/// `None` if the body writes what the scan only reads, or reads a row that it has yet to write.
fn scan_uses(Body { graph, plan, roles, rounds, has_count }: &Body) -> Option<Vec<Use>> {
    let role = |buffer: &BufferId| match plan.stages.buffers[buffer.index()].home {
        Home::Slot(slot) => roles.get(slot.index()).copied(),
        _ => None,
    };
    let written: Vec<_> = plan.stages.stages.iter().flat_map(|stage| &stage.writes).collect();
    let read = plan.stages.stages.iter().flat_map(|stage| &stage.reads);
    let mut stacked = read.filter(|buffer| role(buffer) == Some(Role::Stacked));
    if roles.len() != graph.slots.len()
        || written.iter().filter_map(|buffer| role(buffer)).any(|role| !role.writes())
        || stacked.any(|buffer| !written.contains(&buffer))
    {
        return None;
    }
    let sizes = |is_listed: fn(Role) -> bool| {
        let slots = graph.slots.iter().zip(roles).filter(move |(_, role)| is_listed(**role));
        slots.map(|(slot, role)| slot.ty.bytes() * if role.has_rows() { rounds.length } else { 1 })
    };
    let reads = sizes(Role::reads).chain(has_count.then_some(DType::I64.bytes()));
    let writes = sizes(Role::writes).chain([plan.placement.arena_bytes]);
    let all = reads.map(|bytes| (false, bytes)).chain(writes.map(|bytes| (true, bytes)));
    Some(all.enumerate().map(|(at, (writes, bytes))| Use::dense(at, writes, bytes)).collect())
}

fn routine_uses(routine: Routine) -> Vec<Use> {
    let elementwise = |bytes| {
        vec![Use::dense(0, false, bytes).pointwise(), Use::dense(1, true, bytes).pointwise()]
    };
    match routine {
        Routine::Copy { bytes } => elementwise(bytes),
        Routine::AllReduce { dtype, count } => elementwise(count * dtype.bytes()),
        Routine::Check { dtype, count, .. } => vec![Use::dense(0, false, count * dtype.bytes())],
        Routine::Argsort { dtype, rows, length, .. } => vec![
            Use::dense(0, false, rows * length * dtype.bytes()),
            Use::dense(1, true, rows * length * DType::I64.bytes()),
        ],
        Routine::Scan { .. } => unreachable!("its body says what it uses"),
        Routine::Poison { bytes } | Routine::Zero { bytes } => vec![Use::dense(0, true, bytes)],
        Routine::Guard { bytes, .. } => vec![Use::dense(0, false, bytes)],
    }
}

fn nest_uses(nest: &Nest) -> Result<Vec<Use>, FaultKind> {
    let mut uses = Vec::new();
    if let Some(product) = &nest.product {
        let extents = [&nest.extents[..], &product.depth].concat();
        uses.push(Use::strided(&product.left, &extents, product.dtype)?);
        uses.push(Use::strided(&product.right, &extents, product.dtype)?);
    }
    for expr in &nest.body {
        match &expr.kind {
            ExprKind::Load(access) => {
                uses.push(Use::strided(access, &nest.extents, expr.dtype)?.pointwise());
            }
            ExprKind::Gather(access, indirect) => {
                uses.push(Use::strided(access, &nest.extents, expr.dtype)?.indirect(indirect));
            }
            _ => {}
        }
    }
    for store in &nest.stores {
        let value = nest.body.get(store.value.index()).ok_or(FaultKind::Malformed)?;
        let plain =
            Use { writes: true, ..Use::strided(&store.access, &nest.extents, value.dtype)? };
        uses.push(match &store.mode {
            Mode::Write => plain.pointwise(),
            Mode::Reduce { .. } | Mode::Cumulative { .. } => plain,
            Mode::Scatter(indirect, _) => plain.indirect(indirect),
        });
    }
    Ok(uses)
}
