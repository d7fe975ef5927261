//! Tunes the loop in which a block of a wide entry point runs several short groups in turn.
//!
//! Two things bound such a loop. A warp's access to shared memory takes its turn in the pipeline even if it is
//! predicated off, and each group waits for its first load.

use crate::llvm::{Builder, Machine, Module, Opcode, Value};
use anyhow::Result;
use crosslane_abi::WARP;

pub fn configure() {
    // The target names no distance, which turns the pass off. This one is a single turn of any loop.
    crate::llvm::set_option(c"-prefetch-distance=1");
    crate::llvm::set_option(c"-cache-line-size=32");
}

/// For a module whose only loop is that of the wide `entry` over its groups.
pub fn tune(module: &Module<'_>, entry: &str, machine: &Machine) -> Result<()> {
    module.function(entry).into_iter().for_each(keep_branches);
    prefetch(module, machine)
}

/// Has the other warps jump over each phase of the first warp alone. `ptxas` would predicate so short a block,
/// unless it has a `pmevent`, which only counts an event for a profiler.
fn keep_branches(entry: Value) {
    let is_thread = |mut value: Value| {
        if value.is(Opcode::ZEXT) {
            value = value.operand(0);
        }
        value.called_function().is_some_and(|it| it.name() == "llvm.nvvm.read.ptx.sreg.tid.x")
    };
    for block in entry.blocks() {
        let [yes, no] = block.successors()[..] else { continue };
        let (branch, test) = (block.terminator(), block.terminator().operand(0));
        let is_for_few = test.is(Opcode::ICMP)
            && is_thread(test.operand(0))
            && test.operand(1).integer().is_some_and(|it| it <= WARP as u64);
        let mut sides = [(yes, no), (no, yes)].into_iter();
        let guarded =
            sides.find(|(it, rest)| it.predecessors() == [block] && it.successors() == [*rest]);
        let first = guarded
            .filter(|_| is_for_few)
            .and_then(|(it, _)| it.instructions().into_iter().find(|it| it.is(Opcode::LOAD)));
        if let Some(load) = first {
            Builder::before(load).assembly(branch.ty(), ("pmevent 0;", "", true), &[]);
        }
    }
}

/// Fetches each group's input while the group before it runs. LLVM finds the loads whose addresses advance
/// evenly. A prefetch cannot fault, so it may pass a buffer's end.
fn prefetch(module: &Module<'_>, machine: &Machine) -> Result<()> {
    module.run("function(loop-simplify,loop-data-prefetch)", Some(machine))?;
    for call in module.calls("llvm.prefetch.p0") {
        Builder::before(call).assembly(
            call.ty(),
            ("prefetch.L2 [$0];", "l", true),
            &[call.operand(0)],
        );
        call.erase();
    }
    Ok(())
}
