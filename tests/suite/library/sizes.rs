//! Batches whose sizes change.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use graphc::data::{Buckets, GraphBatch, SequenceBatch};
use graphc::ndarray::{Array2, array};
use graphc::options::Attention;
use graphc::{Builder, Data, Model, Tensor, Warnings, keepdim, nn};

use super::{assert_close, assert_mentions, builder};

fn features(rows: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, 3), |(row, column)| ((row * 3 + column + rows) as f32).sin())
}

/// How often a step is compiled in each round, which gives it arguments of these lengths.
fn compiles(settings: fn(Builder<'_>) -> Builder<'_>, rounds: &[Vec<usize>]) -> Vec<usize> {
    let traces = AtomicUsize::new(0);
    let mut model = settings(Model::builder().threads(1).warnings(Warnings::Hide));
    let count = model.step(|x: Tensor| {
        traces.fetch_add(1, Relaxed);
        x.sum(..)
    });
    let mut model = model.build().unwrap();
    let mut round = |lengths: &Vec<usize>| {
        for &length in lengths {
            assert_eq!(
                model.run(count, &vec![1i64; length]).unwrap().scalar::<i64>(),
                length as i64
            );
        }
        traces.swap(0, Relaxed)
    };
    rounds.iter().map(&mut round).collect()
}

#[test]
fn shapes_in_rotation_come_to_be_kept() {
    assert_eq!(compiles(|model| model, &vec![Vec::from_iter(1..=40); 3]), [40, 8, 0]);
    // Under a limit, only about as many as do not fit are compiled again.
    let limited = compiles(|model| model.cache_limit(8), &vec![Vec::from_iter(1..=9); 6]);
    assert!(limited[3..].iter().all(|&count| count <= 2), "{limited:?}");
}

#[test]
fn shapes_that_come_once_do_not_push_out_one_that_comes_back() {
    let round = |round: usize| [1].into_iter().chain(round * 10..round * 10 + 6).collect();
    let rounds = [vec![1, 2, 1], round(1), round(2), round(3)];
    assert_eq!(compiles(|model| model.cache_limit(4), &rounds)[3], 6);
    // When the shapes in use change for good, the old ones make way.
    let rounds = [[1, 2, 3].repeat(3), [4, 5, 6].repeat(4), [4, 5, 6].repeat(2)];
    assert_eq!(compiles(|model| model.cache_limit(3), &rounds)[2], 0);
}

#[test]
fn ever_new_shapes_get_one_note() {
    const IS_CHILD: &str = "GRAPHC_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        compiles(|model| model.warnings(Warnings::Show), &[Vec::from_iter(1..=40)]);
        return drop(compiles(|model| model, &[Vec::from_iter(1..=40)]));
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]).env(IS_CHILD, "1");
    let said = String::from_utf8(child.output().unwrap().stderr).unwrap();
    assert_eq!(said.matches("because its shapes keep changing").count(), 1, "{said}");
    assert_mentions(said, &[file!(), "compiled 33 times", "now i64[33]", "SequenceBatch"]);
}

#[test]
fn the_default_buckets_are_few_and_waste_little() {
    let sizes = (0..=10_000).map(|length| (length, Buckets::default().round_up(length)));
    assert!(
        sizes.clone().all(|(length, size)| (length..=(length * 3 / 2).max(16)).contains(&size))
    );
    assert_eq!(sizes.map(|(_, size)| size).collect::<BTreeSet<_>>().len(), 20);
}

#[test]
fn padded_sequences_give_what_each_gives_alone() {
    let mut model = builder();
    let pooled = model.step(|x: Tensor, mask: Tensor| {
        let options = Attention::new().attn_mask(mask.unsqueeze(1));
        let attended = x.scaled_dot_product_attention(x, x, options);
        mask.unsqueeze(2).if_else(attended, 0.0).sum(1)
    });
    let mut model = model.build().unwrap();
    let mut run = |sequences: &[Array2<f32>], buckets| {
        let batch = SequenceBatch::new(sequences.iter().map(|x| x.view()), 9.0, &buckets).unwrap();
        assert!(batch.lengths.iter().zip(sequences).all(|(&n, all)| n as usize == all.nrows()));
        model.run(pooled, (&batch.values, &batch.mask)).unwrap().to_data()
    };
    let sequences = [2, 5].map(features);
    let together = run(&sequences, Buckets::default());
    for (row, sequence) in sequences.iter().enumerate() {
        let alone = run(std::slice::from_ref(sequence), Buckets::listed([sequence.nrows()]));
        assert_close(&together.view().row(row).to_data(), &alone.view().row(0).to_data());
    }
}

#[test]
fn padded_graphs_give_what_each_gives_alone() {
    let layer = nn::Linear::new("layer", 3, 3);
    let embed = |x: Tensor, edges: Tensor, weights: Tensor| {
        let messages = layer.forward(x).index_select(0, edges.select(0, 0)) * (weights + 1.0);
        x.index_add(0, edges.select(0, 1), messages).tanh()
    };
    let mut model = builder();
    let alone = model.step(|x, edges, weights| embed(x, edges, weights).sum(keepdim(0)));
    let together = model.step(|x, edges, weights, graph_of_node| {
        Tensor::zeros([3, 3]).index_add(0, graph_of_node, embed(x, edges, weights))
    });
    let mut model = model.build().unwrap();

    let (x, edges) = ([3, 2].map(features), [array![[0, 1, 2], [1, 2, 2]], array![[1], [0]]]);
    let weights = [3, 1].map(features);
    let graphs = x.iter().zip(&edges).map(|(x, edges)| (x.nrows(), edges.view()));
    let batch = GraphBatch::new(graphs, &Buckets::listed([5])).unwrap();
    let real = [&batch.node_mask, &batch.edge_mask]
        .map(|mask| (mask.iter().filter(|&&is| is).count(), mask.len()));
    assert_eq!(real, [(5, 10), (4, 5)]);
    let nodes = batch.node_values(x.iter().map(|x| x.view()), 9.0).unwrap();
    let joined = batch.edge_values(weights.iter().map(|x| x.view()), 9.0).unwrap();
    let arguments = (&nodes, &batch.edges, &joined, &batch.graph_of_node);
    let found: Data = model.run(together, arguments).unwrap().to_data();
    for graph in 0..2 {
        let expected = model.run(alone, (&x[graph], &edges[graph], &weights[graph])).unwrap();
        assert_close(&found.view().row(graph).to_data(), &expected.row(0).to_data());
    }
}

#[test]
fn what_cannot_be_padded_is_named() {
    let (buckets, edges, x) = (Buckets::default(), array![[0, 2], [1, 0]], features(2));
    let graph = |nodes, edges| GraphBatch::new([(nodes, edges)], &buckets);
    assert_mentions(
        graph(2, edges.view()).unwrap_err(),
        &["graph 0 has 2 nodes, and an edge at node 2"],
    );
    let rows = Array2::zeros((3, 2));
    assert_mentions(graph(2, rows.view()).unwrap_err(), &["[3, 2], not [2, edges]"]);
    let error = graph(3, edges.view()).unwrap().node_values([x.view()], 0.0).unwrap_err();
    assert_mentions(error, &["3 nodes, and its array 2 rows"]);
    let error = SequenceBatch::new([x.view(), x.t()], 0.0, &buckets).unwrap_err();
    assert_mentions(error, &["sequence 1 has [3, 2]"]);
}
