//! Follows pointers, and reads constants as bytes.

use super::api::*;
use super::value::Opcode;
use std::collections::HashSet;

/// An address, as a known number of bytes into an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pointer {
    pub base: Value,
    pub offset: u64,
}

impl Value {
    pub fn integer(self) -> Option<u64> {
        let is_narrow = |it: &Value| it.ty().integer_bits().is_some_and(|bits| bits <= 64);
        LLVMIsAConstantInt(self).filter(is_narrow).map(LLVMConstIntGetZExtValue)
    }

    pub fn pointer(self) -> Pointer {
        let mut pointer = Pointer { base: self, offset: 0 };
        // LLVM and rustc both write a constant offset as a number of bytes.
        while pointer.base.is(Opcode::ADDRESS)
            && LLVMGetGEPSourceElementType(pointer.base).integer_bits() == Some(8)
            && let [base, offset] = pointer.base.operands()[..]
            && offset.integer().is_some()
        {
            pointer = Pointer { base, offset: pointer.offset }
                .plus(LLVMConstIntGetSExtValue(offset) as u64);
        }
        pointer
    }

    /// The objects that a pointer may be derived from. A cast that names an address space counts as one.
    pub fn origins(self) -> Vec<Value> {
        let (mut origins, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![self]);
        while let Some(value) = pending.pop() {
            match value.opcode() {
                _ if !seen.insert(value) => {}
                Some(Opcode::SPACE_CAST) if value.ty().address_space() != Some(0) => {
                    origins.push(value)
                }
                Some(Opcode::ADDRESS | Opcode::SPACE_CAST | Opcode::FREEZE) => {
                    pending.push(value.operand(0))
                }
                Some(Opcode::SELECT) => pending.extend(&value.operands()[1..]),
                Some(Opcode::PHI) => pending.extend(value.operands()),
                // No access goes through these, nor through the address of an empty slice.
                None if value.is_constant() && value.is_nothing() => {}
                Some(Opcode::INTTOPTR) if value.operand(0).integer().is_some() => {}
                _ => origins.push(value),
            }
        }
        origins
    }

    /// The functions and variables that an instruction or a constant names.
    pub fn named_symbols(self) -> Vec<Value> {
        let (mut symbols, mut pending) = (Vec::new(), self.operands());
        while let Some(value) = pending.pop() {
            if value.is_symbol() {
                symbols.push(value);
            } else if value.is_constant() {
                pending.extend(value.operands());
            }
        }
        symbols
    }

    /// The pieces of a variable's contents that are no struct or array of pieces, with their offsets.
    pub fn pieces(self) -> Vec<(u64, Value)> {
        let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(self));
        let (mut pieces, mut pending) =
            (Vec::new(), Vec::from_iter(self.contents().map(|it| (0, it))));
        while let Some((start, value)) = pending.pop() {
            let ty = value.ty();
            let parts = if ty.is_struct() || ty.is_array() { value.operands() } else { Vec::new() };
            pieces.extend(parts.is_empty().then_some((start, value)));
            pending.extend((0..).zip(parts).map(|(index, part)| match ty.is_struct() {
                true => (start + LLVMOffsetOfElement(layout, ty, index), part),
                false => (start + u64::from(index) * LLVMABISizeOfType(layout, part.ty()), part),
            }));
        }
        pieces
    }
}

/// The readers give `None` unless the object is a constant variable that holds such a value there.
impl Pointer {
    pub fn plus(self, bytes: impl TryInto<u64>) -> Self {
        Self { base: self.base, offset: self.offset.wrapping_add(bytes.try_into().unwrap_or(0)) }
    }

    fn pieces(self) -> Option<Vec<(u64, Value)>> {
        let is_known =
            self.base.is_variable() && !self.base.is_mutable() && !self.base.is_declaration();
        is_known.then(|| self.base.pieces())
    }

    /// The bytes from here to the end of the object. Padding reads as zero, and so does an address.
    pub fn bytes(self) -> Option<Vec<u8>> {
        let pieces = self.pieces()?;
        let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.base));
        let mut all = vec![0; LLVMABISizeOfType(layout, self.base.value_type()) as usize];
        for (start, piece) in pieces {
            let number = if piece.is(Opcode::INTTOPTR) { piece.operand(0) } else { piece };
            let mut data = match number.integer() {
                Some(number) => number.to_le_bytes().to_vec(),
                None => piece.data().unwrap_or_default(),
            };
            data.truncate(LLVMABISizeOfType(layout, piece.ty()) as usize);
            all[start as usize..][..data.len()].copy_from_slice(&data);
        }
        Some(all.get(usize::try_from(self.offset).ok()?..)?.to_vec())
    }

    pub fn word(self) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes()?.first_chunk()?))
    }

    /// The address that is stored here.
    pub fn follow(self) -> Option<Self> {
        let (_, piece) = self.pieces()?.into_iter().find(|(start, _)| *start == self.offset)?;
        piece.ty().address_space().map(|_| piece.pointer())
    }

    pub fn text(self, len: u64) -> Option<String> {
        // The address of an empty `str` need not be in any object.
        let bytes = if len == 0 { Vec::new() } else { self.bytes()? };
        String::from_utf8(bytes.get(..len as usize)?.to_vec()).ok()
    }

    /// The text of the address and the length that are stored here.
    pub fn follow_text(self) -> Option<String> {
        self.follow()?.text(self.plus(8).word()?)
    }
}
