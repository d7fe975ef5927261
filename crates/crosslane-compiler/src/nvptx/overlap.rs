//! Programmatic dependent launch, with which a kernel starts while the one before it still runs.
//!
//! An entry point first lets the next kernel start, if its launch says so. It then reads its parameters and
//! works out its addresses, and waits for the kernel before it only when it is about to touch other memory.
//! The first thread of a grid always waits, so no kernel ends before the one before it.

use crate::llvm::{Builder, Module, Opcode, Value};
use crosslane_abi::LaunchFlags;
use crosslane_abi::manifest::Target;

pub const DECLARATIONS: &str = "declare void @crosslane.let_next_start(i32) nounwind
    declare void @crosslane.wait_for_previous(i32) nounwind\n";

pub fn lower(module: &Module<'_>, target: Target) {
    let start = format!(
        "{{ .reg .pred p; .reg .b32 bit; and.b32 bit, $0, {}; setp.ne.u32 p, bit, 0; @p griddepcontrol.launch_dependents; }}",
        LaunchFlags::LET_NEXT_START.bits()
    );
    // The flags are never negative. `ptxas` may move a read-only load above the wait, where it would
    // miss the previous kernel's writes, but not above an `exit`.
    let wait = "{ .reg .pred p; griddepcontrol.wait; setp.lt.s32 p, $0, 0; @p exit; }";
    for (name, template, sinks) in
        [("let_next_start", &*start, false), ("wait_for_previous", wait, true)]
    {
        for call in module.calls(&format!("crosslane.{name}")) {
            let mut later = std::iter::successors(call.next(), |it| it.next());
            let place =
                later.find(|it| !sinks || !can_precede_wait(*it)).expect("a block has an end");
            if target.waits_for_previous() {
                Builder::before(place).assembly(
                    call.ty(),
                    (template, "r,~{memory}", true),
                    &call.arguments(),
                );
            }
            call.erase();
        }
    }
}

/// Whether an instruction only computes, or reads a parameter.
fn can_precede_wait(instruction: Value) -> bool {
    let is_parameter = |it: &Value| instruction.function().parameters().contains(it);
    let is_pure = |name: String| {
        ["nvvm.read.ptx.sreg.", "umin.", "umax.", "usub.sat."]
            .iter()
            .any(|it| name.starts_with(&format!("llvm.{it}")))
    };
    match instruction.opcode() {
        _ if instruction.next().is_none() || instruction.is_atomic() => false,
        Some(Opcode::LOAD) => is_parameter(&instruction.accessed().pointer().base),
        Some(Opcode::CALL) => instruction.called_function().map(Value::name).is_some_and(is_pure),
        Some(Opcode::STORE) => false,
        _ => true,
    }
}
