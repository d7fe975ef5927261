//! A target machine: a data layout, a cost model for the optimiser, and a code generator.

use super::api::*;
use super::context::check;
use super::module::Module;
use anyhow::{Context, Result};
use std::ffi::CString;

pub struct Machine {
    pub(super) raw: Raw,
    triple: CString,
}

impl Machine {
    pub fn new(triple: &str, processor: &str, features: &str) -> Result<Self> {
        const AGGRESSIVE: i32 = 3;
        let [triple, processor, features] = [triple, processor, features].map(c_name);
        let (mut target, mut message) = (None, std::ptr::null());
        LLVMGetTargetFromTriple(triple.as_ptr(), &raw mut target, &raw mut message);
        let target = target.with_context(|| take_message(message))?;
        let (name, processor, features) = (triple.as_ptr(), processor.as_ptr(), features.as_ptr());
        let raw = LLVMCreateTargetMachine(target, name, processor, features, AGGRESSIVE, 0, 0);
        Ok(Self { raw, triple })
    }

    /// Gives the module this machine's triple and data layout. rustc has already turned every field
    /// and size into a number of bytes, so the layout changes nothing that the code means.
    pub fn adopt(&self, module: &Module<'_>) {
        let layout = LLVMCreateTargetDataLayout(self.raw);
        LLVMSetTarget(module.raw, self.triple.as_ptr());
        LLVMSetModuleDataLayout(module.raw, layout);
        LLVMDisposeTargetData(layout);
    }

    /// The module as assembly text. Generating code changes the module, so this consumes it.
    pub fn emit(&self, module: Module<'_>) -> Result<Vec<u8>> {
        const ASSEMBLY: i32 = 0;
        let (mut buffer, mut message) = (None, std::ptr::null());
        let (into, error) = (&raw mut buffer, &raw mut message);
        let failed =
            LLVMTargetMachineEmitToMemoryBuffer(self.raw, module.raw, ASSEMBLY, error, into);
        let text = buffer.map(take_buffer);
        check(false, "generate code")?;
        text.filter(|_| failed == 0).with_context(|| take_message(message))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        LLVMDisposeTargetMachine(self.raw);
    }
}
