//! A warm step allocates nothing, called as users call it.

mod counting;

use std::sync::atomic::Ordering::Relaxed;

use graphc::data::Batches;
use graphc::ndarray::{Array1, Array2};
use graphc::optim::{Adam, Schedule, clip_grad_norm};
use graphc::{Init, Model, Program, State, Tensor, View, f32s, i64s, nn};

fn allocations(act: impl FnOnce()) -> usize {
    let before = counting::HEAP.allocations.load(Relaxed);
    act();
    counting::HEAP.allocations.load(Relaxed) - before
}

#[test]
fn warm_steps_allocate_nothing_on_one_thread_or_several() {
    let x = Array2::from_shape_fn((300, 200), |(row, column)| (row * column % 7) as f32);
    let y = Array1::from_shape_fn(300, |row| row as i64 % 10);
    let column_major = Array2::<f32>::ones((200, 5)).reversed_axes();
    let program =
        Program::parse("sum.gir", "graphc 1\ninput x: f32[2]\noutput y = sum(x)").unwrap();
    let net = nn::Mlp::new("net", [200, 256, 10]);
    let opt = Adam::new("opt", net.params());
    let batches: Vec<_> = Batches::new(300, 256).shuffled(0).epoch(0).collect();
    let scale = State::new("scale", [], Init::constant(1.0));
    let schedule = Schedule::cosine(1e-3, 0.0, 100);

    for threads in [1, 2, 4] {
        let mut model = Model::builder().threads(threads);
        let train = model.step(|x: Tensor, y: Tensor| {
            let loss = net.forward(x.dropout(0.1)).cross_entropy(y) * scale.get();
            opt.zero_grad();
            loss.backward();
            clip_grad_norm(opt.params(), 1.0);
            opt.step();
            loss
        });
        let best = model.step(|x: Tensor| net.forward(x).topk(3, 1));
        let loaded = model.load(&program);
        let mut model = model.build().unwrap();

        let plan = model.compile(train, (f32s([256, 200]), i64s([256]))).unwrap();
        let widest = plan.memory().stages.iter().map(|stage| stage.threads).max().unwrap();
        assert_eq!(widest > 1, threads > 1, "the step must be large enough to be shared out");

        let mut round = || {
            model.set(&scale, 0.5).unwrap();
            for batch in &batches {
                model.set_lr(&opt, schedule.at(model.runs(train))).unwrap();
                let loss = model.run(train, (batch.of(&x), batch.of(&y))).unwrap();
                assert!(loss.scalar::<f32>().is_finite());
            }
            assert_eq!(model.run(best, &column_major).unwrap().1.as_array::<i64>().shape(), [5, 3]);
            let outputs = model.run(loaded, &[("x", View::new(&[1f32, 2.0], &[2]))]).unwrap();
            assert_eq!(outputs.get("y").unwrap().scalar::<f32>(), 3.0);
        };
        assert!(allocations(|| (0..2).for_each(|_| round())) > 0, "compiling is counted");
        assert_eq!(allocations(|| (0..10).for_each(|_| round())), 0, "on {threads} threads");
    }
}
