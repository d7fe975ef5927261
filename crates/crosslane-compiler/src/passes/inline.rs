//! Inlines the functions that are handed a kernel's memory.
//!
//! Only within one function can the compiler tell that an address is in a buffer, in group memory
//! or on the stack. A callee would use generic loads, and would force its caller's arrays out of
//! registers.

use super::BODY;
use super::adapt::inline_always;
use super::calls::Calls;
use crate::llvm::{Module, Value};

/// A body is not grown past this many instructions.
const BUDGET: usize = 20_000;

pub fn follow_buffers(module: &Module<'_>) -> bool {
    let (body, calls) = (module.function(BODY).expect("it is visible"), Calls::direct(module));
    let instructions = body.instructions();
    let (mut size, mut has_changed) = (instructions.len(), false);
    let is_memory = |it: &Value| it.ty().address_space().is_some() && !it.is_constant();
    for call in instructions
        .iter()
        .filter(|it| it.called_function().is_some() && it.arguments().iter().any(is_memory))
    {
        let callee = call.callee();
        let is_decided = ["noinline", "alwaysinline", "cold", "noreturn"]
            .iter()
            .any(|it| callee.has_attribute(it));
        if callee.is_declaration() || is_decided || calls.recurses(callee) {
            continue;
        }
        let growth = callee.instructions().len() * callee.users().len();
        if size + growth <= BUDGET {
            inline_always(callee);
            (size, has_changed) = (size + growth, true);
        }
    }
    has_changed
}
