//! Finds the layers that a program spells out, such as attention or a norm, whose own derivatives
//! keep less and are faster. It serves every front end, since lowering asks it.
//!
//! The program itself stays as the user wrote it, for the checker and for printing. Only the last
//! call of a pattern is replaced, so any other reader of a part still finds that part.

mod rules;

use std::cell::{Cell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::compose::Tape;
use crate::ops::{self, Operation};
use crate::program::{Action, Arg, Arguments, LocalId, Operand, Program};
use crate::types::TensorType;

pub type Call = (&'static Operation, Arguments);

/// A program, with other calls for some of its locals. Those calls may read further locals, which
/// are numbered after the program's.
pub struct Recognised<'p> {
    program: &'p Program,
    calls: RefCell<FxHashMap<LocalId, Call>>,
    added: RefCell<Vec<TensorType>>,
    /// How often each of the program's locals is read.
    readers: Vec<u32>,
    /// Locals whose gradients are asked for, which a pass must therefore go through.
    targets: FxHashSet<Operand>,
    /// The first local since a variable last changed. A replacement reads its variables later than
    /// the calls that it stands for, so it may not reach behind this one.
    horizon: Cell<usize>,
    safe_softmax: bool,
}

impl<'p> Recognised<'p> {
    /// With `safe_softmax`, attention gives zeros and not NaN for a row that is masked throughout.
    pub fn find(program: &'p Program, safe_softmax: bool) -> Self {
        let (mut readers, mut targets) = (vec![0u32; program.locals.len()], FxHashSet::default());
        for statement in &program.statements {
            let differentiates = matches!(statement.action.name(), "grad" | "with_gradient");
            statement.action.arguments().for_each_operand(|operand| {
                if let Operand::Local(local) = operand {
                    readers[local.index()] = readers[local.index()].saturating_add(1);
                    targets.extend(differentiates.then_some(operand));
                }
            });
        }
        let (calls, added, horizon) = Default::default();
        let found = Self { program, calls, added, readers, targets, horizon, safe_softmax };
        let mut count = 0;
        for statement in &program.statements {
            count += statement.results.len();
            match (&statement.action, &statement.results[..]) {
                (Action::Assign { .. } | Action::Step(_), _) => found.horizon.set(count),
                (Action::Call { operation, .. }, _) if operation.name == "batch_norm" => {
                    found.horizon.set(count)
                }
                (Action::Call { .. }, &[result]) => {
                    rules::apply(found.tensor(Operand::Local(result)))
                }
                _ => {}
            }
        }
        found
    }

    pub fn tensor(&self, operand: Operand) -> Tensor<'_> {
        Tensor { found: self, operand }
    }

    /// The call that stands in for the program's own, or that makes a further local.
    pub fn replacement(&self, local: LocalId) -> Option<Call> {
        self.calls.borrow().get(&local).cloned()
    }

    /// Lets rules look at the whole program again, which is sound if it assigns nothing they read.
    pub fn forget_assignments(&self) {
        self.horizon.set(0);
    }
}

/// A tensor, as a rule sees it.
#[derive(Clone, Copy)]
pub struct Tensor<'r> {
    found: &'r Recognised<'r>,
    pub operand: Operand,
}

impl PartialEq for Tensor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.operand == other.operand
    }
}

impl From<Tensor<'_>> for Arg {
    fn from(tensor: Tensor<'_>) -> Self {
        tensor.operand.into()
    }
}

impl Tensor<'_> {
    pub fn ty(self) -> TensorType {
        let Recognised { program, added, .. } = self.found;
        match self.operand {
            Operand::Local(local) if local.index() >= program.locals.len() => {
                added.borrow()[local.index() - program.locals.len()].clone()
            }
            operand => program.ty(operand).clone(),
        }
    }

    pub fn rank(self) -> usize {
        self.ty().rank()
    }

    pub fn has_one_reader(self) -> bool {
        matches!(self.operand, Operand::Local(local) if self.found.readers.get(local.index()) == Some(&1))
    }

    /// Its first `N` arguments, if it is a call of `name` that leaves the others at their defaults.
    pub fn made_by<const N: usize>(self, name: &str) -> Option<[Arg; N]> {
        let Operand::Local(local) = self.operand else { return None };
        let Recognised { program, calls, targets, horizon, .. } = self.found;
        let calls = calls.borrow();
        let (operation, arguments) = match calls.get(&local) {
            Some((operation, arguments)) => (*operation, arguments),
            None => match &program[program[local].statement].action {
                Action::Call { operation, arguments } => (*operation, arguments),
                _ => return None,
            },
        };
        if operation.name != name
            || local.index() < horizon.get()
            || targets.contains(&self.operand)
        {
            return None;
        }
        let bound = operation.bind(arguments).ok()?;
        let mut others = operation.parameters().iter().zip(bound.values()).skip(N);
        let is_plain = others.all(|(parameter, &value)| parameter.default.as_ref() == Some(value));
        is_plain.then(|| std::array::from_fn(|position| bound.values()[position].clone()))
    }

    /// The tensor that an argument of this one's program names.
    pub fn sibling(self, arg: &Arg) -> Option<Self> {
        match *arg {
            Arg::Tensor(operand) => Some(Self { operand, ..self }),
            _ => None,
        }
    }

    pub fn unary(self, name: &str) -> Option<Self> {
        self.made_by(name).and_then(|[x]| self.sibling(&x))
    }

    pub fn pair(self, name: &str) -> Option<[Self; 2]> {
        let [left, right] = self.made_by(name)?;
        Some([self.sibling(&left)?, self.sibling(&right)?])
    }

    /// Tries a rule on the two operands of a call, in both orders.
    pub fn either_way<T>(self, name: &str, rule: impl Fn(Self, Self) -> Option<T>) -> Option<T> {
        let [left, right] = self.pair(name)?;
        rule(left, right).or_else(|| rule(right, left))
    }

    /// A further local, if the operation accepts this tensor followed by `others`.
    pub fn call(self, name: &str, others: impl IntoIterator<Item = Arg>) -> Option<Self> {
        self.call_with(name, Arguments::new(others))
    }

    pub fn call_with(self, name: &str, mut arguments: Arguments) -> Option<Self> {
        arguments.positional.insert(0, self.into());
        let (operation, tape) = (ops::find(name).expect(name), Tape::default());
        let placeholder = |operand| {
            let TensorType { dtype, shape } = Self { operand, ..self }.ty();
            tape.fill(dtype, &shape, 0.0)
        };
        let ty = operation.compose(&tape, &arguments, &placeholder).ok()?.results[0].ty();
        let Recognised { program, calls, added, .. } = self.found;
        let local = LocalId::new(program.locals.len() + added.borrow().len());
        added.borrow_mut().push(ty);
        calls.borrow_mut().insert(local, (operation, arguments));
        Some(Self { operand: Operand::Local(local), ..self })
    }

    /// Computes this local by the call that made the further local `layer`, if their types agree.
    pub fn replace(self, layer: Self) {
        if let (Operand::Local(own), Operand::Local(other)) = (self.operand, layer.operand)
            && self.ty() == layer.ty()
            && let Some(call) = self.found.replacement(other)
        {
            self.found.calls.borrow_mut().insert(own, call);
        }
    }
}
