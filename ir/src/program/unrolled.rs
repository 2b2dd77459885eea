//! Notices a long loop that tracing has unrolled.

use rustc_hash::FxHashMap;

use super::{Operand, Program, Statement};
use crate::span::{Language, Span};

/// A loop with fewer rounds compiles quickly enough as it is.
const LONG: usize = 500;
/// How many of the most repeated calls are looked at.
const CANDIDATES: usize = 8;

impl Program {
    /// Advice to use a scan, and its place, if some call feeds itself hundreds of times over. Calls
    /// that repeat side by side, as an optimizer's do for each parameter, are no loop of that kind.
    pub fn note_on_unrolling(&self) -> Option<(&Span, String)> {
        fn key(statement: &Statement) -> (&Span, &str) {
            (&statement.span, statement.action.name())
        }
        if self.statements.len() < LONG {
            return None;
        }
        let mut counts: FxHashMap<_, (usize, usize)> = FxHashMap::default();
        for (index, statement) in self.statements.iter().enumerate() {
            counts.entry(key(statement)).or_insert((0, index)).0 += 1;
        }
        let mut repeated: Vec<_> =
            counts.into_iter().filter(|(_, (count, _))| *count >= LONG).collect();
        repeated.sort_by_key(|&(_, (count, first))| (std::cmp::Reverse(count), first));
        let chain = |wanted| {
            let mut depths = vec![0; self.locals.len()];
            for statement in &self.statements {
                let mut depth = 0;
                statement.action.arguments().for_each_operand(|operand| {
                    if let Operand::Local(local) = operand {
                        depth = depth.max(depths[local.index()]);
                    }
                });
                depth += usize::from(key(statement) == wanted);
                statement.results.iter().for_each(|result| depths[result.index()] = depth);
            }
            depths.into_iter().max().unwrap_or(0)
        };
        let mut chains = repeated.into_iter().take(CANDIDATES).map(|(key, _)| (key.0, chain(key)));
        let (span, rounds) = chains.find(|&(_, rounds)| rounds >= LONG)?;
        let scan = match span.language {
            Language::Gir => "scan",
            Language::Rust => "graphc::scan",
            Language::Python => "graphc.scan",
        };
        let advice = format!(
            "this line is traced {rounds} times in a row, and each is compiled anew; \
             `{scan}` compiles a loop once, whatever its length"
        );
        Some((span, advice))
    }
}

#[cfg(test)]
mod tests {
    use crate::program::{Arguments, Builder};
    use crate::span::{Language, Span};

    #[test]
    fn only_a_long_chain_through_one_line_is_noted() {
        let note = |rounds, is_chained| {
            let span = |line| {
                Span::new(crate::SpanData { line, language: Language::Rust, ..Default::default() })
            };
            let mut builder = Builder::new();
            let mut x = builder.call("zeros", Arguments::new([2.into()]), span(1)).unwrap()[0];
            for _ in 0..rounds {
                let y = builder.call("sin", Arguments::new([x.into()]), span(2)).unwrap()[0];
                x = if is_chained { y } else { x };
            }
            builder.program().note_on_unrolling().map(|(span, advice)| (span.line, advice))
        };
        let (line, advice) = note(600, true).unwrap();
        assert!(line == 2 && advice.contains("600 times") && advice.contains("`graphc::scan`"));
        assert_eq!((note(100, true), note(600, false)), (None, None));
    }
}
