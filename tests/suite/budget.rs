//! A budget changes the arena and not the results.

use graphc::{Data, ErrorKind, Model, Program};

/// `layers` layers with 64 KiB of activations each, trained on `loss`, which may use `h` and `x`.
fn chain(layers: usize, layer: &str, loss: &str) -> Program {
    let names: Vec<_> = (0..layers).map(|index| format!("w{index}")).collect();
    let params: String =
        names.iter().map(|name| format!("param {name}: f32[32, 32] = normal(0, 0.2)\n")).collect();
    let body: String =
        names.iter().map(|name| format!("h = {}\n", layer.replace('W', name))).collect();
    let text = format!(
        "graphc 1\ninput x: f32[512, 32] requires_grad = normal(0, 1)\n{params}optim opt = adam([{}])\nh = x\n{body}\
         loss = {loss}\nzero_grad(opt)\nbackward(loss)\nstep(opt)\noutput loss = loss",
        names.join(", ")
    );
    Program::parse("chain.gir", text).unwrap()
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

fn check_a_third(program: &Program) {
    let (whole, wanted) = train(program, None).unwrap();
    let (small, found) = train(program, Some(whole.arena_bytes / 3)).unwrap();
    assert!(small.arena_bytes <= whole.arena_bytes / 3);
    assert!(small.buffers.iter().any(|buffer| buffer.is_recomputed));
    for (found, wanted) in found.iter().zip(&wanted) {
        let (found, wanted) = (found.view().to_array::<f64>(), wanted.view().to_array::<f64>());
        let scale = wanted.iter().fold(0f64, |most, value| most.max(value.abs()));
        assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= 1e-4 * scale));
    }
}

#[test]
fn a_chain_trains_alike_in_a_third_of_its_arena() {
    check_a_third(&chain(40, "tanh(h @ W)", "mean(square(h))"));
}

#[test]
fn dropout_draws_the_same_mask_when_it_is_recomputed() {
    check_a_third(&chain(40, "dropout(tanh(h @ W), 0.2)", "mean(square(h))"));
}

#[test]
fn gradients_of_gradients_are_recomputed_too() {
    check_a_third(&chain(24, "tanh(h @ W)", "mean(square(grad(sum(h), [x])))"));
}

#[test]
fn a_budget_that_cannot_be_met_names_the_smallest_arena_and_its_peak() {
    let error = train(&chain(8, "tanh(h @ W)", "mean(square(h))"), Some(1000)).unwrap_err();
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
