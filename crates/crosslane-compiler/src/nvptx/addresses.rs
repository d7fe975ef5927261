//! Computes the addresses of a short kernel's first loads before it waits for the previous kernel.
//!
//! In a chain of such kernels, only what comes after the wait adds to the chain's time. Without this pass, that
//! includes index arithmetic that needs nothing but the launch's arguments.

use super::memory::{Space, space_of};
use super::overlap::can_precede_wait;
use crate::llvm::{Builder, Opcode, Value};
use std::collections::HashMap;

/// Each address takes two registers until its load.
const MAX_ADDRESSES: usize = 6;
/// The longest chain of instructions for one address.
const MAX_DEPTH: usize = 24;

/// Whether an instruction can run where its own block would not.
fn is_harmless(instruction: Value) -> bool {
    let is_other =
        [Opcode::SPACE_CAST, Opcode::LOAD, Opcode::CALL].iter().any(|it| instruction.is(*it));
    (instruction.is_cheap_arithmetic() || is_other) && can_precede_wait(instruction)
}

/// The length of the longest chain of instructions that computes `value`, if they are all harmless and it is short.
fn depth(value: Value, known: &mut HashMap<Value, Option<usize>>) -> Option<usize> {
    if !value.is_instruction() {
        return Some(0);
    } else if let Some(depth) = known.get(&value) {
        return *depth;
    }
    let deepest =
        || value.operands().into_iter().try_fold(0, |most, it| Some(depth(it, known)?.max(most)));
    let own =
        is_harmless(value).then(deepest).flatten().map(|it| it + 1).filter(|it| *it <= MAX_DEPTH);
    known.insert(value, own);
    own
}

fn copy(value: Value, builder: &Builder, copies: &mut HashMap<Value, Value>) -> Value {
    if value.is_instruction() && !copies.contains_key(&value) {
        let operands =
            Vec::from_iter(value.operands().into_iter().map(|it| copy(it, builder, copies)));
        // Where the original would not run, the copy may be poison, which `noundef` would make undefined behaviour.
        let own = match value.called_function() {
            Some(function) => builder.call(function, &operands[..operands.len() - 1]),
            None => builder.copy(value, &operands),
        };
        own.set_flag("noundef", false);
        copies.insert(value, own);
    }
    copies.get(&value).copied().unwrap_or(value)
}

/// Makes loads use addresses that are computed before `place`, which comes before every load from global memory.
/// Returns those addresses, less any constant offsets.
pub fn compute_before(place: Value) -> Vec<Value> {
    let (builder, mut bases) = (Builder::before(place), Vec::new());
    let (mut depths, mut copies) = (HashMap::new(), HashMap::new());
    for load in place.function().instructions().into_iter().filter(|it| it.is(Opcode::LOAD)) {
        let (address, base) = (load.accessed(), load.accessed().pointer().base);
        let is_early = base.is_instruction()
            && space_of(address) == Some(Space::Global)
            && depth(address, &mut depths).is_some();
        if is_early && (bases.contains(&base) || bases.len() < MAX_ADDRESSES) {
            load.set_operand(0, copy(address, &builder, &mut copies));
            bases.extend((!bases.contains(&base)).then_some(base));
        }
    }
    bases.iter().map(|it| copies[it]).collect()
}
