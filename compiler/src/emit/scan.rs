//! A scan in the runtime's tables.

use graphc_runtime::table;

use crate::form::{Body, Call, Callee, Operand, Role, Routine};

/// The calls that give a scan's results their first values, and the scan itself. `body` has the
/// tables of `source`.
pub(super) fn entries(
    call: &Call,
    source: &Body,
    body: table::Tables,
    stage: usize,
    resolve: impl Fn(&Operand) -> table::Operand,
) -> (Vec<Call>, table::Scan) {
    let (roles, length) = (&source.roles, source.rounds.length);
    let (read, rest) = call.operands.split_at(roles.iter().filter(|role| role.reads()).count());
    let (count, written) = rest.split_at(usize::from(source.has_count));
    let arena = resolve(&written[written.len() - 1]);
    let (mut read, mut written) = (read.iter(), written.iter());
    // A body has no constants of its own: it reads the step's through its slots.
    let none = table::Operand::integer(0);
    let (mut bases, mut starts) = (vec![none, arena, none], Vec::new());
    for (&role, &table::Slot { bytes, .. }) in roles.iter().zip(&body.slots) {
        let from = role.reads().then(|| read.next()).flatten();
        let to = role.writes().then(|| written.next()).flatten();
        let start = match role {
            Role::Carried => Some(Routine::Copy { bytes }),
            Role::Zeroed => Some(Routine::Zero { bytes }),
            Role::Stacked if source.has_count => Some(Routine::Zero { bytes: bytes * length }),
            _ => None,
        };
        starts.extend(start.map(|routine| Call {
            callee: Callee::Routine(routine),
            operands: from.into_iter().chain(to).copied().collect(),
            kernel: call.kernel,
        }));
        let place = resolve(to.or(from).expect("the verifier has counted the operands"));
        let stride = if role.has_rows() { bytes as i64 } else { 0 };
        bases.push(table::Operand { stride, ..place });
    }
    let (reverse, count) = (source.rounds.reverse, count.iter().map(resolve).collect());
    (starts, table::Scan { stage, length, reverse, count, bases, body })
}

/// Counts the labels of a body's calls from `first`.
pub(super) fn relabel(body: &mut table::Tables, first: usize) {
    body.calls.iter_mut().for_each(|call| call.label += first);
    body.scans.iter_mut().for_each(|inner| relabel(&mut inner.body, first));
}
