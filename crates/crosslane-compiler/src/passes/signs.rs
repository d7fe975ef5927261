//! Finds the negations and absolute values that have to keep a NaN's other bits, which NVIDIA's instructions may not.

use crate::llvm::{Opcode, Value};

/// Whether the instruction only changes the sign of one float, whose bits may then be seen.
pub fn must_keep_bits(instruction: Value) -> bool {
    let is_abs = instruction.called_function().is_some_and(|it| it.name().starts_with("llvm.fabs"));
    (is_abs || instruction.is(Opcode::FNEG)) && is_seen_as_bits(instruction)
}

/// Whether anything but arithmetic gets the value. Arithmetic may give any NaN in Rust too.
fn is_seen_as_bits(value: Value) -> bool {
    const ARITHMETIC: [Opcode; 9] = [
        Opcode::FADD,
        Opcode::FSUB,
        Opcode::FMUL,
        Opcode::FDIV,
        Opcode::FCMP,
        Opcode::FPEXT,
        Opcode::FPTRUNC,
        Opcode::FPTOSI,
        Opcode::FPTOUI,
    ];
    let is_arithmetic = |user: &Value| {
        let name = user.called_function().map(Value::name).unwrap_or_default();
        let is_math = name.starts_with("llvm.")
            && !["llvm.copysign", "llvm.is.fpclass"].iter().any(|it| name.starts_with(it));
        is_math || user.opcode().is_some_and(|it| ARITHMETIC.contains(&it))
    };
    value.ty().float_bits().is_some() && !value.users().iter().all(is_arithmetic)
}
