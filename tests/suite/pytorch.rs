//! Values and two orders of gradients, against those that PyTorch recorded.

use std::collections::BTreeMap;

use graphc::{DType, Data, Isa, Model, Program, View};

fn run(text: &str, inputs: &[(&str, View<'_>)], isa: Isa) -> BTreeMap<String, Data> {
    let mut model = Model::builder().isa(isa).warnings(graphc::Warnings::Hide);
    let step = model.load(&Program::parse("call.gir", format!("graphc 1\n{text}")).unwrap());
    let mut model = model.build().unwrap();
    model
        .run(step, inputs)
        .unwrap()
        .iter()
        .map(|(name, view)| (name.into(), view.to_data()))
        .collect()
}

/// The program that `record.py` stands for.
fn program(inputs: &[(&str, View<'_>)], call: &str, has_gradients: bool) -> String {
    let floats: Vec<_> = inputs
        .iter()
        .filter(|(_, view)| view.dtype() == DType::F64)
        .map(|(name, _)| *name)
        .collect();
    let declare = |(name, view): &(&str, View<'_>)| {
        format!(
            "input {name}: {} {}\n",
            view.ty(),
            if floats.contains(name) { "requires_grad" } else { "" }
        )
    };
    let mut text: String = inputs.iter().map(declare).collect();
    text += &match call.split_once("=>") {
        None => format!("y = {call}\n"),
        Some((call, choice)) => {
            let (chosen, count) = choice.trim().split_once('/').unwrap();
            let names: Vec<_> =
                (0..count.parse().unwrap()).map(|index: usize| format!("r{index}")).collect();
            format!("{} = {call}\ny = r{chosen}\n", names.join(", "))
        }
    };
    text += "output y = y\n";
    for name in floats.iter().filter(|_| has_gradients) {
        text += &format!("d{name} = grad(sum(sin(y)), [{name}])\noutput d{name} = d{name}\n");
        text += &format!("output dd{name} = grad(sum(square(d{})), [{name}])\n", floats[0]);
    }
    text
}

#[test]
fn operations_give_pytorchs_values_and_gradients() {
    let recorded = graphc::data::read_safetensors(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/pytorch/answers.safetensors"
    ))
    .unwrap();
    let isas: Vec<_> = Isa::available().collect();
    for (number, line) in include_str!("../fixtures/pytorch/calls.txt").lines().enumerate() {
        let (declarations, call) = line.split_once('|').unwrap();
        let tensor = |name: &str| recorded[&format!("{number}.{name}")].view();
        let names =
            declarations.split_whitespace().map(|declared| declared.split(':').next().unwrap());
        let inputs: Vec<_> = names.map(|name| (name, tensor(name))).collect();
        for (name, found) in run(
            &program(&inputs, call, tensor("y").dtype() == DType::F64),
            &inputs,
            isas[number % isas.len()],
        ) {
            let (found, wanted) = (found.view(), tensor(&name));
            assert_eq!(found.ty(), wanted.ty(), "`{name}` of {line}");
            for (found, wanted) in found.to_array::<f64>().iter().zip(&wanted.to_array::<f64>()) {
                assert!(
                    (found - wanted).abs() <= 1e-9 * (1.0 + wanted.abs()),
                    "`{name}` of {line}: {found} for {wanted}"
                );
            }
        }
    }
}

#[test]
fn random_integers_and_samples_have_the_right_distributions() {
    let text = "
        weights = expand(tensor([1, 0, 3, 4]), [20000, 4])
        share = mean(to(one_hot(randint(-1, 3, [20000]) + 1, 4), f32), 0)
        output uniform = share
        output replaced = mean(to(one_hot(multinomial(weights, 2, true), 4), f32), [0, 1])
        pairs = multinomial(weights, 2)
        output first = mean(to(one_hot(select(pairs, 1, 0), 4), f32), 0)
        output repeats = sum(eq(select(pairs, 1, 0), select(pairs, 1, 1)))";
    let found = run(text, &[], Isa::available().last().unwrap());
    for (name, chances) in [
        ("uniform", [0.25; 4]),
        ("replaced", [0.125, 0.0, 0.375, 0.5]),
        ("first", [0.125, 0.0, 0.375, 0.5]),
    ] {
        for (share, chance) in found[name].view().as_slice::<f32>().iter().zip(chances) {
            assert!((share - chance).abs() <= 0.06 * chance, "{name}: {share} for {chance}");
        }
    }
    assert_eq!(found["repeats"].view().scalar::<i64>(), 0);
}

/// The output `y` of a step that has no inputs.
fn elements(text: &str) -> Vec<f64> {
    run(text, &[], Isa::available().last().unwrap())["y"]
        .view()
        .to_array::<f64>()
        .into_iter()
        .collect()
}

#[track_caller]
fn assert_near(text: &str, wanted: &[f64]) {
    let found = elements(text);
    let agree =
        |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan()) || (a / b - 1.0).abs() < 2e-6;
    assert!(
        found.len() == wanted.len() && found.iter().zip(wanted).all(agree),
        "{text}: {found:?}"
    );
}

#[test]
fn functions_hold_at_the_edges_of_f32() {
    use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    for (call, wanted) in [
        ("cosh(tensor([89, -89, 90, 0]))", &[89f64.cosh(), 89f64.cosh(), inf, 1.0][..]),
        ("sinh(tensor([89, -89, -inf, 1e-20]))", &[89f64.sinh(), -89f64.sinh(), -inf, 1e-20]),
        (
            "fmod(tensor([1e20, -3e25, 5]), 501)",
            &[f64::from(1e20f32 % 501.0), f64::from(-3e25f32 % 501.0), 5.0],
        ),
        ("remainder(tensor([-3e25]), 501)", &[f64::from(-3e25f32 % 501.0) + 501.0]),
        (
            "atan2(tensor([0, -0.0, 0, inf, nan]), tensor([-1, -1, 0, inf, 1]))",
            &[PI, -PI, 0.0, FRAC_PI_4, nan],
        ),
        ("asin(tensor([1, -1, 1e-20, 2]))", &[FRAC_PI_2, -FRAC_PI_2, 1e-20, nan]),
        ("sum(tensor([2, 3]), dtype=bool)", &[1.0]),
        ("cumsum(tensor([0, 2, 3]), 0, bool)", &[0.0, 1.0, 1.0]),
        ("acos(tensor([1, -1]))", &[0.0, PI]),
        ("asinh(tensor([-3e38, 1e-20, inf]))", &[-3e38f64.asinh(), 1e-20, inf]),
        ("acosh(tensor([3e38, 1, -1e20]))", &[3e38f64.acosh(), 0.0, nan]),
        ("atanh(tensor([1, -1, 2]))", &[inf, -inf, nan]),
        (
            "erfc(tensor([1.0078125, 4, inf, -inf]))",
            &[0.15408144964237233, 1.541725790028002e-8, 0.0, 2.0],
        ),
        (
            "erfinv(tensor([1e-20, 0.9999999403953552, -1, 2]))",
            &[8.86226925452758e-21, 3.8325068569007112, -inf, nan],
        ),
        ("lgamma(tensor([1, 2, 0, -3, 0.5, inf]))", &[0.0, 0.0, inf, inf, PI.ln() / 2.0, inf]),
        ("digamma(tensor([0, -2, 1]))", &[-inf, nan, -0.5772156649015329]),
        ("logaddexp(tensor([-inf, inf, 1000]), tensor([-inf, inf, 0]))", &[-inf, inf, 1000.0]),
    ] {
        assert_near(&format!("output y = {call}"), wanted);
    }
}

#[test]
fn a_huge_gradient_leaves_adam_and_rmsprop_moving() {
    // A first step of RMSprop is ten times its rate.
    for (optimizer, after) in [("adam([w], lr=0.25)", 0.75), ("rmsprop([w], lr=0.025)", 0.75)] {
        let step = "zero_grad(opt)\nbackward(w * 1e20)\nstep(opt)\noutput y = w";
        assert_near(
            &format!("param w: f32[] = constant(1)\noptim opt = {optimizer}\n{step}"),
            &[after],
        );
    }
}

#[test]
fn clamp_between_tensors_passes_gradients_at_nan_and_at_equal_bounds() {
    let text = "x = requires_grad(tensor([nan, 1, 0, 2, 0]))
        low = requires_grad(tensor([0, 1, 1, 1, 0]))
        high = requires_grad(tensor([1, 1, 1, 1, 1]))
        a, b, c = grad(sum(clamp(x, low, high)), [x, low, high])
        output y = stack([a, b, c], 1)";
    assert_eq!(elements(text), [1., 0., 0., 1., 0., 0., 0., 1., 0., 0., 0., 1., 0.5, 0.5, 0.]);
}

#[test]
fn the_last_update_of_a_position_stays() {
    let rows = "floor_divide(arange(3000), 1000)\nnew = to(arange(3000), f32)";
    let copied = "index_copy(zeros([4, 40]), 0, i, expand(unsqueeze(new, 1), [-1, 40]))";
    for write in [
        "scatter(zeros([4]), 0, i, new)",
        "index_put(zeros([4]), [i], new)",
        &format!("mean({copied}, 1)"),
    ] {
        assert_eq!(elements(&format!("i = {rows}\noutput y = {write}")), [999., 1999., 2999., 0.]);
    }
    let columns = "index_put(zeros([2, 3]), [none, tensor([2, 0], i64)], tensor([[1, 2], [3, 4]]))";
    assert_eq!(elements(&format!("output y = {columns}")), [2., 0., 1., 4., 0., 3.]);
}

#[test]
fn what_pytorch_refuses_is_refused() {
    let error = |text: &str| -> graphc::Result<()> {
        let mut model = Model::builder();
        let step = model.load(&Program::parse("call.gir", format!("graphc 1\n{text}"))?);
        model.build()?.run(step, ()).map(drop)
    };
    for (text, cause) in [
        ("output y = floor_divide(7, arange(3))", "divides an integer by zero"),
        ("output y = fmod(arange(3), arange(3))", "divides an integer by zero"),
        (
            "output y = div(arange(3), arange(3), rounding_mode='trunc')",
            "divides an integer by zero",
        ),
        ("output y = arange(5, 0, -0.5, i64)", "in steps of -0.5"),
        ("output y = arange(-1.5, 3, 1, i64)", "from -1.5"),
        ("output y = remainder(arange(3), 0)", "an integer other than 0"),
        ("output y = multinomial(tensor([1, -1]), 1)", "negative, infinite or NaN"),
        ("output y = multinomial(tensor([1, nan]), 1, true)", "negative, infinite or NaN"),
        ("output y = multinomial(tensor([[1, 1], [0, 0]]), 1)", "all zero"),
        ("output y = index_put(zeros([3]), [gt(arange(3), 1)], ones([2]))", "one value for each"),
        ("output y = index_put(zeros([3, 3]), [arange(1), arange(4)], 1)", "outside -3..3"),
        (
            "param w: f32[] = constant(1)\noptim opt = rmsprop([w], alpha=1.5)",
            "from 0 to 1 for `alpha`",
        ),
    ] {
        let said = error(text).unwrap_err().to_string();
        assert!(said.contains(cause), "{text}: {said}");
    }
}

#[test]
fn a_range_of_integers_from_a_fraction_gets_a_warning() {
    let warnings = |call: &str| {
        Program::parse("call.gir", format!("graphc 1\noutput y = {call}")).unwrap().check().len()
    };
    assert_eq!(warnings("arange(0.5, 3, dtype=i64)"), 1);
    assert_eq!(["arange(0, 3, 0.5)", "arange(2.5, dtype=i64)"].map(warnings), [0, 0]);
}
