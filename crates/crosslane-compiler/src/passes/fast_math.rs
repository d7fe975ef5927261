//! Applies `#[kernel(fast_math)]`, or its absence.
//!
//! The operations are rewritten here, once, before the optimiser has seen them. With LLVM's fast-math
//! flags it could copy an expression and round the copies differently, and a group's threads could then
//! disagree about a value between phases, and so about a barrier.

use super::adapt;
use crate::llvm::{Builder, Module, Opcode, Value};
use anyhow::Result;

const DONE: &str = "crosslane-fast";

/// Tells `crosslane::math` which of its forms to use, and rewrites the newly linked functions.
pub fn apply(module: &Module<'_>, is_fast_math: bool) -> Result<()> {
    for question in module.calls("crosslane.is_fast_math") {
        question.replace(question.ty().constant(is_fast_math.into()));
    }
    if !is_fast_math {
        return Ok(());
    }
    for function in module.definitions().into_iter().filter(|it| !it.has_tag(DONE)) {
        function.add_tag(DONE);
        for instruction in function.instructions() {
            let faster = match instruction.ty().float_bits() {
                Some(32) => fuse(module, instruction).or_else(|| approximate(module, instruction)),
                // A GPU's approximations for `f64` have only half its bits.
                Some(64) => fuse(module, instruction),
                _ => None,
            };
            faster.into_iter().for_each(|it| instruction.replace(it));
        }
    }
    adapt::new_code(module)
}

/// A fused multiply-add, for the sum or difference of a product and another value.
fn fuse(module: &Module<'_>, sum: Value) -> Option<Value> {
    let is_sum = sum.is(Opcode::FADD) || sum.is(Opcode::FSUB);
    let side = (0..2).find(|it| is_sum && sum.operand(*it).is(Opcode::FMUL))?;
    let (builder, product, of) = (Builder::before(sum), sum.operand(side), sum.ty());
    let mut operands = [product.operand(0), product.operand(1), sum.operand(1 - side)];
    if sum.is(Opcode::FSUB) {
        let subtracted = if side == 0 { 2 } else { 0 };
        operands[subtracted] = builder.negate(operands[subtracted]);
    }
    Some(builder.call(module.declare(&format!("llvm.fma.{of}"), of.function(&[of; 3])), &operands))
}

/// The approximate form of a division or a square root.
fn approximate(module: &Module<'_>, instruction: Value) -> Option<Value> {
    let (builder, of) = (Builder::before(instruction), instruction.ty());
    let operation = |name: &str, operand| {
        builder.call(
            module.declare(&format!("crosslane.approximate.{name}"), of.function(&[of])),
            &[operand],
        )
    };
    if instruction.is(Opcode::FDIV) {
        let divisor = instruction.operand(1);
        let reciprocal = match divisor.is_constant() {
            true => builder.binary(Opcode::FDIV, of.float(1.0), divisor),
            false => operation("rcp", divisor),
        };
        return Some(builder.binary(Opcode::FMUL, instruction.operand(0), reciprocal));
    }
    let is_root = instruction.called_function()?.name() == "llvm.sqrt.f32";
    is_root.then(|| operation("sqrt", instruction.operand(0)))
}
