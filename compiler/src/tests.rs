//! What the passes together make of small programs.

use crate::form::Work;
use crate::pipeline::{self, Options, Planned};
use crate::{Isa, Target, lower};

pub fn planned(text: &str, threads: usize) -> Planned {
    let program =
        graphc_ir::text::parse("test.gir", format!("graphc 1\n{text}").as_bytes()).unwrap();
    let graph = lower::lower(&program, &lower::Options::default()).unwrap().graph;
    graph.verify().unwrap();
    let options = Options::new(Target::new(Isa::Avx2, threads));
    let planned = pipeline::plan(graph, &options).unwrap();
    planned.graph.verify().unwrap();
    planned
}

fn kernels(text: &str) -> usize {
    planned(text, 1).plan.stages.kernels.len()
}

fn products(text: &str) -> usize {
    let kernels = planned(text, 1).plan.stages.kernels;
    kernels
        .iter()
        .filter(|kernel| matches!(&kernel.work, Work::Nest(nest) if nest.product.is_some()))
        .count()
}

fn arena(text: &str) -> usize {
    planned(text, 2).plan.placement.arena_bytes
}

#[test]
fn a_dense_layer_is_one_kernel() {
    assert_eq!(
        kernels(
            "input x: f32[64, 32]\nparam w: f32[48, 32]\nparam b: f32[48]\noutput y = relu(linear(x, w, b))"
        ),
        1
    );
}

#[test]
fn views_cost_no_kernel() {
    assert_eq!(
        kernels(
            "input x: f32[8, 6]\noutput y = exp(flip(narrow(transpose(x, 0, 1), 0, 1, 4), [1])) + 1"
        ),
        1
    );
}

#[test]
fn a_gradient_that_nothing_reads_is_not_computed() {
    let text = "input x: f32[8, 16]\nparam a: f32[16, 16]\nparam b: f32[16, 16]\noptim opt = sgd([b])\nzero_grad(opt)\nbackward(sum(tanh(x @ a @ b)))\nstep(opt)";
    assert_eq!(products(text), 3);
}

#[test]
fn a_weights_gradient_is_applied_without_ever_existing_whole() {
    let text = "input x: f32[8, 1024]\nparam w: f32[1024, 1024]\noptim opt = adam([w])\nzero_grad(opt)\nbackward(sum(tanh(linear(x, w))))\nstep(opt)";
    assert!(arena(text) < 1 << 20);
}

#[test]
fn attention_keeps_no_whole_matrix_of_scores() {
    let text = "input q: f32[2, 2048, 16] requires_grad\ny = scaled_dot_product_attention(q, q, q, is_causal=true)\noutput g = grad(sum(square(y)), [q])";
    let one_head = 2048 * 2048 * 4;
    assert!(arena(text) < one_head / 2, "{}", arena(text));
    let heads = text.replace("[2, 2048, 16]", "[2, 4, 2048, 8]");
    assert!(arena(&heads) < one_head, "{}", arena(&heads));
}

#[test]
fn a_transformers_memory_grows_only_linearly_with_its_context() {
    let text = |length: usize| {
        let layer = format!(
            "qkv = permute(reshape(linear(layer_norm(h, [256]), w), [2, {length}, 3, 4, 64]), [2, 0, 3, 1, 4])
            q, k, v = unbind(qkv)
            a = scaled_dot_product_attention(q, k, v, is_causal=true)
            h = h + linear(reshape(transpose(a, 1, 2), [2, {length}, 256]), u)\n"
        );
        format!(
            "input x: f32[2, {length}, 256]\nparam w: f32[768, 256]\nparam u: f32[256, 256]
            optim opt = adam([w, u])\nh = x\n{}zero_grad(opt)\nbackward(mean(square(h)))\nstep(opt)",
            layer.repeat(2)
        )
    };
    assert!(arena(&text(8192)) < 9 * arena(&text(1024)));
}

#[test]
fn a_convolution_unfolds_no_image() {
    let text = "input x: f32[4, 16, 32, 32] requires_grad\nparam w: f32[16, 16, 5, 5]\na, b = grad(sum(square(conv2d(x, w, padding=2))), [x, w])\noutput a = a\noutput b = b";
    assert!(arena(text) < 5 * 4 * 16 * 32 * 32 * 4);
}

#[test]
fn filling_a_buffer_slice_by_slice_moves_bytes_in_proportion() {
    let moved = |rows: usize| {
        let fill =
            |row| format!("all = select_scatter(all, tanh(select(x, 0, {row})), 0, {row})\n");
        let fills: String = (0..rows).map(fill).collect();
        let text = format!(
            "input x: f32[{rows}, 256] requires_grad\nall = zeros([{rows}, 256])\n{fills}output g = grad(sum(all @ transpose(all, 0, 1)), [x])"
        );
        let stages = planned(&text, 1).plan.stages;
        let plain = stages.kernels.iter().filter(|kernel| !kernel.summary().starts_with("product"));
        plain.map(|kernel| kernel.bytes_moved(&stages.buffers)).sum::<usize>()
    };
    assert!(moved(128) < 6 * moved(32));
}

#[test]
fn branches_that_are_only_summed_finish_one_after_another() {
    let text = |branches: usize| {
        let inputs: String = (0..branches).map(|n| format!("input x{n}: f32[512, 64]\n")).collect();
        let terms: Vec<_> =
            (0..branches).map(|n| format!("sum(tanh(tanh(tanh(x{n} @ w) @ w) @ w))")).collect();
        format!(
            "{inputs}param w: f32[64, 64]\noptim opt = sgd([w])\nzero_grad(opt)\nbackward({})\nstep(opt)",
            terms.join(" + ")
        )
    };
    assert!(arena(&text(8)) < 2 * arena(&text(1)));
}

#[test]
fn attention_that_is_written_out_keeps_no_whole_matrix_of_scores() {
    let text = "input x: f32[2, 2048, 16]\nparam w: f32[16, 16]\noptim opt = sgd([w])\nh = x
        h = square(softmax(h @ w @ transpose(h, 1, 2), -1)) @ h
        h = square(softmax(h @ w @ transpose(h, 1, 2), -1)) @ (h - mean(h, [0, 1]))
        zero_grad(opt)\nbackward(mean(square(h)))\nstep(opt)";
    assert!(arena(text) < 2048 * 2048 * 4, "{}", arena(text));
}

#[test]
fn logits_are_tiled_with_their_loss() {
    let text = "input x: f32[8192, 64]\ninput y: i64[8192]\nparam w: f32[20000, 64]
        optim opt = adam([w])\nzero_grad(opt)\nbackward(cross_entropy(linear(x, w), y))\nstep(opt)";
    assert!(arena(text) < 8192 * 20000 * 4 / 8, "{}", arena(text));
}

#[test]
fn no_message_on_an_edge_exists_whole() {
    let text = "input i: i64[400000]\ninput j: i64[400000]\nparam h: f32[5000, 64]\nparam w: f32[64, 64]
        optim opt = sgd([h, w])\nmessages = index_select(h, 0, i) * index_select(h, 0, j) @ w
        zero_grad(opt)\nbackward(mean(square(index_add(zeros_like(h), 0, j, messages))))\nstep(opt)";
    assert!(arena(text) < 400_000 * 64 * 4 / 2, "{}", arena(text));
}

#[test]
fn a_tables_gradient_is_applied_to_the_rows_that_it_touches() {
    for optimizer in ["sgd([table])", "sgd([table], momentum=0.9)"] {
        let text = format!(
            "input i: i64[32]\ninput j: i64[32]\nparam table: f32[100000, 16]\noptim opt = {optimizer}
            zero_grad(opt)\nbackward(sum(embedding(i, table) * embedding(j, table)))\nstep(opt)"
        );
        assert!(arena(&text) < 16 << 10, "{optimizer}: {}", arena(&text));
    }
}
