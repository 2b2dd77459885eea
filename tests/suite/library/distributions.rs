//! `graphc::distributions`: values against PyTorch's, and draws against those values.

use graphc::distributions::*;
use graphc::ndarray::array;
use graphc::{DType, Tensor};

use super::{assert_close, evaluate, numbers, recorded};

const DRAWS: usize = 50_000;

pub fn a_and_b() -> (Tensor, Tensor) {
    let a = Tensor::constant(&array![[0.3, 1.0, 2.5], [0.8, 4.0, 0.1]]);
    (a, Tensor::constant(&[0.6, 1.7, 3.0]))
}

pub fn value() -> Tensor {
    Tensor::constant(&[0.2, 0.5, 0.3])
}

macro_rules! compare {
    ($name:literal, $make:expr, $value:expr $(, $moment:ident)*) => {{
        let found = evaluate(|| {
            let (make, (a, b)): (fn(Tensor, Tensor) -> _, _) = ($make, a_and_b());
            let a = a.requires_grad();
            let (first, second) = (make(a, b), make(a + b, 1.5 * b));
            let all = vec![first.log_prob($value), first.entropy(), first.kl_divergence(second)];
            let gradient = all.iter().map(|answer| answer.sum(..)).sum::<Tensor>().grad(a);
            [all, vec![gradient $(, first.$moment())*]].concat()
        });
        let names = ["log_prob", "entropy", "kl_divergence", "gradient" $(, stringify!($moment))*];
        for (what, found) in names.iter().zip(&found) {
            println!("{}/{what}", $name);
            assert_close(found, &recorded()[&format!("{}/{what}", $name)]);
        }
    }};
}

#[test]
fn continuous_distributions_have_pytorchs_values_and_gradients() {
    compare!("Normal", |a, b| Normal::new(a, b), value(), mean, variance);
    compare!("LogNormal", |a, b| LogNormal::new(a, b), value(), mean, variance);
    compare!("Uniform", |a, b| Uniform::new(-a, b), value(), mean, variance);
    compare!("Exponential", |a, b| Exponential::new(a * b.sqrt()), value(), mean, variance);
    compare!("Laplace", |a, b| Laplace::new(a, b), value(), mean, variance);
    compare!("Gumbel", |a, b| Gumbel::new(a, b), value(), mean, variance);
    compare!("Gamma", |a, b| Gamma::new(a, b), value(), mean, variance);
    compare!("Beta", |a, b| Beta::new(a, b), value(), mean, variance);
    compare!("Dirichlet", |a, b| Dirichlet::new(a * b.sqrt()), value(), mean, variance);
}

#[test]
fn discrete_distributions_have_pytorchs_values_and_gradients() {
    let (coins, picks) = (|| Tensor::constant(&[false, true, true]), array![[2i64], [0], [1]]);
    compare!("Bernoulli", |a, b| Bernoulli::from_logits(a - b), coins(), mean, variance);
    compare!("Bernoulli.probs", |a, b| Bernoulli::from_probs(a / (a + b)), coins(), mean, variance);
    compare!("Categorical", |a, b| Categorical::from_logits(a - b), Tensor::constant(&picks));
    compare!(
        "Categorical.probs",
        |a, b| Categorical::from_probs(a / b),
        Tensor::constant(&[2i64, 0])
    );
}

/// The draws' mean, and mean surprise, must be within five standard errors of what is claimed.
macro_rules! draws {
    ($distribution:expr, $shape:expr, $($mean:tt)+) => {{
        let errors = evaluate(|| {
            let distribution = $distribution;
            let draws = distribution.expand($shape).sample();
            let mean: fn(_) -> Tensor = $($mean)+;
            let pairs = [(draws, mean(distribution)), (-distribution.log_prob(draws), distribution.entropy())];
            Vec::from(pairs.map(|(found, claimed)| {
                let (found, claimed) = (found.to(DType::F64), claimed.to(DType::F64));
                (found.mean(0) - claimed) / (found.std(0) / (DRAWS as f64).sqrt() + 1e-6)
            }))
        });
        let is_near = errors.iter().flat_map(numbers).all(|error| error.abs() < 5.0);
        assert!(is_near, "{}: {errors:?}", stringify!($distribution));
    }};
}

#[test]
fn draws_have_the_mean_and_the_entropy_of_their_distribution() {
    let shares = || Tensor::constant(&[0.5f32, 1.0, 3.5]);
    draws!(Normal::new(1.0, 2.0), [DRAWS], Normal::mean);
    draws!(LogNormal::new(0.5, 0.4), [DRAWS], LogNormal::mean);
    draws!(Uniform::new(-1.0, 3.0), [DRAWS], Uniform::mean);
    draws!(Exponential::new(3.0), [DRAWS], Exponential::mean);
    draws!(Laplace::new(1.0, 2.0), [DRAWS], Laplace::mean);
    draws!(Gumbel::new(1.0, 2.0), [DRAWS], Gumbel::mean);
    draws!(Gamma::new(shares().pow(3), 2.0), [DRAWS, 3], Gamma::mean);
    draws!(Beta::new(shares(), 0.7), [DRAWS, 3], Beta::mean);
    draws!(Dirichlet::new(shares()), [DRAWS, 3], Dirichlet::mean);
    draws!(Bernoulli::from_probs(0.3), [DRAWS], Bernoulli::mean);
    draws!(Categorical::from_probs(shares()), [DRAWS, 3], |_| Tensor::constant(1.6));
}

#[test]
fn only_rsample_lets_the_gradient_through() {
    let found = evaluate(|| {
        let loc = Tensor::constant(2.0).requires_grad();
        let normal = Normal::new(loc, 1.0);
        let prior = normal.kl_divergence(Normal::new(0.0, 1.0));
        vec![(normal.rsample() + 10.0 * normal.sample()).grad(loc), prior, normal.cdf(loc + 1.0)]
    });
    let found: Vec<_> = found.iter().flat_map(numbers).collect();
    assert!(found[..2] == [1.0, 2.0] && (found[2] - 0.841_344_746).abs() < 1e-8, "{found:?}");
}

#[test]
fn a_choice_that_is_ruled_out_gives_no_nan() {
    let found = evaluate(|| {
        let logits = Tensor::constant(&[0.0, f64::NEG_INFINITY, 0.0]).requires_grad();
        let policy = Categorical::from_logits(logits);
        let never = policy.expand([1000, 3]).sample().eq(1).sum(..);
        vec![
            policy.entropy().exp(),
            policy.entropy().grad(logits),
            policy.kl_divergence(policy),
            never,
        ]
    });
    let found: Vec<_> = found.iter().flat_map(numbers).map(|x| (x * 1e9).round() / 1e9).collect();
    assert_eq!(found, [2.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
}
