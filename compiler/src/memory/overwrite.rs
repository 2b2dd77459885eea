//! When a kernel's result may take the place of one of its operands.

use crate::form::{Access, Arg, BufferId, ExprKind, Kernel, Mode, Nest, Routine, Work};

/// Whether `kernel` is right when `written` and `read` start at the same address: every element
/// of `read` that it needs is loaded at the very point that then stores over it.
///
/// The caller sees to it that nothing needs `read` afterwards, and that no earlier kernel has
/// written a part of `written`.
pub fn may_overwrite(kernel: &Kernel, written: BufferId, read: BufferId) -> bool {
    match &kernel.work {
        Work::Nest(nest) => nest_may_overwrite(nest, &kernel.args, written, read),
        Work::Routine(Routine::Copy { .. } | Routine::AllReduce { .. }) => {
            kernel.args
                == [
                    Arg::Read { buffer: read, offset: 0 },
                    Arg::Write { buffer: written, offset: 0 },
                ]
        }
        Work::Routine(_) => false,
    }
}

fn nest_may_overwrite(nest: &Nest, args: &[Arg], written: BufferId, read: BufferId) -> bool {
    let mut stores = nest.stores.iter().filter(|store| match args[store.access.arg] {
        Arg::Write { buffer, .. } | Arg::Amend { buffer, .. } => buffer == written,
        _ => false,
    });
    let (Some(store), None) = (stores.next(), stores.next()) else { return false };
    let (Mode::Write, Arg::Write { offset, .. }) = (store.mode, args[store.access.arg]) else {
        return false;
    };
    let element = nest.body[store.value.index()].dtype.bytes();

    let is_read =
        |access: &Access| matches!(args[access.arg], Arg::Read { buffer, .. } if buffer == read);
    if nest.product.as_ref().is_some_and(|both| is_read(&both.left) || is_read(&both.right)) {
        return false;
    }
    let mut loaded = false;
    for expr in &nest.body {
        match &expr.kind {
            ExprKind::Gather(access, _) if is_read(access) => return false,
            ExprKind::Load(access) if is_read(access) => {
                loaded = args[access.arg] == Arg::Read { buffer: read, offset }
                    && access.strides == store.access.strides
                    && expr.dtype.bytes() == element;
                if !loaded {
                    return false;
                }
            }
            _ => {}
        }
    }
    loaded
}
