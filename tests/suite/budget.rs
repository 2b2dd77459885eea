//! A budget changes the arena and not the results.

use graphc::{Data, ErrorKind, Model, Program};

/// `layers` layers with 64 KiB of activations each, trained on `loss`, which may use `h` and `x`.
fn chain(layers: usize, layer: &str, loss: &str) -> Program {
    Program::parse("chain.gir", chain_text(layers, layer, loss)).unwrap()
}

fn chain_text(layers: usize, layer: &str, loss: &str) -> String {
    let names: Vec<_> = (0..layers).map(|index| format!("w{index}")).collect();
    let params: String =
        names.iter().map(|name| format!("param {name}: f32[32, 32] = normal(0, 0.2)\n")).collect();
    let body: String =
        names.iter().map(|name| format!("h = {}\n", layer.replace('W', name))).collect();
    format!(
        "graphc 1\ninput x: f32[512, 32] requires_grad = normal(0, 1)\n{params}optim opt = adam([{}])\nh = x\n{body}\
         loss = {loss}\nzero_grad(opt)\nbackward(loss)\nstep(opt)\noutput loss = loss",
        names.join(", ")
    )
}

/// The arena's size and the variables after three steps.
fn train(
    program: &Program,
    budget: Option<usize>,
) -> graphc::Result<(graphc::plan::Memory, Vec<Data>)> {
    let mut model = budget.into_iter().fold(Model::builder().threads(2), graphc::Builder::budget);
    let step = model.load(program);
    let mut model = model.build()?;
    let memory = model.compile(step, ())?.memory();
    (0..3).try_for_each(|_| model.run(step, ()).map(drop))?;
    Ok((memory, model.variables().map(|(_, view)| view.to_data()).collect()))
}

/// The smallest arena that a refusal names.
pub fn offered(error: &graphc::Error) -> Option<usize> {
    let text = error.to_string();
    let (_, rest) = text.split_once("the smallest arena found is")?;
    rest.split_once('(')?.1.split_once(" bytes")?.0.parse().ok()
}

fn check_a_third(program: &Program) -> Vec<graphc::plan::Buffer> {
    let (whole, wanted) = train(program, None).unwrap();
    let (small, found) = train(program, Some(whole.arena_bytes / 3)).unwrap();
    assert!(small.arena_bytes <= whole.arena_bytes / 3);
    assert_alike(&found, &wanted);
    small.buffers
}

fn assert_alike(found: &[Data], wanted: &[Data]) {
    for (found, wanted) in found.iter().zip(wanted) {
        let (found, wanted) = (found.view().to_array::<f64>(), wanted.view().to_array::<f64>());
        let scale = wanted.iter().fold(0f64, |most, value| most.max(value.abs()));
        assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= 1e-4 * scale));
    }
}

/// Each row depends on all the others, so the batch cannot be tiled.
const MIXING: &str = "tanh((h - mean(h, 0)) @ W)";

#[test]
fn a_value_that_is_compared_with_its_maximum_is_not_made_again() {
    let text = chain_text(24, MIXING, "mean(amax(first, 0)) + mean(square(h))");
    let text = text.replacen("h = x", "first = x @ w0\nh = first", 1);
    let buffers = check_a_third(&Program::parse("maximum.gir", text).unwrap());
    let again = buffers.iter().filter(|buffer| buffer.is_recomputed);
    let again: Vec<_> = again.map(|buffer| buffer.made_by.result.as_deref()).collect();
    assert!(again.contains(&Some("h")) && !again.contains(&Some("first")), "{again:?}");
}

#[test]
fn scores_whose_maximum_has_a_gradient_never_exist_whole() {
    let layer = "s = (h @ w) @ transpose(h, 0, 1)\ne = exp(s - amax(s, -1, keepdim=true))\n\
                 h = h + (e / sum(e, -1, keepdim=true)) @ h\n";
    let text = |layer: &str| {
        format!(
            "graphc 1\ninput x: f32[2048, 16] = normal(0, 1)\nparam w: f32[16, 16] = normal(0, 0.1)\n\
             optim opt = sgd([w], lr=0.1)\nh = x\n{layer}{layer}zero_grad(opt)\n\
             backward(mean(square(h)))\nstep(opt)"
        )
    };
    let run = |layer| train(&Program::parse("scores.gir", text(layer)).unwrap(), None).unwrap();
    let (memory, found) = run(layer);
    let detached = layer.replace("amax(s,", "amax(detach(s),");
    assert!(memory.arena_bytes < 2048 * 2048 * 4);
    assert_alike(&found, &run(&detached).1);
}

#[test]
fn a_chain_trains_alike_in_a_third_of_its_arena() {
    let buffers = check_a_third(&chain(40, MIXING, "mean(square(h))"));
    assert!(buffers.iter().any(|buffer| buffer.is_recomputed));
}

#[test]
fn a_batch_of_independent_rows_is_tiled() {
    let buffers = check_a_third(&chain(20, "dropout(tanh(h @ W), 0.2)", "mean(square(h))"));
    assert!(buffers.iter().any(|buffer| buffer.contents == "a tile of f32[512, 32]"));
}

#[test]
fn dropout_draws_the_same_mask_when_it_is_recomputed() {
    let buffers = check_a_third(&chain(40, &format!("dropout({MIXING}, 0.2)"), "mean(square(h))"));
    assert!(buffers.iter().any(|buffer| buffer.is_recomputed));
}

#[test]
fn gradients_of_gradients_fit_too() {
    check_a_third(&chain(24, "tanh(h @ W)", "mean(square(grad(sum(h), [x])))"));
}

#[test]
fn every_point_of_the_curve_is_met_and_a_refusal_offers_no_more_than_the_last() {
    let program = chain(12, MIXING, "mean(square(h))");
    let plan = |budget: usize| {
        let mut model = Model::builder().threads(2).budget(budget);
        let step = model.load(&program);
        model.build()?.plan(step, ())
    };
    let points = plan(usize::MAX).unwrap().curve().unwrap().points;
    assert!(points.len() > 2 && points[0].time == 1.0);
    assert!(points.is_sorted_by(|a, b| a.arena_bytes > b.arena_bytes && a.time <= b.time));
    for point in &points {
        assert!(plan(point.arena_bytes).unwrap().memory().arena_bytes <= point.arena_bytes);
    }
    let smallest = offered(&plan(1000).unwrap_err()).unwrap();
    assert!(smallest <= points[points.len() - 1].arena_bytes && plan(smallest).is_ok());
}

#[test]
fn a_budget_that_cannot_be_met_names_the_smallest_arena_and_its_peak() {
    let error = train(&chain(8, MIXING, "mean(square(h))"), Some(1000)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory);
    let text = error.to_string();
    assert!(
        text.contains("the smallest arena found is")
            && text.contains("f32[512, 32]")
            && text.contains("chain.gir:"),
        "{text}"
    );
}

#[test]
fn a_plan_larger_than_the_machine_is_an_error() {
    let text = "graphc 1\ninput x: f32[1000000] = normal(0, 1)\noutput y = unsqueeze(x, 1) * x";
    let error = train(&Program::parse("huge.gir", text).unwrap(), None).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert!(error.to_string().contains("3.64 TiB"), "{error}");
}

#[test]
fn the_interpreter_refuses_what_only_fits_when_it_is_fused() {
    let text =
        "graphc 1\ninput x: f32[1000000] = normal(0, 1)\noutput y = amax(unsqueeze(x, 1) * x)";
    let mut model = Model::builder().interpret(true);
    let step = model.load(&Program::parse("huge.gir", text).unwrap());
    let error = model.build().unwrap().run(step, ()).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert!(error.to_string().starts_with("the interpreter needs"), "{error}");
}
