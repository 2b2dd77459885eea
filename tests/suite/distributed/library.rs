//! `Job` and `Builder::data_parallel`. Each test starts itself again as the ranks of a job.

use graphc::{Builder, ErrorKind, Job, Model, Tensor, View, nn, optim};

use super::mpirun;

const IS_RANK: &str = "GRAPHC_TEST_IS_RANK";

/// Runs the current test as a job.
fn start(ranks: usize) -> std::process::Output {
    let mut job = mpirun();
    job.args(["-n", &ranks.to_string()]).arg(std::env::current_exe().unwrap());
    job.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    job.env(IS_RANK, "1").output().unwrap()
}

/// The job in a rank. In the test that the harness started, `None` once the ranks have passed.
fn as_rank(ranks: usize) -> Option<Job> {
    if std::env::var_os(IS_RANK).is_some() {
        return Some(Job::join().unwrap());
    }
    let output = start(ranks);
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(printed.matches("1 passed").count(), ranks, "{printed}");
    None
}

fn row(number: usize) -> [f32; 3] {
    [0, 1, 2].map(|column| ((number * 3 + column) as f32).sin())
}

/// Accumulates `per_update` rows for each update, and gives a prediction.
fn fit(mut model: Builder<'_>, rows: &[usize], per_update: usize, is_first: bool) -> Vec<f32> {
    let net = nn::Mlp::new("net", [3, 8, 2]);
    let opt = optim::Sgd::new("opt", net.params()).lr(0.1).momentum(0.9);
    let (for_gather, for_predict) = (net.clone(), net.clone());
    let gather = model.step(move |x: Tensor| {
        ((for_gather.forward(x) - 1).square().mean(..) / per_update as f64).backward()
    });
    let update = model.step(move || {
        opt.step();
        opt.zero_grad();
    });
    let predict = model.step(move |x: Tensor| for_predict.forward(x));
    let mut model = model.build().unwrap();
    if is_first {
        model.set(&net.params()[1], View::new(&[0.25f32; 8], &[8])).unwrap();
    }
    for rows in rows.chunks(per_update) {
        if is_first {
            model.run(predict, View::new(&row(0), &[1, 3])).unwrap();
        }
        for &number in rows {
            model.run(gather, View::new(&row(number), &[1, 3])).unwrap();
        }
        model.run(update, ()).unwrap();
    }
    model.run(predict, View::new(&row(99), &[1, 3])).unwrap().as_slice().to_vec()
}

#[test]
fn accumulated_gradients_are_averaged_while_one_rank_predicts_alone() {
    let Some(job) = as_rank(4) else { return };
    let own: Vec<_> = job.share(0..26).collect();
    assert_eq!(own, (job.rank()..24).step_by(4).collect::<Vec<_>>());
    let parallel = Model::builder().seed(job.rank() as u64).data_parallel(&job);
    let found = fit(parallel, &own, 2, job.rank() == 0);
    let expected = fit(Model::builder(), &Vec::from_iter(0..24), 8, true);
    for (found, expected) in found.into_iter().zip(expected) {
        assert!((found - expected).abs() < 1e-6, "{found}, {expected}");
        assert_eq!(job.mean(found.into()).unwrap(), f64::from(found), "the ranks have drifted");
    }
}

#[test]
fn each_rank_draws_its_own_random_numbers() {
    let Some(job) = as_rank(2) else { return };
    let draws = |mut model: Builder<'_>| {
        let draw = model.step(|x: Tensor| x.dropout(0.5));
        let mut model = model.build().unwrap();
        [(); 2].map(|()| model.run(draw, &[1f32; 64]).unwrap().as_slice::<f32>().to_vec())
    };
    let (own, alone) = (draws(Model::builder().data_parallel(&job)), draws(Model::builder()));
    assert_ne!(own[0], own[1]);
    assert_eq!(own.iter().any(|mask| alone.contains(mask)), job.rank() == 0);
}

#[test]
fn a_batch_of_another_shape_stops_every_rank() {
    let Some(job) = as_rank(2) else { return };
    let net = nn::Linear::new("net", 1, 1);
    let opt = optim::Sgd::new("opt", net.params());
    let mut model = Model::builder().data_parallel(&job);
    let train = model.step(|x: Tensor| {
        opt.zero_grad();
        net.forward(x).mean(..).backward();
        opt.step();
    });
    let mut model = model.build().unwrap();
    let mut run = |rows| model.run(train, View::new(&vec![1f32; rows], &[rows, 1]));
    run(2).unwrap();
    let error = run(2 - job.rank()).unwrap_err();
    assert!(error.kind() == ErrorKind::Job && error.to_string().contains("shapes"), "{error}");
    assert_eq!(run(2).unwrap_err().kind(), ErrorKind::Job);
    assert_eq!(Job::join().unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn a_job_may_be_left_on_another_thread_once_its_own_has_ended() {
    if std::env::var_os(IS_RANK).is_none() {
        return drop(as_rank(2));
    }
    let job = std::thread::spawn(|| Job::join().unwrap()).join().unwrap();
    assert_eq!(job.mean(job.rank() as f64).unwrap(), 0.5);
    std::thread::spawn(|| drop(job)).join().unwrap();
    assert!(mpi::environment::is_finalized());
}

#[test]
fn a_rank_that_breaks_and_lives_on_aborts_the_job() {
    if std::env::var_os(IS_RANK).is_none() {
        let output = start(2);
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{said}");
        return assert!(said.contains("rank 1 aborts the job: `embedding`"), "{said}");
    }
    let job = Job::join().unwrap();
    let table = nn::Embedding::new("table", 1, 1);
    let opt = optim::Sgd::new("opt", table.params());
    let mut model = Model::builder().data_parallel(&job);
    let train = model.step(|at: Tensor| {
        opt.zero_grad();
        table.forward(at).sum(..).backward();
        opt.step();
    });
    model.build().unwrap().run(train, &[job.rank() as i64]).unwrap_err();
    drop(job);
    loop {
        std::thread::park();
    }
}
