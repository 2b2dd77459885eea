//! A step as the user wrote it: declarations, then named operations and effects in order.
//!
//! A [`Program`] comes only from a [`Builder`], so every argument in it has been checked.

mod action;
mod argument;
mod builder;
mod draw;
mod effect;
mod init;
mod opaque;
mod optimizer;
mod orthogonal;
mod scan;
mod unrolled;

use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

pub use self::action::{Action, Zeroed};
pub use self::argument::{Arg, Arguments, Operand};
pub use self::builder::Builder;
pub use self::init::Init;
pub use self::opaque::Opaque;
pub use self::optimizer::{Group, Optimizer, Rate};
pub use self::scan::{EndScan, Scan};
use crate::diagnostic::Code;
use crate::span::Span;
use crate::types::TensorType;

crate::entity!(
    /// An input, a parameter or a state.
    DeclId, "d"
);
crate::entity!(
    /// An entry of [`Program::optimizers`].
    OptimizerId, "opt"
);
crate::entity!(
    /// An entry of [`Program::statements`].
    StatementId, "st"
);
crate::entity!(
    /// A tensor that a statement gave.
    LocalId, "t"
);

pub type Results = SmallVec<[LocalId; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeclKind {
    Input,
    Param,
    State,
}

impl DeclKind {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Param => "param",
            Self::State => "state",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: Arc<str>,
    pub kind: DeclKind,
    pub ty: TensorType,
    /// True for a parameter unless it is frozen.
    pub requires_grad: bool,
    pub init: Option<Init>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Local {
    pub ty: TensorType,
    /// What the user called it. Several locals may have one name.
    pub name: Option<Arc<str>>,
    pub statement: StatementId,
}

/// One call. A nested expression is a statement for each of its calls, innermost first.
#[derive(Clone, Debug)]
pub struct Statement {
    pub action: Action,
    pub results: Results,
    /// The warnings that the user accepts here.
    pub allowed: Vec<Code>,
    pub span: Span,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Program {
    pub declarations: Vec<Declaration>,
    pub optimizers: Vec<Optimizer>,
    pub statements: Vec<Statement>,
    pub locals: Vec<Local>,
}

impl Program {
    pub fn ty(&self, operand: Operand) -> &TensorType {
        match operand {
            Operand::Local(local) => &self[local].ty,
            Operand::Declared(declared) => &self[declared].ty,
        }
    }

    pub fn name(&self, operand: Operand) -> Option<&Arc<str>> {
        match operand {
            Operand::Local(local) => self[local].name.as_ref(),
            Operand::Declared(declared) => Some(&self[declared].name),
        }
    }

    /// Where the tensor was made or declared.
    pub fn span(&self, operand: Operand) -> &Span {
        match operand {
            Operand::Local(local) => &self[self[local].statement].span,
            Operand::Declared(declared) => &self[declared].span,
        }
    }

    pub fn declaration_ids(&self) -> impl ExactSizeIterator<Item = DeclId> + use<> {
        (0..self.declarations.len()).map(DeclId::new)
    }

    pub fn statement_ids(
        &self,
    ) -> impl DoubleEndedIterator<Item = StatementId> + ExactSizeIterator + use<> {
        (0..self.statements.len()).map(StatementId::new)
    }

    /// The parameters whose accumulators a `zero_grad` empties.
    pub fn zeroed(&self, zeroed: &Zeroed) -> Vec<DeclId> {
        match zeroed {
            Zeroed::Optimizer(optimizer) => self[*optimizer].params().collect(),
            Zeroed::Params(params) => params.clone(),
        }
    }
}

/// Programs are equal when only their spans and the names of their locals differ.
impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        fn all<T>(left: &[T], right: &[T], same: impl Fn(&T, &T) -> bool) -> bool {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| same(a, b))
        }
        all(&self.declarations, &other.declarations, |a, b| {
            (&a.name, a.kind, &a.ty, a.requires_grad, &a.init)
                == (&b.name, b.kind, &b.ty, b.requires_grad, &b.init)
        }) && all(&self.optimizers, &other.optimizers, |a, b| {
            (&a.name, a.algorithm, &a.groups) == (&b.name, b.algorithm, &b.groups)
        }) && all(&self.statements, &other.statements, |a, b| {
            (&a.action, &a.results, &a.allowed) == (&b.action, &b.results, &b.allowed)
        })
    }
}

macro_rules! index_by {
    ($($id:ty => $table:ident: $entry:ty),*) => {$(
        impl Index<$id> for Program {
            type Output = $entry;

            fn index(&self, id: $id) -> &$entry {
                &self.$table[id.index()]
            }
        }
    )*};
}

index_by!(
    DeclId => declarations: Declaration,
    OptimizerId => optimizers: Optimizer,
    StatementId => statements: Statement,
    LocalId => locals: Local
);
