//! Moves instructions so that fewer values are live at once.
//!
//! LLVM's optimiser leaves that to a back end. But a driver for a CPU saves every value that is live at a barrier
//! before its back end runs, and AMD's and Intel's back ends spill rather than move an instruction far.

use crate::llvm::{Builder, Module, Opcode, Value};
use std::collections::HashMap;

pub fn shorten_lives(module: &Module<'_>) {
    for block in module.definitions().into_iter().flat_map(Value::blocks) {
        let instructions = block.instructions();
        hoist_arithmetic(&instructions);
        instructions.into_iter().for_each(repeat_offsets);
    }
}

/// Computes each operand that is another block's address plus a constant again, just before `user`.
fn repeat_offsets(user: Value) {
    let is_elsewhere = |it: &(usize, Value)| {
        it.1.is_instruction() && it.1.block() != user.block() && !user.is(Opcode::PHI)
    };
    for (index, address) in user.operands().into_iter().enumerate().filter(is_elsewhere) {
        let pointer = address.pointer();
        if pointer.base != address {
            user.set_operand(index, Builder::before(user).offset(pointer.base, pointer.offset));
            address.users().is_empty().then(|| address.erase());
        }
    }
}

/// Moves each float operation that is the only use of an operand up to its last operand, such as the additions
/// of an unrolled sum, which the optimiser may have collected at the end.
fn hoist_arithmetic(instructions: &[Value]) {
    // The instructions that stay, and for each instruction the number of those up to it.
    let (mut fixed, mut places) = (Vec::<Value>::new(), HashMap::new());
    let phis = instructions.iter().take_while(|it| it.is(Opcode::PHI)).count();
    for &instruction in instructions {
        let is_arithmetic = [Opcode::FADD, Opcode::FSUB, Opcode::FMUL]
            .iter()
            .any(|it| instruction.is(*it))
            || instruction.called_function().is_some_and(|it| it.name().starts_with("llvm.fma."));
        let operands = if is_arithmetic { instruction.operands() } else { Vec::new() };
        let ends_a_life =
            operands.iter().any(|it| places.contains_key(it) && it.users().len() == 1);
        let earliest =
            operands.iter().filter_map(|it| places.get(it).copied()).fold(phis, usize::max);
        match fixed.get(earliest).filter(|_| ends_a_life) {
            Some(next) => {
                Builder::before(*next).take(instruction);
                places.insert(instruction, earliest);
            }
            None => {
                fixed.push(instruction);
                places.insert(instruction, fixed.len());
            }
        }
    }
}
