//! From a program to pure dataflow: operations become primitives, passes become derivatives, and
//! accumulators, optimizers and assignments become reads and updates of variables.

mod accumulator;
mod average;
mod derivative;
mod finite;
mod optimizer;
mod pass;
mod scan;
mod sharing;
mod statement;
#[cfg(test)]
mod tests;
mod variables;

use std::sync::Arc;

use graphc_ir::compose::Tape;
use graphc_ir::diagnostic::Diagnostic;
use graphc_ir::recognise::Recognised;
use graphc_ir::{Graph, Program};

pub use self::sharing::{Names, Sharing, Usage};
use self::statement::Lowering;
pub use self::variables::{Role, SlotInfo, accumulator_names, rate_name};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What other steps on the same variables need. This step's own needs are added to it.
    pub sharing: Sharing,
    /// Stop the step at the first result or gradient that is NaN or infinite.
    pub finite: bool,
    /// With `finite`, stop only at NaN, or at an infinity that an optimizer gives a parameter.
    pub allow_infinity: bool,
    /// Average gradients over the ranks of a job before anything reads them.
    pub data_parallel: bool,
    /// The last local with each of these names becomes an output, after the program's own.
    pub watch: Vec<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct Lowered {
    /// Its first slots are the program's declarations, in order.
    pub graph: Graph,
    /// One for each slot of the graph.
    pub slots: Vec<SlotInfo>,
    /// The parameters that end the step with a gradient that it computed.
    pub left: Names,
}

/// Fails only past a limit, or when a watched name is unknown.
pub fn lower(program: &Program, options: &Options) -> Result<Lowered, Box<Diagnostic>> {
    // A step shares its variables with its own next run.
    let carried = &options.sharing.carried | &Sharing::of([&Usage::of(program)], true).carried;
    let (tape, recognised) = (Tape::default(), Recognised::find(program, false));
    // A check for NaN names the user's own operation, and so needs each as it was written.
    let recognised = (!options.finite).then_some(&recognised);
    let mut lowering = Lowering::new(&tape, program, options, &carried, recognised);
    program.statement_ids().try_for_each(|statement| lowering.statement(statement))?;
    let (slots, left) = lowering.finish()?;
    Ok(Lowered { graph: tape.into_graph(), slots, left })
}
