//! The attributes that convolutions and pools share.

use graphc_ir::limits::MAX_WINDOW;
use graphc_ir::program::Arg;

use crate::onnx::Attempt;
use crate::onnx::node::Node;

/// The window along one axis of an image. Every number but `size` is at most [`MAX_WINDOW`].
#[derive(Clone, Copy)]
pub struct Window {
    pub size: i64,
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    pub margins: [i64; 2],
}

impl Window {
    /// How many positions it covers.
    pub fn span(self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    pub fn is_symmetric(self) -> bool {
        self.margins[0] == self.margins[1]
    }
}

/// An attribute with `count` numbers, or `least` for each.
pub fn numbers(node: &Node, name: &str, count: usize, least: i64) -> Attempt<Vec<i64>> {
    let Some(given) = node.ints(name) else { return Ok(vec![least; count]) };
    if given.len() != count || !given.iter().all(|n| (least..=MAX_WINDOW as i64).contains(n)) {
        refuse!("`{name}` needs {count} numbers from {least} to {MAX_WINDOW}");
    }
    Ok(given.to_vec())
}

pub fn auto_pad(node: &Node) -> Attempt<&'static str> {
    node.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

/// The windows over an image of `sizes`, with the margins that `pads` gives.
pub fn stated(node: &Node, sizes: &[usize], taps: &[usize]) -> Attempt<Vec<Window>> {
    let rank = sizes.len();
    if taps.len() != rank || !taps.iter().all(|taps| (1..=MAX_WINDOW).contains(taps)) {
        refuse!("the window {taps:?} does not suit an image of {sizes:?}");
    }
    let (strides, dilations) =
        (numbers(node, "strides", rank, 1)?, numbers(node, "dilations", rank, 1)?);
    let pads = numbers(node, "pads", 2 * rank, 0)?;
    let window = |axis: usize| Window {
        size: sizes[axis] as i64,
        taps: taps[axis] as i64,
        stride: strides[axis],
        dilation: dilations[axis],
        margins: [pads[axis], pads[rank + axis]],
    };
    Ok((0..rank).map(window).collect())
}

/// As [`stated`], unless `auto_pad` asks for one result for each stride.
pub fn sliding(node: &Node, sizes: &[usize], taps: &[usize]) -> Attempt<Vec<Window>> {
    let (mut windows, mode) = (stated(node, sizes, taps)?, auto_pad(node)?);
    for window in windows.iter_mut().filter(|_| mode.starts_with("SAME")) {
        let last_start = (window.size - 1) / window.stride * window.stride;
        window.margins = halves((last_start + window.span() - window.size).max(0), mode);
    }
    Ok(windows)
}

/// Shares out padding between the two sides.
pub fn halves(total: i64, auto_pad: &str) -> [i64; 2] {
    let before = if auto_pad == "SAME_UPPER" { total / 2 } else { total - total / 2 }.max(0);
    [before, total - before]
}

pub fn each(windows: &[Window], setting: fn(&Window) -> i64) -> Arg {
    windows.iter().map(setting).collect()
}

pub fn margins(windows: &[Window]) -> Vec<[i64; 2]> {
    windows.iter().map(|window| window.margins).collect()
}
