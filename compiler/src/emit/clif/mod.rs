//! The Cranelift emitter, for functions of one lane or of 128 bits on any processor.

mod arithmetic;
mod translate;

use cranelift::codegen::control::ControlPlane;
use cranelift::codegen::ir::{AbiParam, Signature};
use cranelift::codegen::isa::{CallConv, OwnedTargetIsa, TargetIsa};
use cranelift::codegen::settings::{self, Configurable};
use cranelift::codegen::{CompiledCode, Context};
use cranelift::frontend::{FunctionBuilder, FunctionBuilderContext};

use super::{Code, Error};
use crate::Isa;
use crate::vector::Function;

pub(super) struct Emitter {
    backend: OwnedTargetIsa,
    context: Context,
    builder: FunctionBuilderContext,
}

impl Emitter {
    pub(super) fn new(isa: Isa) -> Result<Self, Error> {
        let builder = FunctionBuilderContext::new();
        Ok(Self { backend: backend(isa, false)?, context: Context::new(), builder })
    }

    pub(super) fn compile(&mut self, function: &Function) -> Result<Code, Error> {
        self.translate(function);
        let compiled = self.lower()?;
        if !compiled.buffer.relocs().is_empty() {
            return Err(Error::backend("this processor needs a library call for an operation"));
        }
        Ok(Code { bytes: compiled.code_buffer().to_vec(), entry: 0 })
    }

    /// The function in Cranelift's IR.
    pub(super) fn text(&mut self, function: &Function) -> String {
        self.translate(function);
        self.context.func.display().to_string()
    }

    /// Cranelift's own listing of the machine instructions.
    pub(super) fn listing(&mut self, function: &Function) -> Result<String, Error> {
        self.translate(function);
        self.context.set_disasm(true);
        Ok(self.lower()?.vcode.clone().unwrap_or_default())
    }

    fn translate(&mut self, function: &Function) {
        self.context.clear();
        self.context.func.signature = signature(&*self.backend);
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        translate::translate(function, builder, &*self.backend);
    }

    fn lower(&mut self) -> Result<&CompiledCode, Error> {
        let compiled = self.context.compile(&*self.backend, &mut ControlPlane::default());
        compiled.map_err(|error| Error::backend(format_args!("{:?}", error.inner)))
    }
}

/// That of a [`graphc_runtime::Kernel`].
pub(super) fn signature(backend: &dyn TargetIsa) -> Signature {
    let mut signature = Signature::new(convention(backend));
    signature.params = vec![AbiParam::new(backend.pointer_type()); 2];
    signature
}

/// That of kernels, and of the runtime's function that they call.
fn convention(backend: &dyn TargetIsa) -> CallConv {
    if cfg!(target_arch = "x86_64") { CallConv::SystemV } else { backend.default_call_conv() }
}

/// On x86-64 it may use only what `isa` promises, so that an object file runs on other machines.
pub(super) fn backend(isa: Isa, position_independent: bool) -> Result<OwnedTargetIsa, Error> {
    let is_x86 = cfg!(target_arch = "x86_64");
    let mut processor = cranelift_native::builder_with_options(!is_x86).map_err(Error::backend)?;
    if is_x86 {
        let baseline = ["has_sse3", "has_ssse3", "has_sse41", "has_sse42"];
        let wide = ["has_avx", "has_avx2", "has_fma"].iter().filter(|_| isa != Isa::Portable);
        for feature in baseline.iter().chain(wide) {
            processor.enable(feature).map_err(Error::backend)?;
        }
    }
    let mut flags = settings::builder();
    let switch = |on| if on { "true" } else { "false" };
    // The vector IR is already as it should be, and the optimiser would undo its interleaving.
    let choices = [
        ("opt_level", "none"),
        ("enable_verifier", switch(cfg!(test))),
        ("unwind_info", "false"),
        ("is_pic", switch(position_independent)),
        ("enable_probestack", switch(!cfg!(target_arch = "s390x"))),
        ("probestack_strategy", "inline"),
    ];
    for (name, value) in choices {
        flags.set(name, value).map_err(Error::backend)?;
    }
    processor.finish(settings::Flags::new(flags)).map_err(Error::backend)
}
