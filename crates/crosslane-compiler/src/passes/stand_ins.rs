//! Replaces the arithmetic that a GPU lacks, or does inexactly, with `crosslane-kernel`'s own.

use super::link::{INSTEAD, Linker};
use crate::llvm::{Builder, Opcode, Value};
use anyhow::Result;
use std::collections::BTreeSet;

/// The name under which an instruction may have a stand-in.
pub fn name_of(instruction: Value) -> Option<String> {
    let conversion = |name| {
        let (to, from) = (instruction.ty(), instruction.operand(0).ty());
        let is_wide = [to, from].iter().any(|it| it.integer_bits().is_some_and(|bits| bits > 64));
        is_wide.then(|| format!("{name}.{to}.{from}"))
    };
    match instruction.opcode()? {
        Opcode::FREM => Some(format!("frem.{}", instruction.ty())),
        Opcode::UITOFP => conversion("uitofp"),
        Opcode::SITOFP => conversion("sitofp"),
        Opcode::FPTOUI => conversion("fptoui"),
        Opcode::FPTOSI => conversion("fptosi"),
        _ => instruction.called_function().filter(|it| it.is_declaration()).map(Value::name),
    }
}

pub fn substitute(linker: &mut Linker<'_, '_>) -> Result<bool> {
    let module = linker.module;
    let mut names = BTreeSet::new();
    for name in module.instructions().into_iter().filter_map(name_of) {
        if linker.has_stand_in(&name)? && names.insert(name.clone()) {
            linker.want(&format!("{INSTEAD}{name}"));
        }
    }
    if names.is_empty() {
        return Ok(false);
    }
    linker.complete()?;
    for instruction in module.instructions() {
        let Some(name) = name_of(instruction).filter(|it| names.contains(it)) else { continue };
        let function = linker.provide(&format!("{INSTEAD}{name}"))?;
        let operands = if instruction.is(Opcode::CALL) {
            instruction.arguments()
        } else {
            instruction.operands()
        };
        // A stand-in takes `__m128i` where its intrinsic has lanes of some width.
        let builder = Builder::before(instruction);
        let cast = |(operand, parameter): (Value, Value)| {
            builder.cast(Opcode::BITCAST, operand, parameter.ty())
        };
        let result = builder.call(
            function,
            &operands.into_iter().zip(function.parameters()).map(cast).collect::<Vec<_>>(),
        );
        instruction.replace(builder.cast(Opcode::BITCAST, result, instruction.ty()));
    }
    Ok(true)
}
