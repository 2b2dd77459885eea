//! Convolutions. Those over a line and over a volume are written as one over an image.

use super::autograd::Saves;
use super::call::{ranked, same_dtype};
use super::slice::padded;
use super::window::Sliding;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::graph::{Conv, ConvForm};
use crate::program::Arg;
use crate::signature::{Result, refuse, within_limits};
use crate::types::Scalar;

pub fn operations() -> Vec<Operation> {
    const PLAIN: &str = "input, weight, bias=none, stride=1, padding=0, dilation=1, groups=1";
    const TRANSPOSED: &str =
        "input, weight, bias=none, stride=1, padding=0, output_padding=0, groups=1, dilation=1";
    let rows = [
        op("conv1d", PLAIN, |c| convolve(c, 1, ConvForm::Features)),
        op("conv2d", PLAIN, |c| convolve(c, 2, ConvForm::Features)),
        op("conv3d", PLAIN, |c| convolve(c, 3, ConvForm::Features)),
        op("conv_transpose1d", TRANSPOSED, |c| convolve(c, 1, ConvForm::Image)),
        op("conv_transpose2d", TRANSPOSED, |c| convolve(c, 2, ConvForm::Image)),
        op("conv_transpose3d", TRANSPOSED, |c| convolve(c, 3, ConvForm::Image)),
    ];
    rows.map(|row| row.saving(Saves::Arguments).never_saving(&["bias"])).into()
}

fn convolve<'t>(call: &Call<'_, 't>, rank: usize, form: ConvForm) -> Result<Term<'t>> {
    let given = ranked(call.float("input")?, rank + 1..=rank + 2)?;
    let weight = ranked(call.float("weight")?, rank + 2..=rank + 2)?;
    same_dtype(given, weight)?;
    let is_batched = given.rank() == rank + 2;
    let (x, groups) =
        (if is_batched { given } else { given.unsqueeze(0) }, call.count("groups", 1)?);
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
            weight.ty(),
            given.ty()
        );
    }
    let side = |axis| match Side::of(call, form, x, weight, axis)? {
        Some(side) => Ok(side),
        None => {
            refuse!(Shape, "has the window {}, which does not fit in {}", weight.ty(), given.ty())
        }
    };
    let sides = (0..rank).map(side).collect::<Result<Vec<_>>>()?;
    let convolution = Convolution { form, groups, outputs };
    let mut y = match sides[..] {
        [columns] => convolution
            .of_image(x.unsqueeze(2), weight.unsqueeze(2), [Side::FLAT, columns])?
            .at(2, 0),
        [rows, columns] => convolution.of_image(x, weight, [rows, columns])?,
        _ => convolution.of_volume(x, weight, sides[0], [sides[1], sides[2]])?,
    };
    if let Some(bias) = call.shaped_or_none("bias", x.dtype(), &[outputs])? {
        y = y + bias.spread(&y.shape(), &[1]);
    }
    Ok(if is_batched { y } else { y.at(0, 0) })
}

/// The settings along one spatial axis.
#[derive(Clone, Copy)]
struct Side {
    stride: usize,
    dilation: usize,
    /// Before and after the image.
    padding: [usize; 2],
    /// How far a window reaches beyond its first position.
    reach: usize,
    /// The length of the result.
    result: usize,
}

impl Side {
    const FLAT: Self = Self { stride: 1, dilation: 1, padding: [0; 2], reach: 0, result: 1 };

    /// `None` if the window does not fit.
    fn of(call: &Call, form: ConvForm, x: Term, weight: Term, axis: usize) -> Result<Option<Self>> {
        let setting = |name, least| call.window(name, x.rank() - 2, least).map(|all| all[axis]);
        let (stride, dilation) = (setting("stride", 1)?, setting("dilation", 1)?);
        let (size, reach) = (x.size(2 + axis), (weight.size(2 + axis) - 1) * dilation);
        let padding = match call.arg("padding") {
            Arg::Text(_) if form == ConvForm::Features => {
                let is_same = call.choice("padding", &["valid", "same"])? == "same";
                call.require("stride", !is_same || stride == 1, "1 with \"same\" padding")?;
                if is_same { [reach / 2, reach - reach / 2] } else { [0; 2] }
            }
            _ => [setting("padding", 0)?; 2],
        };
        let total = padding[0] + padding[1];
        let last = if form == ConvForm::Features {
            (size + total).checked_sub(reach + 1).map(|room| room / stride)
        } else {
            let extra = setting("output_padding", 0)?;
            let is_less = extra < stride.max(dilation);
            call.require("output_padding", is_less, "less than the stride or the dilation")?;
            size.checked_sub(1).and_then(|last| (last * stride + reach + extra).checked_sub(total))
        };
        Ok(last.map(|last| Self { stride, dilation, padding, reach, result: last + 1 }))
    }
}

#[derive(Clone, Copy)]
struct Convolution {
    form: ConvForm,
    groups: usize,
    /// The channels of the result.
    outputs: usize,
}

impl Convolution {
    fn of_image<'t>(self, x: Term<'t>, weight: Term<'t>, sides: [Side; 2]) -> Result<Term<'t>> {
        let shape = [x.size(0), self.outputs, sides[0].result, sides[1].result];
        within_limits(&shape)?;
        // The compiler pads the image, and views every window of it.
        let margins = sides.map(|side| side.padding[0] + side.padding[1] + 2 * side.reach);
        within_limits(&[x.size(0), x.size(1), x.size(2) + margins[0], x.size(3) + margins[1]])?;
        let channels = x.size(1).max(self.outputs);
        within_limits(&[shape[0], channels, shape[2], shape[3], weight.size(2), weight.size(3)])?;
        let conv = Conv {
            stride: sides.map(|side| side.stride),
            padding: sides.map(|side| side.padding[0]),
            dilation: sides.map(|side| side.dilation),
            groups: self.groups,
        };
        Ok(x.conv(weight, self.form, conv, &shape))
    }

    /// Each slice of the depth is an image of the batch, and the taps along it are more channels.
    fn of_volume<'t>(
        self,
        x: Term<'t>,
        weight: Term<'t>,
        depth: Side,
        sides: [Side; 2],
    ) -> Result<Term<'t>> {
        let Side { stride, dilation, padding, result, .. } = depth;
        let (batch, taps, shape) = (x.size(0), weight.size(2), weight.shape());
        let weight = weight.reshape(&[shape[0], shape[1] * taps, shape[3], shape[4]]);
        let [rows, columns] = sides.map(|side| side.result);
        if self.form == ConvForm::Features {
            let zero = Scalar::from_f64(x.dtype(), 0.0);
            let x = padded(x, &[[0; 2], [0; 2], padding, [0; 2], [0; 2]], zero)?;
            let windows = Sliding { count: result, stride, taps, dilation }.read(x, 2)?;
            let images = [batch * result, x.size(1) * taps, x.size(3), x.size(4)];
            let y = self.of_image(
                windows.permute(&[0, 2, 1, 3, 4, 5]).reshape(&images),
                weight,
                sides,
            )?;
            return Ok(y
                .reshape(&[batch, result, self.outputs, rows, columns])
                .permute(&[0, 2, 1, 3, 4]));
        }
        let (count, outputs) = (x.size(2), self.outputs.saturating_mul(taps));
        let images =
            x.permute(&[0, 2, 1, 3, 4]).reshape(&[batch * count, x.size(1), x.size(3), x.size(4)]);
        let y = Self { outputs, ..self }.of_image(images, weight, sides)?;
        let windows = y
            .reshape(&[batch, count, self.outputs, taps, rows, columns])
            .permute(&[0, 2, 1, 3, 4, 5]);
        let whole = Sliding { count, stride, taps, dilation }.add_up(
            windows,
            2,
            padding[0] + result + padding[1],
        );
        Ok(whole.narrow(2, padding[0], result))
    }
}
