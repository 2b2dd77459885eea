//! Pooling. What graphc's pools cannot express is pooled one axis after the other, from slices.

use graphc_ir::limits::MAX_TAPS;
use graphc_ir::program::{Arg, Arguments};

use super::window::{self, Window, each};
use super::{Operator, op};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list, sizes_of};

pub fn operators() -> Vec<Operator> {
    vec![
        op("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads strides storage_order", max),
        op(
            "AveragePool",
            "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad",
            average,
        ),
        op("GlobalMaxPool", "", |n| call!(amax(n.input(0)?, image_axes(n)?, true))),
        op("GlobalAveragePool", "", |n| call!(mean(n.input(0)?, image_axes(n)?, true))),
    ]
}

fn image_axes(node: &Node) -> Attempt<Arg> {
    Ok((2..node.input(0)?.with_rank_from(3)?.rank()).collect())
}

struct Pool {
    windows: Vec<Window>,
    rounds_up: bool,
}

impl Pool {
    fn of(node: &Node) -> Attempt<Self> {
        let sizes = &node.input(0)?.with_rank_from(3)?.shape()[2..];
        node.required("kernel_shape")?;
        let taps = sizes_of(&window::numbers(node, "kernel_shape", sizes.len(), 1)?)?;
        let rounds_up = node.flag("ceil_mode", false) && window::auto_pad(node)? == "NOTSET";
        Ok(Self { windows: window::sliding(node, sizes, &taps)?, rounds_up })
    }

    /// The arguments of graphc's pools, if they can do this.
    fn arguments(&self, x: Value) -> Option<Arguments> {
        let suits = |window: &Window| window.is_symmetric() && window.margins[0] <= window.taps / 2;
        let settings = [|w: &Window| w.taps, |w: &Window| w.stride, |w: &Window| w.margins[0]];
        let settings = settings.map(|setting| each(&self.windows, setting));
        let arguments = Arguments::new([x.into()].into_iter().chain(settings));
        let is_plain = x.dtype().is_float() && x.rank() <= 5 && self.windows.iter().all(suits);
        is_plain.then(|| arguments.with_some("ceil_mode", self.rounds_up.then_some(true)))
    }

    fn is_dilated(&self) -> bool {
        self.windows.iter().any(|window| window.dilation > 1)
    }

    /// `padded` has its margins. A last window that overhangs them finds `neutral` there.
    fn combine<'g>(
        &self,
        padded: Value<'g>,
        how: &'static str,
        neutral: &Arg,
    ) -> Attempt<Value<'g>> {
        let first = padded.rank() - self.windows.len();
        self.windows.iter().zip(first..).try_fold(padded, |x, (window, axis)| {
            let Window { size, taps, stride, dilation, margins } = *window;
            let room = x.size(axis) as i64 - window.span();
            let reach = if self.rounds_up { room + stride - 1 } else { room };
            if reach < 0 || size == 0 || taps > MAX_TAPS as i64 {
                refuse!("a window of {taps} is too large for axis {axis} of {}", x.ty());
            }
            let mut last = reach / stride * stride;
            if self.rounds_up && last >= size + margins[0] {
                last -= stride;
            }
            let mut overhang = vec![[0; 2]; x.rank() - axis];
            overhang[0][1] = (last - room).max(0);
            let x = x.pad(&overhang, neutral.clone())?;
            let tap =
                |tap: i64| call!(slice(x, axis, tap * dilation, tap * dilation + last + 1, stride));
            (1..taps).try_fold(tap(0)?, |result, next| result.apply(how, &[tap(next)?]))
        })
    }
}

fn max<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, pool) = (node.input(0)?, Pool::of(node)?);
    if let Some(arguments) = pool.arguments(x) {
        let dilation = pool.is_dilated().then(|| each(&pool.windows, |window| window.dilation));
        let name = ["max_pool1d", "max_pool2d", "max_pool3d"][x.rank() - 3];
        return node.graph.call(name, arguments.with_some("dilation", dilation));
    }
    let least = if x.dtype().is_float() { f64::NEG_INFINITY.into() } else { Arg::Int(-i64::MAX) };
    pool.combine(x.pad(&window::margins(&pool.windows), least.clone())?, "maximum", &least)
}

fn average<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, pool) = (node.input(0)?, Pool::of(node)?);
    let counts_margins = node.flag("count_include_pad", false);
    if let Some(arguments) = pool.arguments(x).filter(|_| !pool.is_dilated()) {
        let name = ["avg_pool1d", "avg_pool2d", "avg_pool3d"][x.rank() - 3];
        return node.graph.call(name, arguments.with("count_include_pad", counts_margins));
    }
    let sum = |x: Value<'g>, margin: i64| {
        pool.combine(x.pad(&window::margins(&pool.windows), margin)?, "add", &Arg::Int(0))
    };
    let ones =
        node.graph.call("ones", Arguments::new([list(&x.shape()[2..]), x.dtype().into()]))?;
    call!(div(sum(x, 0)?, sum(ones, counts_margins.into())?))
}
