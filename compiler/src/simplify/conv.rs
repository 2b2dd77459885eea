//! Turns each form of a convolution into products over sliding windows.
//!
//! The windows are views, so no unfolded image ever exists. Everything here has its channels last,
//! which is the order that the products want in memory, and a view puts them back for the user.

use graphc_ir::graph::{Conv, ConvForm, Einsum, Region, View, Walk};
use graphc_ir::{TensorType, Value};

use super::Rewriter;
use crate::index::gcd;

const BATCH: u8 = 0;
const ROW: u8 = 1;
const COLUMN: u8 = 2;
const GROUP: u8 = 3;
const TAP_ROW: u8 = 4;
const TAP_COLUMN: u8 = 5;
const IN: u8 = 6;
const OUT: u8 = 7;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

/// How one axis of a padded tensor is read: at `start + position * stride + tap * tap_step`.
#[derive(Clone, Copy)]
struct Slide {
    start: isize,
    positions: usize,
    stride: isize,
    taps: usize,
    tap_step: isize,
}

impl Slide {
    /// The first position read and the one after the last, which may lie outside the tensor.
    fn reach(self) -> (isize, isize) {
        let taps = self.tap_step * (self.taps as isize - 1);
        let positions = self.stride * (self.positions as isize - 1);
        (self.start + taps.min(0), self.start + taps.max(0) + positions + 1)
    }
}

/// The image positions `first, first + stride, ...` of one axis, which all meet the same taps.
#[derive(Clone, Copy)]
struct Phase {
    first: usize,
    first_tap: usize,
    tap_stride: usize,
    features: Slide,
}

/// A channels-last tensor among zeros, and where its own first row and column now are.
#[derive(Clone, Copy)]
struct Padded {
    value: Value,
    origin: [isize; 2],
}

fn walk(axis: usize, step: isize) -> Option<Walk> {
    Some(Walk { axis, step })
}

fn labels(left: &[u8], right: &[u8], result: &[u8]) -> Einsum {
    Einsum { left: left.into(), right: right.into(), result: result.into() }
}

impl Rewriter<'_> {
    pub fn conv(
        &mut self,
        form: ConvForm,
        conv: &Conv,
        operands: [Value; 2],
        shape: &[usize],
    ) -> Value {
        let [first, second] = operands;
        match form {
            ConvForm::Features => self.conv_features(conv, first, second, shape),
            ConvForm::Weight => self.conv_weight(conv, first, second, shape),
            ConvForm::Image => self.conv_image(conv, first, second, shape),
        }
    }

    fn conv_features(
        &mut self,
        conv: &Conv,
        image: Value,
        weight: Value,
        shape: &[usize],
    ) -> Value {
        let slides = image_slides(conv, shape, &self.shape(weight));
        let padded = self.padded(image, slides.map(Slide::reach));
        let windows = self.windows(padded, slides, conv.groups);
        let weight = self.taps(weight, conv.groups, slides.map(|slide| (0, 1, slide.taps)));
        let labels = labels(
            &[BATCH, ROW, COLUMN, GROUP, TAP_ROW, TAP_COLUMN, IN],
            &[TAP_ROW, TAP_COLUMN, GROUP, IN, OUT],
            &[BATCH, ROW, COLUMN, GROUP, OUT],
        );
        let features = self.einsum(&labels, windows, weight);
        self.channels_first(features, shape)
    }

    fn conv_weight(
        &mut self,
        conv: &Conv,
        image: Value,
        features: Value,
        shape: &[usize],
    ) -> Value {
        let from = self.shape(features);
        let slides = image_slides(conv, &from, shape);
        let padded = self.padded(image, slides.map(Slide::reach));
        let windows = self.windows(padded, slides, conv.groups);
        let features = self.grouped(features, conv.groups);
        let labels = labels(
            &[BATCH, ROW, COLUMN, GROUP, TAP_ROW, TAP_COLUMN, IN],
            &[BATCH, ROW, COLUMN, GROUP, OUT],
            &[TAP_ROW, TAP_COLUMN, GROUP, IN, OUT],
        );
        let weight = self.einsum(&labels, windows, features);
        let weight = self.permute(weight, &[2, 4, 3, 0, 1]);
        self.reshape(weight, shape)
    }

    /// With a stride, each phase of the image is a dense product of its own.
    fn conv_image(
        &mut self,
        conv: &Conv,
        features: Value,
        weight: Value,
        shape: &[usize],
    ) -> Value {
        let (from, kernel) = (self.shape(features), self.shape(weight));
        let tiles = |axis: usize| {
            (conv.padding[axis], conv.dilation[axis]) == (0, 1)
                && (conv.stride[axis] == kernel[2 + axis] || from[2 + axis] == 1)
                && from[2 + axis] * kernel[2 + axis] == shape[2 + axis]
        };
        if tiles(0) && tiles(1) {
            return self.conv_patches(conv.groups, features, weight, shape);
        }
        let phases = [0, 1].map(|axis| phases(conv, axis, shape[2 + axis], kernel[2 + axis]));
        let grouped = [shape[0], shape[2], shape[3], conv.groups, kernel[1]];
        let zeros = self.zeros(&TensorType::new(self.dtype(features), &grouped));
        let reach = phases.each_ref().map(|phases| {
            let each = phases.iter().map(|phase| phase.features.reach());
            each.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        });
        let [Some(rows), Some(columns)] = reach else { return self.channels_first(zeros, shape) };
        let padded = self.padded(features, [rows, columns]);
        let labels = labels(
            &[BATCH, ROW, COLUMN, GROUP, TAP_ROW, TAP_COLUMN, OUT],
            &[TAP_ROW, TAP_COLUMN, GROUP, IN, OUT],
            &[BATCH, ROW, COLUMN, GROUP, IN],
        );
        let mut pieces = Vec::new();
        for row in &phases[0] {
            for column in &phases[1] {
                let windows = self.windows(padded, [row.features, column.features], conv.groups);
                let taps = [row, column].map(|p| (p.first_tap, p.tap_stride, p.features.taps));
                let taps = self.taps(weight, conv.groups, taps);
                let region = Region {
                    start: [0, row.first, column.first, 0, 0][..].into(),
                    step: [1, conv.stride[0], conv.stride[1], 1, 1][..].into(),
                };
                pieces.push((region, self.einsum(&labels, windows, taps)));
            }
        }
        let image = self.assemble(zeros, pieces);
        self.channels_first(image, shape)
    }

    /// The image when its windows tile it: each feature makes one patch.
    fn conv_patches(
        &mut self,
        groups: usize,
        features: Value,
        weight: Value,
        shape: &[usize],
    ) -> Value {
        let kernel = self.shape(weight);
        let features = self.grouped(features, groups);
        let weight = self.taps(weight, groups, [(0, 1, kernel[2]), (0, 1, kernel[3])]);
        let labels = labels(
            &[BATCH, ROW, COLUMN, GROUP, OUT],
            &[TAP_ROW, TAP_COLUMN, GROUP, IN, OUT],
            &[BATCH, ROW, TAP_ROW, COLUMN, TAP_COLUMN, GROUP, IN],
        );
        let image = self.einsum(&labels, features, weight);
        self.channels_first(image, shape)
    }

    /// From any shape whose row-major order is that of `[n, h, w, c]`.
    fn channels_first(&mut self, value: Value, shape: &[usize]) -> Value {
        let merged = self.reshape(value, &CHANNELS_LAST.map(|axis| shape[axis]));
        self.permute(merged, &CHANNELS_FIRST)
    }

    /// `[n, c, h, w]` as `[n, h, w, group, channel]`.
    fn grouped(&mut self, value: Value, groups: usize) -> Value {
        let from = self.shape(value);
        let last = self.permute(value, &CHANNELS_LAST);
        self.reshape(last, &[from[0], from[2], from[3], groups, from[1] / groups])
    }

    /// `[n, c, h, w]` with enough zeros around it to have the rows and columns of `reach`.
    fn padded(&mut self, value: Value, reach: [(isize, isize); 2]) -> Padded {
        let value = self.permute(value, &CHANNELS_LAST);
        let mut whole = TensorType::clone(&self[value].ty);
        let mut region = Region::dense(&[0; 4]);
        for (axis, (low, high)) in (1..).zip(reach) {
            let (low, high) = (low.min(0), high.max(whole.shape[axis] as isize));
            whole.shape[axis] = (high - low) as usize;
            region.start[axis] = -low as usize;
        }
        let origin = [1, 2].map(|axis| region.start[axis] as isize);
        let zeros = self.zeros(&whole);
        Padded { value: self.assemble(zeros, [(region, value)]), origin }
    }

    /// As `[n, row, column, group, tap row, tap column, channel]`.
    fn windows(&mut self, padded: Padded, [rows, columns]: [Slide; 2], groups: usize) -> Value {
        let from = self.shape(padded.value);
        let channels = from[3] / groups;
        let start = [0, padded.origin[0] + rows.start, padded.origin[1] + columns.start, 0];
        let walks = [
            walk(0, 1),
            walk(1, rows.stride),
            walk(2, columns.stride),
            walk(3, channels as isize),
            walk(1, rows.tap_step),
            walk(2, columns.tap_step),
            walk(3, 1),
        ];
        let view =
            View { start: start.iter().map(|&at| at as usize).collect(), walks: walks[..].into() };
        let shape =
            [from[0], rows.positions, columns.positions, groups, rows.taps, columns.taps, channels];
        self.view(padded.value, view, &shape)
    }

    /// Some taps of a weight, each axis as `(first, step, count)`, as `[row, column, group, in, out]`.
    fn taps(
        &mut self,
        weight: Value,
        groups: usize,
        [rows, columns]: [(usize, usize, usize); 2],
    ) -> Value {
        let from = self.shape(weight);
        let outputs = from[0] / groups;
        let walks = [
            walk(2, rows.1 as isize),
            walk(3, columns.1 as isize),
            walk(0, outputs as isize),
            walk(1, 1),
            walk(0, 1),
        ];
        let view = View { start: [0, 0, rows.0, columns.0].into(), walks: walks[..].into() };
        self.view(weight, view, &[rows.2, columns.2, groups, from[1], outputs])
    }
}

fn image_slides(conv: &Conv, features: &[usize], weight: &[usize]) -> [Slide; 2] {
    [0, 1].map(|axis| Slide {
        start: -(conv.padding[axis] as isize),
        positions: features[2 + axis],
        stride: conv.stride[axis] as isize,
        taps: weight[2 + axis],
        tap_step: conv.dilation[axis] as isize,
    })
}

/// The phases of one axis that meet any tap.
fn phases(conv: &Conv, axis: usize, extent: usize, taps: usize) -> Vec<Phase> {
    let (stride, padding, dilation) = (conv.stride[axis], conv.padding[axis], conv.dilation[axis]);
    let common = gcd(stride, dilation);
    let tap_stride = stride / common;
    let phase = |first_tap: usize| {
        let offset = (first_tap * dilation) as isize - padding as isize;
        let first = offset.rem_euclid(stride as isize) as usize;
        (first < extent).then(|| Phase {
            first,
            first_tap,
            tap_stride,
            features: Slide {
                start: (first as isize - offset) / stride as isize,
                positions: (extent - first).div_ceil(stride),
                stride: 1,
                taps: (taps - first_tap).div_ceil(tap_stride),
                tap_step: -((dilation / common) as isize),
            },
        })
    };
    (0..taps.min(tap_stride)).filter_map(phase).collect()
}
