//! Padding batches to a few sizes, since a step is compiled once for each.

use ndarray::{
    Array, Array1, Array2, ArrayView, ArrayView2, Axis, Dimension, RemoveAxis, Slice, s,
};

use crate::{Element, Error, Result};

/// The few sizes to which lengths are rounded up.
///
/// ```
/// # use graphc::data::Buckets;
/// assert_eq!([5, 100, 129].map(|n| Buckets::default().round_up(n)), [16, 128, 192]);
/// assert_eq!([5, 100, 129].map(|n| Buckets::listed([50, 100]).round_up(n)), [50, 100, 200]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Buckets(Vec<usize>);

impl Buckets {
    /// These sizes, and beyond them the largest doubled as often as it takes.
    ///
    /// The default is 16, 24, 32, 48, 64, 96 and so on, which wastes under a third of a long batch.
    pub fn listed(sizes: impl IntoIterator<Item = usize>) -> Self {
        Self(sizes.into_iter().filter(|&size| size > 0).collect())
    }

    /// The least of the sizes that holds `length`.
    pub fn round_up(&self, length: usize) -> usize {
        let doubled = |size: usize| size * length.div_ceil(size).next_power_of_two();
        let listed = self.0.iter().copied().filter(|&size| size >= length).min();
        let beyond =
            || self.0.iter().max().map_or(doubled(16).min(doubled(24)), |&most| doubled(most));
        listed.unwrap_or_else(beyond)
    }
}

/// Sequences of different lengths as one array, each followed by padding.
///
/// ```
/// use graphc::data::{Buckets, SequenceBatch};
/// use graphc::ndarray::{array, aview1};
///
/// let tokens = [vec![7i64, 8, 9], vec![5]];
/// let batch = SequenceBatch::new(tokens.iter().map(|row| aview1(row)), 0, &Buckets::listed([4]))?;
/// assert_eq!(batch.values, array![[7, 8, 9, 0], [5, 0, 0, 0]]);
/// assert_eq!(batch.mask.row(1), array![true, false, false, false]);
/// # Ok::<(), graphc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SequenceBatch<T, D: Dimension> {
    /// `[sequences, padded length, ..]`
    pub values: Array<T, D>,
    /// `[sequences, padded length]`, true where there is a real element. It is what attention's
    /// mask wants, once it is given axes for the heads and the queries.
    pub mask: Array2<bool>,
    /// `[sequences]`
    pub lengths: Array1<i64>,
}

impl<T: Element, D: RemoveAxis> SequenceBatch<T, D> {
    /// Pads the first axis of each with `fill`. Their other axes must agree.
    pub fn new<'a, E: Dimension<Larger = D>>(
        sequences: impl IntoIterator<Item = ArrayView<'a, T, E>>,
        fill: T,
        buckets: &Buckets,
    ) -> Result<Self> {
        let sequences: Vec<_> = sequences.into_iter().collect();
        let mut shape = common_shape(&sequences, "sequence")?;
        let lengths: Array1<_> = sequences.iter().map(|sequence| sequence.shape()[0]).collect();
        shape[0] = buckets.round_up(lengths.iter().copied().max().unwrap_or(0));
        let mask =
            Array2::from_shape_fn((sequences.len(), shape[0]), |(row, at)| at < lengths[row]);
        let mut shape = shape.insert_axis(Axis(0));
        shape[0] = sequences.len();
        let mut values = Array::from_elem(shape, fill);
        for (mut row, sequence) in values.outer_iter_mut().zip(&sequences) {
            row.slice_axis_mut(Axis(0), Slice::from(..sequence.shape()[0])).assign(sequence);
        }
        Ok(Self { values, mask, lengths: lengths.mapv(|length| length as i64) })
    }
}

/// Graphs of different sizes as one graph, in which the padding is one more.
///
/// That last graph has at least one node, and all the edges that are padding, so nothing passes
/// between it and the real ones. Pool into one row more than there are graphs, and drop the last.
/// Only what mixes all nodes, such as batch norm or a loss over them, needs the masks.
///
/// ```
/// use graphc::data::{Buckets, GraphBatch};
/// use graphc::ndarray::array;
///
/// let (edges, features) = (array![[0, 1], [1, 0]], array![[0.5f32], [1.5]]);
/// let batch = GraphBatch::new([(2, edges.view()), (2, edges.view())], &Buckets::listed([5]))?;
/// assert_eq!(batch.edges, array![[0, 1, 2, 3, 4], [1, 0, 3, 2, 4]]);
/// assert_eq!(batch.graph_of_node, array![0, 0, 1, 1, 2]);
/// let nodes = batch.node_values([features.view(), features.view()], 0.0)?;
/// assert_eq!(nodes.column(0), array![0.5, 1.5, 0.5, 1.5, 0.0]);
/// # Ok::<(), graphc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GraphBatch {
    /// `[2, padded edges]`: the node that each starts at, and the one that it ends at.
    pub edges: Array2<i64>,
    /// `[padded nodes]`: the number of each node's graph.
    pub graph_of_node: Array1<i64>,
    /// `[padded nodes]`, true for the real ones.
    pub node_mask: Array1<bool>,
    /// `[padded edges]`, true for the real ones.
    pub edge_mask: Array1<bool>,
    node_counts: Vec<usize>,
    edge_counts: Vec<usize>,
}

impl GraphBatch {
    /// Joins graphs, each given as its count of nodes and its `[2, edges]` array of node numbers.
    pub fn new<'a>(
        graphs: impl IntoIterator<Item = (usize, ArrayView2<'a, i64>)>,
        buckets: &Buckets,
    ) -> Result<Self> {
        let (node_counts, lists): (Vec<_>, Vec<_>) = graphs.into_iter().unzip();
        let edge_counts: Vec<_> = lists.iter().map(|edges| edges.ncols()).collect();
        let (real_nodes, real_edges) = (node_counts.iter().sum(), edge_counts.iter().sum());
        let (nodes, edge_count) = (buckets.round_up(real_nodes + 1), buckets.round_up(real_edges));
        // Loops that are spread over the spare nodes give none of them a huge sum.
        let spare = |(_, edge): (usize, usize)| (real_nodes + edge % (nodes - real_nodes)) as i64;
        let mut edges = Array2::from_shape_fn((2, edge_count), spare);
        let mut graph_of_node = Array1::from_elem(nodes, lists.len() as i64);
        let (mut first_node, mut first_edge) = (0, 0);
        for (graph, (&count, own)) in node_counts.iter().zip(&lists).enumerate() {
            if own.nrows() != 2 {
                let shape = own.shape();
                return Err(Error::data(format!(
                    "graph {graph} has edges of the shape {shape:?}, not [2, edges]"
                )));
            }
            if let Some(node) = own.iter().find(|&node| !(0..count as i64).contains(node)) {
                return Err(Error::data(format!(
                    "graph {graph} has {count} nodes, and an edge at node {node}"
                )));
            }
            let mut place = edges.slice_mut(s![.., first_edge..first_edge + own.ncols()]);
            place.zip_mut_with(own, |joined, node| *joined = node + first_node as i64);
            graph_of_node.slice_mut(s![first_node..first_node + count]).fill(graph as i64);
            (first_node, first_edge) = (first_node + count, first_edge + own.ncols());
        }
        let node_mask = Array1::from_shape_fn(nodes, |node| node < real_nodes);
        let edge_mask = Array1::from_shape_fn(edge_count, |edge| edge < real_edges);
        Ok(Self { edges, graph_of_node, node_mask, edge_mask, node_counts, edge_counts })
    }

    /// Joins each graph's array with a row for each of its nodes, and pads that with `fill`.
    pub fn node_values<'a, T: Element, D: Dimension>(
        &self,
        arrays: impl IntoIterator<Item = ArrayView<'a, T, D>>,
        fill: T,
    ) -> Result<Array<T, D>> {
        join(&Vec::from_iter(arrays), &self.node_counts, "nodes", self.node_mask.len(), fill)
    }

    /// Joins each graph's array with a row for each of its edges, and pads that with `fill`.
    pub fn edge_values<'a, T: Element, D: Dimension>(
        &self,
        arrays: impl IntoIterator<Item = ArrayView<'a, T, D>>,
        fill: T,
    ) -> Result<Array<T, D>> {
        join(&Vec::from_iter(arrays), &self.edge_counts, "edges", self.edge_mask.len(), fill)
    }
}

fn join<T: Element, D: Dimension>(
    arrays: &[ArrayView<'_, T, D>],
    counts: &[usize],
    what: &str,
    rows: usize,
    fill: T,
) -> Result<Array<T, D>> {
    if arrays.len() != counts.len() {
        return Err(Error::data(format!(
            "{} graphs are given {} arrays",
            counts.len(),
            arrays.len()
        )));
    }
    let mut shape = common_shape(arrays, "array")?;
    shape[0] = rows;
    let (mut joined, mut start) = (Array::from_elem(shape, fill), 0);
    for (graph, (array, &count)) in arrays.iter().zip(counts).enumerate() {
        let rows = array.shape()[0];
        if rows != count {
            return Err(Error::data(format!(
                "graph {graph} has {count} {what}, and its array {rows} rows"
            )));
        }
        joined.slice_axis_mut(Axis(0), Slice::from(start..start + count)).assign(array);
        start += count;
    }
    Ok(joined)
}

/// The first array's shape, if the others differ from it only in their first axis.
fn common_shape<T, D: Dimension>(arrays: &[ArrayView<'_, T, D>], what: &str) -> Result<D> {
    let first = arrays.first().filter(|first| first.ndim() > 0);
    let first = first
        .ok_or_else(|| Error::data(format!("a batch needs at least one {what} with an axis")))?;
    match arrays.iter().position(|array| array.shape().get(1..) != first.shape().get(1..)) {
        None => Ok(first.raw_dim()),
        Some(other) => Err(Error::data(format!(
            "{what} 0 has the shape {:?} and {what} {other} has {:?}, but only the first axis may differ",
            first.shape(),
            arrays[other].shape()
        ))),
    }
}
