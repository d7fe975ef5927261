//! Lays out the kernel's constants as the contents of one buffer.
//!
//! A buffer has no size limit, unlike `constant` memory. The addresses in it have a tag, so they need no
//! relocation, and may form cycles.

use super::frames::Frames;
use crate::llvm::{Module, Opcode, Value};
use anyhow::{Context, Result};
use crosslane_abi::opencl::CONSTANT_TAG;
use std::collections::HashMap;

pub struct Statics {
    pub bytes: Vec<u8>,
    /// The address of each variable. A function's is its number.
    addresses: HashMap<Value, u64>,
}

impl Statics {
    pub fn new(module: &Module<'_>, frames: &Frames) -> Result<Self> {
        let functions =
            module.definitions().into_iter().map(|it| (it, frames.of(it).number as u64));
        let (mut statics, mut end) =
            (Self { bytes: Vec::new(), addresses: functions.collect() }, 0_u64);
        for variable in module.variables() {
            let start = end.next_multiple_of(variable.alignment().max(16).into());
            statics.addresses.insert(variable, CONSTANT_TAG + start);
            end = start + module.size_of(variable.value_type()).max(1);
        }
        statics.bytes.resize(end as usize, 0);
        for variable in module.variables() {
            let start = statics.addresses[&variable] - CONSTANT_TAG;
            variable
                .contents()
                .map_or(Ok(()), |contents| statics.write(module, start, contents))?;
        }
        Ok(statics)
    }

    fn write(&mut self, module: &Module<'_>, start: u64, value: Value) -> Result<()> {
        if value.is_nothing() {
            return Ok(());
        }
        let number = || {
            Some(self.number(value)?.to_le_bytes()[..module.size_of(value.ty()) as usize].to_vec())
        };
        if let Some(bytes) = value.data().or_else(number) {
            self.bytes[start as usize..][..bytes.len()].copy_from_slice(&bytes);
            return Ok(());
        }
        let members = module.members(value.ty()).zip(value.members());
        let (places, members) = members.context("has a static that has no form in OpenCL C")?;
        places
            .into_iter()
            .zip(members)
            .try_for_each(|((offset, _), it)| self.write(module, start + offset, it))
    }

    /// The bits of a constant integer, float or address.
    pub fn number(&self, value: Value) -> Option<u128> {
        let pointer = value.pointer();
        let base = match pointer.base {
            base if base.is(Opcode::INTTOPTR) || base.is(Opcode::PTRTOINT) => {
                self.number(base.operand(0))?
            }
            base if base.is_symbol() => (*self.addresses.get(&base)?).into(),
            base if base.ty().address_space().is_some() && base.is_nothing() => 0,
            _ => return value.scalar_bits(),
        };
        Some((base as u64).wrapping_add(pointer.offset).into())
    }
}
