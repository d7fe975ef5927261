//! Takes out of newly linked code what belongs to the host: its CPU, its ABI, and unwinding.

use super::assembly;
use crate::base::symbol;
use crate::llvm::{Module, Opcode, Place, Value};
use anyhow::Result;

const DONE: &str = "crosslane-adapted";
const HOST_TAGS: [&str; 6] = [
    "target-cpu",
    "target-features",
    "tune-cpu",
    "probe-stack",
    "frame-pointer",
    "min-legal-vector-width",
];
const HOST_ATTRIBUTES: [&str; 8] =
    ["uwtable", "nonlazybind", "ssp", "sspreq", "sspstrong", "optsize", "minsize", "optnone"];

/// A longer function that never returns is not inlined, and its panics get less help.
const MAX_PANIC_INSTRUCTIONS: usize = 400;

/// A longer function of `core::fmt` is not inlined. With all its callers in sight, the optimiser would copy it many
/// times, and some drivers then take minutes over code that seldom runs.
const MAX_FORMATTING_INSTRUCTIONS: usize = 24;

/// Values of LLVM's `memory` attribute.
const NO_MEMORY: u64 = 0;
const HIDDEN_MEMORY: u64 = 0b1100;

pub fn is_done(function: Value) -> bool {
    function.has_tag(DONE)
}

pub fn new_code(module: &Module<'_>) -> Result<()> {
    for alias in module.aliases() {
        alias.replace_uses(alias.operand(0));
    }
    // A panic ends its thread, so it could not be caught. The new name gets the kernel refused.
    if let Some(catch) = module.function("__rust_try") {
        catch.replace_uses(module.declare("std::panic::catch_unwind", catch.value_type()));
    }
    module.run("function(lower-invoke,unreachableblockelim),globaldce", None)?;
    for variable in module.variables() {
        variable.clear_placement();
    }
    for function in module.functions().into_iter().filter(|it| !is_done(*it)) {
        let name = function.name();
        if name.starts_with("llvm.") {
            continue;
        }
        function.use_c_convention();
        function.clear_placement();
        HOST_TAGS.iter().for_each(|it| function.remove_tag(it));
        HOST_ATTRIBUTES.iter().for_each(|it| function.remove_attribute(it));
        function.add_attribute("nounwind");
        match name.strip_prefix("crosslane.") {
            _ if !function.is_declaration() => definition(module, function, &name),
            Some(name) => operation(function, name),
            None => {}
        }
    }
    Ok(())
}

fn definition(module: &Module<'_>, function: Value, name: &str) {
    function.add_tag(DONE);
    function.clear_personality();
    // Any function may reach a barrier. The optimiser removes this from those that do not.
    function.add_attribute("convergent");
    let instructions = function.instructions();
    let leads_to_panic = function.has_attribute("noreturn")
        && instructions.len() <= MAX_PANIC_INSTRUCTIONS
        && !symbol::path(name).starts_with("crosslane_kernel::report");
    let is_ours =
        ["crosslane.fault", "crosslane.instead.llvm.x86"].iter().any(|it| name.starts_with(it));
    if leads_to_panic || is_ours {
        inline_always(function);
    } else if instructions.len() > MAX_FORMATTING_INSTRUCTIONS
        && !["inlinehint", "alwaysinline"].iter().any(|it| function.has_attribute(it))
        && symbol::path(name).contains("core::fmt::")
    {
        function.add_attribute("noinline");
    }
    for instruction in instructions {
        if instruction.assembly().is_some() {
            assembly::convert(module, instruction);
        } else if instruction.is(Opcode::CALL) {
            instruction.use_c_convention();
            instruction.remove_attribute("noinline");
            if instruction.is_indirect_call() {
                instruction.add_attribute("convergent");
            }
        } else if instruction.is(Opcode::FENCE) && instruction.is_compiler_fence() {
            instruction.erase();
        } else if instruction.is_atomic() && !instruction.is(Opcode::FENCE) {
            // Otherwise one on the stack would become a register, and each thread of a group would
            // silently have its own.
            instruction.set_volatile(true);
        }
    }
}

pub fn inline_always(function: Value) {
    function.remove_attribute("noinline");
    function.add_attribute("alwaysinline");
}

/// Says what a device operation can do.
fn operation(function: Value, name: &str) {
    let limit = |memory| {
        function.add_attribute_at(Place::Function, "memory", memory);
        ["willreturn", "nosync", "nofree"].iter().for_each(|it| function.add_attribute(it));
    };
    let pure = |range| {
        limit(NO_MEMORY);
        function.add_attribute("speculatable");
        Option::into_iter(range).for_each(|range| function.set_range(Place::Result, 32, range));
    };
    match name {
        "thread" => pure(Some((0, 1024))),
        "block" => pure(Some((0, (1 << 31) - 1))),
        "block_size" => pure(Some((1, 1025))),
        "grid_size" => pure(Some((1, 1 << 31))),
        "control" | "ticket" | "global" | "anchored" | "shaped_item" => pure(None),
        "is_fast_math" | "host_is_reading" | "may_block_host" => pure(None),
        "matrix.tensors" | "matrix.address" | "matrix.unknown" | "matrix.map" => pure(None),
        "matrix.pack" => limit(NO_MEMORY),
        _ if name.starts_with("approximate.") => pure(None),
        "group_memory" | "launch_memory" => {
            pure(None);
            function.add_attribute_at(Place::Result, "align", 16);
            function.add_attribute_at(Place::Result, "nonnull", 0);
        }
        "use_group_memory" | "prints" | "clock" | "prefetch" => limit(HIDDEN_MEMORY),
        _ if name.starts_with("shuffle") || name == "ballot" || name == "match_byte" => {
            function.add_attribute_at(Place::Function, "memory", HIDDEN_MEMORY);
            function.add_attribute("convergent");
        }
        _ if name.ends_with("barrier") || name.starts_with("matrix.") => {
            function.add_attribute("convergent")
        }
        _ => {}
    }
    // Merging two calls would turn constant operands into variables.
    if !name.starts_with("instead.") {
        function.add_attribute("nomerge");
    }
}
