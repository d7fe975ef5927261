//! Computes the values that follow from an item's index again in each phase, where many would be kept.
//!
//! LLVM moves such indices and addresses out of loops, and so they are live at every barrier. `ptxas` undoes that
//! by itself, but AMD's and Intel's compilers spill, and the serial form keeps an array for each.

use super::barriers::is_barrier;
use super::expressions::is_local_id;
use super::frames::live_after;
use crate::llvm::{Block, Builder, Opcode, Value};
use std::collections::{HashMap, HashSet};

/// A kernel that keeps fewer such values at each barrier is left as it is.
const MIN_KEPT: usize = 16;
/// The longest chain of instructions that recomputes one value.
const MAX_DEPTH: usize = 16;

fn is_cheap(instruction: Value) -> bool {
    let names = [
        "llvm.umin.",
        "llvm.umax.",
        "crosslane.group_memory",
        "crosslane.launch_memory",
        "crosslane.matrix.address",
    ];
    let is_pure = |it: Value| names.iter().any(|name| it.name().starts_with(name));
    instruction.is_cheap_arithmetic() || instruction.called_function().is_some_and(is_pure)
}

/// The instructions that depend on the item's index, and otherwise only on the launch's and the group's constants.
fn item_values(run: Value) -> HashSet<Value> {
    let (mut depths, mut uniform) = (HashMap::new(), HashSet::new());
    for instruction in run.instructions() {
        let operands = instruction.operands();
        let is_known =
            |it: &Value| !it.is_instruction() || uniform.contains(it) || depths.contains_key(it);
        let depth = operands.iter().filter_map(|it| depths.get(it).copied()).max().unwrap_or(0);
        if is_local_id(instruction) {
            depths.insert(instruction, 1);
        } else if is_cheap(instruction) && operands.iter().all(is_known) {
            match depth {
                0 => _ = uniform.insert(instruction),
                1..MAX_DEPTH => _ = depths.insert(instruction, depth + 1),
                _ => {}
            }
        }
    }
    depths.into_keys().collect()
}

/// Returns whether it has changed `run`.
pub fn in_each_phase(run: Value) -> bool {
    let values = item_values(run);
    let is_crowded = |(_, live): &(Value, Vec<Value>)| {
        live.iter().filter(|it| values.contains(it)).count() >= MIN_KEPT
    };
    if values.len() < MIN_KEPT || !live_after(run, is_barrier).iter().any(is_crowded) {
        return false;
    }
    let originals = run.instructions();
    for block in run.blocks() {
        let mut copies = HashMap::new();
        for user in block
            .instructions()
            .into_iter()
            .filter(|it| !values.contains(it) && !it.is(Opcode::PHI))
        {
            for (index, operand) in
                user.operands().into_iter().enumerate().filter(|it| values.contains(&it.1))
            {
                user.set_operand(
                    index,
                    copy(operand, &Builder::before(user), &values, &mut copies),
                );
            }
            if is_barrier(user) {
                copies.clear();
            }
        }
        for phi in block.successors().into_iter().flat_map(Block::phis) {
            for (index, (_, operand)) in
                phi.incoming().into_iter().enumerate().filter(|it| it.1.0 == block)
            {
                phi.set_operand(
                    index,
                    copy(operand, &Builder::before(block.terminator()), &values, &mut copies),
                );
            }
        }
    }
    let unused =
        originals.into_iter().rev().filter(|it| values.contains(it) && it.users().is_empty());
    unused.for_each(Value::erase);
    true
}

/// `value`, or a copy of it and of its operands if it is one of `values`. `copies` has those of this phase so far.
fn copy(
    value: Value,
    at: &Builder,
    values: &HashSet<Value>,
    copies: &mut HashMap<Value, Value>,
) -> Value {
    if !values.contains(&value) {
        return value;
    } else if let Some(known) = copies.get(&value) {
        return *known;
    }
    let operands: Vec<_> =
        value.operands().into_iter().map(|it| copy(it, at, values, copies)).collect();
    *copies.entry(value).or_insert(at.copy(value, &operands))
}
