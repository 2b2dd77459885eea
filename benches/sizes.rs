//! Trains a graph network on batches whose sizes keep changing, and times it with compiling included.
//!
//!     cargo bench --bench sizes && python benches/peers/sizes.py

use std::time::Instant;

use graphc::data::{Buckets, GraphBatch};
use graphc::ndarray::{Array1, Array2};
use graphc::nn::{self, Module};
use graphc::{Model, Tensor, Warnings, optim};

const STEPS: usize = 200;
const GRAPHS: usize = 32;
const FEATURES: usize = 16;
const WIDTH: usize = 64;

/// The features and edges of a ring of 10 to 50 nodes, with a chord at every other node.
fn graph(number: usize) -> (Array2<f32>, Array2<i64>) {
    let nodes = 10 + number * number % 10_007 % 41;
    let ring = (0..nodes).flat_map(|node| [[node, (node + 1) % nodes], [(node + 1) % nodes, node]]);
    let edges: Vec<_> =
        ring.chain((0..nodes).step_by(2).map(|node| [node, (node + 5) % nodes])).collect();
    (
        Array2::from_shape_fn((nodes, FEATURES), |(row, column)| {
            ((number + row * column) as f32).sin()
        }),
        Array2::from_shape_fn((2, edges.len()), |(end, edge)| edges[edge][end] as i64),
    )
}

/// The milliseconds that a step takes, when `batches` different ones come in rotation.
fn train(batches: usize, buckets: &Buckets) -> graphc::Result<f64> {
    let graphs: Vec<_> = (0..batches * GRAPHS).map(graph).collect();
    let labels = Array1::from_shape_fn(GRAPHS, |graph| graph as i64 % 2);
    let start = Instant::now();
    let sizes = [FEATURES, WIDTH, WIDTH].into_iter().enumerate();
    let layers: Vec<_> =
        sizes.map(|(n, size)| nn::Linear::new(format!("layer{n}"), size, WIDTH)).collect();
    let head = nn::Linear::new("head", WIDTH, 2);
    let opt = optim::Adam::new("opt", [layers.params(), head.params()].concat());
    let mut model = Model::builder().warnings(Warnings::Hide);
    let step = model.step(|mut x: Tensor, edges: Tensor, graph_of_node: Tensor, y: Tensor| {
        for layer in &layers {
            let messages = x.index_select(0, edges.select(0, 0));
            x = layer.forward(x.index_add(0, edges.select(0, 1), messages)).relu();
        }
        let pooled = Tensor::zeros([GRAPHS + 1, WIDTH]).index_add(0, graph_of_node, x);
        opt.zero_grad();
        head.forward(pooled.narrow(0, 0, GRAPHS)).cross_entropy(y).backward();
        opt.step();
    });
    let mut model = model.build()?;
    for graphs in graphs.chunks(GRAPHS).cycle().take(STEPS) {
        let batch =
            GraphBatch::new(graphs.iter().map(|(x, edges)| (x.nrows(), edges.view())), buckets)?;
        let x = batch.node_values(graphs.iter().map(|(x, _)| x.view()), 0.0)?;
        model.run(step, (&x, &batch.edges, &batch.graph_of_node, &labels))?;
    }
    Ok(start.elapsed().as_secs_f64() * 1e3 / STEPS as f64)
}

fn main() -> graphc::Result<()> {
    let exact = Buckets::listed(1..10_000);
    println!("ms for a step, over {STEPS} steps");
    println!("every batch new, padded      {:.2}", train(STEPS, &Buckets::default())?);
    println!("every batch new, not padded  {:.2}", train(STEPS, &exact)?);
    println!("32 batches in rotation       {:.2}", train(32, &exact)?);
    println!("40 batches in rotation       {:.2}", train(40, &exact)?);
    Ok(())
}
