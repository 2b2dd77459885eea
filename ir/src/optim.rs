//! The algorithms of `torch.optim`.
//!
//! Like an operation, each is a row: a name, PyTorch's signature, and a function that checks the
//! options and composes one parameter's update from primitives.

use std::fmt;

use crate::compose::{Tape, Term};
use crate::program::{Arg, Operand};
use crate::signature::{Bound, Result, Signature};
use crate::types::DType;

pub struct Algorithm {
    name: &'static str,
    signature: &'static str,
    rule: for<'t> fn(&Update<'_, '_, 't>) -> Result<Term<'t>>,
}

pub static ALGORITHMS: [Algorithm; 4] = [
    Algorithm {
        name: "sgd",
        signature: "params, lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=false, \
                    maximize=false",
        rule: sgd,
    },
    Algorithm {
        name: "adam",
        signature: "params, lr=0.001, betas=[0.9 0.999], eps=1e-8, weight_decay=0, amsgrad=false, \
                    maximize=false, decoupled_weight_decay=false",
        rule: |update| adam(update, update.given.flag("decoupled_weight_decay")?),
    },
    Algorithm {
        name: "adamw",
        signature: "params, lr=0.001, betas=[0.9 0.999], eps=1e-8, weight_decay=0.01, amsgrad=false, \
                    maximize=false",
        rule: |update| adam(update, true),
    },
    Algorithm {
        name: "rmsprop",
        signature: "params, lr=0.01, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, \
                    centered=false, maximize=false",
        rule: rmsprop,
    },
];

fn sgd<'t>(update: &Update<'_, '_, 't>) -> Result<Term<'t>> {
    let (given, g) = (update.given, update.decayed_gradient()?);
    let (momentum, dampening) = (
        update.option("momentum", Bound::non_negative)?,
        update.option("dampening", Bound::number)?,
    );
    let nesterov = given.flag("nesterov")?;
    given.require(
        "momentum",
        !nesterov || update.has("momentum"),
        "more than 0 with `nesterov`",
    )?;
    given.require("dampening", !nesterov || !update.has("dampening"), "0 with `nesterov`")?;
    if !update.has("momentum") {
        return Ok(update.value - g * update.own(update.rate));
    }
    // The first gradient enters the momentum whole.
    let share = (1.0 - dampening).replace(update.counts.eq(0.0), 1.0);
    let fresh = if update.has("dampening") { g * update.own(share) } else { g };
    let buffer = update.advance("momentum_buffer", |buffer| buffer * update.own(momentum) + fresh);
    let direction = if nesterov { g + buffer * update.own(momentum) } else { buffer };
    Ok(update.value - direction * update.own(update.rate))
}

fn adam<'t>(update: &Update<'_, '_, 't>, is_decoupled: bool) -> Result<Term<'t>> {
    let (betas, eps) = (update.given.items("betas"), update.option("eps", Bound::non_negative)?);
    let is_valid = |beta: &Arg| {
        matches!(beta, Arg::Tensor(_))
            || beta.as_number().is_some_and(|beta| (0.0..1.0).contains(&beta))
    };
    update.given.require(
        "betas",
        betas.len() == 2 && betas.iter().all(is_valid),
        "two numbers from 0 to below 1",
    )?;
    let [first, second] = [0, 1].map(|which| update.scalar(&betas[which]));
    let (mut value, mut g) = (update.value, update.signed_gradient()?);
    if is_decoupled {
        let decay = update.option("weight_decay", Bound::non_negative)?;
        value = if update.has("weight_decay") {
            value * update.own(1.0 - update.rate * decay)
        } else {
            value
        };
    } else {
        g = update.decayed_gradient()?;
    }
    let mean = update.advance("exp_avg", |mean| update.average(mean, g, first));
    let mut square =
        update.advance("exp_avg_sq", |square| update.average_square(square, g, second));
    if update.given.flag("amsgrad")? {
        square = update.advance("max_exp_avg_sq", |most| most.max(square));
    }
    let [of_mean, of_square] = [first, second].map(|beta| 1.0 - beta.pow(update.counts + 1.0));
    let direction = mean / (square.sqrt() * update.own(1.0 / of_square.sqrt()) + update.own(eps));
    Ok(value - direction * update.own(update.rate / of_mean))
}

fn rmsprop<'t>(update: &Update<'_, '_, 't>) -> Result<Term<'t>> {
    let (g, alpha) = (update.decayed_gradient()?, update.option("alpha", Bound::fraction)?);
    let (eps, momentum) = (
        update.option("eps", Bound::non_negative)?,
        update.option("momentum", Bound::non_negative)?,
    );
    let mut square = update.advance("square_avg", |square| update.average_square(square, g, alpha));
    if update.given.flag("centered")? {
        square =
            square - update.advance("grad_avg", |mean| update.average(mean, g, alpha)).square();
    }
    let mut direction = g / (square.sqrt() + update.own(eps));
    if update.has("momentum") {
        direction =
            update.advance("momentum_buffer", |buffer| buffer * update.own(momentum) + direction);
    }
    Ok(update.value - direction * update.own(update.rate))
}

/// Takes PyTorch's name for a state and how it changes, and gives its new value.
pub type Advance<'a, 't> = &'a dyn Fn(&str, &dyn Fn(Term<'t>) -> Term<'t>) -> Term<'t>;

/// What a rule sees of one parameter. Arithmetic on the options is done in `f64`, and is the same
/// for every parameter of a group, so the compiler does it once.
pub struct Update<'a, 'b, 't> {
    pub given: &'a Bound<'b>,
    pub value: Term<'t>,
    pub gradient: Term<'t>,
    /// An `f64` scalar.
    pub rate: Term<'t>,
    /// How often each parameter of the group has been stepped before, as `f64`.
    pub counts: Term<'t>,
    /// This parameter's place in the group.
    pub position: usize,
    pub read: &'a dyn Fn(Operand) -> Term<'t>,
    pub advance: Advance<'a, 't>,
}

impl<'b, 't> Update<'_, 'b, 't> {
    /// A number that `check` accepts, or a scalar input or state.
    fn option(&self, name: &str, check: fn(&Bound<'b>, &str) -> Result<f64>) -> Result<Term<'t>> {
        if !matches!(self.given.arg(name), Arg::Tensor(_)) {
            check(self.given, name)?;
        }
        Ok(self.scalar(self.given.arg(name)))
    }

    fn scalar(&self, arg: &Arg) -> Term<'t> {
        match *arg {
            Arg::Tensor(operand) => (self.read)(operand).cast(DType::F64),
            _ => self.rate.filled(arg.as_number().expect("it was checked")),
        }
    }

    /// Whether an option may be other than 0.
    fn has(&self, name: &str) -> bool {
        self.given.arg(name).as_number() != Some(0.0)
    }

    /// This parameter's element of a scalar or of a vector like `counts`, in its type.
    fn own(&self, factor: Term<'t>) -> Term<'t> {
        let factor = factor.cast(self.value.dtype());
        if factor.rank() == 0 { factor } else { factor.at(0, self.position) }
    }

    fn advance(&self, state: &str, next: impl Fn(Term<'t>) -> Term<'t>) -> Term<'t> {
        (self.advance)(state, &next)
    }

    fn signed_gradient(&self) -> Result<Term<'t>> {
        Ok(if self.given.flag("maximize")? { -self.gradient } else { self.gradient })
    }

    fn decayed_gradient(&self) -> Result<Term<'t>> {
        let (g, decay) =
            (self.signed_gradient()?, self.option("weight_decay", Bound::non_negative)?);
        Ok(if self.has("weight_decay") { g + self.value * self.own(decay) } else { g })
    }

    /// One step of an exponential moving average.
    fn average(&self, average: Term<'t>, sample: Term<'t>, decay: Term<'t>) -> Term<'t> {
        average * self.own(decay) + sample * self.own(1.0 - decay)
    }

    /// The same for the sample's square. Scaling before squaring, as PyTorch does, keeps a huge
    /// sample from making the average infinite for good.
    fn average_square(&self, average: Term<'t>, sample: Term<'t>, decay: Term<'t>) -> Term<'t> {
        average * self.own(decay) + sample * self.own(1.0 - decay) * sample
    }
}

impl Algorithm {
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn signature(&self) -> Signature {
        Signature::parse(self.signature)
    }

    /// The parameter's new value.
    pub fn update<'t>(&self, update: &Update<'_, '_, 't>) -> Result<Term<'t>> {
        (self.rule)(update)
    }

    /// Checks the options, by composing an update and throwing it away.
    pub(crate) fn check(&self, given: &Bound) -> Result<()> {
        let tape = Tape::default();
        let any = tape.fill(DType::F64, &[], 0.0);
        let (read, advance): (&dyn Fn(_) -> _, Advance) = (&|_| any, &|_, next| next(any));
        let (value, gradient, rate, counts) = (any, any, any, any);
        self.update(&Update { given, value, gradient, rate, counts, position: 0, read, advance })
            .map(drop)
    }
}

impl PartialEq for Algorithm {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
