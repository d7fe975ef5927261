//! Types, and the constants that they make.

use super::api::*;
use super::context::Context;
use std::fmt;

const VOID: i32 = 0;
const FLOAT: i32 = 2;
const DOUBLE: i32 = 3;
/// `x86_fp80`, `fp128` and `ppc_fp128`.
const WIDER_FLOATS: std::ops::RangeInclusive<i32> = 4..=6;
const INTEGER: i32 = 8;
const STRUCT: i32 = 10;
const ARRAY: i32 = 11;
const POINTER: i32 = 12;

impl Context {
    pub fn void(&self) -> Type {
        LLVMVoidTypeInContext(self.0)
    }

    pub fn integer(&self, bits: u32) -> Type {
        LLVMIntTypeInContext(self.0, bits)
    }

    pub fn pointer(&self, space: u32) -> Type {
        LLVMPointerTypeInContext(self.0, space)
    }

    pub fn packed(&self, fields: &[Value]) -> Value {
        LLVMConstStructInContext(self.0, fields.as_ptr(), fields.len() as u32, 1)
    }
}

impl Type {
    pub(super) fn context(self) -> Raw {
        LLVMGetTypeContext(self)
    }

    /// The type of a function that returns this.
    pub fn function(self, parameters: &[Type]) -> Type {
        LLVMFunctionType(self, parameters.as_ptr(), parameters.len() as u32, 0)
    }

    pub fn is_void(self) -> bool {
        LLVMGetTypeKind(self) == VOID
    }

    pub fn is_struct(self) -> bool {
        LLVMGetTypeKind(self) == STRUCT
    }

    pub fn is_array(self) -> bool {
        LLVMGetTypeKind(self) == ARRAY
    }

    pub fn is_wider_than_f64(self) -> bool {
        WIDER_FLOATS.contains(&LLVMGetTypeKind(self))
    }

    pub fn integer_bits(self) -> Option<u32> {
        (LLVMGetTypeKind(self) == INTEGER).then(|| LLVMGetIntTypeWidth(self))
    }

    /// For `f32` and `f64`.
    pub fn float_bits(self) -> Option<u32> {
        match LLVMGetTypeKind(self) {
            FLOAT => Some(32),
            DOUBLE => Some(64),
            _ => None,
        }
    }

    /// For a pointer.
    pub fn address_space(self) -> Option<u32> {
        (LLVMGetTypeKind(self) == POINTER).then(|| LLVMGetPointerAddressSpace(self))
    }

    /// A struct's fields, an array's element, or a function's result and then its parameters.
    pub fn parts(self) -> Vec<Type> {
        let mut parts = vec![None; LLVMGetNumContainedTypes(self) as usize];
        LLVMGetSubtypes(self, parts.as_mut_ptr());
        parts.into_iter().flatten().collect()
    }

    /// An integer or an address.
    pub fn constant(self, value: u64) -> Value {
        match self.address_space() {
            Some(_) => {
                LLVMConstIntToPtr(LLVMIntTypeInContext(self.context(), 64).constant(value), self)
            }
            None => LLVMConstInt(self, value, 0),
        }
    }

    pub fn float(self, value: f64) -> Value {
        LLVMConstReal(self, value)
    }

    pub fn zero(self) -> Value {
        LLVMConstNull(self)
    }

    /// A constant of this struct or array type.
    pub fn aggregate(self, parts: &[Value]) -> Value {
        match self.is_struct() {
            true => LLVMConstNamedStruct(self, parts.as_ptr(), parts.len() as u32),
            false => LLVMConstArray2(self.parts()[0], parts.as_ptr(), parts.len() as u64),
        }
    }
}

/// As in the names of intrinsics: `i128`, `f32`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.float_bits() {
            Some(bits) => write!(f, "f{bits}"),
            None => f.write_str(&take_message(LLVMPrintTypeToString(*self))),
        }
    }
}
