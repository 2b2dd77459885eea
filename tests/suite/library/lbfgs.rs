//! `optim::Lbfgs` against `torch.optim.LBFGS`.

use std::sync::LazyLock;

use graphc::ndarray::{Array2, s};
use graphc::optim::Lbfgs;
use graphc::{DType, Data, ErrorKind, Init, Model, Param, Step, Tensor, nn};

use super::{assert_close, assert_mentions, builder, recorded, snapshot};

fn point() -> Param {
    static POINT: LazyLock<Param> = LazyLock::new(|| {
        Param::new("x", [4], Init::values(&[-1.2, 1.0, -0.5, 0.8])).with_dtype(DType::F64)
    });
    POINT.clone()
}

/// Rosenbrock's valley.
fn valley(opt: &Lbfgs) -> (Model<'_>, Step<(), ()>) {
    let (mut model, x) = (builder(), point());
    let evaluate = model.step(move || {
        let (first, last) = (x.get().narrow(0, 0, 3), x.get().narrow(0, 1, 3));
        opt.record(((1.0 - first).square() + 100.0 * (last - first.square()).square()).sum(..));
    });
    (model.build().unwrap(), evaluate)
}

#[test]
fn it_takes_pytorchs_steps_with_as_many_evaluations() {
    let opt = || Lbfgs::new("opt", [point()]);
    for (name, opt) in [
        ("plain", opt().lr(0.5).max_iter(6)),
        ("wolfe", opt().max_iter(12).history_size(3).strong_wolfe()),
        ("far", opt().lr(30.0).max_iter(4).max_eval(40).strong_wolfe()),
        ("near", opt().lr(1e-3).max_iter(4).max_eval(9).strong_wolfe()),
    ] {
        let ((mut model, evaluate), mut rows) = (valley(&opt), Vec::new());
        for _ in 0..3 {
            let descent = opt.step(&mut model, |model| model.run(evaluate, ())).unwrap();
            rows.extend([descent.first_loss, descent.evaluations as f64]);
            rows.extend(model.get("x").unwrap().as_slice::<f64>());
        }
        let found = Data::from(&Array2::from_shape_vec((3, 6), rows).unwrap());
        println!("{name}: {}", found.view().as_array::<f64>());
        assert_close(&found, &recorded()[&format!("lbfgs/{name}")]);
    }
}

#[test]
fn a_resumed_descent_equals_an_unbroken_one() {
    let opt = Lbfgs::new("opt", [point()]).max_iter(7).history_size(4).strong_wolfe();
    let folder = tempfile::tempdir().unwrap();
    let ((mut unbroken, first), (mut resumed, second)) = (valley(&opt), valley(&opt));
    opt.step(&mut unbroken, |model| model.run(first, ())).unwrap();
    unbroken.save(folder.path().join("run")).unwrap();
    resumed.resume(folder.path().join("run")).unwrap();
    opt.step(&mut unbroken, |model| model.run(first, ())).unwrap();
    opt.step(&mut resumed, |model| model.run(second, ())).unwrap();
    assert_eq!(snapshot(&resumed), snapshot(&unbroken));
}

#[test]
fn losses_that_are_recorded_in_batches_are_summed() {
    let net = nn::Linear::new("net", 2, 1);
    let opt = Lbfgs::new("opt", net.params()).max_iter(50).strong_wolfe();
    let mut model = builder();
    let evaluate = model.step(|x: Tensor| {
        opt.record((net.forward(x) - 3.0 * x.narrow(1, 0, 1) + 1.0).square().sum(..));
    });
    let mut model = model.build().unwrap();
    // No one row decides the three parameters.
    let x = Array2::from_shape_fn((4, 2), |(row, column)| ((row * row + column) as f32).sin());
    let all = |model: &mut Model<'_>| {
        (0..4).try_for_each(|row| model.run(evaluate, x.slice(s![row..=row, ..])))
    };
    let descent = opt.step(&mut model, all).unwrap();
    assert!(descent.has_converged && descent.last_loss < 1e-8, "{descent:?}");
    let weight = model.get(&net.weight).unwrap().to_array::<f64>();
    assert!((weight[[0, 0]] - 3.0).abs() + weight[[0, 1]].abs() < 1e-3, "{weight}");
}

#[test]
fn a_nan_is_backed_away_from_or_is_an_error_that_leaves_the_parameters_sound() {
    let x = Param::new("x", [], Init::constant(3.0));
    let plain = Lbfgs::new("opt", [x.clone()]).lr(50.0);
    let mut model = builder();
    let evaluate = model.step(|| plain.record(x.get() - x.get().log()));
    let mut model = model.build().unwrap();
    assert_mentions(plain.step(&mut model, |_| Ok(())).unwrap_err(), &["calls `record`"]);

    let error = plain.step(&mut model, |model| model.run(evaluate, ())).unwrap_err();
    assert_eq!((error.kind(), model.get(&x).unwrap().scalar()), (ErrorKind::Run, 3.0));
    let searching = plain.clone().max_eval(200).strong_wolfe();
    searching.step(&mut model, |model| model.run(evaluate, ())).unwrap();
    assert!((model.get(&x).unwrap().scalar::<f64>() - 1.0).abs() < 1e-2);
}
