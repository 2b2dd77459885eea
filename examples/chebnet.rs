//! A Chebyshev graph network (Defferrard et al., 2016) that learns its own Laplacian. It sees only
//! how heat has spread over a hidden graph, and finds the graph's edges.
//!
//! The mistake that this invites is to build the Laplacian once, in the constructor. It then stops
//! following the edge weights, and PyTorch's second step finds its history freed. In graphc a
//! tensor that was made outside the step is an error that points at where it was made.

mod picture;

use std::error::Error;
use std::path::PathBuf;

use clap::Parser;
use graphc::ndarray::{Array2, ArrayView2};
use graphc::nn::{self, Module};
use graphc::optim::{Adam, Schedule};
use graphc::{Init, Model, Param, Tensor, keepdim};

const NODES: usize = 48;
const ORDER: usize = 3;

/// Trains a graph network that finds a hidden graph
#[derive(Parser)]
struct Options {
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 2000)]
    steps: usize,
    /// Where the picture goes
    #[arg(long, value_name = "FILE", default_value = "target/chebnet.png")]
    out: PathBuf,
}

/// A ring, with a random chord from every second node.
fn hidden_graph() -> Array2<f32> {
    let (mut rng, mut edges) = (fastrand::Rng::with_seed(0), Array2::zeros((NODES, NODES)));
    let ring = (0..NODES).map(|node| (node, 1));
    let chords = (0..NODES).step_by(2).map(|node| (node, rng.usize(2..NODES - 1)));
    for (node, reach) in ring.chain(chords) {
        let other = (node + reach) % NODES;
        (edges[(node, other)], edges[(other, node)]) = (1.0, 1.0);
    }
    edges
}

/// The normalised Laplacian less the identity, so that its eigenvalues lie in `[-1, 1]`.
fn scaled_laplacian(edges: Tensor) -> Tensor {
    let scale = edges.sum(keepdim(1)).rsqrt();
    -(scale * edges * scale.transpose(0, 1))
}

/// Random heat on each node, and what is left after it has spread and saturated.
fn observe(graph: ArrayView2<f32>, count: usize) -> (Tensor, Tensor) {
    let laplacian = scaled_laplacian(Tensor::constant(graph)) + Tensor::eye(NODES);
    let before = Tensor::randn([count, NODES, 1]);
    let after = (0..4).fold(before, |heat, _| heat - 0.3 * laplacian.matmul(heat));
    (before, (2.0 * after).tanh())
}

struct ChebNet {
    edge_logits: Param,
    layers: [nn::Linear; 2],
}

impl ChebNet {
    fn new() -> Self {
        Self {
            edge_logits: Param::new("edge_logits", [NODES, NODES], Init::normal(0.0, 0.1)),
            layers: [nn::Linear::new("hidden", ORDER, 16), nn::Linear::new("out", 16 * ORDER, 1)],
        }
    }

    /// Positive and symmetric, with no loops.
    fn edges(&self) -> Tensor {
        let upper = self.edge_logits.get().exp().triu(1);
        upper + upper.transpose(0, 1)
    }

    /// From `[batch, NODES, 1]` to the same shape.
    fn forward(&self, x: Tensor) -> Tensor {
        let laplacian = scaled_laplacian(self.edges());
        let polynomials = |x: Tensor| {
            let mut terms = vec![x, laplacian.matmul(x)];
            for k in 2..ORDER {
                terms.push(2.0 * laplacian.matmul(terms[k - 1]) - terms[k - 2]);
            }
            Tensor::cat(terms, 2)
        };
        let [hidden, out] = &self.layers;
        out.forward(polynomials(hidden.forward(polynomials(x)).tanh()))
    }
}

impl Module for ChebNet {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.edge_logits, &self.layers]
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let graph = hidden_graph();
    let edge_count = graph.sum() as usize / 2;
    let net = ChebNet::new();
    let opt = Adam::new("opt", net.params());

    let mut model = Model::builder().seed(0);
    let train = model.step(|| {
        let (before, after) = observe(graph.view(), 32);
        let loss = net.forward(before).mse_loss(after);
        opt.zero_grad();
        loss.backward();
        opt.step();
        loss
    });
    let evaluate = model.step(|| {
        let (before, after) = observe(graph.view(), 1000);
        let explained = 1.0 - net.forward(before).mse_loss(after) / after.var(..);

        let (truth, learned) = (Tensor::constant(&graph), net.edges());
        let (_, strongest) = learned.triu(1).flatten(0).topk(edge_count, 0);
        let found = truth.flatten(0).index_select(0, strongest).sum(..);
        let panels = Tensor::stack([truth, learned].map(|edges| -scaled_laplacian(edges)), 0);
        (100.0 * explained, found, 0.95 - panels.unsqueeze(0) / panels.amax(..))
    });
    let mut model = model.build()?;

    let schedule = Schedule::cosine(0.03, 0.0, options.steps);
    for step in 1..=options.steps {
        model.set_lr(&opt, schedule.at(step - 1))?;
        let loss = model.run(train, ())?;
        if step % 200 == 0 {
            println!("step {step:4}  loss {loss:.5}");
        }
    }

    let (explained, found, panels) = model.run(evaluate, ())?;
    picture::save(&options.out, panels.as_array(), 6)?;
    println!("the hidden and the learned Laplacian are in {}", options.out.display());
    println!(
        "{found:.0} of the {edge_count} strongest learned edges are among the {edge_count} true ones; \
         the network explains {explained:.1}% of the variance of new signals"
    );
    Ok(())
}
