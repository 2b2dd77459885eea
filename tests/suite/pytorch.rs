//! Values and two orders of gradients, against those that PyTorch recorded.

use std::collections::BTreeMap;

use graphc::{DType, Data, Isa, Model, Program, View};

fn run(text: &str, inputs: &[(&str, View<'_>)], isa: Isa) -> BTreeMap<String, Data> {
    let mut model = Model::builder().isa(isa);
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
