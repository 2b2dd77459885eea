//! Compares derivatives with central differences.

use graphc::{Model, Program, View};

use super::oracle::Verdict;

pub fn compare(text: &str) -> Verdict {
    let mut model = Model::builder().threads(1).warnings(graphc::Warnings::Hide);
    let step = model.load(&Program::parse("random.gir", text).unwrap());
    let Ok(mut model) = model.build() else { return Verdict::Unjudged };
    let mut at = |t: f64| {
        // No index into an empty axis is right.
        let outputs = model.run(step, &[("t", View::new(&[t], &[]))]).ok();
        ["d0", "d1", "d2"]
            .map(|name| outputs.and_then(|all| all.get(name).ok()).map_or(f64::NAN, View::scalar))
    };
    let exact = at(0.0);
    let [coarse, fine] = [1e-5, 1e-6].map(|h| {
        let (after, before) = (at(h), at(-h));
        [0, 1].map(|order| (after[order] - before[order]) / (2.0 * h))
    });
    for order in 0..2 {
        let tolerance = 1e-6 * (1.0 + exact[order].abs() + fine[order].abs());
        // Two step sizes disagree near a kink or a pole.
        if !(0.0..tolerance).contains(&(coarse[order] - fine[order]).abs())
            || exact[order + 1].is_nan() && exact[0].is_nan()
        {
            return Verdict::Unjudged;
        }
        if !(0.0..2.0 * tolerance).contains(&(exact[order + 1] - fine[order]).abs()) {
            return Verdict::Wrong(format!(
                "derivative {} is {}, and the difference {}",
                order + 1,
                exact[order + 1],
                fine[order]
            ));
        }
    }
    Verdict::Right
}
