//! The mode that stops a step at its first NaN or infinity.

use graphc_ir::Scalar;
use graphc_ir::compose::Term;
use graphc_ir::graph::Rule;
use graphc_ir::program::{Action, Arg, Init, Operand, Program, Statement};
use rustc_hash::FxHashSet;

pub struct Finite {
    /// Tensors that may be infinite on purpose, which are checked only for NaN.
    masks: FxHashSet<Operand>,
    /// Parts of a custom derivative, which have no true value until a pass copies them.
    formulas: FxHashSet<Operand>,
    allows_infinity: bool,
}

impl Finite {
    pub fn new(program: &Program, allows_infinity: bool) -> Self {
        let infinite = |value: Scalar| value.to_f64().is_infinite();
        let masks = program.declaration_ids().filter(|&id| match &program[id].init {
            Some(Init::Constant(value)) => infinite(*value),
            Some(Init::Values(data)) => data.scalars().any(infinite),
            _ => false,
        });
        Self {
            masks: masks.map(Operand::Declared).collect(),
            formulas: FxHashSet::default(),
            allows_infinity,
        }
    }

    /// Checks the results of a statement.
    pub fn statement(&mut self, statement: &Statement, results: &[Term]) {
        let name = statement.action.name();
        let (mut mask, mut formula) = (false, name == "upstream_gradient");
        statement.action.arguments().for_each_leaf(|arg| match arg {
            Arg::Float(value) => mask |= value.is_infinite(),
            Arg::Tensor(operand) => {
                mask |= self.masks.contains(operand);
                formula |= self.formulas.contains(operand) && name != "with_gradient";
            }
            _ => {}
        });
        match statement.action {
            Action::Call { operation, .. } => mask &= operation.keeps_masks(),
            Action::Assign { target, .. } if mask => {
                _ = self.masks.insert(Operand::Declared(target))
            }
            _ => {}
        }
        for (&local, &result) in statement.results.iter().zip(results) {
            if formula {
                self.formulas.insert(Operand::Local(local));
            } else if mask {
                self.masks.insert(Operand::Local(local));
                check_nan(result);
            } else if self.allows_infinity {
                check_nan(result);
            } else {
                check(result);
            }
        }
    }
}

pub fn check(value: Term) {
    if value.dtype().is_float() {
        value.check(Rule::Finite);
    }
}

pub fn check_nan(value: Term) {
    if value.dtype().is_float() {
        check(value.max(-1.0).min(1.0));
    }
}
