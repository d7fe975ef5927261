//! Statics that can change, and `core`'s atomics.
//!
//! A GPU cannot see the host's statics, so a kernel that uses one that can change is refused. The
//! exception is a static in which a crate remembers what `cpuid` told it. On a GPU that static stays
//! as it started, so the crate asks each time; `cpuid` answers zero, and the optimiser removes the
//! question together with the crate's x86 path.

use super::adapt::inline_always;
use super::assembly::{Language, language};
use super::calls::Calls;
use crate::llvm::{Linkage, Module, Opcode, Value};
use anyhow::Result;

/// The name that marks a static as a cache of CPU features.
const FEATURE_CACHE: &str = "crosslane.features";
/// Before the name of a static that has been hidden, so that no library defines it again.
pub const HIDDEN: &str = "crosslane.static.";

fn variables_in(function: Value) -> impl Iterator<Item = Value> {
    let symbols = function.instructions().into_iter().flat_map(Value::named_symbols);
    symbols.filter(|it| it.is_variable() && it.is_mutable() && !it.is_declaration())
}

/// Leaves the optimiser no initial value of any static that can change, which it might take for the
/// current one.
pub fn hide_variables(module: &Module<'_>) {
    let questions: Vec<_> = module
        .instructions()
        .into_iter()
        .filter(|it| matches!(language(*it), Some(Language::Cpuid)))
        .collect();
    let mut caches = Vec::new();
    if !questions.is_empty() {
        let calls = Calls::direct(module);
        let asks = |function| {
            calls
                .reach(function)
                .iter()
                .any(|it| questions.iter().any(|question| question.function() == *it))
        };
        // The function that fills a cache takes nothing, and is the last on the way to `cpuid` to name a static.
        for function in
            module.definitions().into_iter().filter(|it| it.parameters().is_empty() && asks(*it))
        {
            let below: Vec<_> = calls
                .reach(function)
                .into_iter()
                .filter(|it| *it != function && asks(*it))
                .collect();
            if below.iter().all(|it| variables_in(*it).next().is_none())
                && variables_in(function).next().is_some()
            {
                caches.extend(variables_in(function));
                calls.reach(function).into_iter().for_each(inline_always);
            }
        }
        // Or the static starts as a function that asks, and replaces itself with what suits the CPU.
        let is_selector = |variable: &Value| {
            let start = variable.pieces().first().map(|(_, piece)| *piece);
            start.is_some_and(|it| {
                it.is_function() && asks(it) && variables_in(it).any(|it| it == *variable)
            })
        };
        caches.extend(module.variables().into_iter().filter(is_selector));
    }
    for question in questions {
        question.replace(question.ty().zero());
    }
    for variable in
        module.variables().into_iter().filter(|it| it.is_mutable() && !it.is_declaration())
    {
        if caches.contains(&variable) {
            variable.set_constant(true);
            variable.set_name(FEATURE_CACHE);
        } else {
            variable.set_contents(None);
            variable.set_linkage(Linkage::EXTERNAL);
            variable.set_name(&format!("{HIDDEN}{}", variable.name()));
        }
    }
}

fn atomic_accesses(module: &Module<'_>) -> impl Iterator<Item = Value> {
    module.instructions().into_iter().filter(|it| it.is_atomic() && !it.is(Opcode::FENCE))
}

/// Makes each load from a cache of CPU features give its initial value, and drops each store.
pub fn fold_cpu_features(module: &Module<'_>) -> bool {
    let mut has_changed = false;
    for access in atomic_accesses(module) {
        let at = access.accessed().pointer();
        let Some(mut bytes) =
            at.base.name().starts_with(FEATURE_CACHE).then(|| at.bytes()).flatten()
        else {
            continue;
        };
        bytes.resize(8, 0);
        match (access.opcode(), access.ty().integer_bits()) {
            (Some(Opcode::STORE), _) => access.erase(),
            (Some(Opcode::LOAD), Some(bits @ ..=64)) => {
                let word = u64::from_le_bytes(*bytes.first_chunk().expect("it has eight"));
                access.replace(access.ty().constant(word & u64::MAX >> (64 - bits)));
            }
            (Some(Opcode::LOAD), None) if let Some(target) = at.follow() => {
                access.replace(target.base)
            }
            _ => continue,
        }
        has_changed = true;
    }
    has_changed
}

/// Lets the optimiser drop volatile loads from the thread's own stack, which nothing can observe.
/// `libm` makes them to raise floating-point flags, which a GPU does not have.
pub fn relax_private_loads(module: &Module<'_>) {
    let loads =
        module.instructions().into_iter().filter(|it| it.is(Opcode::LOAD) && it.is_volatile());
    for load in loads.filter(|it| !it.is_atomic() && is_private(it)) {
        load.set_volatile(false);
    }
}

fn is_private(access: &Value) -> bool {
    access.accessed().origins().iter().all(|it| it.is(Opcode::ALLOCA))
}

/// If all of `core`'s atomics are on the thread's own stack, makes them plain accesses. A group
/// kernel must not get this: a CPU shares its locals between the items, and a GPU does not.
pub fn lower_private_atomics(module: &Module<'_>) -> Result<bool> {
    let accesses: Vec<_> = atomic_accesses(module).collect();
    let has_fence = module.instructions().iter().any(|it| it.is(Opcode::FENCE));
    if accesses.is_empty() || has_fence || !accesses.iter().all(is_private) {
        return Ok(false);
    }
    accesses.iter().for_each(|it| it.set_volatile(false));
    module.run("function(lower-atomic)", None).map(|()| true)
}
