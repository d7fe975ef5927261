//! Has a block that runs several groups in turn fetch each group's input while the group before it runs.
//!
//! A small group kernel otherwise spends most of its time waiting for its first load. LLVM finds the loads
//! whose addresses advance evenly from group to group. A prefetch cannot fault, so it may pass a buffer's end.

use crate::llvm::{Builder, Machine, Module};
use anyhow::Result;

pub fn configure() {
    // The target names no distance, which turns the pass off. This one is a single turn of any loop.
    crate::llvm::set_option(c"-prefetch-distance=1");
    crate::llvm::set_option(c"-cache-line-size=32");
}

/// For a module whose only loop is that of a wide entry point over its groups.
pub fn prefetch(module: &Module<'_>, machine: &Machine) -> Result<()> {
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
