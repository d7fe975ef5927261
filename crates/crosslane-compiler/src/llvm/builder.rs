//! Adds instructions.

use super::api::*;
use super::value::Opcode;

/// Inserts before one instruction, at that instruction's place in the source.
pub struct Builder {
    raw: Raw,
    context: Raw,
}

impl Builder {
    pub fn before(instruction: Value) -> Self {
        let context = instruction.context();
        let raw = LLVMCreateBuilderInContext(context);
        LLVMPositionBuilderBefore(raw, instruction);
        LLVMSetCurrentDebugLocation2(raw, LLVMInstructionGetDebugLoc(instruction));
        Self { raw, context }
    }

    /// At the start of a function, after the `alloca`s there.
    pub fn at_start(function: Value) -> Self {
        let instructions = function.blocks()[0].instructions();
        Self::before(*instructions.iter().find(|it| !it.is(Opcode::ALLOCA)).expect("it has an end"))
    }

    fn call_as(&self, signature: Type, callee: Value, arguments: &[Value]) -> Value {
        let (start, count) = (arguments.as_ptr(), arguments.len() as u32);
        LLVMBuildCall2(self.raw, signature, callee, start, count, c"".as_ptr())
    }

    pub fn call(&self, function: Value, arguments: &[Value]) -> Value {
        self.call_as(function.value_type(), function, arguments)
    }

    pub fn assembly(
        &self,
        result: Type,
        (template, constraints, has_effects): (&str, &str, bool),
        arguments: &[Value],
    ) -> Value {
        let signature = result.function(&arguments.iter().map(|it| it.ty()).collect::<Vec<_>>());
        self.call_as(signature, signature.assembly(template, constraints, has_effects), arguments)
    }

    /// Moves an instruction here.
    pub fn take(&self, instruction: Value) {
        LLVMInstructionRemoveFromParent(instruction);
        LLVMInsertIntoBuilder(self.raw, instruction);
    }

    /// Adds a copy of an instruction, with other operands.
    pub fn copy(&self, instruction: Value, operands: &[Value]) -> Value {
        let copy = LLVMInstructionClone(instruction);
        operands.iter().enumerate().for_each(|(index, it)| copy.set_operand(index, *it));
        LLVMInsertIntoBuilder(self.raw, copy);
        copy
    }

    /// Does nothing if the value has that type.
    pub fn cast(&self, opcode: Opcode, value: Value, to: Type) -> Value {
        LLVMBuildCast(self.raw, opcode.0, value, to, c"".as_ptr())
    }

    pub fn negate(&self, float: Value) -> Value {
        LLVMBuildFNeg(self.raw, float, c"".as_ptr())
    }

    pub fn binary(&self, opcode: Opcode, left: Value, right: Value) -> Value {
        LLVMBuildBinOp(self.raw, opcode.0, left, right, c"".as_ptr())
    }

    pub fn freeze(&self, value: Value) -> Value {
        LLVMBuildFreeze(self.raw, value, c"".as_ptr())
    }

    pub fn load(&self, of: Type, from: Value) -> Value {
        LLVMBuildLoad2(self.raw, of, from, c"".as_ptr())
    }

    pub fn store(&self, value: Value, to: Value) -> Value {
        LLVMBuildStore(self.raw, value, to)
    }

    /// The address that many bytes on.
    pub fn offset(&self, base: Value, bytes: u64) -> Value {
        let [byte, word] = [8, 64].map(|bits| LLVMIntTypeInContext(self.context, bits));
        LLVMBuildGEP2(self.raw, byte, base, [word.constant(bytes)].as_ptr(), 1, c"".as_ptr())
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        LLVMDisposeBuilder(self.raw);
    }
}

impl Type {
    /// Inline assembly with this signature.
    pub fn assembly(self, template: &str, constraints: &str, has_effects: bool) -> Value {
        let (text, rules, effects) = (template.as_ptr(), constraints.as_ptr(), has_effects.into());
        LLVMGetInlineAsm(self, text, template.len(), rules, constraints.len(), effects, 0, 0, 0)
    }
}
