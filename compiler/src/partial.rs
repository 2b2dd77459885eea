//! Split-K: cuts a kernel that sums along its cut into partial sums and their total.
//!
//! The tasks' shares are fixed and are totalled in order, so no sum depends on timing.

use graphc_ir::graph::{Binary, Reduction};
use graphc_ir::types::Axes;
use graphc_ir::{DType, Shape};

use crate::form::{Arg, BufferId, ExprId, ExprKind, Kernel, Mode, Nest, Store};
use crate::index::Strided;
use crate::memory::ALIGNMENT;

/// One task's sums, dense, at `task * pitch` bytes into the argument's buffer.
pub struct Sums {
    pub arg: usize,
    pub pitch: usize,
    kind: Reduction,
    dtype: DType,
    count: usize,
}

pub struct Parts {
    pub partial: Kernel,
    pub sums: Vec<Sums>,
    pub total: Kernel,
}

/// `allocate` gives a new buffer of so many bytes.
pub fn split(
    kernel: &Kernel,
    nest: &Nest,
    tasks: usize,
    mut allocate: impl FnMut(usize) -> BufferId,
) -> Parts {
    let mut sums = Vec::new();
    let mut place = |arg: usize, kind: Reduction, dtype: DType, count: usize| {
        let pitch = (count * dtype.bytes()).next_multiple_of(ALIGNMENT);
        sums.push(Sums { arg, pitch, kind, dtype, count });
        (allocate(pitch * tasks), pitch)
    };
    let [partial, total] = match nest.product {
        Some(_) => split_product(nest, &kernel.args, tasks, &mut place),
        None => split_reduction(nest, &kernel.args, tasks, &mut place),
    };
    let [partial, total] =
        [partial, total].map(|(nest, args)| Kernel::of_nest(nest, args, kernel.value));
    Parts { partial, sums, total }
}

type Place<'a> = &'a mut dyn FnMut(usize, Reduction, DType, usize) -> (BufferId, usize);

/// The epilogue moves to the total.
fn split_product(nest: &Nest, args: &[Arg], tasks: usize, place: Place) -> [(Nest, Vec<Arg>); 2] {
    let mut total = nest.clone();
    let dtype = total.product.take().expect("the caller has looked").dtype;
    let (buffer, pitch) = place(2, Reduction::Sum, dtype, nest.extents.iter().product());
    let mut total_args: Vec<Arg> = total.renumber_args().into_iter().map(|old| args[old]).collect();
    total_args.extend((0..tasks).map(|task| Arg::Read { buffer, offset: task * pitch }));
    [bare_product(nest, args, buffer), (with_addends(total, dtype, tasks), total_args)]
}

/// The product of a nest without its epilogue, stored densely in `sums`.
pub fn bare_product(nest: &Nest, args: &[Arg], sums: BufferId) -> (Nest, Vec<Arg>) {
    let mut product = nest.product.clone().expect("the caller has looked");
    let args = vec![
        args[product.left.arg],
        args[product.right.arg],
        Arg::Write { buffer: sums, offset: 0 },
    ];
    let dtype = product.dtype;
    (product.left.arg, product.right.arg) = (0, 1);
    let mut bare = Nest { product: Some(product), args: 2, ..Nest::over(&nest.extents) };
    let value = bare.push(dtype, ExprKind::Product);
    let access = bare.new_access(Strided::row_major(&nest.extents).strides);
    bare.stores.push(Store { value, access, mode: Mode::Write });
    (bare, args)
}

/// Makes an epilogue see the sum of `count` further dense arguments and the product, if there is one.
pub fn with_addends(mut nest: Nest, dtype: DType, count: usize) -> Nest {
    let epilogue = std::mem::take(&mut nest.body);
    let mut sum = nest.product.is_some().then(|| nest.push(dtype, ExprKind::Product));
    for _ in 0..count {
        let part = ExprKind::Load(nest.new_access(Strided::row_major(&nest.extents).strides));
        let part = nest.push(dtype, part);
        sum = Some(
            sum.map_or(part, |sum| nest.push(dtype, ExprKind::Binary(Binary::Add, sum, part))),
        );
    }
    let mut moved: Vec<ExprId> = Vec::new();
    for mut expr in epilogue {
        expr.kind.operands_mut().into_iter().for_each(|operand| *operand = moved[operand.index()]);
        moved.push(
            sum.filter(|_| expr.kind == ExprKind::Product)
                .unwrap_or_else(|| nest.push(expr.dtype, expr.kind)),
        );
    }
    nest.stored_mut().for_each(|id| *id = moved[id.index()]);
    nest
}

/// Stores that reduce nothing stay with the partial sums.
fn split_reduction(nest: &Nest, args: &[Arg], tasks: usize, place: Place) -> [(Nest, Vec<Arg>); 2] {
    let (mut partial, mut partial_args) = (nest.clone(), args.to_vec());
    let (mut total, mut total_args) = (Nest::over(&[]), Vec::new());
    for store in &mut partial.stores {
        let Mode::Reduce { kind, .. } = store.mode else { continue };
        let (dtype, strides) = (nest.body[store.value.index()].dtype, &store.access.strides);
        let kept: Shape = nest
            .extents
            .iter()
            .zip(strides)
            .map(|(&extent, &stride)| if stride == 0 { 1 } else { extent })
            .collect();
        let (buffer, pitch) = place(store.access.arg, kind, dtype, kept.iter().product());
        let dense = Strided::row_major(&kept).strides;

        // The total runs over the tasks, and then over the axes that are kept.
        let after = |first: isize, rest: &[isize]| -> Axes<isize> {
            let rest = rest
                .iter()
                .zip(&kept)
                .filter(|&(_, &extent)| extent > 1)
                .map(|(&stride, _)| stride);
            (tasks > 1).then_some(first).into_iter().chain(rest).collect()
        };
        total.extents =
            [tasks].into_iter().chain(kept.iter().copied()).filter(|&extent| extent > 1).collect();
        total_args.extend([Arg::Read { buffer, offset: 0 }, args[store.access.arg]]);
        let parts =
            ExprKind::Load(total.new_access(after((pitch / dtype.bytes()) as isize, &dense)));
        let (value, access) = (total.push(dtype, parts), total.new_access(after(0, strides)));
        total.stores.push(Store { value, access, mode: store.mode });

        partial_args[store.access.arg] = Arg::Write { buffer, offset: 0 };
        (store.access.strides, store.mode) = (dense, Mode::Reduce { kind, resume: false });
    }
    [(partial, partial_args), (total, total_args)]
}

/// The nest that starts a task's sums, for [`resuming`] to add each block to.
pub fn starting(sums: &Sums) -> Nest {
    let mut nest = Nest::over(&[sums.count]);
    let value = nest.push(sums.dtype, ExprKind::Const(sums.kind.identity(sums.dtype)));
    let access = nest.new_access([1][..].into());
    nest.stores.push(Store { value, access, mode: Mode::Write });
    nest.restricted(0, sums.count)
}

/// Makes partial sums add to what is there. A product takes its sums' address once more for that.
pub fn resuming(mut nest: Nest) -> Nest {
    if let Some(dtype) = nest.product.as_ref().map(|product| product.dtype) {
        nest = with_addends(nest, dtype, 1);
    }
    for store in &mut nest.stores {
        if let Mode::Reduce { resume, .. } = &mut store.mode {
            *resume = true;
        }
    }
    nest
}
