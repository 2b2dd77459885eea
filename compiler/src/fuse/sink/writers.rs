//! The groups that write a value which is not computed point by point: a reduction, a scatter, a
//! routine's result, or a tensor that is assembled from pieces.

use graphc_ir::graph::{Loop, Op, Planned, Region, View, Walk};
use graphc_ir::{Shape, Value};

use super::{Demand, Sinker, Tier, position};
use crate::edit::{addend, viewed};
use crate::form::Routine;
use crate::fuse::group::{Group, How, Kind, Map, Mapped, Sink};
use crate::fuse::lanes::Lanes;
use crate::index::margins;

impl Sinker<'_> {
    pub(super) fn add_routine(
        &mut self,
        position: usize,
        value: Value,
        routine: Routine,
        operand: Value,
    ) {
        let group = self.push(Group::new(position, value, Shape::new(), Kind::Routine(routine)));
        self.demand(operand, Demand { group, map: None, epoch: self.epochs[value.index()] });
    }

    /// Has a scan's group write one more of its results. They all follow the scan's node.
    pub(super) fn add_to_scan(&mut self, result: Value) {
        let (graph, scan) = (self.graph, self.graph[result].operands[0]);
        if self.groups.last().is_none_or(|group| group.value != scan) {
            let Some(Loop::Call(call)) = graph.loop_op(scan) else {
                unreachable!("`loops` leaves only calls and their results")
            };
            let Planned { body, length, flops, nanoseconds, .. } = **call;
            let kind = Kind::Routine(Routine::Scan { body, length, flops, nanoseconds });
            let group = self.push(Group::new(position(scan, Tier::Node), scan, Shape::new(), kind));
            for &operand in &graph[scan].operands {
                self.demand(operand, Demand { group, map: None, epoch: self.epochs[scan.index()] });
            }
        }
        let (group, map) =
            (self.groups.len() - 1, self.shared(View::identity(graph[result].ty.rank())));
        self.groups[group].owned.push(Mapped { value: result, map });
    }

    fn add_sink(&mut self, group: usize, kind: Kind, source: Mapped, target: Mapped, how: How) {
        let epoch = self.epochs[target.value.index()];
        self.demand(source.value, Demand { group, map: Some(source.map.clone()), epoch });
        let group = &mut self.groups[group];
        group.kind = kind;
        group.lanes = Lanes::of_type(self.graph.dtype(source.value));
        group.sinks.reserve_exact(1);
        group.sinks.push(Sink { source, target, how });
    }

    pub(super) fn add_writers(&mut self, value: Value) {
        let graph = self.graph;
        let (node, at) = (&graph[value], position(value, Tier::Node));
        let operand = node.operands[0];
        let (dtype, count) = (graph.dtype(operand), node.ty.elements());
        match &node.op {
            Op::Reduce { kind, axes } => {
                let (group, map) = self.open(at, value, graph.shape(operand), operand);
                let mut kept = 0..;
                let to_result = (0..map.start.len())
                    .map(|axis| (!axes.contains(&axis)).then(|| kept.next()).flatten());
                let target = self.shared(View::of_axes(node.ty.rank(), to_result).then(&map));
                let reduces = Kind::Reduces(target.walks.iter().map(Option::is_none).collect());
                let (source, target) =
                    (Mapped { value: operand, map }, Mapped { value, map: target });
                self.add_sink(group, reduces, source, target, How::Reduce(*kind));
            }
            &Op::Cumulative { kind, axis } => {
                let (group, map) = self.open(at, value, &node.ty.shape, value);
                let along = map.walks.iter().position(|&walk| walk == Some(Walk { axis, step: 1 }));
                let how = How::Cumulative(
                    kind,
                    along.expect("simplify removes a running sum of one element"),
                );
                self.add_sink(
                    group,
                    Kind::Alone,
                    Mapped { value: operand, map: map.clone() },
                    Mapped { value, map },
                    how,
                );
            }
            &Op::Scatter { axis, combine } => {
                self.add_base(position(value, Tier::Node), value);
                let (index, updates) = (node.operands[1], node.operands[2]);
                let (group, map) =
                    self.open(position(value, Tier::Piece), value, graph.shape(updates), updates);
                let epoch = self.epochs[value.index()];
                self.demand(index, Demand { group, map: Some(map.clone()), epoch });
                let how = How::Scatter {
                    index: Mapped { value: index, map: map.clone() },
                    axis,
                    combine,
                };
                self.add_sink(
                    group,
                    Kind::Alone,
                    Mapped { value: updates, map: map.clone() },
                    Mapped { value, map },
                    how,
                );
            }
            &Op::Argsort { axis, descending } => {
                let length = node.ty.shape[axis];
                self.add_routine(
                    at,
                    value,
                    Routine::Argsort { dtype, rows: count / length, length, descending },
                    operand,
                );
            }
            Op::AllReduce => {
                self.add_routine(at, value, Routine::AllReduce { dtype, count }, operand)
            }
            Op::Assemble(regions) => self.add_pieces(value, regions),
            op => unreachable!("{op:?} does not survive simplify"),
        }
    }

    /// Starts `value` as its first operand.
    fn add_base(&mut self, at: usize, value: Value) {
        let (graph, base) = (self.graph, self.graph[value].operands[0]);
        let (owner, place) = self.layouts.locate(graph, base);
        if owner == base && !self.is_fill(base) && place == self.layouts.locate(graph, value).1 {
            // Unlike a kernel, this costs nothing when the two share their memory.
            return self.add_routine(
                at,
                value,
                Routine::Copy { bytes: graph[value].ty.bytes() },
                base,
            );
        }
        let (group, map) = self.open(at, value, graph.shape(value), value);
        self.add_sink(
            group,
            Kind::Alone,
            Mapped { value: base, map: map.clone() },
            Mapped { value, map },
            How::Write,
        );
    }

    fn add_pieces(&mut self, value: Value, regions: &[Region]) {
        let graph = self.graph;
        let (node, base) = (&graph[value], graph[value].operands[0]);
        let pieces = || regions.iter().zip(node.operands[1..].iter().copied());
        let covered: usize = pieces().map(|(_, piece)| graph[piece].ty.elements()).sum();
        let is_one_block = matches!(regions, [only] if only.step.iter().all(|&step| step == 1));
        if covered < node.ty.elements() && !(is_one_block && self.is_fill(base)) {
            self.add_base(position(value, Tier::Base), value);
            for (region, piece) in pieces() {
                let (piece, how) = addend(graph, base, region, piece)
                    .map_or((piece, How::Replace), |x| (x, How::Add));
                let kind = if matches!(how, How::Add) { Kind::Alone } else { Kind::Pointwise };
                self.add_piece(position(value, Tier::Piece), value, region, piece, kind, how);
            }
            return;
        }
        for (region, piece) in pieces() {
            // A piece is stored by whatever makes it, unless that was in an earlier epoch.
            let source = viewed(graph, piece);
            let is_fresh = self.epochs[source.index()] == self.epochs[value.index()]
                && !matches!(graph[source].op, Op::Slot(_) | Op::Literal(_) | Op::Fill(_))
                && regions.len() > 1;
            let at = position(if is_fresh { source } else { value }, Tier::Check);
            self.add_piece(
                at.min(position(value, Tier::Piece)),
                value,
                region,
                piece,
                Kind::Pointwise,
                How::Write,
            );
        }
        if covered < node.ty.elements() {
            self.add_margins(value, &regions[0]);
        }
    }

    fn add_piece(
        &mut self,
        at: usize,
        value: Value,
        region: &Region,
        piece: Value,
        kind: Kind,
        how: How,
    ) {
        let (group, map) = self.open(at, value, self.graph.shape(piece), value);
        let target = Mapped { value, map: self.shared(region.view().then(&map)) };
        self.add_sink(group, kind, Mapped { value: piece, map }, target, how);
    }

    /// Fills what lies around the one piece of `value`. Margins of one shape share a group.
    fn add_margins(&mut self, value: Value, region: &Region) {
        let node = &self.graph[value];
        let order = self.layouts.order(self.graph, value);
        let mut last: Option<(Shape, usize, Map)> = None;
        for (start, shape) in
            margins(&node.ty.shape, &region.start, self.graph.shape(node.operands[1]), &order)
        {
            let (group, map) = match last.take() {
                Some((same, group, map)) if same == shape => (group, map),
                _ => self.open(position(value, Tier::Base), value, &shape, value),
            };
            let target =
                Mapped { value, map: self.shared(Region::dense(&start).view().then(&map)) };
            let source = Mapped { value: node.operands[0], map: target.map.clone() };
            self.add_sink(group, Kind::Alone, source, target, How::Write);
            last = Some((shape, group, map));
        }
    }
}
