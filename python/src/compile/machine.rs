//! The arena and the threads that all the steps of one compiled function run on.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use graphc_compiler::emit::CodeCache;
use graphc_compiler::{Isa, Target, pipeline};
use graphc_runtime::{Buffer, Pool};
use pyo3::prelude::*;

use crate::error::raise;

#[pyclass(frozen, module = "graphc._native")]
pub struct Machine {
    pub options: pipeline::Options,
    pub arena: Mutex<Buffer>,
    pub code: Mutex<CodeCache>,
    pub pool: Arc<Mutex<Pool>>,
}

#[pymethods]
impl Machine {
    #[new]
    fn new(threads: usize, budget: Option<usize>, winograd: bool) -> PyResult<Self> {
        let target = Target { winograd, ..Target::new(Isa::detect(), threads) };
        let options = pipeline::Options { budget, ..pipeline::Options::new(target) };
        Ok(Self {
            options,
            arena: Mutex::default(),
            code: Mutex::default(),
            pool: shared_pool(threads)?,
        })
    }
}

/// Idle threads poll for a while, so functions that take turns must not each have their own.
/// The threads end with the last function that uses them.
fn shared_pool(threads: usize) -> PyResult<Arc<Mutex<Pool>>> {
    /// A forked process has none of its parent's threads, so the key has the process too.
    type Key = (u32, usize);
    static POOLS: Mutex<Vec<(Key, Weak<Mutex<Pool>>)>> = Mutex::new(Vec::new());
    let (mut pools, key) = (locked(&POOLS), (std::process::id(), threads));
    pools.retain(|(_, pool)| pool.strong_count() > 0);
    if let Some(pool) = pools.iter().find(|(known, _)| *known == key).and_then(|p| p.1.upgrade()) {
        return Ok(pool);
    }
    let pool = Pool::new(threads).map_err(|cause| raise(format!("cannot start a thread: {cause}")));
    let pool = Arc::new(Mutex::new(pool?));
    pools.push((key, Arc::downgrade(&pool)));
    Ok(pool)
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads a size such as `512MiB`, as the command does.
#[pyfunction]
pub fn parse_bytes(text: &str) -> PyResult<usize> {
    graphc::command::parse_bytes(text).map_err(raise)
}
