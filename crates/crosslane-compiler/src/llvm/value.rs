//! Functions, variables and instructions.

use super::api::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Opcode(pub(super) i32);

macro_rules! opcodes {
    ($($name:ident $number:literal)*) => {
        impl Opcode {
            $(pub const $name: Self = Self($number);)*
        }
    };
}

opcodes! {
    RETURN 1 BRANCH 2 UNREACHABLE 7 CALL 45 CALL_BRANCH 67 PHI 44 SELECT 46 FREEZE 68 VA_ARG 49
    ADD 8 SUB 10 MUL 12 UDIV 14 SDIV 15 UREM 17 SREM 18 SHL 20 LSHR 21 ASHR 22 AND 23 OR 24 XOR 25 ICMP 42
    FADD 9 FSUB 11 FMUL 13 FDIV 16 FREM 19 FNEG 66 FCMP 43
    ALLOCA 26 LOAD 27 STORE 28 ADDRESS 29 FENCE 55
    TRUNC 30 ZEXT 31 SEXT 32 FPTOUI 33 FPTOSI 34 UITOFP 35 SITOFP 36 FPTRUNC 37 FPEXT 38
    PTRTOINT 39 PTRTOADDR 69 INTTOPTR 40 BITCAST 41 SPACE_CAST 60
    EXTRACT_ELEMENT 50 INSERT_ELEMENT 51 SHUFFLE 52 EXTRACT_VALUE 53 INSERT_VALUE 54
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Linkage(i32);

impl Linkage {
    pub const EXTERNAL: Self = Self(0);
    pub const LINK_ONCE: Self = Self(3);
    pub const APPENDING: Self = Self(7);
    pub const INTERNAL: Self = Self(8);
    pub const PRIVATE: Self = Self(9);
    pub const EXTERNAL_WEAK: Self = Self(12);
}

/// The position that an attribute applies to.
#[derive(Clone, Copy)]
pub enum Place {
    Function,
    Result,
    Parameter(usize),
}

impl Place {
    pub(super) fn index(self) -> u32 {
        match self {
            Self::Function => u32::MAX,
            Self::Result => 0,
            Self::Parameter(index) => index as u32 + 1,
        }
    }
}

/// 0 if this LLVM has no such attribute.
pub(super) fn attribute_kind(name: &str) -> u32 {
    LLVMGetEnumAttributeKindForName(name.as_ptr(), name.len())
}

/// Any value.
impl Value {
    pub fn ty(self) -> Type {
        LLVMTypeOf(self)
    }

    pub(super) fn context(self) -> Raw {
        self.ty().context()
    }

    pub fn name(self) -> String {
        sized_text(|len| LLVMGetValueName2(self, len))
    }

    pub fn set_name(self, name: &str) {
        LLVMSetValueName2(self, name.as_ptr(), name.len());
    }

    pub fn is_function(self) -> bool {
        LLVMIsAFunction(self).is_some()
    }

    pub fn is_variable(self) -> bool {
        LLVMIsAGlobalVariable(self).is_some()
    }

    /// A function, a variable or an alias.
    pub fn is_symbol(self) -> bool {
        LLVMIsAGlobalValue(self).is_some()
    }

    pub fn is_instruction(self) -> bool {
        LLVMIsAInstruction(self).is_some()
    }

    pub fn is_constant(self) -> bool {
        LLVMIsAConstant(self).is_some()
    }

    /// Null, zero, undefined or poison.
    pub fn is_nothing(self) -> bool {
        LLVMIsNull(self) != 0 || LLVMIsUndef(self) != 0
    }

    /// Of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        match LLVMGetInstructionOpcode(self) {
            0 => LLVMIsAConstantExpr(self).map(|it| Opcode(LLVMGetConstOpcode(it))),
            opcode => Some(Opcode(opcode)),
        }
    }

    pub fn is(self, opcode: Opcode) -> bool {
        self.opcode() == Some(opcode)
    }

    /// For an instruction, a constant or a metadata node.
    pub fn operands(self) -> Vec<Value> {
        (0..LLVMGetNumOperands(self) as u32)
            .filter_map(|index| LLVMGetOperand(self, index))
            .collect()
    }

    pub fn operand(self, index: usize) -> Value {
        assert!(index < LLVMGetNumOperands(self) as usize, "the value has no such operand");
        LLVMGetOperand(self, index as u32).expect("the operand is set")
    }

    pub fn set_operand(self, index: usize, operand: Value) {
        LLVMSetOperand(self, index as u32, operand);
    }

    /// Each user once.
    pub fn users(self) -> Vec<Value> {
        let mut seen = std::collections::HashSet::new();
        let users = chain(LLVMGetFirstUse(self), LLVMGetNextUse).into_iter().map(LLVMGetUser);
        users.filter(|user| seen.insert(*user)).collect()
    }

    pub fn replace_uses(self, new: Value) {
        LLVMReplaceAllUsesWith(self, new);
    }

    /// For an instruction, a function or a variable that has no users.
    pub fn erase(self) {
        match self {
            _ if self.is_function() => LLVMDeleteFunction(self),
            _ if self.is_variable() => LLVMDeleteGlobal(self),
            _ => LLVMInstructionEraseFromParent(self),
        }
    }

    /// Gives its users `new`, and erases it.
    pub fn replace(self, new: Value) {
        if !self.ty().is_void() {
            self.replace_uses(new);
        }
        self.erase();
    }

    /// For a variable, an `alloca` or an access.
    pub fn alignment(self) -> u32 {
        LLVMGetAlignment(self)
    }

    pub fn set_alignment(self, bytes: u32) {
        LLVMSetAlignment(self, bytes);
    }
}

/// A function, a variable or an alias.
impl Value {
    pub fn is_declaration(self) -> bool {
        LLVMIsDeclaration(self) != 0
    }

    pub fn linkage(self) -> Linkage {
        Linkage(LLVMGetLinkage(self))
    }

    pub fn is_local(self) -> bool {
        [Linkage::INTERNAL, Linkage::PRIVATE].contains(&self.linkage())
    }

    pub fn set_linkage(self, linkage: Linkage) {
        LLVMSetLinkage(self, linkage.0);
        LLVMSetVisibility(self, 0);
    }

    pub fn section(self) -> String {
        text(LLVMGetSection(self))
    }

    /// Takes a function or a variable out of its section and its COMDAT group.
    pub fn clear_placement(self) {
        LLVMSetSection(self, c"".as_ptr());
        LLVMSetComdat(self, None);
    }

    /// A function's signature, or the type of a variable's contents.
    pub fn value_type(self) -> Type {
        LLVMGlobalGetValueType(self)
    }
}

/// A variable.
impl Value {
    pub fn contents(self) -> Option<Value> {
        LLVMGetInitializer(self)
    }

    /// Without contents it is a declaration.
    pub fn set_contents(self, contents: Option<Value>) {
        LLVMSetInitializer(self, contents);
    }

    pub fn is_mutable(self) -> bool {
        LLVMIsGlobalConstant(self) == 0
    }

    pub fn set_constant(self, is_constant: bool) {
        LLVMSetGlobalConstant(self, is_constant.into());
    }

    pub fn is_thread_local(self) -> bool {
        LLVMIsThreadLocal(self) != 0
    }
}

/// A function.
impl Value {
    pub fn parameters(self) -> Vec<Value> {
        (0..LLVMCountParams(self)).map(|index| LLVMGetParam(self, index)).collect()
    }

    pub fn blocks(self) -> Vec<Block> {
        chain(LLVMGetFirstBasicBlock(self), LLVMGetNextBasicBlock)
    }

    pub fn instructions(self) -> Vec<Value> {
        self.blocks().into_iter().flat_map(Block::instructions).collect()
    }

    /// Whether this function has the calling convention of a PTX entry point.
    pub fn is_kernel(self) -> bool {
        LLVMGetFunctionCallConv(self) == 71
    }

    pub fn clear_personality(self) {
        LLVMSetPersonalityFn(self, None);
    }

    pub fn has_attribute(self, name: &str) -> bool {
        LLVMGetEnumAttributeAtIndex(self, Place::Function.index(), attribute_kind(name)).is_some()
    }

    /// Says that an integer result or parameter is at least `low` and below `high`.
    pub fn set_range(self, place: Place, bits: u32, (low, high): (u64, u64)) {
        let (context, kind) = (self.context(), attribute_kind("range"));
        let range =
            LLVMCreateConstantRangeAttribute(context, kind, bits, &raw const low, &raw const high);
        LLVMAddAttributeAtIndex(self, place.index(), range);
    }

    /// Whether this function has the string attribute of that name.
    pub fn has_tag(self, key: &str) -> bool {
        LLVMGetStringAttributeAtIndex(self, Place::Function.index(), key.as_ptr(), key.len() as u32)
            .is_some()
    }

    pub fn add_tag(self, key: &str) {
        let tag = LLVMCreateStringAttribute(
            self.context(),
            key.as_ptr(),
            key.len() as u32,
            key.as_ptr(),
            0,
        );
        LLVMAddAttributeAtIndex(self, Place::Function.index(), tag);
    }

    pub fn remove_tag(self, key: &str) {
        LLVMRemoveStringAttributeAtIndex(
            self,
            Place::Function.index(),
            key.as_ptr(),
            key.len() as u32,
        );
    }
}

/// A function or a call.
impl Value {
    pub fn add_attribute(self, name: &str) {
        self.add_attribute_at(Place::Function, name, 0);
    }

    pub fn add_attribute_at(self, place: Place, name: &str, value: u64) {
        let attribute = LLVMCreateEnumAttribute(self.context(), attribute_kind(name), value);
        let add =
            if self.is_function() { LLVMAddAttributeAtIndex } else { LLVMAddCallSiteAttribute };
        add(self, place.index(), attribute);
    }

    pub fn remove_attribute(self, name: &str) {
        let remove = match self.is_function() {
            true => LLVMRemoveEnumAttributeAtIndex,
            false => LLVMRemoveCallSiteEnumAttribute,
        };
        remove(self, Place::Function.index(), attribute_kind(name));
    }

    pub fn use_c_convention(self) {
        if self.is_function() {
            LLVMSetFunctionCallConv(self, 0)
        } else {
            LLVMSetInstructionCallConv(self, 0)
        }
    }
}

/// An instruction.
impl Value {
    pub fn block(self) -> Block {
        LLVMGetInstructionParent(self)
    }

    pub fn function(self) -> Value {
        LLVMGetBasicBlockParent(self.block())
    }

    pub fn previous(self) -> Option<Value> {
        LLVMGetPreviousInstruction(self)
    }

    pub fn callee(self) -> Value {
        LLVMGetCalledValue(self)
    }

    /// The function that it calls, if it is a direct call.
    pub fn called_function(self) -> Option<Value> {
        self.is(Opcode::CALL).then(|| self.callee()).filter(|it| it.is_function())
    }

    pub fn call_signature(self) -> Type {
        LLVMGetCalledFunctionType(self)
    }

    pub fn arguments(self) -> Vec<Value> {
        let mut operands = self.operands();
        operands.pop();
        operands
    }

    pub fn set_callee(self, callee: Value) {
        self.set_operand(LLVMGetNumOperands(self) as usize - 1, callee);
    }

    /// For a call of inline assembly: its template and constraints, and whether it has side effects.
    pub fn assembly(self) -> Option<(String, String, bool)> {
        let assembly = LLVMIsAInlineAsm(self.is(Opcode::CALL).then(|| self.callee())?)?;
        let template = sized_text(|len| LLVMGetInlineAsmAsmString(assembly, len));
        let constraints = sized_text(|len| LLVMGetInlineAsmConstraintString(assembly, len));
        Some((template, constraints, LLVMGetInlineAsmHasSideEffects(assembly) != 0))
    }

    pub fn is_indirect_call(self) -> bool {
        self.is(Opcode::CALL)
            && !self.callee().is_function()
            && LLVMIsAInlineAsm(self.callee()).is_none()
    }

    pub fn allocated_type(self) -> Type {
        LLVMGetAllocatedType(self)
    }

    /// Whether this instruction is an atomic access or a fence.
    pub fn is_atomic(self) -> bool {
        LLVMIsAtomic(self) != 0
    }

    /// Whether this instruction only keeps the compiler from reordering.
    pub fn is_compiler_fence(self) -> bool {
        LLVMIsAtomicSingleThread(self) != 0
    }

    /// Whether this is arithmetic on integers or addresses that is cheap, and defined for any operands.
    pub fn is_cheap_arithmetic(self) -> bool {
        use Opcode as O;
        let binary = [O::ADD, O::SUB, O::MUL, O::SHL, O::LSHR, O::ASHR, O::AND, O::OR, O::XOR];
        let others = [O::ICMP, O::SELECT, O::TRUNC, O::ZEXT, O::SEXT, O::ADDRESS];
        binary.into_iter().chain(others).any(|it| self.is(it))
    }

    /// Whether this is an `or` whose operands have no set bit in common, and so also a sum.
    pub fn is_disjoint_or(self) -> bool {
        self.is_instruction() && self.is(Opcode::OR) && LLVMGetIsDisjoint(self) != 0
    }

    pub fn is_volatile(self) -> bool {
        LLVMGetVolatile(self) != 0
    }

    pub fn set_volatile(self, is_volatile: bool) {
        LLVMSetVolatile(self, is_volatile.into());
    }

    /// The address that an access uses.
    pub fn accessed(self) -> Value {
        self.operand(self.is(Opcode::STORE).into())
    }

    /// Adds empty metadata of that kind, or removes what there is.
    pub fn set_flag(self, kind: &str, is_set: bool) {
        let context = self.context();
        let kind = LLVMGetMDKindIDInContext(context, kind.as_ptr(), kind.len() as u32);
        let empty = || LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, [].as_ptr(), 0));
        LLVMSetMetadata(self, kind, is_set.then(empty));
    }
}

impl Block {
    pub fn instructions(self) -> Vec<Value> {
        chain(LLVMGetFirstInstruction(self), LLVMGetNextInstruction)
    }

    pub fn phis(self) -> Vec<Value> {
        self.instructions().into_iter().take_while(|it| it.is(Opcode::PHI)).collect()
    }

    pub fn terminator(self) -> Value {
        LLVMGetBasicBlockTerminator(self).expect("the block is complete")
    }

    pub fn successors(self) -> Vec<Block> {
        let terminator = self.terminator();
        (0..LLVMGetNumSuccessors(terminator))
            .map(|index| LLVMGetSuccessor(terminator, index))
            .collect()
    }

    pub fn predecessors(self) -> Vec<Block> {
        LLVMBasicBlockAsValue(self)
            .users()
            .into_iter()
            .filter(|it| it.is_instruction())
            .map(Value::block)
            .collect()
    }
}
