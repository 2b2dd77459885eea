//! Flattens the stages into the runtime's tables, and lays out the constants.

use graphc_ir::graph::Rule;
use graphc_ir::{DType, Graph};
use graphc_runtime::table::{self, Element, MOST_OPERANDS, Tables};
use graphc_runtime::{ALIGNMENT, Buffer};

use super::{Error, scan};
use crate::form::{Body, BufferId, Call, Callee, Home, Operand, Routine};
use crate::memory::Plan;

pub(super) fn flatten(graph: &Graph, plan: &Plan) -> Result<(Tables, Buffer), Error> {
    let stages = &plan.stages;
    let (constants, offsets) = constants(plan)?;
    let place = |buffer: BufferId| {
        let offset = offsets[buffer.index()].unwrap_or(0);
        match &stages.buffers[buffer.index()].home {
            Home::Arena => (table::Operand::ARENA, offset),
            Home::Constant(_) => (table::Operand::CONSTANTS, offset),
            Home::Slot(slot) => (table::Operand::FIRST_SLOT + slot.index(), 0),
            Home::Within { parent, offset } => {
                (table::Operand::ARENA, offsets[parent.index()].unwrap_or(0) + offset)
            }
        }
    };
    let resolve = |operand: &Operand| {
        let (base, start) = operand.buffer.map_or((table::Operand::ZERO, 0), place);
        table::Operand { base, offset: operand.offset + start as i64, stride: operand.stride }
    };

    let mut tables = Tables { arena_bytes: plan.placement.arena_bytes, ..Tables::default() };
    for slot in &graph.slots {
        let (bytes, alignment) = (slot.ty.bytes(), slot.ty.dtype.bytes());
        tables.slots.push(table::Slot { bytes, alignment, written: false });
    }
    for &output in &stages.outputs {
        let (_, start) = place(output);
        tables.outputs.push(start..start + stages.buffers[output.index()].bytes);
    }
    for stage in &stages.stages {
        for written in &stage.writes {
            if let Home::Slot(slot) = stages.buffers[written.index()].home {
                tables.slots[slot.index()].written = true;
            }
        }
        tables.stages.push(tables.tasks.len()..tables.tasks.len() + stage.tasks.len());
        for task in &stage.tasks {
            tables.tasks.push(tables.runs.len()..tables.runs.len() + task.runs.len());
            for run in &task.runs {
                let first = tables.calls.len();
                for call in &run.calls {
                    match call.callee {
                        Callee::Routine(Routine::Scan { body, .. }) => {
                            let first_label = stages.kernels_before_body(body);
                            push_scan(
                                &mut tables,
                                call,
                                &stages.bodies[body],
                                first_label,
                                resolve,
                            )?
                        }
                        _ => push_call(&mut tables, call, resolve)?,
                    }
                }
                tables
                    .runs
                    .push(table::Run { repeat: run.repeat, calls: first..tables.calls.len() });
            }
        }
    }
    Ok((tables, constants))
}

/// The bytes of the constants, and each buffer's offset in them or in the arena.
fn constants(plan: &Plan) -> Result<(Buffer, Vec<Option<usize>>), Error> {
    let mut offsets = plan.placement.offsets.clone();
    let mut placed = Vec::new();
    let mut end = 0;
    for (buffer, offset) in plan.stages.buffers.iter().zip(&mut offsets) {
        if let Home::Constant(data) = &buffer.home {
            *offset = Some(end);
            placed.push((end, data.bytes()));
            end += data.bytes().len().next_multiple_of(ALIGNMENT);
        }
    }
    let mut constants = Buffer::zeroed(end)?;
    for (start, bytes) in placed {
        constants.bytes_mut()[start..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok((constants, offsets))
}

fn push_scan(
    tables: &mut Tables,
    call: &Call,
    body: &Body,
    first_label: usize,
    resolve: impl Fn(&Operand) -> table::Operand + Copy,
) -> Result<(), Error> {
    let (mut inner, _) = flatten(&body.graph, &body.plan)?;
    scan::relabel(&mut inner, first_label);
    let (starts, scan) = scan::entries(call, body, inner, tables.stages.len() - 1, resolve);
    if scan.bases.len() > MOST_OPERANDS {
        return Err(Error::TooManyOperands(scan.bases.len()));
    }
    tables.scans.push(scan);
    starts.iter().try_for_each(|start| push_call(tables, start, resolve))
}

fn push_call(
    tables: &mut Tables,
    call: &Call,
    resolve: impl Fn(&Operand) -> table::Operand,
) -> Result<(), Error> {
    let first = tables.operands.len();
    tables.operands.extend(call.operands.iter().map(resolve));
    let callee = match call.callee {
        Callee::Nest(nest) => table::Callee::Kernel(nest.index()),
        Callee::Routine(routine) => {
            let (routine, integers) = with_integers(routine);
            tables.operands.extend(integers.into_iter().map(table::Operand::integer));
            table::Callee::Routine(routine)
        }
    };
    let operands = first..tables.operands.len();
    if operands.len() > MOST_OPERANDS {
        return Err(Error::TooManyOperands(operands.len()));
    }
    tables.calls.push(table::Call { callee, operands, label: call.kernel });
    Ok(())
}

/// The runtime's routine, and the operands that follow its addresses.
fn with_integers(routine: Routine) -> (table::Routine, Vec<i64>) {
    let element = |dtype| match dtype {
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        DType::I64 => Element::I64,
        DType::Bool => Element::Bool,
    } as i64;
    match routine {
        Routine::Copy { bytes } => (table::Routine::Copy, vec![bytes as i64]),
        Routine::Check { check, rule: Rule::InRange { low, high, ignored }, count, .. } => {
            // With nothing to ignore, `low` serves unless the range is empty and no index is right.
            let ignored = ignored.unwrap_or(if low < high { low } else { i64::MIN });
            (table::Routine::CheckRange, vec![count as i64, check as i64, low, high, ignored])
        }
        Routine::Check { check, rule: Rule::Never(_), count, .. } => {
            (table::Routine::CheckRange, vec![count as i64, check as i64, 0, 1, 0])
        }
        Routine::Check { check, rule: Rule::Finite, dtype, count } => {
            (table::Routine::CheckFinite, vec![count as i64, check as i64, element(dtype)])
        }
        Routine::Argsort { dtype, rows, length, descending } => {
            let integers = vec![rows as i64, length as i64, descending.into(), element(dtype)];
            (table::Routine::Argsort, integers)
        }
        Routine::AllReduce { dtype, count } => {
            (table::Routine::AllReduce, vec![count as i64, element(dtype)])
        }
        Routine::Scan { .. } => unreachable!("a scan has a table of its own"),
        Routine::Zero { bytes } => (table::Routine::Zero, vec![bytes as i64]),
        Routine::Poison { bytes } => (table::Routine::Poison, vec![bytes as i64]),
        Routine::Guard { bytes, buffer } => {
            (table::Routine::Guard, vec![bytes as i64, buffer.index() as i64])
        }
    }
}
