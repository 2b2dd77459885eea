//! Which accumulators must outlast a step. It is read off the programs, before any is lowered.

use std::collections::BTreeSet;
use std::sync::Arc;

use graphc_ir::Program;
use graphc_ir::program::{Action, DeclId, DeclKind, Operand};

pub type Names = BTreeSet<Arc<str>>;

/// How one step treats accumulators, by their parameters' names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Those that it reads without having emptied them.
    inherited: Names,
    /// Those that may end the step holding a gradient that it computed.
    left: Names,
}

impl Usage {
    pub fn of(program: &Program) -> Self {
        let count = program.declarations.len();
        // For each parameter, the last statement that empties it, counted from 1.
        let (mut emptied, mut is_set) = (vec![0; count], vec![false; count]);
        let mut usage = Self::default();
        for (statement, number) in program.statements.iter().zip(1..) {
            let read: Vec<DeclId> = match &statement.action {
                Action::Step(optimizer) => program[*optimizer].params().collect(),
                Action::ClipGradNorm { params, .. } | Action::ClipGradValue { params, .. } => {
                    params.clone()
                }
                Action::GradOf(param) => vec![*param],
                Action::SetGrad { param, .. } => {
                    (emptied[param.index()], is_set[param.index()]) = (number, true);
                    continue;
                }
                Action::ZeroGrad(zeroed) => {
                    for param in program.zeroed(zeroed) {
                        (emptied[param.index()], is_set[param.index()]) = (number, false);
                    }
                    continue;
                }
                _ => continue,
            };
            let inherited = read.into_iter().filter(|param| emptied[param.index()] == 0);
            usage.inherited.extend(inherited.map(|param| program[param].name.clone()));
        }
        for (index, pass) in last_passes(program).into_iter().enumerate() {
            let declared = &program.declarations[index];
            let is_trained = declared.kind == DeclKind::Param && declared.requires_grad;
            if is_set[index] || (is_trained && pass > emptied[index]) {
                usage.left.insert(declared.name.clone());
            }
        }
        usage
    }
}

/// For each declaration, the last `backward` that may add to its accumulator, counted from 1. It
/// errs towards naming one, which at worst keeps an accumulator that stays empty.
fn last_passes(program: &Program) -> Vec<usize> {
    let count = program.declarations.len();
    let place = |operand| match operand {
        Operand::Declared(id) => id.index(),
        Operand::Local(id) => count + id.index(),
    };
    let mut reaching = vec![0; count + program.locals.len()];
    let (mut unrestricted, mut naming) = (0, vec![0; count]);
    for (index, statement) in program.statements.iter().enumerate().rev() {
        let pass = match &statement.action {
            Action::Backward { loss, inputs, .. } => {
                match inputs {
                    None => unrestricted = unrestricted.max(index + 1),
                    Some(params) => params
                        .iter()
                        .for_each(|id| naming[id.index()] = naming[id.index()].max(index + 1)),
                }
                reaching[place(*loss)] = reaching[place(*loss)].max(index + 1);
                continue;
            }
            Action::Assign { target, .. } if program[*target].kind == DeclKind::State => {
                reaching[target.index()]
            }
            Action::GradOf(_) | Action::ClipGradNorm { .. } => continue,
            action if action.name() == "detach" => continue,
            _ => {
                let floats =
                    statement.results.iter().filter(|&&id| program[id].ty.dtype.is_float());
                floats.map(|id| reaching[count + id.index()]).max().unwrap_or(0)
            }
        };
        statement.action.arguments().for_each_operand(|operand| {
            reaching[place(operand)] = reaching[place(operand)].max(pass);
        });
    }
    (0..count).map(|index| reaching[index].min(naming[index].max(unrestricted))).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    /// The parameters whose accumulators are variables. The others are temporaries.
    pub carried: Names,
}

impl Sharing {
    /// An accumulator is carried if one step can leave a gradient that one can read. Unless
    /// `all_known`, a step that is not traced yet may read any.
    pub fn of<'a>(usages: impl IntoIterator<Item = &'a Usage>, all_known: bool) -> Self {
        let (mut inherited, mut left) = (Names::new(), Names::new());
        for usage in usages {
            inherited.extend(usage.inherited.iter().cloned());
            left.extend(usage.left.iter().cloned());
        }
        Self { carried: if all_known { &inherited & &left } else { left } }
    }

    /// The parameters whose gradients `reader` would inherit from `ran`, had that step not
    /// dropped them when it ran under this sharing.
    pub fn lost<'a>(
        &'a self,
        ran: &'a Usage,
        reader: &'a Usage,
    ) -> impl Iterator<Item = &'a Arc<str>> {
        ran.left.intersection(&reader.inherited).filter(|name| !self.carried.contains(*name))
    }
}
