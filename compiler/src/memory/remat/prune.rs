//! A kernel with only some of its results.

use crate::form::{BufferId, ExprId, ExprKind, Kernel, Nest, Work};

/// Drops the stores to other buffers than the wanted ones, and all that only they need.
pub fn pruned(kernel: &Kernel, is_wanted: impl Fn(BufferId) -> bool) -> Kernel {
    let (Work::Nest(whole), false) = (&kernel.work, kernel.writes().all(&is_wanted)) else {
        return kernel.clone();
    };
    let mut nest = Nest::clone(whole);
    nest.stores.retain(|store| {
        kernel.args[store.access.arg].address().is_some_and(|to| is_wanted(to.buffer))
    });
    let mut is_used = vec![false; nest.body.len()];
    nest.stored_mut().for_each(|id| is_used[id.index()] = true);
    for (index, expr) in nest.body.iter_mut().enumerate().rev() {
        if is_used[index] {
            expr.kind.operands_mut().into_iter().for_each(|id| is_used[id.index()] = true);
        }
    }
    let mut moved = Vec::new();
    for (mut expr, is_used) in std::mem::take(&mut nest.body).into_iter().zip(is_used) {
        moved.push(ExprId::new(nest.body.len()));
        if is_used {
            expr.kind.operands_mut().into_iter().for_each(|id| *id = moved[id.index()]);
            nest.body.push(expr);
        }
    }
    nest.stored_mut().for_each(|id| *id = moved[id.index()]);
    if nest.body.iter().all(|expr| expr.kind != ExprKind::Product) {
        nest.product = None;
    }
    let args = nest.renumber_args().into_iter().map(|old| kernel.args[old]).collect();
    Kernel::of_nest(nest, args, kernel.value)
}
