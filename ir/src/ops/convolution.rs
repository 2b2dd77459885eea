//! Convolutions. One over a line is one over an image of a single row.

use super::autograd::Saves;
use super::call::{ranked, same_dtype};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::graph::{Conv, ConvForm};
use crate::program::Arg;
use crate::signature::{Result, refuse, within_limits};

pub fn operations() -> Vec<Operation> {
    const PLAIN: &str = "input, weight, bias=none, stride=1, padding=0, dilation=1, groups=1";
    const TRANSPOSED: &str =
        "input, weight, bias=none, stride=1, padding=0, output_padding=0, groups=1, dilation=1";
    vec![
        op("conv1d", PLAIN, |c| convolve(c, 1, ConvForm::Features))
            .saving(Saves::Arguments)
            .never_saving(&["bias"]),
        op("conv2d", PLAIN, |c| convolve(c, 2, ConvForm::Features))
            .saving(Saves::Arguments)
            .never_saving(&["bias"]),
        op("conv_transpose1d", TRANSPOSED, |c| convolve(c, 1, ConvForm::Image))
            .saving(Saves::Arguments)
            .never_saving(&["bias"]),
        op("conv_transpose2d", TRANSPOSED, |c| convolve(c, 2, ConvForm::Image))
            .saving(Saves::Arguments)
            .never_saving(&["bias"]),
    ]
}

fn convolve<'t>(call: &Call<'_, 't>, rank: usize, form: ConvForm) -> Result<Term<'t>> {
    let given = ranked(call.float("input")?, rank + 1..=rank + 2)?;
    let given_weight = ranked(call.float("weight")?, rank + 2..=rank + 2)?;
    same_dtype(given, given_weight)?;
    let as_image = |x: Term<'t>| if rank == 1 { x.unsqueeze(2) } else { x };
    let is_batched = given.rank() == rank + 2;
    let (x, weight) =
        (as_image(if is_batched { given } else { given.unsqueeze(0) }), as_image(given_weight));
    let setting = |name, least: usize| -> Result<[usize; 2]> {
        let both = call.window(name, rank, least)?;
        Ok([if rank == 1 { least } else { both[0] }, both[rank - 1]])
    };
    let (stride, dilation, groups) =
        (setting("stride", 1)?, setting("dilation", 1)?, call.count("groups", 1)?);
    let all = weight.size(1).saturating_mul(groups);
    let (inputs, outputs) =
        if form == ConvForm::Features { (all, weight.size(0)) } else { (weight.size(0), all) };
    if x.size(1) != inputs
        || !weight.size(0).is_multiple_of(groups)
        || weight.shape()[2..].contains(&0)
    {
        refuse!(
            Shape,
            "cannot apply the weight {} to {} in {groups} group(s)",
            given_weight.ty(),
            given.ty()
        );
    }

    // How far a window reaches beyond its first position.
    let reach = [0, 1].map(|axis| (weight.size(2 + axis) - 1) * dilation[axis]);
    let (padding, total) = match call.arg("padding") {
        Arg::Text(_) if form == ConvForm::Features => {
            match call.choice("padding", &["valid", "same"])? {
                "valid" => ([0; 2], [0; 2]),
                _ => call
                    .require("stride", stride == [1, 1], "1 with \"same\" padding")
                    .map(|()| (reach.map(|all| all / 2), reach))?,
            }
        }
        _ => setting("padding", 0).map(|padding| (padding, padding.map(|side| 2 * side)))?,
    };
    let mut shape = [x.size(0), outputs, 0, 0];
    for axis in 0..2 {
        let size = x.size(2 + axis);
        let result = if form == ConvForm::Features {
            (size + total[axis]).checked_sub(reach[axis] + 1).map(|room| room / stride[axis] + 1)
        } else {
            let extra = setting("output_padding", 0)?[axis];
            call.require(
                "output_padding",
                extra < stride[axis].max(dilation[axis]),
                "less than the stride or the dilation",
            )?;
            size.checked_sub(1)
                .and_then(|last| {
                    (last * stride[axis] + reach[axis] + extra).checked_sub(total[axis])
                })
                .map(|last| last + 1)
        };
        let Some(result) = result else {
            refuse!(
                Shape,
                "has the window {}, which does not fit in {}",
                given_weight.ty(),
                given.ty()
            );
        };
        shape[2 + axis] = result;
    }
    within_limits(&shape)?;
    // The compiler pads the image, and views every window of it.
    within_limits(&[
        x.size(0),
        x.size(1),
        x.size(2) + total[0] + 2 * reach[0],
        x.size(3) + total[1] + 2 * reach[1],
    ])?;
    within_limits(&[
        shape[0],
        inputs.max(outputs),
        shape[2],
        shape[3],
        weight.size(2),
        weight.size(3),
    ])?;

    let mut y = x.conv(weight, form, Conv { stride, padding, dilation, groups }, &shape);
    if let Some(bias) = call.shaped_or_none("bias", x.dtype(), &[outputs])? {
        y = y + bias.spread(&shape, &[1]);
    }
    let y = if rank == 1 { y.at(2, 0) } else { y };
    Ok(if is_batched { y } else { y.at(0, 0) })
}
