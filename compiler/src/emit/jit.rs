//! Loads machine code into this process.

use std::sync::{Arc, Mutex, PoisonError};

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use graphc_runtime::{Executable, Kernel};

use super::{CODE_ALIGNMENT, Code, Emitter, Error, Image, append, clif};
use crate::Isa;
use crate::vector::Function;

impl Image {
    pub fn load(self) -> Result<Executable, Error> {
        let (kernels, code) = load(&self.functions, self.target.isa)?;
        // SAFETY: `load` checked the instruction set. The plan's verifier showed that the calls
        // keep to their buffers, and an index that depends on data is clamped before it is used.
        Ok(unsafe { Executable::new(self.tables, self.constants, kernels, Box::new(code)) })
    }
}

/// Executable memory, which is freed with it. The lock only makes the module `Sync`.
pub(super) struct Loaded(Mutex<Option<JITModule>>);

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(module) = self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            // SAFETY: whoever may call the kernels keeps this alive.
            unsafe { module.free_memory() }
        }
    }
}

/// The kernels may be called until the [`Loaded`] is dropped.
pub(super) fn load(functions: &[Arc<Code>], isa: Isa) -> Result<(Vec<Kernel>, Loaded), Error> {
    if let Some(lacking) = isa.lacking() {
        return Err(Error::Unsupported(lacking));
    }
    let builder = JITBuilder::with_isa(clif::backend(isa, false)?, default_libcall_names());
    let mut loaded = Loaded(Mutex::new(None));
    let slot = loaded.0.get_mut().unwrap_or_else(PoisonError::into_inner);
    let module = slot.insert(JITModule::new(builder));
    if functions.is_empty() {
        return Ok((Vec::new(), loaded));
    }

    // As one block, they cost one mapping and one change of its protection.
    let mut block = Vec::new();
    let entries = append(&mut block, functions);
    let signature = clif::signature(module.isa());
    let id = module.declare_anonymous_function(&signature).map_err(Error::backend)?;
    module.define_function_bytes(id, CODE_ALIGNMENT as u64, &block, &[]).map_err(Error::backend)?;
    module.finalize_definitions().map_err(Error::backend)?;
    let start = module.get_finalized_function(id);
    // SAFETY: each entry is the first instruction of a function with a kernel's signature.
    let kernel = |entry| unsafe { std::mem::transmute::<*const u8, Kernel>(start.add(entry)) };
    Ok((entries.into_iter().map(kernel).collect(), loaded))
}

/// One function that can be called by itself.
pub(crate) struct Jitted {
    kernel: Kernel,
    _code: Loaded,
}

impl Jitted {
    /// Panics unless the processor has the function's instruction set.
    pub fn new(function: &Function) -> Self {
        let isa = function.format.isa;
        let code = Emitter::new(isa).and_then(|mut emitter| emitter.compile(function));
        let loaded = code.and_then(|code| load(&[code.into()], isa));
        let (kernels, _code) = loaded.unwrap_or_else(|error| panic!("{error}"));
        Self { kernel: kernels[0], _code }
    }

    /// # Safety
    ///
    /// `arguments` are what the function expects, and nothing else uses the memory that it writes.
    pub unsafe fn call(&self, arguments: &[usize]) {
        // SAFETY: passed on from the caller.
        unsafe { (self.kernel)(arguments.as_ptr(), graphc_runtime::library) }
    }
}
