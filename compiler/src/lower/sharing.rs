//! What steps that share variables must know of each other.

use std::collections::BTreeSet;
use std::sync::Arc;

type Names = BTreeSet<Arc<str>>;

/// How one step treats accumulators and optimizers, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Accumulators that it reads without having emptied them.
    pub(super) inherited: Names,
    /// Accumulators that end the step holding a gradient that it computed.
    pub(super) left: Names,
    /// Those of `left` that no optimizer has applied since they were last filled.
    pub(super) pending: Names,
    /// Optimizers that it may step with gradients for only some of a group's parameters.
    pub(super) uneven: Names,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    /// The parameters whose accumulators are variables. The others are temporaries.
    pub carried: Names,
    /// The optimizers whose parameters may differ in how often they were stepped.
    pub uneven: Names,
}

impl Sharing {
    /// An accumulator is carried if one step can leave a gradient that one can read.
    ///
    /// Unless `all_known`, a step that is not traced yet may be the reader, so a gradient that is
    /// left unapplied is kept too. Whenever the result changes, the steps must be lowered again;
    /// [`Self::lost`] says whether that comes too late.
    pub fn of<'a>(usages: impl IntoIterator<Item = &'a Usage>, all_known: bool) -> Self {
        let usages: Vec<_> = usages.into_iter().collect();
        let all = |names: fn(&Usage) -> &Names| -> Names {
            usages.iter().flat_map(|usage| names(usage)).cloned().collect()
        };
        let mut carried = &all(|usage| &usage.inherited) & &all(|usage| &usage.left);
        if !all_known {
            carried.extend(all(|usage| &usage.pending));
        }
        Self { carried, uneven: all(|usage| &usage.uneven) }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self { carried: &self.carried | &other.carried, uneven: &self.uneven | &other.uneven }
    }

    /// The parameters whose gradients `reader` would inherit from `ran`, had that step not
    /// dropped them when it ran under this sharing.
    pub fn lost<'a>(
        &'a self,
        ran: &'a Usage,
        reader: &'a Usage,
    ) -> impl Iterator<Item = &'a Arc<str>> {
        ran.left.intersection(&reader.inherited).filter(|name| !self.carried.contains(*name))
    }
}
