//! L-BFGS. How often it needs the loss depends on the numbers, so it runs outside the step.

mod line_search;
mod memory;

use self::line_search::Point;
use self::memory::{Memory, Progress};
use crate::{DType, Error, ErrorKind, Model, Param, Result, Tensor};

/// A pair with less curvature than this says nothing reliable, and is not stored.
const LEAST_CURVATURE: f64 = 1e-10;

/// Limited-memory BFGS, with the options, defaults and iterates of `torch.optim.LBFGS`.
///
/// It suits a loss that is the same at each evaluation, as when a physics-informed network is
/// finished after Adam. A step [records](Self::record) the loss, and [`step`](Self::step) runs that
/// as often as it needs. Its history is among the model's variables, so a checkpoint has it.
///
/// ```
/// use graphc::{Init, Model, Param, optim};
///
/// let point = Param::new("point", [2], Init::constant(0.0));
/// let opt = optim::Lbfgs::new("opt", [point.clone()]).max_iter(100).strong_wolfe();
///
/// let mut model = Model::builder();
/// let evaluate = model.step(|| {
///     let [x, y] = [0, 1].map(|index| point.get().select(0, index));
///     opt.record((1.0 - x).square() + 100.0 * (y - x.square()).square());
/// });
/// let mut model = model.build()?;
///
/// opt.step(&mut model, |model| model.run(evaluate, ()))?;
/// assert!(model.get(&point)?.as_slice::<f32>().iter().all(|x| (x - 1.0).abs() < 1e-3));
/// # Ok::<(), graphc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lbfgs {
    name: String,
    params: Vec<Param>,
    lr: f64,
    max_iter: usize,
    max_eval: Option<usize>,
    tolerance_grad: f64,
    tolerance_change: f64,
    history_size: usize,
    searches: bool,
}

/// What one [`Lbfgs::step`] did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Descent {
    /// The loss before it, which is what PyTorch's `step` returns.
    pub first_loss: f64,
    /// The loss after it. Without a line search, the last move may have come later still.
    pub last_loss: f64,
    /// How often it ran the closure.
    pub evaluations: usize,
    /// Whether it stopped at one of the tolerances, so that another call would gain little.
    pub has_converged: bool,
}

macro_rules! options {
    ($($(#[$doc:meta])* $option:ident: $ty:ty),*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $option(self, $option: $ty) -> Self {
            Self { $option: $option.into(), ..self }
        }
    )*};
}

impl Lbfgs {
    /// An optimizer whose variables have `name` and a dot before their own names.
    pub fn new(name: impl Into<String>, params: impl Into<Vec<Param>>) -> Self {
        Self {
            name: name.into(),
            params: crate::nn::Module::params(&params.into()),
            lr: 1.0,
            max_iter: 20,
            max_eval: None,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            history_size: 100,
            searches: false,
        }
    }

    options! {
        /// The share of each predicted move that it takes, or tries first. The default is 1.
        lr: f64,
        /// The most iterations in one [`step`](Self::step). The default is 20.
        max_iter: usize,
        /// The evaluations after which a [`step`](Self::step) ends. The default is 1.25 `max_iter`.
        max_eval: usize,
        /// It stops when no element of the gradient is larger. The default is 1e-7.
        tolerance_grad: f64,
        /// It stops when the loss, or every parameter, changes by less. The default is 1e-9.
        tolerance_change: f64,
        /// How many moves it remembers, each in twice the parameters' memory. The default is 100.
        history_size: usize
    }

    /// Searches along each direction, as `line_search_fn="strong_wolfe"` does. Without this a move
    /// may raise the loss, so most problems want it.
    #[must_use]
    pub fn strong_wolfe(self) -> Self {
        Self { searches: true, ..self }
    }

    /// In a step: hands over a loss and its gradient. It touches no accumulator. What is recorded
    /// within one evaluation is summed, so a large data set can go through in batches.
    #[track_caller]
    pub fn record(&self, loss: Tensor) {
        let (memory, mut targets) = (self.memory(), Vec::new());
        for param in &self.params {
            targets.push(param.get());
        }
        let mut pieces = loss.grad(targets);
        for piece in &mut pieces {
            *piece = piece.detach().reshape([-1]).to(memory.dtype());
        }
        let [total, records] = [memory.number("loss"), memory.number("records")];
        let gradient = memory.vector("gradient");
        gradient.assign(gradient.get() + Tensor::cat(pieces, 0));
        total.assign(total.get() + loss.detach().reshape(()).to(DType::F64));
        records.assign(records.get() + 1.0);
    }

    /// Outside any step: moves the parameters by up to `max_iter` iterations.
    ///
    /// `evaluate` runs the steps that [record](Self::record) the loss. If it fails, or the loss is
    /// not finite and no line search can back away, the parameters are those of the last iteration
    /// that ended.
    pub fn step<'a>(
        &self,
        model: &mut Model<'a>,
        mut evaluate: impl FnMut(&mut Model<'a>) -> Result<()>,
    ) -> Result<Descent> {
        let (name, memory) = (&self.name, self.memory());
        if model.is_data_parallel() {
            return Err(Error::usage(format!("`{name}` is L-BFGS, which cannot be data-parallel")));
        }
        if !(self.lr >= 0.0 && self.lr.is_finite()) || self.history_size == 0 {
            let why = "needs an `lr` of 0 or more, and a `history_size` of 1 or more";
            return Err(Error::usage(format!("`{name}` {why}")));
        }
        let (mut progress, mut position) = (memory.progress(model)?, memory.position(model)?);
        let mut walk = Walk { options: self, model, evaluate: &mut evaluate, evaluations: 0 };
        let descent = walk.descend(&mut progress, &mut position);
        memory.move_to(model, &position)?;
        memory.keep(model, &progress)?;
        descent
    }

    fn memory(&self) -> Memory<'_> {
        Memory { name: &self.name, params: &self.params }
    }
}

/// One call of [`Lbfgs::step`].
struct Walk<'w, 'a> {
    options: &'w Lbfgs,
    model: &'w mut Model<'a>,
    evaluate: &'w mut dyn FnMut(&mut Model<'a>) -> Result<()>,
    evaluations: usize,
}

impl Walk<'_, '_> {
    fn descend(&mut self, progress: &mut Progress, position: &mut [f64]) -> Result<Descent> {
        let &Lbfgs { lr, max_iter, tolerance_grad, tolerance_change, .. } = self.options;
        let max_eval = self.options.max_eval.unwrap_or(max_iter.saturating_mul(5) / 4);
        let mut here = self.finite_at(position, &[], 0.0)?;
        let (first_loss, mut has_converged) =
            (here.loss, largest(&here.gradient) <= tolerance_grad);
        for iteration in 1..=max_iter {
            if has_converged {
                break;
            }
            let direction = self.direction(progress, &here.gradient)?;
            (here.distance, here.slope) = (0.0, dot(&here.gradient, &direction));
            if here.slope > -tolerance_change {
                has_converged = true;
                break;
            }
            // The first direction is only the gradient, whose length says nothing of how far to go.
            let length = || here.gradient.iter().map(|slope| slope.abs()).sum::<f64>();
            let distance = if progress.iterations == 1 { lr / length().max(1.0) } else { lr };
            let next = if self.options.searches {
                let tries = max_eval.saturating_sub(self.evaluations);
                let at = |distance| self.at(position, &direction, distance);
                line_search::search(&here, distance, largest(&direction), tries, at)?
            } else if iteration < max_iter {
                self.finite_at(position, &direction, distance)?
            } else {
                // The next call starts by evaluating here.
                add(position, distance, &direction);
                add(&mut progress.last_move, distance, &direction);
                break;
            };
            add(position, next.distance, &direction);
            add(&mut progress.last_move, next.distance, &direction);
            let is_spent = self.evaluations >= max_eval;
            // A search that was cut short may not have moved, and that is no sign of a minimum.
            let is_still = largest(&progress.last_move) <= tolerance_change
                || (next.loss - here.loss).abs() < tolerance_change;
            has_converged = largest(&next.gradient) <= tolerance_grad || is_still && !is_spent;
            here = next;
            if is_spent {
                break;
            }
        }
        Ok(Descent {
            first_loss,
            last_loss: here.loss,
            evaluations: self.evaluations,
            has_converged,
        })
    }

    /// Learns from the last move, and gives minus the gradient times the inverse Hessian that the
    /// remembered moves suggest.
    fn direction(&mut self, progress: &mut Progress, gradient: &[f64]) -> Result<Vec<f64>> {
        let (memory, size) = (self.options.memory(), self.options.history_size);
        let mut change = gradient.to_vec();
        add(&mut change, -1.0, &progress.last_gradient);
        if dot(&change, &progress.last_move) > LEAST_CURVATURE {
            let slot = progress.pairs % size;
            memory.write(self.model, &format!("move{slot}"), &progress.last_move)?;
            memory.write(self.model, &format!("change{slot}"), &change)?;
            progress.pairs += 1;
        }
        progress.iterations += 1;
        progress.last_move.fill(0.0);
        progress.last_gradient.copy_from_slice(gradient);

        let mut pair = |slot: usize| -> Result<_> {
            let moved = memory.read(self.model, &format!("move{slot}"))?;
            Ok((moved, memory.read(self.model, &format!("change{slot}"))?))
        };
        let mut direction: Vec<f64> = gradient.iter().map(|slope| -slope).collect();
        let (mut used, mut scale) = (Vec::new(), None);
        for slot in
            (progress.pairs.saturating_sub(size)..progress.pairs).rev().map(|pair| pair % size)
        {
            let (moved, change) = pair(slot)?;
            let curvature = dot(&moved, &change);
            // A slot is empty if the history has been made longer since it would have been filled.
            if curvature > 0.0 {
                scale.get_or_insert_with(|| curvature / dot(&change, &change));
                let share = dot(&moved, &direction) / curvature;
                add(&mut direction, -share, &change);
                used.push((slot, share, curvature));
            }
        }
        direction.iter_mut().for_each(|element| *element *= scale.unwrap_or(1.0));
        for (slot, share, curvature) in used.into_iter().rev() {
            let (moved, change) = pair(slot)?;
            let correction = share - dot(&change, &direction) / curvature;
            add(&mut direction, correction, &moved);
        }
        Ok(direction)
    }

    /// Evaluates the loss at `distance` along `direction`.
    fn at(&mut self, position: &[f64], direction: &[f64], distance: f64) -> Result<Point> {
        let (memory, mut position) = (self.options.memory(), position.to_vec());
        add(&mut position, distance, direction);
        memory.move_to(self.model, &position)?;
        memory.write(self.model, "gradient", &vec![0.0; position.len()])?;
        self.model.set(&memory.number("loss"), 0.0)?;
        self.model.set(&memory.number("records"), 0.0)?;
        (self.evaluate)(self.model)?;
        self.evaluations += 1;
        if memory.read_number(self.model, "records")? == 0.0 {
            let why = "got no loss: its closure must run a step that calls `record`";
            return Err(Error::usage(format!("`{}` {why}", memory.name)));
        }
        let (loss, gradient) =
            (memory.read_number(self.model, "loss")?, memory.read(self.model, "gradient")?);
        Ok(Point { distance, loss, slope: dot(&gradient, direction), gradient })
    }

    fn finite_at(&mut self, position: &[f64], direction: &[f64], distance: f64) -> Result<Point> {
        let point = self.at(position, direction, distance)?;
        if point.loss.is_finite() && point.gradient.iter().all(|slope| slope.is_finite()) {
            return Ok(point);
        }
        let advice = if distance > 0.0 { "; use `strong_wolfe`, or a smaller `lr`" } else { "" };
        let why =
            format!("`{}` met a loss or a gradient that is not finite{advice}", self.options.name);
        Err(Error::new(ErrorKind::Run, why))
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    ndarray::aview1(&a[..b.len()]).dot(&ndarray::aview1(b))
}

fn add(sum: &mut [f64], factor: f64, vector: &[f64]) {
    sum.iter_mut().zip(vector).for_each(|(sum, element)| *sum += factor * element);
}

fn largest(vector: &[f64]) -> f64 {
    vector.iter().fold(0.0, |most, element| most.max(element.abs()))
}
