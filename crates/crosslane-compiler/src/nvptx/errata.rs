//! Avoids what LLVM or `ptxas` would compile to something other than what Rust means.

use crate::llvm::{Builder, Module, Opcode, Type, Value};
use crate::passes::signs::must_keep_bits;
use std::collections::HashMap;

/// Turns off straight-line strength reduction, which in LLVM 22 takes `sext(a + b)` for
/// `sext(a) + sext(b)` and so breaks `sort_unstable`. The pass has no switch, only a counter that
/// says which of its rewrites to make. `ptxas` has the same optimisation.
pub fn turn_off_broken_passes() {
    crate::llvm::set_option(c"-debug-counter=slsr-counter=4000000000000000000");
}

/// LLVM 22 infers no address space at all for an address that is computed from constants alone, and
/// leaves a null operand where a `select` or a `phi` joins it with a buffer's, as in
/// `buffer.iter().chain(&TABLE)`. Behind a `freeze`, such an address counts as generic.
pub fn hide_constant_addresses(module: &Module<'_>) {
    let is_constant = |address: Value| address.origins().iter().all(|it| it.is_constant());
    // A `phi` that lists one block twice needs the same value for both.
    let mut frozen = HashMap::new();
    for join in module.instructions() {
        let is_join = join.is(Opcode::SELECT) || join.is(Opcode::PHI);
        if !is_join || join.ty().address_space() != Some(0) || is_constant(join) {
            continue;
        }
        for (number, operand) in join.operands().into_iter().enumerate() {
            let is_computed = operand.is_instruction() && !operand.is(Opcode::FREEZE);
            if is_computed && operand.ty() == join.ty() && is_constant(operand) {
                let later =
                    operand.block().instructions().into_iter().skip_while(|it| *it != operand);
                let next =
                    later.skip(1).find(|it| !it.is(Opcode::PHI)).expect("a block has an end");
                let freeze = || Builder::before(next).freeze(operand);
                join.set_operand(number, *frozen.entry(operand).or_insert_with(freeze));
            }
        }
    }
}

pub fn work_around(module: &Module<'_>) {
    hide_constant_addresses(module);
    for instruction in module.instructions() {
        let intrinsic = instruction.called_function().map(Value::name).unwrap_or_default();
        if let Some(operation) = in_32_bits(instruction, &intrinsic) {
            widen(instruction, operation);
        } else if intrinsic.starts_with("llvm.abs.") {
            spell_out_abs(module, instruction);
        } else if is_chosen_negation(instruction) {
            hide_negation(instruction);
        } else if is_wide_subtraction(instruction, &intrinsic) {
            hide_subtrahend(module, instruction);
        } else if intrinsic == "llvm.ssub.with.overflow.i16" {
            let template = "{ .reg .s32 a, b; cvt.s32.s16 a, $2; cvt.s32.s16 b, $3; sub.s32 a, a, b; \
                cvt.u16.u32 $0, a; add.s32 a, a, 32768; setp.gt.u32 $1, a, 65535; }";
            let checked = (template, "=h,=b,h,h", false);
            let result = Builder::before(instruction).assembly(
                instruction.ty(),
                checked,
                &instruction.arguments(),
            );
            instruction.replace(result);
        } else if must_keep_bits(instruction) {
            change_sign_bit(instruction);
        } else if instruction.is(Opcode::BITCAST) {
            hide_float(instruction);
        }
    }
}

/// LLVM stores or passes the low part of a float's bits by a narrow `st` of the whole register. If float
/// arithmetic has written that register, `ptxas` converts the number instead. After a `mov` it does not.
fn hide_float(cast: Value) {
    let float = cast.operand(0);
    let copy = match float.ty().float_bits() {
        Some(32) => ("mov.b32 $0, $1;", "=f,f", false),
        Some(64) => ("mov.b64 $0, $1;", "=d,d", false),
        _ => return,
    };
    cast.set_operand(0, Builder::before(cast).assembly(float.ty(), copy, &[float]));
}

fn can_negate(instruction: Value) -> bool {
    let is_negative = |operand: Value| operand.integer().is_some_and(|it| it >= 0x8000);
    instruction.is(Opcode::SUB)
        || instruction.is(Opcode::MUL) && is_negative(instruction.operand(1))
}

/// For an operation on 8 or 16 bits that has to be done in 32: whether its operands are signed (`s`) or not
/// (`u`), and the PTX that leaves its result in `a`. `ptxas` has two faults with such operations.
///
/// - It keeps a 16-bit value in a 32-bit register, and after a negation assumes that the register is still its
///   sign extension. For `i16::MIN` it is not.
/// - For sm_90 it merges a 16-bit `min` or `max` with a comparison of the result, and gets the comparison wrong.
///   LLVM also writes those instructions for saturating arithmetic.
fn in_32_bits(instruction: Value, intrinsic: &str) -> Option<(char, String)> {
    let bits = instruction.ty().integer_bits().filter(|it| matches!(it, 8 | 16))?;
    if bits == 16 && can_negate(instruction) {
        let operation = if instruction.is(Opcode::SUB) { "sub" } else { "mul.lo" };
        return Some(('s', format!("{operation}.s32 a, a, b;")));
    }
    let name = intrinsic.strip_prefix("llvm.")?.rsplit_once('.')?.0;
    let sign = if name.starts_with('u') { 'u' } else { 's' };
    let operation = match name {
        "abs" => "abs.s32 a, a;".into(),
        "smin" | "smax" | "umin" | "umax" => format!("{}.s32 a, a, b;", &name[1..]),
        "sadd.sat" | "ssub.sat" | "uadd.sat" | "usub.sat" => {
            let least = if sign == 's' { -1 << (bits - 1) } else { 0 };
            let most = least + (1 << bits) - 1;
            format!("{}.s32 a, a, b; max.s32 a, a, {least}; min.s32 a, a, {most};", &name[1..4])
        }
        _ => return None,
    };
    Some((sign, operation))
}

fn widen(instruction: Value, (sign, operation): (char, String)) {
    let (of, first) = (instruction.ty(), instruction.operand(0));
    let narrow = format!("{sign}{}", of.integer_bits().expect("the caller has checked"));
    let template = format!(
        "{{ .reg .s32 a, b; cvt.s32.{narrow} a, $1; cvt.s32.{narrow} b, $2; {operation} cvt.u16.u32 $0, a; }}"
    );
    // The second argument of `llvm.abs` is a flag.
    let second = Some(instruction.operand(1)).filter(|it| it.ty() == of).unwrap_or(first);
    let builder = Builder::before(instruction);
    instruction.replace(builder.assembly(of, (&template, "=h,h,h", false), &[first, second]));
}

/// `ptxas` assumes that the result of `abs` is never negative, which is wrong for the least integer. This is
/// `(x ^ sign) - sign`, with a sign that LLVM cannot see through.
fn spell_out_abs(module: &Module<'_>, call: Value) {
    let (builder, of, x) = (Builder::before(call), call.ty(), call.operand(0));
    let (bits, word) = (of.integer_bits().expect("it is a scalar"), module.context.integer(32));
    let resize = |value: Value, to: Type| {
        let widens = value.ty().integer_bits() < to.integer_bits();
        builder.cast(if widens { Opcode::SEXT } else { Opcode::TRUNC }, value, to)
    };
    let sign = resize(builder.binary(Opcode::ASHR, x, of.constant((bits - 1).into())), word);
    let sign = resize(builder.assembly(word, ("mov.b32 $0, $1;", "=r,r", false), &[sign]), of);
    call.replace(builder.binary(Opcode::SUB, builder.binary(Opcode::XOR, x, sign), sign));
}

/// Whether the instruction is the `-x` of what LLVM may turn into an `abs`: a choice between `x` and `-x`.
fn is_chosen_negation(instruction: Value) -> bool {
    let chooses =
        |it: &Value| it.is(Opcode::SELECT) && it.operands().contains(&instruction.operand(1));
    instruction.is(Opcode::SUB)
        && matches!(instruction.ty().integer_bits(), Some(32 | 64))
        && instruction.operand(0).integer() == Some(0)
        && instruction.users().iter().any(chooses)
}

fn hide_negation(negation: Value) {
    let code = match negation.ty().integer_bits() {
        Some(32) => ("neg.s32 $0, $1;", "=r,r", false),
        _ => ("neg.s64 $0, $1;", "=l,l", false),
    };
    negation.replace(Builder::before(negation).assembly(
        negation.ty(),
        code,
        &[negation.operand(1)],
    ));
}

fn is_wide_subtraction(instruction: Value, intrinsic: &str) -> bool {
    let subtracts = instruction.is(Opcode::SUB)
        || ["llvm.ssub.", "llvm.usub."].iter().any(|it| intrinsic.starts_with(it));
    subtracts
        && instruction.operand(1).ty().integer_bits() > Some(64)
        && !instruction.operand(1).is_constant()
}

/// `ptxas` turns a `sub.cc` of a 64-bit `abs` into an addition, whose carry is wrong if that is zero. LLVM can
/// make an `abs` of many things, so every subtrahend passes through an `xor` with a zero that `ptxas` does not know.
fn hide_subtrahend(module: &Module<'_>, subtraction: Value) {
    let (builder, subtrahend) = (Builder::before(subtraction), subtraction.operand(1));
    let code =
        "{ .reg .b32 z; mov.u32 z, %dynamic_smem_size; shr.u32 z, z, 31; mov.b64 $0, {z, z}; }";
    let zero = builder.assembly(module.context.integer(64), (code, "=l", false), &[]);
    let zero = builder.cast(Opcode::ZEXT, zero, subtrahend.ty());
    subtraction.set_operand(1, builder.binary(Opcode::XOR, subtrahend, zero));
}

/// PTX's `neg` and `abs` may give any NaN for a NaN. Rust's change only its sign.
fn change_sign_bit(instruction: Value) {
    let bits = instruction.ty().float_bits().expect("the caller has checked");
    let (sign, class) = (1_u64 << (bits - 1), if bits == 32 { 'f' } else { 'd' });
    let (operation, mask) =
        if instruction.is(Opcode::FNEG) { ("xor", sign) } else { ("and", sign - 1) };
    let (template, constraints) =
        (format!("{operation}.b{bits} $0, $1, {mask:#x};"), format!("={class},{class}"));
    let result = Builder::before(instruction).assembly(
        instruction.ty(),
        (&template, &constraints, false),
        &[instruction.operand(0)],
    );
    instruction.replace(result);
}
