//! Every operation that a user can call, one family a file.
//!
//! An operation is a row of its family's table: a name, PyTorch's signature, a function that
//! checks the arguments and composes the result from primitives, and what PyTorch saves and views
//! for it. The text form, tracing, the checker and lowering all get it from there.

mod activation;
mod attention;
pub mod autograd;
mod call;
mod convolution;
mod creation;
mod cumulative;
mod division;
mod einsum;
mod elementwise;
mod gradient;
mod image;
mod index;
mod logic;
mod loss;
mod norm;
mod order;
mod pool;
mod prefix_attention;
mod product;
mod reduction;
mod sample;
mod scatter;
mod shape;
mod slice;
mod special;
mod trigonometry;
mod window;

use std::fmt;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::autograd::{Rules, Saves};
use self::call::Call;
use crate::compose::{Tape, Term};
use crate::program::{Arguments, DeclId, Operand};
use crate::signature::{Bound, Parameter, Result, Signature, refuse, within_limits};

type One = for<'t> fn(&Call<'_, 't>) -> Result<Term<'t>>;
type Many = for<'t> fn(&Call<'_, 't>) -> Result<Vec<Term<'t>>>;

enum Compose {
    One(One),
    Many(Many),
}

pub struct Operation {
    pub name: &'static str,
    signature: Signature,
    compose: Compose,
    rules: Rules,
    doubt: Option<fn(&Bound) -> Option<&'static str>>,
}

/// The start of a row. Only [`Row::saving`] completes it, so none can leave that unsaid.
struct Row(&'static str, &'static str, Compose);

pub struct Composed<'t> {
    /// Each is a new node.
    pub results: SmallVec<[Term<'t>; 2]>,
    /// The states that the operation changes.
    pub assigned: Vec<(DeclId, Term<'t>)>,
}

static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let families = [
        elementwise::operations(),
        trigonometry::operations(),
        special::operations(),
        division::operations(),
        activation::operations(),
        logic::operations(),
        reduction::operations(),
        cumulative::operations(),
        order::operations(),
        shape::operations(),
        slice::operations(),
        window::operations(),
        index::operations(),
        scatter::operations(),
        product::operations(),
        einsum::operations(),
        convolution::operations(),
        attention::operations(),
        prefix_attention::operations(),
        pool::operations(),
        image::operations(),
        sample::operations(),
        norm::operations(),
        loss::operations(),
        creation::operations(),
        gradient::operations(),
    ];
    families.into_iter().flatten().collect()
});

pub fn all() -> impl Iterator<Item = &'static Operation> {
    OPERATIONS.iter()
}

pub fn find(name: &str) -> Option<&'static Operation> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Operation>> =
        LazyLock::new(|| all().map(|operation| (operation.name, operation)).collect());
    BY_NAME.get(name).copied()
}

fn op(name: &'static str, signature: &'static str, compose: One) -> Row {
    Row(name, signature, Compose::One(compose))
}

/// An operation with several results.
fn op_many(name: &'static str, signature: &'static str, compose: Many) -> Row {
    Row(name, signature, Compose::Many(compose))
}

impl Row {
    /// What PyTorch saves for the derivative with respect to each argument.
    fn saving(self, saves: Saves) -> Operation {
        let Self(name, signature, compose) = self;
        Operation {
            name,
            signature: Signature::parse(signature),
            compose,
            rules: Rules::new(saves),
            doubt: None,
        }
    }
}

impl Operation {
    /// Some arguments that it accepts deserve a warning, which `doubt` gives.
    fn doubting(self, doubt: fn(&Bound) -> Option<&'static str>) -> Self {
        Self { doubt: Some(doubt), ..self }
    }

    /// What is suspect about a valid call. The text follows the operation's name.
    pub fn doubt(&self, arguments: &Arguments) -> Option<&'static str> {
        self.doubt?(&self.bind(arguments).ok()?)
    }

    pub fn parameters(&self) -> &[Parameter] {
        self.signature.parameters()
    }

    pub fn bind<'a>(&'a self, arguments: &'a Arguments) -> Result<Bound<'a>> {
        self.signature.bind(arguments)
    }

    /// Checks a call and writes its primitives on `tape`. `read` gives each tensor argument.
    pub fn compose<'t>(
        &self,
        tape: &'t Tape,
        arguments: &Arguments,
        read: &dyn Fn(Operand) -> Term<'t>,
    ) -> Result<Composed<'t>> {
        let call = Call::new(tape, self.bind(arguments)?, read);
        let first_new = tape.graph().len();
        let mut results: SmallVec<[Term; 2]> = match self.compose {
            Compose::One(compose) => SmallVec::from_slice(&[compose(&call)?]),
            Compose::Many(compose) => SmallVec::from_vec(compose(&call)?),
        };
        for result in &mut results {
            within_limits(&result.shape())?;
            if result.value.index() < first_new {
                *result = result.copy();
            }
        }
        if let Some(shape) = tape.oversize() {
            refuse!(Limit, "needs a tensor of shape {shape:?}, and the limit is 2^40 elements");
        }
        Ok(Composed { results, assigned: call.into_assigned() })
    }
}

impl PartialEq for Operation {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
