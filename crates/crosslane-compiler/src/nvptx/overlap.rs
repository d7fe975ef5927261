//! Programmatic dependent launch, with which a kernel starts while the one before it still runs.
//!
//! An entry point lets the next kernel start, at once or after its own wait, as its launch says. It reads its
//! parameters and works out its addresses, and waits for the kernel before it only when it is about to touch
//! other memory.
//! Meanwhile its blocks fetch the buffers that the host has chosen into the L2 cache.
//! The first thread of a grid always waits, so no kernel ends before the one before it.

use super::addresses;
use super::entry::load;
use crate::llvm::{Builder, Module, Opcode, Value};
use crosslane_abi::manifest::{Form, Kind, Signature, Target};
use crosslane_abi::{Early, Header, LaunchFlags, Span};
use std::mem::offset_of;

pub const DECLARATIONS: &str = "declare void @crosslane.let_next_start(i32) nounwind
    declare void @crosslane.fetch_early(ptr, i32, i32) nounwind
    declare void @crosslane.wait_with_addresses(i32) nounwind
    declare void @crosslane.wait_for_previous(i32) nounwind\n";

/// IR in which each block's first thread fetches its share of the header's `Early` buffers.
pub fn fetch_early(signature: &Signature) -> String {
    let mut each = String::new();
    let buffers = signature.buffers().take(Early::BUFFERS).enumerate();
    for (number, buffer) in buffers.filter(|(_, it)| !it.writes && it.kind != Kind::Pointer) {
        let (name, size, most) = (format!("early.{number}"), buffer.size, Early::BYTES);
        each += &load(&name, "ptr", "arguments", buffer.offset);
        each += &load(
            &format!("{name}.len"),
            "i64",
            "arguments",
            buffer.offset + offset_of!(Span, len),
        );
        each += &format!(
            "%{name}.all = mul i64 %{name}.len, {size}
             %{name}.end = call i64 @llvm.umin.i64(i64 %{name}.all, i64 {most})
             %{name}.left = call i64 @llvm.usub.sat.i64(i64 %{name}.end, i64 %early.start)
             %{name}.left.32 = trunc i64 %{name}.left to i32
             %{name}.own = call i32 @llvm.umin.i32(i32 %{name}.left.32, i32 %early.share)
             %{name}.bytes = and i32 %{name}.own, -16
             %{name}.bit = and i32 %early.buffers, {}
             %{name}.from = getelementptr i8, ptr %{name}, i64 %early.start
             call void @crosslane.fetch_early(ptr %{name}.from, i32 %{name}.bytes, i32 %{name}.bit)\n",
            1 << number
        );
    }
    if each.is_empty() || signature.form == Form::Gpu || signature.has_axes() {
        return String::new();
    }
    let field = |name, offset| load(name, "i32", "header", offset_of!(Header, early) + offset);
    format!(
        "{}%early.any = icmp ne i32 %early.buffers, 0
         br i1 %early.any, label %early.ask, label %early.done
       early.ask:
         %early.leads = icmp eq i32 %local.32, 0
         br i1 %early.leads, label %early.fetch, label %early.done
       early.fetch:
         {}%early.share.64 = zext i32 %early.share to i64
         %early.start = mul i64 %block, %early.share.64
         {each}br label %early.done
       early.done:\n",
        field("early.buffers", offset_of!(Early, buffers)),
        field("early.share", offset_of!(Early, share)),
    )
}

/// Starts each line of PTX that only a target with programmatic dependent launch has.
const MARK: &str = "/*overlap*/";

/// `ptx` without what the `target` lacks.
pub fn fit(ptx: &str, target: Target) -> String {
    ptx.split_inclusive('\n')
        .filter(|it| target.waits_for_previous() || !it.trim_start().starts_with(MARK))
        .collect()
}

/// PTX that lets the next kernel start if the launch's flags, which are the first operand, have `flag`.
fn let_next(flag: LaunchFlags) -> String {
    format!(
        "and.b32 bit, $0, {}; setp.ne.u32 p, bit, 0; @p griddepcontrol.launch_dependents;",
        flag.bits()
    )
}

/// The wait, whose operands are the flags and that many addresses.
///
/// The flags are never negative, which `ptxas` does not know. So it has to compute the addresses for `goes`, which is true, and
/// to keep the `exit`. It may move a read-only load above the wait, where that would miss the previous kernel's writes, but
/// not above an `exit`. That has a condition of its own, so that it cannot be moved above the wait as part of `goes`.
fn wait(addresses: usize) -> String {
    let mix = |it| format!("mov.b64 {{low, high}}, ${it}; and.b32 sign, sign, high; ");
    format!(
        "{{ .reg .pred p, goes; .reg .b32 bit, sign, low, high; mov.b32 sign, $0; {}setp.ge.s32 goes, sign, 0; {}griddepcontrol.wait; {} setp.lt.s32 p, $0, 0; @p exit; }}",
        (1..=addresses).map(mix).collect::<String>(),
        if addresses > 0 { "@goes " } else { "" },
        let_next(LaunchFlags::LET_NEXT_FOLLOW)
    )
}

pub fn lower(module: &Module<'_>) {
    let replace =
        |call: Value, place, (template, constraints): (&str, &str), arguments: &[Value]| {
            Builder::before(place).assembly(
                call.ty(),
                (&(MARK.to_owned() + template), constraints, true),
                arguments,
            );
            call.erase();
        };
    let start =
        format!("{{ .reg .pred p; .reg .b32 bit; {} }}", let_next(LaunchFlags::LET_NEXT_START));
    let prefetch = "{ .reg .pred p; setp.ne.u32 p, $1, 0; setp.ne.and.u32 p, $2, 0, p; @p cp.async.bulk.prefetch.L2.global [$0], $1; }";
    for (name, code) in
        [("let_next_start", (&*start, "r,~{memory}")), ("fetch_early", (prefetch, "l,r,r"))]
    {
        for call in module.calls(&format!("crosslane.{name}")) {
            replace(call, call, code, &call.arguments());
        }
    }
    for (name, takes_addresses) in [("wait_for_previous", false), ("wait_with_addresses", true)] {
        for call in module.calls(&format!("crosslane.{name}")) {
            let mut later = std::iter::successors(call.next(), |it| it.next());
            let place = later.find(|it| !can_precede_wait(*it)).expect("a block has an end");
            let addresses =
                if takes_addresses { addresses::compute_before(place) } else { Vec::new() };
            let constraints = format!("r,{}~{{memory}}", "l,".repeat(addresses.len()));
            replace(
                call,
                place,
                (&wait(addresses.len()), &constraints),
                &[call.arguments(), addresses].concat(),
            );
        }
    }
}

/// Whether an instruction only computes, or reads a parameter.
pub fn can_precede_wait(instruction: Value) -> bool {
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
