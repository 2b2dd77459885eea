//! A kernel while it is being put together.

use std::rc::Rc;

use graphc_ir::graph::{Reduction, View};
use graphc_ir::types::Axes;
use graphc_ir::{Shape, Value};
use smallvec::SmallVec;

use super::lanes::Lanes;
use crate::form::Routine;

/// The most nodes in one kernel. It bounds the time to compile one, and the depth of `build`.
pub const MOST_NODES: usize = 160;
/// The most tensors that one kernel streams: more would spill addresses and thrash the cache.
pub const MOST_LOADS: usize = 16;

/// A step has few different maps and uses each very often, so they are shared.
pub type Map = Rc<View>;

/// A value as a group sees it: `map` takes a point of the group to one of the value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapped {
    pub value: Value,
    pub map: Map,
}

#[derive(Clone, Debug)]
pub struct Group {
    /// Sorting by it puts every writer before its readers.
    pub position: usize,
    /// The node that it is named after.
    pub value: Value,
    pub extents: Shape,
    pub kind: Kind,
    /// Everything that it computes.
    pub computed: SmallVec<[Mapped; 4]>,
    /// What it computes whole and for good. It stores those that another group loads.
    pub owned: SmallVec<[Mapped; 1]>,
    /// Whether another group loads anything that it owns.
    pub is_loaded: bool,
    pub sinks: Vec<Sink>,
    /// What it loads, with a map where it reads the value point by point.
    pub loads: SmallVec<[(Value, Option<Map>); 4]>,
    pub product: Option<Value>,
    pub lanes: Lanes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Pointwise,
    /// Sums, or the like, along the marked axes.
    Reduces(Axes<bool>),
    /// Takes no product and is merged with nothing.
    Alone,
    /// Its arguments are the buffers of `loads`, and then that of `value` unless it is a check.
    Routine(Routine),
}

/// A store into the buffer of a node that is not computed point by point.
#[derive(Clone, Debug)]
pub struct Sink {
    pub source: Mapped,
    pub target: Mapped,
    pub how: How,
}

#[derive(Clone, Debug)]
pub enum How {
    Write,
    Replace,
    Add,
    Reduce(Reduction),
    /// Along this axis of the group.
    Cumulative(Reduction, usize),
    /// Along this axis of the target.
    Scatter {
        index: Mapped,
        axis: usize,
        combine: Option<Reduction>,
    },
}

impl Group {
    pub fn new(position: usize, value: Value, extents: Shape, kind: Kind) -> Self {
        Self {
            position,
            value,
            extents,
            kind,
            computed: SmallVec::new(),
            owned: SmallVec::new(),
            is_loaded: false,
            sinks: Vec::new(),
            loads: SmallVec::new(),
            product: None,
            lanes: Lanes::default(),
        }
    }

    /// The values whose buffers it may write.
    pub fn written(&self) -> impl Iterator<Item = Value> + '_ {
        let by_routine = matches!(self.kind, Kind::Routine(routine) if !matches!(routine, Routine::Check { .. }));
        let targets = self.sinks.iter().map(|sink| &sink.target);
        self.owned
            .iter()
            .chain(targets)
            .map(|mapped| mapped.value)
            .chain(by_routine.then_some(self.value))
    }
}
