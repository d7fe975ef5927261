//! Infers which memory each address points into.
//!
//! An address in a buffer is the device's own. Any other is a tag of the prelude's plus an offset. An
//! access whose space is not known here tests the tag at run time.

use super::RUN;
use crate::llvm::{Module, Opcode, Value};
use crate::passes::calls::is_address_taken;
use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// No access goes through the value: it is null or dangling, or is no address.
    Nowhere,
    Global,
    Local,
    Private,
    /// The buffer of the kernel's constants.
    Constant,
    /// The buffer for the stream's panics and printed text.
    Report,
    Any,
}

impl Space {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nowhere, only) | (only, Self::Nowhere) => only,
            _ if self == other => self,
            _ => Self::Any,
        }
    }
}

pub struct Spaces(HashMap<Value, Space>);

impl Spaces {
    pub fn infer(module: &Module<'_>) -> Self {
        let (mut spaces, mut derived) = (Self(HashMap::new()), Vec::new());
        let is_address = |it: &Value| it.ty().address_space().is_some();
        for function in module.definitions() {
            let (is_entry, is_taken) = (function.name() == RUN, is_address_taken(function));
            for (index, parameter) in
                function.parameters().into_iter().enumerate().filter(|it| is_address(&it.1))
            {
                match (is_entry, is_taken) {
                    (true, _) => _ = spaces.0.insert(parameter, Space::Global),
                    (_, true) => _ = spaces.0.insert(parameter, Space::Any),
                    _ => derived.push((
                        parameter,
                        function.users().iter().map(|it| it.operand(index)).collect(),
                    )),
                }
            }
            for value in function.instructions().into_iter().filter(is_address) {
                match sources(value) {
                    Ok(sources) => derived.push((value, sources)),
                    Err(space) => _ = spaces.0.insert(value, space),
                }
            }
        }
        // A space can rise only twice, so this ends.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (value, sources) in &derived {
                let space =
                    sources.iter().map(|it| spaces.of(*it)).fold(Space::Nowhere, Space::join);
                has_changed |= spaces.0.insert(*value, space) != Some(space);
            }
        }
        spaces
    }

    pub fn of(&self, value: Value) -> Space {
        match self.0.get(&value) {
            Some(space) => *space,
            None if !value.is_constant() || value.is_nothing() || value.is(Opcode::INTTOPTR) => {
                Space::Nowhere
            }
            None if value.is(Opcode::ADDRESS) => self.of(value.operand(0)),
            None if value.is_variable() => Space::Constant,
            None => Space::Any,
        }
    }
}

/// The addresses that an instruction's result is derived from, or else its space.
fn sources(value: Value) -> Result<Vec<Value>, Space> {
    match (value.opcode(), &*value.called_function().map(Value::name).unwrap_or_default()) {
        (Some(Opcode::ALLOCA), _) => Err(Space::Private),
        (Some(Opcode::ADDRESS | Opcode::FREEZE), _) | (_, "llvm.ptrmask.p0.i64") => {
            Ok(vec![value.operand(0)])
        }
        (Some(Opcode::SELECT), _) => Ok(value.operands().split_off(1)),
        (Some(Opcode::PHI), _) => Ok(value.operands()),
        (_, "crosslane.group_memory" | "crosslane.launch_memory") => Err(Space::Local),
        (_, "crosslane.control" | "crosslane.global") => Err(Space::Report),
        _ => Err(Space::Any),
    }
}
