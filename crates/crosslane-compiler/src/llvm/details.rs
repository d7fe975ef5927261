//! The parts of instructions, constants and types that only a printer of source code asks for.

use super::api::*;
use super::module::Module;
use super::value::{Opcode, Place, attribute_kind};

impl Type {
    pub fn is_vector(self) -> bool {
        const VECTOR: i32 = 13;
        LLVMGetTypeKind(self) == VECTOR
    }
}

impl Module<'_> {
    /// The offset and the type of each member of a struct, an array or a vector.
    pub fn members(&self, of: Type) -> Option<Vec<(u64, Type)>> {
        let repeated = |count: u64| {
            let element = of.parts()[0];
            let size = if of.is_vector() {
                element.integer_bits().map(|it| u64::from(it / 8))
            } else {
                None
            };
            let size = size.unwrap_or_else(|| self.size_of(element));
            (0..count).map(|index| (index * size, element)).collect()
        };
        let offset = |index| LLVMOffsetOfElement(LLVMGetModuleDataLayout(self.raw), of, index);
        match () {
            () if of.is_struct() => Some(
                of.parts().into_iter().zip(0..).map(|(it, index)| (offset(index), it)).collect(),
            ),
            () if of.is_array() => Some(repeated(LLVMGetArrayLength2(of))),
            () => of.is_vector().then(|| repeated(LLVMGetVectorSize(of).into())),
        }
    }
}

impl Value {
    /// As the IR spells it.
    pub fn text(self) -> String {
        take_message(LLVMPrintValueToString(self)).trim().into()
    }

    /// The bits of a constant integer of up to 128 bits, or of a constant float.
    pub fn scalar_bits(self) -> Option<u128> {
        if let Some(bits) = LLVMIsAConstantFP(self).and(self.ty().float_bits()) {
            return LLVMConstBitCast(self, LLVMIntTypeInContext(self.context(), bits))
                .scalar_bits();
        }
        // The C API reads only 64 bits of an integer.
        let bits =
            LLVMIsAConstantInt(self).and(self.ty().integer_bits()).filter(|it| *it <= 128)?;
        let wide = || {
            Some(
                self.text().rsplit(' ').next()?.parse::<i128>().ok()? as u128
                    & u128::MAX >> (128 - bits),
            )
        };
        self.integer().map(u128::from).or_else(wide)
    }

    /// The low and the high half of a constant integer of 256 bits.
    pub fn halves(self) -> Option<[u128; 2]> {
        let text =
            LLVMIsAConstantInt(self).filter(|it| it.ty().integer_bits() == Some(256))?.text();
        let (mut limbs, number) = ([0_u64; 4], text.rsplit(' ').next()?);
        for digit in number.chars().filter_map(|it| it.to_digit(10)) {
            let mut carry = digit.into();
            limbs.iter_mut().for_each(|limb| (*limb, carry) = limb.carrying_mul(10, carry));
        }
        let [low, high] = [0, 2].map(|at| u128::from(limbs[at]) | u128::from(limbs[at + 1]) << 64);
        Some(if number.starts_with('-') {
            [low.wrapping_neg(), (!high).wrapping_add((low == 0).into())]
        } else {
            [low, high]
        })
    }

    /// The members of a constant struct, array or vector.
    pub fn members(self) -> Option<Vec<Value>> {
        let of = self.ty();
        let count = match () {
            () if of.is_struct() => of.parts().len() as u32,
            () if of.is_array() => LLVMGetArrayLength2(of) as u32,
            () => of.is_vector().then(|| LLVMGetVectorSize(of))?,
        };
        (0..count).map(|index| LLVMGetAggregateElement(self, index)).collect()
    }

    /// The bytes of a constant array or vector of plain numbers.
    pub fn data(self) -> Option<Vec<u8>> {
        let mut len = 0;
        LLVMIsAConstantDataSequential(self)
            .map(|it| bytes(LLVMGetRawDataValues(it, &raw mut len), len))
    }

    /// The next instruction in its block.
    pub fn next(self) -> Option<Value> {
        LLVMGetNextInstruction(self)
    }

    /// LLVM's number for a comparison's predicate.
    pub fn predicate(self) -> u32 {
        if self.is(Opcode::ICMP) { LLVMGetICmpPredicate(self) } else { LLVMGetFCmpPredicate(self) }
    }

    /// The indices of an `extractvalue` or an `insertvalue`.
    pub fn member_path(self) -> Vec<usize> {
        let all = bytes(LLVMGetIndices(self), 4 * LLVMGetNumIndices(self) as usize);
        all.as_chunks().0.iter().map(|it| u32::from_ne_bytes(*it) as usize).collect()
    }

    /// The lane of its operands that a `shufflevector` puts into `lane`, unless that is undefined.
    pub fn shuffled_lane(self, lane: usize) -> Option<usize> {
        LLVMGetMaskValue(self, lane as u32).try_into().ok()
    }

    /// The type whose size the first index of a `getelementptr` counts in.
    pub fn indexed_type(self) -> Type {
        LLVMGetGEPSourceElementType(self)
    }

    /// A `phi`'s predecessors, each with its value.
    pub fn incoming(self) -> Vec<(Block, Value)> {
        self.operands()
            .into_iter()
            .zip(0..)
            .map(|(it, index)| (LLVMGetIncomingBlock(self, index), it))
            .collect()
    }

    /// The alignment that a call states for one of its arguments.
    pub fn argument_alignment(self, index: usize) -> u64 {
        let attribute = LLVMGetCallSiteEnumAttribute(
            self,
            Place::Parameter(index).index(),
            attribute_kind("align"),
        );
        attribute.map_or(1, LLVMGetEnumAttributeValue)
    }

    /// Whether a function has a `byval` parameter, of which each call makes a copy.
    pub fn copies_arguments(self) -> bool {
        let is_copied = |index| {
            LLVMGetEnumAttributeAtIndex(
                self,
                Place::Parameter(index).index(),
                attribute_kind("byval"),
            )
        };
        (0..self.parameters().len()).any(|index| is_copied(index).is_some())
    }
}
