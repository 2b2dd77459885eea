//! Learning rates that change as training goes on.

use std::f64::consts::PI;

/// A learning rate for each step, to give to [`Model::set_lr`](crate::Model::set_lr).
///
/// It is a function of the step's number and holds no position, so it needs no checkpoint. Count
/// in epochs instead of steps if you prefer.
///
/// ```
/// # use graphc::optim::Schedule;
/// let schedule = Schedule::cosine(0.1, 0.0, 1000).warmup(10);
/// assert_eq!(schedule.at(4), 0.05);
/// assert_eq!(schedule.at(10), 0.1);
/// assert_eq!(schedule.at(1010), 0.0);
/// ```
#[derive(Clone, Debug)]
pub struct Schedule {
    start: f64,
    curve: Curve,
    warmup: usize,
}

#[derive(Clone, Debug)]
enum Curve {
    Every { steps: usize, gamma: f64 },
    Milestones { steps: Vec<usize>, gamma: f64 },
    Linear { end: f64, steps: usize },
    Cosine { end: f64, steps: usize },
    OneCycle { steps: usize },
}

impl Schedule {
    fn new(start: f64, curve: Curve) -> Self {
        Self { start, curve, warmup: 0 }
    }

    /// Always `lr`.
    pub fn constant(lr: f64) -> Self {
        Self::exponential(lr, 1.0)
    }

    /// Multiplied by `gamma` every `step_size` steps, as `StepLR`.
    pub fn step(lr: f64, step_size: usize, gamma: f64) -> Self {
        Self::new(lr, Curve::Every { steps: step_size.max(1), gamma })
    }

    /// Multiplied by `gamma` at each milestone, as `MultiStepLR`.
    pub fn multi_step(lr: f64, milestones: impl Into<Vec<usize>>, gamma: f64) -> Self {
        Self::new(lr, Curve::Milestones { steps: milestones.into(), gamma })
    }

    /// Multiplied by `gamma` at every step, as `ExponentialLR`.
    pub fn exponential(lr: f64, gamma: f64) -> Self {
        Self::step(lr, 1, gamma)
    }

    /// A straight line from `start` to `end` over `steps`, and `end` from then on.
    pub fn linear(start: f64, end: f64, steps: usize) -> Self {
        Self::new(start, Curve::Linear { end, steps })
    }

    /// Half a cosine from `start` to `end` over `steps`, as `CosineAnnealingLR`, and `end` from
    /// then on.
    pub fn cosine(start: f64, end: f64, steps: usize) -> Self {
        Self::new(start, Curve::Cosine { end, steps })
    }

    /// Up to `max_lr` over the first 30% of `steps` and then down to nearly nothing: the rates of
    /// `OneCycleLR` with its defaults. Momentum stays as it is.
    pub fn one_cycle(max_lr: f64, steps: usize) -> Self {
        Self::new(max_lr, Curve::OneCycle { steps })
    }

    /// Puts `steps` in front, over which the rate climbs evenly to where the schedule starts.
    #[must_use]
    pub fn warmup(self, steps: usize) -> Self {
        Self { warmup: steps, ..self }
    }

    /// The rate for a step, counted from 0.
    pub fn at(&self, step: usize) -> f64 {
        match step.checked_sub(self.warmup) {
            Some(step) => self.after_warmup(step),
            None => self.after_warmup(0) * (step + 1) as f64 / self.warmup as f64,
        }
    }

    fn after_warmup(&self, step: usize) -> f64 {
        let (start, now) = (self.start, step as f64);
        match self.curve {
            Curve::Every { steps, gamma } => start * gamma.powf((step / steps) as f64),
            Curve::Milestones { ref steps, gamma } => {
                steps.iter().filter(|&&milestone| milestone <= step).fold(start, |lr, _| lr * gamma)
            }
            Curve::Linear { end, steps } => start + (end - start) * progress(now, steps as f64),
            Curve::Cosine { end, steps } => cosine(start, end, progress(now, steps as f64)),
            Curve::OneCycle { steps } => {
                let (first, peak, last) =
                    (start / 25.0, 0.3 * steps as f64 - 1.0, steps as f64 - 1.0);
                match now <= peak {
                    true => cosine(first, start, progress(now, peak)),
                    false => cosine(start, first / 1e4, progress(now - peak, last - peak)),
                }
            }
        }
    }
}

fn progress(done: f64, total: f64) -> f64 {
    if done < total { done / total } else { 1.0 }
}

fn cosine(start: f64, end: f64, progress: f64) -> f64 {
    end + (start - end) * (1.0 + (PI * progress).cos()) / 2.0
}
