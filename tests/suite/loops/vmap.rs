//! `vmap`, against a loop over the rows.

use graphc::options::Conv;
use graphc::plan::Form;
use graphc::{DType, Init, Model, Param, Tensor, func};

#[test]
fn gradients_for_each_example_come_from_one_pass_with_no_loop() {
    let kernel = Param::new("kernel", [4, 1, 3, 3], Init::normal(0.0, 0.5)).with_dtype(DType::F64);
    let table = Param::new("table", [3, 36], Init::normal(0.0, 0.5)).with_dtype(DType::F64);
    let slopes = |image: Tensor, label: Tensor| {
        let options = || Conv::new().groups(2).padding(1);
        let features = image.unsqueeze(0).conv2d(kernel.get(), None, options()).tanh();
        let logits = features.reshape([1, 36]).matmul(table.get().transpose(0, 1));
        logits.cross_entropy(label.unsqueeze(0)).grad([kernel.get(), table.get()])
    };
    // Its own gradient goes through every rule a second time.
    let with_penalty = |[a, b]: [Tensor; 2]| {
        let penalty = a.square().sum(..) + b.sin().sum(..);
        [[a, b], penalty.grad([kernel.get(), table.get()])].concat()
    };
    let images = || Tensor::linspace(0.0, 99.0, 90).to(DType::F64).sin().reshape([5, 2, 3, 3]);
    let mut model = Model::builder().poison(true);
    let mapped = model.step(|labels: Tensor| {
        with_penalty(func::vmap(|(image, label)| slopes(image, label), (images(), labels)))
    });
    let looped = model.step(|labels: Tensor| {
        let rows: Vec<_> =
            (0..5).map(|at| slopes(images().select(0, at), labels.select(0, at))).collect();
        with_penalty(
            [0, 1].map(|k| Tensor::stack(rows.iter().map(|row| row[k]).collect::<Vec<_>>(), 0)),
        )
    });
    let mut model = model.build().unwrap();
    let [found, wanted] = [mapped, looped].map(|step| {
        let outputs = model.run(step, &[0_i64, 2, 1, 1, 0][..]).unwrap();
        outputs.iter().map(|(name, view)| (name.to_owned(), view.to_array())).collect()
    });
    super::agree("vectorized", &found, &wanted).unwrap();
    let plan = model.plan(mapped, graphc::i64s([5])).unwrap();
    assert!(!plan.dump(Form::Placed).unwrap().contains("rounds"));
    let error = model.run(mapped, &[0_i64, 2, 7, 1, 0][..]).unwrap_err().to_string();
    assert!(error.contains("the index 7"), "{error}");
}

#[test]
fn a_gradient_inside_also_flows_through_the_rows() {
    let mut model = Model::builder();
    let step = model.step(|x: Tensor| {
        let x = x.requires_grad();
        func::vmap(|row| (row * x.sum(..)).grad(x), x * 2)
    });
    let mut model = model.build().unwrap();
    assert_eq!(
        model.run(step, &[1.0_f32, 3.0][..]).unwrap().as_slice::<f32>(),
        [10.0, 2.0, 6.0, 14.0]
    );
}
