//! Machine code that outlives its step, for the next one that has the same loop nest.

use std::sync::Arc;

use graphc_ir::Graph;
use rustc_hash::FxHashMap;

use super::{Code, Error, Image, compile_all, tables};
use crate::Target;
use crate::form::Nest;
use crate::memory::Plan;

/// The bytes of code after which what has not been used since the last time is dropped.
const GENERATION_BYTES: usize = 4 << 20;

/// When only a batch's size changes, the functions that do not depend on it, such as an optimizer's,
/// stay the same. One cache serves one [`Target`].
#[derive(Debug, Default)]
pub struct CodeCache {
    recent: FxHashMap<Arc<Nest>, Arc<Code>>,
    recent_bytes: usize,
    older: FxHashMap<Arc<Nest>, Arc<Code>>,
}

impl CodeCache {
    /// As [`image`](super::image), compiling only the functions that it does not have.
    pub fn image(&mut self, graph: &Graph, plan: &Plan, target: Target) -> Result<Image, Error> {
        if self.recent_bytes > GENERATION_BYTES {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        let (nests, mut missing) = (&plan.stages.nests, Vec::new());
        for nest in nests {
            match self.older.remove_entry(nest) {
                Some((nest, code)) => self.keep(nest, code),
                None if self.recent.contains_key(nest) => {}
                None => missing.push(Arc::clone(nest)),
            }
        }
        for (nest, code) in missing.iter().zip(compile_all(&missing, target)?) {
            self.keep(nest.clone(), code);
        }
        let (tables, constants) = tables::flatten(graph, plan)?;
        let functions = nests.iter().map(|nest| Arc::clone(&self.recent[nest])).collect();
        Ok(Image { target, tables, constants, functions })
    }

    fn keep(&mut self, nest: Arc<Nest>, code: Arc<Code>) {
        self.recent_bytes += code.bytes.len();
        self.recent.insert(nest, code);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Isa, lower, pipeline};

    #[test]
    fn another_batch_size_shares_the_functions_that_do_not_depend_on_it() {
        let mut cache = CodeCache::default();
        let [first, second] = [24, 40].map(|rows| {
            let text = format!(
                "graphc 1\ninput x: f32[{rows}, 8]\nparam w: f32[8, 8]\noptim opt = adam([w])
                zero_grad(opt)\nbackward(sum(tanh(x @ w)))\nstep(opt)"
            );
            let program = graphc_ir::text::parse("step.gir", text.as_bytes()).unwrap();
            let graph = lower::lower(&program, &lower::Options::default()).unwrap().graph;
            let target = Target::new(Isa::detect(), 1);
            let options = pipeline::Options::new(target);
            let planned = pipeline::plan(graph, &options).unwrap();
            let reused = cache.image(&planned.graph, &planned.plan, target).unwrap().functions;
            let fresh =
                crate::emit::image(&planned.graph, &planned.plan, target).unwrap().functions;
            assert!(reused.iter().map(|code| &code.bytes).eq(fresh.iter().map(|code| &code.bytes)));
            reused
        });
        let shared = second.iter().filter(|code| first.iter().any(|own| Arc::ptr_eq(own, code)));
        assert!((1..second.len()).contains(&shared.count()));
    }
}
