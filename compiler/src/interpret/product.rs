//! Sums of products, added up in `f64`.

use graphc_ir::graph::{Conv, ConvForm, Einsum};
use graphc_ir::{Scalar, TensorType};
use ndarray::{Array3, ArrayD, Axis};

use super::Tensor;
use super::tensor::{collect, elements};

/// Arranges both operands as stacks of matrices, and multiplies those.
pub fn einsum(
    Einsum { left, right, result }: &Einsum,
    a: &Tensor,
    b: &Tensor,
    ty: &TensorType,
) -> Tensor {
    let common = |one: &[u8], other: &[u8], wanted: bool| -> Vec<u8> {
        one.iter().copied().filter(|label| other.contains(label) == wanted).collect()
    };
    let batch = common(&common(left, right, true), result, true);
    let (rows, columns) = (common(left, right, false), common(right, left, false));
    let summed = common(left, result, false);
    let a = stack(a, left, [&batch, &rows, &summed]);
    let b = stack(b, right, [&batch, &summed, &columns]);
    let mut products = Array3::zeros((a.dim().0, a.dim().1, b.dim().2));
    for (index, mut product) in products.outer_iter_mut().enumerate() {
        product.assign(&a.index_axis(Axis(0), index).dot(&b.index_axis(Axis(0), index)));
    }
    let labels = [batch, rows, columns].concat();
    let shape: Vec<usize> =
        positions(&labels, result).into_iter().map(|axis| ty.shape[axis]).collect();
    let products = products.into_shape_with_order(shape).expect("the same elements");
    let products = products.permuted_axes(positions(result, &labels));
    collect(&ty.shape, products.iter().map(|&sum| Scalar::from_f64(ty.dtype, sum)))
}

/// Where each of `wanted` stands in `labels`.
fn positions(wanted: &[u8], labels: &[u8]) -> Vec<usize> {
    wanted.iter().filter_map(|label| labels.iter().position(|other| other == label)).collect()
}

/// Merges each group of labels into one axis.
fn stack(tensor: &Tensor, labels: &[u8], groups: [&[u8]; 3]) -> Array3<f64> {
    let size = |group| {
        positions(group, labels).into_iter().map(|axis| tensor.shape()[axis]).product::<usize>()
    };
    let numbers: ArrayD<f64> =
        tensor.mapv(Scalar::to_f64).permuted_axes(positions(&groups.concat(), labels));
    numbers.to_shape(groups.map(size)).expect("the same elements").into_owned()
}

/// Visits every triple of image, weight and feature elements that meet, and adds the product of
/// the two that are given to the third.
pub fn conv(form: ConvForm, conv: &Conv, a: &Tensor, b: &Tensor, ty: &TensorType) -> Tensor {
    let [image, weight, features] = match form {
        ConvForm::Features => [a.shape(), b.shape(), &ty.shape],
        ConvForm::Image => [&ty.shape, b.shape(), a.shape()],
        ConvForm::Weight => [a.shape(), &ty.shape, b.shape()],
    };
    // Along one spatial axis: the positions of the image, of the tap and of the feature.
    let meetings = |axis: usize| -> Vec<[usize; 3]> {
        let pairs =
            (0..features[axis + 2]).flat_map(|y| (0..weight[axis + 2]).map(move |k| (y, k)));
        let meeting = |(y, k)| {
            let x = usize::checked_sub(
                y * conv.stride[axis] + k * conv.dilation[axis],
                conv.padding[axis],
            )?;
            (x < image[axis + 2]).then_some([x, k, y])
        };
        pairs.filter_map(meeting).collect()
    };
    let (rows, columns) = (meetings(0), meetings(1));
    let numbers =
        |tensor| -> Vec<f64> { elements(tensor).iter().map(|element| element.to_f64()).collect() };
    let (a, b, mut sums) = (numbers(a), numbers(b), vec![0.0; ty.elements()]);
    let (a, b, out) = (a.as_slice(), b.as_slice(), sums.as_mut_slice());
    for (n, o) in (0..features[0]).flat_map(|n| (0..features[1]).map(move |o| (n, o))) {
        let first_channel = o / (weight[0] / conv.groups) * weight[1];
        for (c, row) in (0..weight[1]).flat_map(|c| rows.iter().map(move |row| (c, row))) {
            let image_row = ((n * image[1] + first_channel + c) * image[2] + row[0]) * image[3];
            let weight_row = ((o * weight[1] + c) * weight[2] + row[1]) * weight[3];
            let feature_row = ((n * features[1] + o) * features[2] + row[2]) * features[3];
            for &[x, k, y] in &columns {
                let (x, k, y) = (image_row + x, weight_row + k, feature_row + y);
                match form {
                    ConvForm::Features => out[y] += a[x] * b[k],
                    ConvForm::Image => out[x] += a[y] * b[k],
                    ConvForm::Weight => out[k] += a[x] * b[y],
                }
            }
        }
    }
    collect(&ty.shape, sums.into_iter().map(|sum| Scalar::from_f64(ty.dtype, sum)))
}
