//! The ways to compute a kernel that only larger tensors get.

use graphc::ndarray::Array2;
use graphc::plan::Form;
use graphc::{Builder, Emitter, Isa, Model, Program, Tensor, Warnings, f32s, nn, optim};

/// The step's outputs, and its plan in one of its forms.
fn run(builder: Builder<'_>, text: &str, form: Form) -> (Vec<Vec<f32>>, String) {
    let mut builder = builder.warnings(Warnings::Hide);
    let step = builder.load(&Program::parse("step.gir", format!("graphc 1\n{text}")).unwrap());
    let mut model = builder.build().unwrap();
    let plan = model.compile(step, ()).unwrap().dump(form).unwrap();
    let outputs = model.run(step, &[]).unwrap();
    (outputs.iter().map(|(_, view)| view.as_slice::<f32>().to_vec()).collect(), plan)
}

/// The largest difference, as a share of the largest element.
fn error(found: &[f32], wanted: &[f32]) -> f32 {
    let largest = |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).fold(0.0, f32::max);
    assert!(found.iter().all(|value| value.is_finite()));
    largest(&mut found.iter().zip(wanted).map(|(a, b)| a - b))
        / largest(&mut wanted.iter().copied())
}

#[test]
fn winograd_rounds_within_its_stated_error_and_can_be_turned_off() {
    let text = |dtype: &str| {
        format!(
            "param x: f32[4, 64, 22, 23] = normal(0, 1)\nparam w: f32[80, 64, 3, 3] = normal(0, 0.05)
            input g: f32[4, 80, 22, 23] = normal(0, 1)
            y = conv2d(relu(to(x, {dtype})), to(w, {dtype}), padding=1)
            dx, dw = grad(sum(y * to(g, {dtype})), [x, w])
            output y = to(y, f32)\noutput dx = dx\noutput dw = dw"
        )
    };
    let exact = run(Model::builder(), &text("f64"), Form::Fused).0;
    let [fast, direct] = [true, false]
        .map(|allow| run(Model::builder().winograd(allow), &text("f32"), Form::Fused).0);
    for (form, ((fast, direct), exact)) in fast.iter().zip(&direct).zip(&exact).enumerate() {
        let errors = [error(fast, exact), error(direct, exact)];
        println!("form {form}: {errors:?}");
        assert!(fast != direct && errors[0] < 4e-6 && errors[1] < 2e-6, "form {form}: {errors:?}");
    }
}

#[test]
fn a_scatter_that_threads_share_by_its_rows_has_the_bits_of_one_thread() {
    let text = "input x: f32[9001, 40] = normal(0, 1)\ninput from: i64[30000] = randint(0, 9001)
        input to: i64[30000] = randint(0, 9001)\noutput y = index_add(x, 0, to, index_select(x, 0, from))";
    let alone = run(Model::builder().threads(1), text, Form::Vector).0;
    for builder in [Model::builder(), Model::builder().emitter(Emitter::Cranelift)] {
        let (shared, code) = run(builder.threads(5), text, Form::Vector);
        assert!(code.contains(" below "), "the threads do not skip each other's rows");
        assert!(shared == alone);
    }
}

#[test]
fn many_threads_split_a_product_both_ways() {
    let text = "input a: f32[128, 512] = normal(0, 1)\ninput b: f32[512, 256] = normal(0, 1)\noutput y = a @ b";
    let (shared, stages) = run(Model::builder().threads(16), text, Form::Placed);
    assert!(stages.lines().any(|line| line.matches('|').count() == 15), "{stages}");
    assert!(error(&shared[0], &run(Model::builder().threads(1), text, Form::Placed).0[0]) < 2e-6);
}

#[test]
fn packed_weights_follow_every_change_of_their_variable() {
    let layer = nn::Linear::new("layer", 96, 192);
    let opt = optim::Sgd::new("opt", layer.params()).lr(0.1);
    let x = Array2::from_shape_fn((8, 96), |(row, column)| ((row * 96 + column) as f32).sin());
    let [mut packed, mut plain] =
        [Model::builder(), Model::builder().interpret(true)].map(|mut model| {
            let predict = model.step(|x: Tensor| layer.forward(x));
            let train = model.step(|x: Tensor| {
                opt.zero_grad();
                layer.forward(x).square().mean(..).backward();
                opt.step();
            });
            (model.build().unwrap(), predict, train)
        });
    let plan = packed.0.compile(packed.1, f32s([8, 96])).unwrap();
    assert!(plan.dump(Form::Placed).unwrap().contains("layer.weight, packed"));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("start.safetensors");
    packed.0.save_weights(&file, &layer).unwrap();
    for change in 0..4 {
        let [found, wanted] = [&mut packed, &mut plain].map(|(model, predict, train)| {
            match change {
                0 => {}
                1 => model.run(*train, &x).unwrap(),
                2 => model.set("layer.weight", &Array2::from_elem((192, 96), 0.5f32)).unwrap(),
                _ => model.load_weights(&file, &layer).unwrap(),
            }
            model.run(*predict, &x).unwrap().as_slice::<f32>().to_vec()
        });
        assert!(error(&found, &wanted) < 1e-5, "after change {change}");
    }
}

#[test]
fn the_wide_emitter_needs_wide_vectors() {
    let refusal = Model::builder().isa(Isa::Portable).emitter(Emitter::Wide).build().unwrap_err();
    assert!(refusal.to_string().contains("avx2 or avx512"), "{refusal}");
}
