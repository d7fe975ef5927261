//! What a kernel's optimised code can do, and the check that keeps recursion within the stack.

use super::assembly::{Language, language};
use super::calls::Calls;
use super::link::Linker;
use super::{BODY, panics};
use crate::llvm::{Block, Builder, Module, Opcode, Value};
use anyhow::Result;
use crosslane_abi::manifest::{Effects, Kind, Message, Piece, Signature, Sites};
use std::collections::HashMap;

/// A kernel this short is bound by memory, or by the cost of its launch.
const MAX_SMALL_INSTRUCTIONS: usize = 300;

/// The stack for recursion, and for calls through pointers, which hide their depth from the driver.
const RECURSIVE_STACK: u64 = 16 * 1024;
const INDIRECT_STACK: u64 = 8 * 1024;
/// Allowed for a function's saved registers, beyond its `alloca`s.
const SPILL_BYTES: u64 = 1024;

const GUARD: &str = "crosslane.guard";
const GUARDED: &str = "crosslane-guarded";

#[derive(Clone, Copy)]
pub struct Facts {
    pub effects: Effects,
    pub group_memory: usize,
    /// The stack that it should have, and the part of it that has to be left at each guard.
    pub stack: usize,
    pub stack_margin: usize,
    pub instructions: usize,
    /// True if the kernel is short and calls no function.
    pub is_small: bool,
    /// True if the kernel has matrix tiles, whose code differs between targets.
    pub has_tiles: bool,
}

pub fn frame_bytes(module: &Module<'_>, function: Value) -> u64 {
    let slots = function.instructions().into_iter().filter(|it| it.is(Opcode::ALLOCA));
    slots.map(|it| module.size_of(it.allocated_type()) + u64::from(it.alignment())).sum()
}

/// Makes each function that can call itself panic if the stack is nearly used up. An overflow would
/// end the CUDA context.
pub fn guard_recursion(linker: &mut Linker<'_, '_>, sites: &mut Sites) -> Result<bool> {
    let module = linker.module;
    let unguarded = || {
        let calls = Calls::possible(module);
        module
            .definitions()
            .into_iter()
            .filter(move |it| !it.has_tag(GUARDED) && calls.recurses(*it))
    };
    if unguarded().next().is_none() {
        return Ok(false);
    }
    let listed = linker.provide("crosslane.fault")?;
    let text = format!(
        "declare i1 @crosslane.stack_is_low() nounwind willreturn nosync memory(inaccessiblemem: readwrite)
         define void @{GUARD}() alwaysinline nounwind {{
           %low = call i1 @crosslane.stack_is_low()
           br i1 %low, label %overflow, label %fine
         overflow:
           unreachable
         fine:
           ret void
         }}"
    );
    module.link(module.context.parse(text.as_bytes())?)?;
    let guard = module.function(GUARD).expect("it is defined above");
    let message = Message(vec![Piece::Text(
        "the recursion has outgrown the GPU's stack; on CUDA, `CROSSLANE_CUDA_STACK` sets its size"
            .into(),
    )]);
    panics::raise(
        &Builder::before(guard.blocks()[1].terminator()),
        listed,
        (module.context.integer(64).zero(), message),
        &[],
        sites,
    );
    for function in unguarded() {
        function.add_tag(GUARDED);
        Builder::at_start(function).call(guard, &[]);
    }
    // The optimiser has worked these out for code that could not end its thread.
    for function in module.definitions() {
        let calls = function
            .instructions()
            .into_iter()
            .filter(|it| it.called_function().is_some_and(|it| !it.is_declaration()));
        for site in calls.chain([function]) {
            ["memory", "willreturn", "nosync", "speculatable"]
                .iter()
                .for_each(|it| site.remove_attribute(it));
        }
    }
    Ok(true)
}

impl Facts {
    /// Also removes the calls that only told the compiler something.
    pub fn take(module: &Module<'_>, signature: &Signature, asks_target: bool) -> Self {
        let (ends, prints) =
            (module.calls("crosslane.use_group_memory"), module.calls("crosslane.prints"));
        let limit = signature.options.arena_bytes;
        let end = |call: &Value| call.operand(0).integer().map_or(limit, |it| it as usize);
        let group_memory = ends.iter().map(end).max().unwrap_or(0).min(limit).next_multiple_of(16);
        ends.iter().chain(&prints).for_each(|it| it.erase());

        let (body, functions) =
            (module.function(BODY).expect("it is visible"), module.definitions());
        let (instructions, direct) = (module.instructions(), Calls::direct(module));
        let own = body.instructions();
        let is_short = own.len() <= MAX_SMALL_INSTRUCTIONS;
        let returns = |call: &Value| {
            call.called_function()
                .is_some_and(|it| !it.is_declaration() && !it.has_attribute("noreturn"))
        };
        let effects = Effects {
            panics: !module.calls("crosslane.exit").is_empty(),
            prints: !prints.is_empty(),
            recurses: functions.iter().any(|it| direct.recurses(*it)),
            calls_pointers: instructions.iter().any(|it| it.is_indirect_call()),
            waits: signature.parameters.iter().any(|it| it.kind == Kind::Primitive),
            blocks: !module.calls("crosslane.sleep").is_empty(),
            has_assembly: instructions
                .iter()
                .any(|it| matches!(language(*it), Some(Language::Ptx))),
            asks_target,
            is_brief: is_short
                && !own.iter().any(|it| returns(it) || it.is_indirect_call())
                && !has_loop(body),
        };
        let depth = match effects {
            Effects { recurses: true, .. } => RECURSIVE_STACK,
            Effects { calls_pointers: true, .. } => INDIRECT_STACK,
            _ => 0,
        };
        let margin = if depth > 0 { deepest_chain(module) } else { 0 };
        Self {
            effects,
            group_memory,
            stack: (depth + margin) as usize,
            stack_margin: margin as usize,
            instructions: instructions.len(),
            is_small: is_short && functions.len() == 1,
            has_tiles: !module.calls("crosslane.matrix.tensors").is_empty(),
        }
    }
}

/// A bound on the stack that is used from one guard to the next, or to the end of a panic.
fn deepest_chain(module: &Module<'_>) -> u64 {
    fn below(
        module: &Module<'_>,
        calls: &Calls,
        function: Value,
        known: &mut HashMap<Value, u64>,
    ) -> u64 {
        if let Some(bytes) = known.get(&function) {
            return *bytes;
        }
        let own = frame_bytes(module, function) + SPILL_BYTES / 4;
        known.insert(function, own);
        let each = |callee: Value| match callee.has_tag(GUARDED) {
            true => frame_bytes(module, callee),
            false => below(module, calls, callee, known),
        };
        let bytes = own + calls.callees(function).map(each).max().unwrap_or(0);
        known.insert(function, bytes);
        bytes
    }
    let (calls, mut known) = (Calls::possible(module), HashMap::new());
    let functions = module.definitions().into_iter().filter(|it| it.name() != BODY);
    2 * SPILL_BYTES + functions.map(|it| below(module, &calls, it, &mut known)).max().unwrap_or(0)
}

/// For a short function.
fn has_loop(function: Value) -> bool {
    fn visit(block: Block, is_finished: &mut HashMap<Block, bool>) -> bool {
        if let Some(is_finished) = is_finished.get(&block) {
            return !is_finished;
        }
        is_finished.insert(block, false);
        let found = block.successors().into_iter().any(|it| visit(it, is_finished));
        is_finished.insert(block, true);
        found
    }
    visit(function.blocks()[0], &mut HashMap::new())
}
