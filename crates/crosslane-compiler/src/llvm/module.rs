//! A module, which owns functions and variables.

use super::api::*;
use super::context::{Context, check};
use super::machine::Machine;
use super::value::{Linkage, Opcode};
use anyhow::{Result, bail};

pub struct Module<'a> {
    pub(super) raw: Raw,
    pub context: &'a Context,
}

impl<'a> Module<'a> {
    pub(super) fn new(raw: Raw, context: &'a Context) -> Self {
        Self { raw, context }
    }

    pub fn functions(&self) -> Vec<Value> {
        chain(LLVMGetFirstFunction(self.raw), LLVMGetNextFunction)
    }

    pub fn definitions(&self) -> Vec<Value> {
        self.functions().into_iter().filter(|it| !it.is_declaration()).collect()
    }

    pub fn variables(&self) -> Vec<Value> {
        chain(LLVMGetFirstGlobal(self.raw), LLVMGetNextGlobal)
    }

    pub fn aliases(&self) -> Vec<Value> {
        chain(LLVMGetFirstGlobalAlias(self.raw), LLVMGetNextGlobalAlias)
    }

    pub fn symbols(&self) -> Vec<Value> {
        [self.functions(), self.variables(), self.aliases()].concat()
    }

    pub fn instructions(&self) -> Vec<Value> {
        self.functions().into_iter().flat_map(Value::instructions).collect()
    }

    pub fn function(&self, name: &str) -> Option<Value> {
        LLVMGetNamedFunction(self.raw, c_name(name).as_ptr())
    }

    pub fn variable(&self, name: &str) -> Option<Value> {
        LLVMGetNamedGlobal(self.raw, c_name(name).as_ptr())
    }

    /// The direct calls of the function of that name.
    pub fn calls(&self, name: &str) -> Vec<Value> {
        let Some(function) = self.function(name) else { return Vec::new() };
        let is_call = |user: &Value| user.is(Opcode::CALL) && user.callee() == function;
        function.users().into_iter().filter(is_call).collect()
    }

    /// The function of that name, which is declared if there is none.
    pub fn declare(&self, name: &str, signature: Type) -> Value {
        self.function(name)
            .unwrap_or_else(|| LLVMAddFunction(self.raw, c_name(name).as_ptr(), signature))
    }

    /// Makes a later link bring in the function of that name, whatever its signature.
    pub fn require(&self, name: &str) {
        self.declare(name, self.context.void().function(&[]));
    }

    /// A variable of whose address the optimiser knows nothing, not even that it is not null.
    pub fn declare_unknown(&self, name: &str) -> Value {
        let variable = LLVMAddGlobal(self.raw, self.context.integer(8), c_name(name).as_ptr());
        variable.set_linkage(Linkage::EXTERNAL_WEAK);
        variable
    }

    /// An array in a GPU's shared memory, whose size the launch gives.
    pub fn declare_shared(&self, name: &str) -> Value {
        let bytes = LLVMArrayType2(self.context.integer(8), 0);
        let variable = LLVMAddGlobalInAddressSpace(self.raw, bytes, c_name(name).as_ptr(), 3);
        variable.set_alignment(16);
        variable
    }

    pub fn add_constant(&self, contents: Value, alignment: u32) -> Value {
        let variable = LLVMAddGlobal(self.raw, contents.ty(), c"".as_ptr());
        variable.set_contents(Some(contents));
        variable.set_constant(true);
        variable.set_linkage(Linkage::PRIVATE);
        variable.set_alignment(alignment);
        variable
    }

    /// Takes the other module's external definitions. Those with link-once or internal linkage
    /// come only if something here names them.
    pub fn link(&self, other: Module<'_>) -> Result<()> {
        let other = std::mem::ManuallyDrop::new(other);
        check(LLVMLinkModules2(self.raw, other.raw) != 0, "link")
    }

    /// Links IR of our own, whose link-once functions become internal.
    pub fn link_text(&self, text: &str, machine: &Machine) -> Result<()> {
        // The parser takes alignments from the data layout.
        let empty = self.context.empty_module();
        machine.adopt(&empty);
        self.link(self.context.parse((empty.text() + text).as_bytes())?)?;
        for function in
            self.definitions().into_iter().filter(|it| it.linkage() == Linkage::LINK_ONCE)
        {
            function.set_linkage(Linkage::INTERNAL);
        }
        Ok(())
    }

    /// Runs a pipeline, written as for `opt -passes`.
    pub fn run(&self, passes: &str, machine: Option<&Machine>) -> Result<()> {
        let (options, machine) = (LLVMCreatePassBuilderOptions(), machine.map(|it| it.raw));
        let error = LLVMRunPasses(self.raw, c_name(passes).as_ptr(), machine, options);
        LLVMDisposePassBuilderOptions(options);
        if let Some(error) = error {
            bail!("LLVM cannot run `{passes}`: {}", text(LLVMGetErrorMessage(error)));
        }
        check(false, "optimise")
    }

    /// LLVM's passes may crash on a module that is not valid.
    pub fn verify(&self) -> Result<()> {
        const RETURN_STATUS: i32 = 2;
        let mut message = std::ptr::null();
        let is_broken = LLVMVerifyModule(self.raw, RETURN_STATUS, &raw mut message) != 0;
        let message: String = take_message(message).chars().take(2000).collect();
        if is_broken {
            bail!("its LLVM IR is not valid: {message}");
        }
        Ok(())
    }

    pub fn strip_debug_info(&self) {
        LLVMStripModuleDebugInfo(self.raw);
    }

    pub fn strip_assembly(&self) {
        LLVMSetModuleInlineAsm2(self.raw, [].as_ptr(), 0);
    }

    pub fn bitcode(&self) -> Vec<u8> {
        take_buffer(LLVMWriteBitcodeToMemoryBuffer(self.raw))
    }

    pub fn text(&self) -> String {
        take_message(LLVMPrintModuleToString(self.raw))
    }

    pub fn size_of(&self, of: Type) -> u64 {
        LLVMABISizeOfType(LLVMGetModuleDataLayout(self.raw), of)
    }
}

impl Clone for Module<'_> {
    fn clone(&self) -> Self {
        Self::new(LLVMCloneModule(self.raw), self.context)
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        LLVMDisposeModule(self.raw);
    }
}
