//! The functions of the C API, under their own names.

#![allow(non_snake_case, clippy::too_many_arguments)]

use anyhow::{Context as _, Result};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::OnceLock;

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
        pub struct $name(NonNull<c_void>);
    )*};
}

handles!(Value Type Block Raw);

type Bool = c_int;
type Text = *const c_char;

macro_rules! api {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        /// Loads the library for the life of the process.
        pub fn open(path: &Path) -> Result<()> {
            // SAFETY: loading LLVM runs only its own initialisers, and these are the signatures of
            // its headers.
            let api = unsafe {
                let library = Box::leak(Box::new(libloading::Library::new(path)?));
                Api {
                    $($name: *library
                        .get(stringify!($name).as_bytes())
                        .context(concat!("it lacks `", stringify!($name), "`"))?,)*
                }
            };
            API.get_or_init(|| api);
            Ok(())
        }

        $(pub(super) fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the callers pass live handles, as the top of `llvm/mod.rs` explains, and
            // pointers to as many elements as they say.
            unsafe { (API.get().expect("LLVM is loaded first").$name)($($argument),*) }
        })*
    };
}

static API: OnceLock<Api> = OnceLock::new();

api! {
    LLVMParseCommandLineOptions(count: c_int, arguments: *const Text, overview: Text);
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInstallFatalErrorHandler(handler: extern "C" fn(Text));
    LLVMDisposeMessage(message: Text);
    LLVMGetErrorMessage(error: Raw) -> Text;

    LLVMContextCreate() -> Raw;
    LLVMContextDispose(context: Raw);
    LLVMContextSetDiagnosticHandler(context: Raw, handler: extern "C" fn(Raw, *mut c_void), data: *mut c_void);
    LLVMGetDiagInfoSeverity(info: Raw) -> c_int;
    LLVMGetDiagInfoDescription(info: Raw) -> Text;

    LLVMCreateMemoryBufferWithMemoryRange(start: *const u8, len: usize, name: Text, terminated: Bool) -> Raw;
    LLVMCreateMemoryBufferWithMemoryRangeCopy(start: *const u8, len: usize, name: Text) -> Raw;
    LLVMGetBufferStart(buffer: Raw) -> *const u8;
    LLVMGetBufferSize(buffer: Raw) -> usize;
    LLVMDisposeMemoryBuffer(buffer: Raw);
    LLVMCreateBinary(buffer: Raw, context: Raw, message: *mut Text) -> Option<Raw>;
    LLVMDisposeBinary(binary: Raw);
    LLVMObjectFileCopySectionIterator(binary: Raw) -> Option<Raw>;
    LLVMObjectFileIsSectionIteratorAtEnd(binary: Raw, section: Raw) -> Bool;
    LLVMMoveToNextSection(section: Raw);
    LLVMDisposeSectionIterator(section: Raw);
    LLVMGetSectionName(section: Raw) -> Text;
    LLVMGetSectionSize(section: Raw) -> u64;
    LLVMGetSectionContents(section: Raw) -> *const u8;

    LLVMModuleCreateWithNameInContext(name: Text, context: Raw) -> Raw;
    LLVMParseIRInContext(context: Raw, buffer: Raw, module: *mut Option<Raw>, message: *mut Text) -> Bool;
    LLVMGetBitcodeModuleInContext2(context: Raw, buffer: Raw, module: *mut Option<Raw>) -> Bool;
    LLVMWriteBitcodeToMemoryBuffer(module: Raw) -> Raw;
    LLVMPrintModuleToString(module: Raw) -> Text;
    LLVMCloneModule(module: Raw) -> Raw;
    LLVMDisposeModule(module: Raw);
    LLVMLinkModules2(into: Raw, from: Raw) -> Bool;
    LLVMVerifyModule(module: Raw, action: c_int, message: *mut Text) -> Bool;
    LLVMStripModuleDebugInfo(module: Raw) -> Bool;
    LLVMSetModuleInlineAsm2(module: Raw, text: *const u8, len: usize);
    LLVMSetTarget(module: Raw, triple: Text);
    LLVMSetModuleDataLayout(module: Raw, layout: Raw);
    LLVMGetModuleDataLayout(module: Raw) -> Raw;
    LLVMGetFirstFunction(module: Raw) -> Option<Value>;
    LLVMGetNextFunction(function: Value) -> Option<Value>;
    LLVMGetFirstGlobal(module: Raw) -> Option<Value>;
    LLVMGetNextGlobal(variable: Value) -> Option<Value>;
    LLVMGetFirstGlobalAlias(module: Raw) -> Option<Value>;
    LLVMGetNextGlobalAlias(alias: Value) -> Option<Value>;
    LLVMGetNamedFunction(module: Raw, name: Text) -> Option<Value>;
    LLVMGetNamedGlobal(module: Raw, name: Text) -> Option<Value>;
    LLVMAddFunction(module: Raw, name: Text, signature: Type) -> Value;
    LLVMAddGlobal(module: Raw, contents: Type, name: Text) -> Value;

    LLVMGetTargetFromTriple(triple: Text, target: *mut Option<Raw>, message: *mut Text) -> Bool;
    LLVMCreateTargetMachine(target: Raw, triple: Text, processor: Text, features: Text, level: c_int, relocation: c_int, model: c_int) -> Raw;
    LLVMDisposeTargetMachine(machine: Raw);
    LLVMCreateTargetDataLayout(machine: Raw) -> Raw;
    LLVMDisposeTargetData(layout: Raw);
    LLVMTargetMachineEmitToMemoryBuffer(machine: Raw, module: Raw, kind: c_int, message: *mut Text, buffer: *mut Option<Raw>) -> Bool;
    LLVMCreatePassBuilderOptions() -> Raw;
    LLVMDisposePassBuilderOptions(options: Raw);
    LLVMRunPasses(module: Raw, passes: Text, machine: Option<Raw>, options: Raw) -> Option<Raw>;
    LLVMABISizeOfType(layout: Raw, of: Type) -> u64;
    LLVMOffsetOfElement(layout: Raw, of: Type, index: c_uint) -> u64;

    LLVMTypeOf(value: Value) -> Type;
    LLVMGetTypeKind(of: Type) -> c_int;
    LLVMGetTypeContext(of: Type) -> Raw;
    LLVMPrintTypeToString(of: Type) -> Text;
    LLVMVoidTypeInContext(context: Raw) -> Type;
    LLVMIntTypeInContext(context: Raw, bits: c_uint) -> Type;
    LLVMPointerTypeInContext(context: Raw, space: c_uint) -> Type;
    LLVMFunctionType(result: Type, parameters: *const Type, count: c_uint, variadic: Bool) -> Type;
    LLVMGetIntTypeWidth(of: Type) -> c_uint;
    LLVMGetPointerAddressSpace(of: Type) -> c_uint;
    LLVMGetNumContainedTypes(of: Type) -> c_uint;
    LLVMGetSubtypes(of: Type, into: *mut Option<Type>);

    LLVMGetValueName2(value: Value, len: *mut usize) -> *const u8;
    LLVMSetValueName2(value: Value, name: *const u8, len: usize);
    LLVMGetNumOperands(value: Value) -> c_int;
    LLVMGetOperand(value: Value, index: c_uint) -> Option<Value>;
    LLVMSetOperand(value: Value, index: c_uint, operand: Value);
    LLVMGetFirstUse(value: Value) -> Option<Raw>;
    LLVMGetNextUse(edge: Raw) -> Option<Raw>;
    LLVMGetUser(edge: Raw) -> Value;
    LLVMReplaceAllUsesWith(old: Value, new: Value);
    LLVMIsAFunction(value: Value) -> Option<Value>;
    LLVMIsAGlobalVariable(value: Value) -> Option<Value>;
    LLVMIsAGlobalValue(value: Value) -> Option<Value>;
    LLVMIsAInstruction(value: Value) -> Option<Value>;
    LLVMIsAInlineAsm(value: Value) -> Option<Value>;
    LLVMIsAConstant(value: Value) -> Option<Value>;
    LLVMIsAConstantInt(value: Value) -> Option<Value>;
    LLVMIsAConstantExpr(value: Value) -> Option<Value>;
    LLVMIsAConstantDataSequential(value: Value) -> Option<Value>;
    LLVMIsNull(value: Value) -> Bool;
    LLVMIsUndef(value: Value) -> Bool;

    LLVMConstReal(of: Type, value: f64) -> Value;
    LLVMConstInt(of: Type, value: u64, extends: Bool) -> Value;
    LLVMConstIntToPtr(number: Value, to: Type) -> Value;
    LLVMArrayType2(element: Type, count: u64) -> Type;
    LLVMAddGlobalInAddressSpace(module: Raw, of: Type, name: Text, space: c_uint) -> Value;
    LLVMGetFunctionCallConv(function: Value) -> c_uint;
    LLVMConstNull(of: Type) -> Value;
    LLVMConstIntGetZExtValue(value: Value) -> u64;
    LLVMConstIntGetSExtValue(value: Value) -> i64;
    LLVMGetConstOpcode(value: Value) -> c_int;
    LLVMGetRawDataValues(value: Value, len: *mut usize) -> *const u8;
    LLVMConstStructInContext(context: Raw, fields: *const Value, count: c_uint, packed: Bool) -> Value;
    LLVMConstNamedStruct(of: Type, fields: *const Value, count: c_uint) -> Value;
    LLVMConstArray2(element: Type, elements: *const Value, count: u64) -> Value;

    LLVMGetGlobalParent(global: Value) -> Raw;
    LLVMIsDeclaration(global: Value) -> Bool;
    LLVMGetLinkage(global: Value) -> c_int;
    LLVMSetLinkage(global: Value, linkage: c_int);
    LLVMSetVisibility(global: Value, visibility: c_int);
    LLVMGetSection(global: Value) -> Text;
    LLVMSetSection(global: Value, section: Text);
    LLVMSetComdat(global: Value, comdat: Option<Raw>);
    LLVMGlobalGetValueType(global: Value) -> Type;
    LLVMGetAlignment(value: Value) -> c_uint;
    LLVMSetAlignment(value: Value, bytes: c_uint);
    LLVMGetInitializer(variable: Value) -> Option<Value>;
    LLVMSetInitializer(variable: Value, contents: Option<Value>);
    LLVMIsGlobalConstant(variable: Value) -> Bool;
    LLVMSetGlobalConstant(variable: Value, is_constant: Bool);
    LLVMIsThreadLocal(variable: Value) -> Bool;
    LLVMDeleteGlobal(variable: Value);
    LLVMDeleteFunction(function: Value);
    LLVMSetPersonalityFn(function: Value, personality: Option<Value>);
    LLVMSetFunctionCallConv(function: Value, convention: c_uint);
    LLVMCountParams(function: Value) -> c_uint;
    LLVMGetParam(function: Value, index: c_uint) -> Value;

    LLVMGetEnumAttributeKindForName(name: *const u8, len: usize) -> c_uint;
    LLVMCreateEnumAttribute(context: Raw, kind: c_uint, value: u64) -> Raw;
    LLVMCreateStringAttribute(context: Raw, key: *const u8, len: c_uint, value: *const u8, value_len: c_uint) -> Raw;
    LLVMCreateConstantRangeAttribute(context: Raw, kind: c_uint, bits: c_uint, low: *const u64, high: *const u64) -> Raw;
    LLVMAddAttributeAtIndex(function: Value, index: c_uint, attribute: Raw);
    LLVMGetEnumAttributeAtIndex(function: Value, index: c_uint, kind: c_uint) -> Option<Raw>;
    LLVMGetStringAttributeAtIndex(function: Value, index: c_uint, key: *const u8, len: c_uint) -> Option<Raw>;
    LLVMRemoveEnumAttributeAtIndex(function: Value, index: c_uint, kind: c_uint);
    LLVMRemoveStringAttributeAtIndex(function: Value, index: c_uint, key: *const u8, len: c_uint);
    LLVMAddCallSiteAttribute(call: Value, index: c_uint, attribute: Raw);
    LLVMRemoveCallSiteEnumAttribute(call: Value, index: c_uint, kind: c_uint);

    LLVMGetFirstBasicBlock(function: Value) -> Option<Block>;
    LLVMGetNextBasicBlock(block: Block) -> Option<Block>;
    LLVMGetBasicBlockParent(block: Block) -> Value;
    LLVMGetBasicBlockTerminator(block: Block) -> Option<Value>;
    LLVMBasicBlockAsValue(block: Block) -> Value;
    LLVMGetNumSuccessors(terminator: Value) -> c_uint;
    LLVMGetSuccessor(terminator: Value, index: c_uint) -> Block;
    LLVMGetFirstInstruction(block: Block) -> Option<Value>;
    LLVMGetNextInstruction(instruction: Value) -> Option<Value>;
    LLVMGetPreviousInstruction(instruction: Value) -> Option<Value>;
    LLVMGetInstructionParent(instruction: Value) -> Block;
    LLVMGetInstructionOpcode(instruction: Value) -> c_int;
    LLVMInstructionEraseFromParent(instruction: Value);
    LLVMInstructionRemoveFromParent(instruction: Value);
    LLVMInstructionClone(instruction: Value) -> Value;
    LLVMGetCalledValue(call: Value) -> Value;
    LLVMGetCalledFunctionType(call: Value) -> Type;
    LLVMSetInstructionCallConv(call: Value, convention: c_uint);
    LLVMGetAllocatedType(alloca: Value) -> Type;
    LLVMGetGEPSourceElementType(address: Value) -> Type;
    LLVMIsAtomic(instruction: Value) -> Bool;
    LLVMGetVolatile(access: Value) -> Bool;
    LLVMGetIsDisjoint(or: Value) -> Bool;
    LLVMSetVolatile(access: Value, is_volatile: Bool);
    LLVMIsAtomicSingleThread(access: Value) -> Bool;
    LLVMGetInlineAsm(signature: Type, text: *const u8, len: usize, constraints: *const u8, constraints_len: usize, has_effects: Bool, aligns: Bool, dialect: c_int, throws: Bool) -> Value;
    LLVMGetInlineAsmAsmString(assembly: Value, len: *mut usize) -> *const u8;
    LLVMGetInlineAsmConstraintString(assembly: Value, len: *mut usize) -> *const u8;
    LLVMGetInlineAsmHasSideEffects(assembly: Value) -> Bool;

    LLVMGetVectorSize(of: Type) -> c_uint;
    LLVMGetArrayLength2(of: Type) -> u64;
    LLVMPrintValueToString(value: Value) -> Text;
    LLVMIsAConstantFP(value: Value) -> Option<Value>;
    LLVMConstBitCast(value: Value, to: Type) -> Value;
    LLVMGetAggregateElement(value: Value, index: c_uint) -> Option<Value>;
    LLVMGetICmpPredicate(comparison: Value) -> c_uint;
    LLVMGetFCmpPredicate(comparison: Value) -> c_uint;
    LLVMGetNumIndices(instruction: Value) -> c_uint;
    LLVMGetIndices(instruction: Value) -> *const u8;
    LLVMGetMaskValue(shuffle: Value, lane: c_uint) -> c_int;
    LLVMGetIncomingBlock(phi: Value, index: c_uint) -> Block;
    LLVMGetCallSiteEnumAttribute(call: Value, index: c_uint, kind: c_uint) -> Option<Raw>;
    LLVMGetEnumAttributeValue(attribute: Raw) -> u64;

    LLVMGetMDKindIDInContext(context: Raw, name: *const u8, len: c_uint) -> c_uint;
    LLVMMDNodeInContext2(context: Raw, operands: *const Raw, count: usize) -> Raw;
    LLVMMetadataAsValue(context: Raw, metadata: Raw) -> Value;
    LLVMValueAsMetadata(value: Value) -> Raw;
    LLVMSetMetadata(instruction: Value, kind: c_uint, node: Option<Value>);
    LLVMGetMDString(value: Value, len: *mut c_uint) -> *const u8;
    LLVMGetMetadataKind(metadata: Raw) -> c_uint;
    LLVMGetSubprogram(function: Value) -> Option<Raw>;
    LLVMInstructionGetDebugLoc(instruction: Value) -> Option<Raw>;
    LLVMDILocationGetLine(location: Raw) -> c_uint;
    LLVMDILocationGetColumn(location: Raw) -> c_uint;
    LLVMDILocationGetScope(location: Raw) -> Raw;
    LLVMDILocationGetInlinedAt(location: Raw) -> Option<Raw>;
    LLVMDIScopeGetFile(scope: Raw) -> Option<Raw>;
    LLVMDIFileGetFilename(file: Raw, len: *mut c_uint) -> *const u8;

    LLVMCreateBuilderInContext(context: Raw) -> Raw;
    LLVMDisposeBuilder(builder: Raw);
    LLVMPositionBuilderBefore(builder: Raw, instruction: Value);
    LLVMInsertIntoBuilder(builder: Raw, instruction: Value);
    LLVMSetCurrentDebugLocation2(builder: Raw, location: Option<Raw>);
    LLVMBuildCall2(builder: Raw, signature: Type, callee: Value, arguments: *const Value, count: c_uint, name: Text) -> Value;
    LLVMBuildCast(builder: Raw, opcode: c_int, value: Value, to: Type, name: Text) -> Value;
    LLVMBuildFNeg(builder: Raw, value: Value, name: Text) -> Value;
    LLVMBuildBinOp(builder: Raw, opcode: c_int, left: Value, right: Value, name: Text) -> Value;
    LLVMBuildFreeze(builder: Raw, value: Value, name: Text) -> Value;
    LLVMBuildLoad2(builder: Raw, of: Type, from: Value, name: Text) -> Value;
    LLVMBuildStore(builder: Raw, value: Value, to: Value) -> Value;
    LLVMBuildGEP2(builder: Raw, element: Type, base: Value, indices: *const Value, count: c_uint, name: Text) -> Value;
}

/// Follows a chain of `GetFirst` and `GetNext` calls to its end, so that the caller may then erase.
pub(super) fn chain<T: Copy>(first: Option<T>, next: fn(T) -> Option<T>) -> Vec<T> {
    std::iter::successors(first, |it| next(*it)).collect()
}

/// Copies `len` bytes that LLVM owns.
pub(super) fn bytes(start: *const u8, len: usize) -> Vec<u8> {
    if start.is_null() {
        Vec::new()
    } else {
        // SAFETY: LLVM has given this address with this length.
        unsafe { std::slice::from_raw_parts(start, len) }.to_vec()
    }
}

/// Copies the text of a function that returns its length through a pointer.
pub(super) fn sized_text<L: Default + TryInto<usize>>(
    get: impl FnOnce(*mut L) -> *const u8,
) -> String {
    let mut len = L::default();
    let start = get(&raw mut len);
    String::from_utf8_lossy(&bytes(start, len.try_into().unwrap_or(0))).into_owned()
}

/// Copies text that LLVM owns.
pub(super) fn text(start: Text) -> String {
    if start.is_null() {
        String::new()
    } else {
        // SAFETY: LLVM's strings end in a zero byte.
        unsafe { CStr::from_ptr(start) }.to_string_lossy().into()
    }
}

/// Copies and frees a message.
pub(super) fn take_message(message: Text) -> String {
    let copy = text(message);
    LLVMDisposeMessage(message);
    copy
}

/// Copies and frees a buffer.
pub(super) fn take_buffer(buffer: Raw) -> Vec<u8> {
    let copy = bytes(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    LLVMDisposeMemoryBuffer(buffer);
    copy
}

/// A name for the C API. None that the compiler uses has a zero byte.
pub(super) fn c_name(name: &str) -> std::ffi::CString {
    std::ffi::CString::new(name).unwrap_or_default()
}
