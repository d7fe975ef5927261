//! Reads where an instruction came from.

use super::api::*;

/// A line of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The function's symbol, or else its bare name.
    pub function: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl Value {
    /// The instruction's place, after those of the inlined calls that lead to it. Empty if the
    /// module has no debug information.
    pub fn frames(self) -> Vec<Frame> {
        let Some(subprogram) = LLVMGetSubprogram(self.function()) else { return Vec::new() };
        let (context, subprogram_kind) = (self.context(), LLVMGetMetadataKind(subprogram));
        // The C API has no getter for a scope's parent or names. They are these of its operands.
        let [parent, name, symbol] = [1, 2, 3];
        let operand = |scope, index| LLVMGetOperand(LLVMMetadataAsValue(context, scope), index);
        let frame = |location| {
            let scope = LLVMDILocationGetScope(location);
            let mut scopes = std::iter::successors(Some(scope), |it| {
                operand(*it, parent).map(LLVMValueAsMetadata)
            });
            let function = scopes.find(|it| LLVMGetMetadataKind(*it) == subprogram_kind);
            let function = function.and_then(|it| operand(it, symbol).or(operand(it, name)));
            let file = LLVMDIScopeGetFile(scope);
            Frame {
                function: function
                    .map(|it| sized_text(|len| LLVMGetMDString(it, len)))
                    .unwrap_or_default(),
                file: file
                    .map(|it| sized_text(|len| LLVMDIFileGetFilename(it, len)))
                    .unwrap_or_default(),
                line: LLVMDILocationGetLine(location),
                column: LLVMDILocationGetColumn(location),
            }
        };
        let locations = chain(LLVMInstructionGetDebugLoc(self), LLVMDILocationGetInlinedAt);
        locations.into_iter().rev().map(frame).collect()
    }
}
