//! Arguments that an operation accepts with a doubt, which its row states.

use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::program::Action;

use super::Checker;
use super::history::Site;

impl Checker<'_> {
    pub(super) fn suspect_arguments(&mut self) {
        for (step, program) in self.flow.steps.iter().enumerate() {
            for (statement, written) in program.statement_ids().zip(&program.statements) {
                if let Action::Call { operation, arguments } = &written.action
                    && let Some(doubt) = operation.doubt(arguments)
                {
                    let message = format!("`{}` {doubt}", operation.name);
                    let warning =
                        Diagnostic::new(Code::SuspectArgument, written.span.clone(), message);
                    self.report(Site { step, statement }, warning);
                }
            }
        }
    }
}
