//! The updates of `torch.optim`, in primitives.

use graphc_ir::compose::Term;
use graphc_ir::graph::Region;
use graphc_ir::program::{DeclId, Group, Method, Optimizer, Program, Rate};
use graphc_ir::{DType, Data, Scalar, TensorType};

use super::accumulator::Gradient;
use super::variables::{Handle, Role, Variables, group_variable, rate_name};

/// The variable that holds a group's learning rate.
pub fn rate(optimizer: &Optimizer, group: usize, variables: &mut Variables) -> Handle {
    match optimizer.groups[group].rate {
        Rate::Declared(declared) => declared.into(),
        Rate::Initially(first) => {
            variables.own(rate_name(&optimizer.name, group), Role::Rate, &[], Scalar::F64(first))
        }
    }
}

/// Updates the parameters of one group that have a gradient, and returns their new values.
/// `even` promises that all of them have always been stepped together.
pub fn step<'t>(
    program: &Program,
    optimizer: &Optimizer,
    group_index: usize,
    gradients: &[Option<Gradient<'t>>],
    even: bool,
    variables: &mut Variables<'t>,
) -> Vec<Term<'t>> {
    if gradients.iter().all(Option::is_none) {
        return Vec::new();
    }
    let group = &optimizer.groups[group_index];
    let rate = rate(optimizer, group_index, variables);
    let rate = variables.read(rate).cast(DType::F64);
    let name = group_variable(&optimizer.name, group_index, "step");
    let mut counts = count_steps(name, gradients, variables);
    if even {
        counts = counts.at(0, 0);
    }
    let factors = Factors::new(group, rate, counts);
    let mut updated = Vec::new();
    for (position, (&param, gradient)) in group.params.iter().zip(gradients).enumerate() {
        let Some(gradient) = *gradient else { continue };
        let names = (&*optimizer.name, &*program[param].name);
        let mut update = Update { variables, names, param, position, present: gradient.present };
        updated.push(update.apply(group, &factors, gradient.sum));
    }
    updated
}

/// Counts this step for each parameter with a gradient, and returns the counts before it.
fn count_steps<'t>(
    name: String,
    gradients: &[Option<Gradient<'t>>],
    variables: &mut Variables<'t>,
) -> Term<'t> {
    let ty = TensorType::new(DType::I64, &[gradients.len()]);
    let handle = variables.own(name, Role::OptimizerState, &ty.shape, Scalar::I64(0));
    let counts = variables.read(handle);
    let stepped = if gradients.iter().all(Option::is_some) {
        counts.filled(1.0)
    } else {
        let stepped = gradients.iter().map(|gradient| Scalar::I64(gradient.is_some().into()));
        counts.tape.literal(Data::from_scalars(ty, stepped))
    };
    let doubtful = gradients.iter().enumerate().filter_map(|(position, gradient)| {
        let present = gradient.as_ref()?.present?.cast(DType::I64).unsqueeze(0);
        Some((Region::dense(&[position]), present))
    });
    let doubtful: Vec<_> = doubtful.collect();
    let stepped = if doubtful.is_empty() { stepped } else { stepped.assemble(doubtful) };
    variables.write(handle, counts + stepped);
    counts
}

/// A group's scalar arithmetic, done once and in `f64`. Each factor is a scalar, or a vector with
/// an element for each parameter.
struct Factors<'t> {
    /// The learning rate, with Adam's first bias correction.
    step_size: Term<'t>,
    /// Adam's second bias correction, or the share of the gradient that enters SGD's momentum.
    correction: Term<'t>,
    /// What decoupled weight decay leaves of a parameter.
    kept: Term<'t>,
}

impl<'t> Factors<'t> {
    fn new(group: &Group, rate: Term<'t>, counts: Term<'t>) -> Self {
        let (step_size, correction) = match group.method {
            Method::Adam { betas, .. } => {
                let step = counts.cast(DType::F64) + 1.0;
                let [first, second] = betas.map(|beta| 1.0 - step.filled(beta).pow(step));
                (rate / first, 1.0 / second.sqrt())
            }
            Method::Sgd { dampening, .. } if dampening != 0.0 => {
                (rate, counts.eq(0.0).select(rate.filled(1.0), 1.0 - dampening))
            }
            Method::Sgd { .. } | Method::RmsProp { .. } => (rate, rate.filled(1.0)),
        };
        Self { step_size, correction, kept: 1.0 - rate * group.weight_decay }
    }
}

/// The update of one parameter.
struct Update<'a, 't> {
    variables: &'a mut Variables<'t>,
    /// Of the optimizer and of the parameter.
    names: (&'a str, &'a str),
    param: DeclId,
    position: usize,
    present: Option<Term<'t>>,
}

impl<'t> Update<'_, 't> {
    fn apply(&mut self, group: &Group, factors: &Factors<'t>, gradient: Term<'t>) -> Term<'t> {
        let mut value = self.variables.read(self.param);
        let mut g = if group.maximize { -gradient } else { gradient };
        match group.method {
            _ if group.weight_decay == 0.0 => {}
            Method::Adam { decoupled: true, .. } => value = value * self.own(factors.kept),
            _ => g = g + value * group.weight_decay,
        }
        let direction = match group.method {
            Method::Sgd { momentum: 0.0, .. } => g,
            Method::Sgd { momentum, dampening, nesterov } => {
                let share = if dampening == 0.0 { g } else { g * self.own(factors.correction) };
                let buffer = self.advance("momentum_buffer", |buffer| buffer * momentum + share);
                if nesterov { g + buffer * momentum } else { buffer }
            }
            Method::Adam { betas: [first, second], eps, amsgrad, .. } => {
                let mean = self.advance("exp_avg", |mean| decayed(mean, g, first));
                let mut square =
                    self.advance("exp_avg_sq", |square| decayed(square, g * g, second));
                if amsgrad {
                    square = self.advance("max_exp_avg_sq", |most| most.max(square));
                }
                mean / (square.sqrt() * self.own(factors.correction) + eps)
            }
            Method::RmsProp { alpha, eps, momentum, centered } => {
                let mut square = self.advance("square_avg", |square| decayed(square, g * g, alpha));
                if centered {
                    square =
                        square - self.advance("grad_avg", |mean| decayed(mean, g, alpha)).square();
                }
                let scaled = g / (square.sqrt() + eps);
                match momentum {
                    0.0 => scaled,
                    _ => self.advance("momentum_buffer", |buffer| buffer * momentum + scaled),
                }
            }
        };
        self.write(self.param.into(), value - direction * self.own(factors.step_size))
    }

    /// This parameter's element of a factor, in its type.
    fn own(&self, factor: Term<'t>) -> Term<'t> {
        let factor = factor.cast(self.variables.read(self.param).dtype());
        if factor.rank() == 0 { factor } else { factor.at(0, self.position) }
    }

    /// Updates the state that PyTorch calls `what`, and returns its new value.
    fn advance(&mut self, what: &str, next: impl FnOnce(Term<'t>) -> Term<'t>) -> Term<'t> {
        let ((optimizer, param), ty) = (self.names, self.variables.read(self.param).ty());
        let (name, zero) = (format!("{optimizer}/{what}/{param}"), Scalar::from_f64(ty.dtype, 0.0));
        let state = self.variables.own(name, Role::OptimizerState, &ty.shape, zero);
        self.write(state, next(self.variables.read(state)))
    }

    fn write(&mut self, variable: Handle, new: Term<'t>) -> Term<'t> {
        let old = self.variables.read(variable);
        let new = self.present.map_or(new, |present| present.select(new, old)).detach();
        self.variables.write(variable, new);
        new
    }
}

/// One step of an exponential moving average.
fn decayed<'t>(average: Term<'t>, sample: Term<'t>, decay: f64) -> Term<'t> {
    average * decay + sample * (1.0 - decay)
}
