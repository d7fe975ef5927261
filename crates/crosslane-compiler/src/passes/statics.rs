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

/// Before the name of a cache of CPU features, names a constant with its initial value.
const INITIAL: &str = "crosslane.initial.";
/// Before the name of a static that has been hidden, so that no library defines it again.
pub const HIDDEN: &str = "crosslane.static.";

fn variables_in(function: Value) -> impl Iterator<Item = Value> {
    let symbols = function.instructions().into_iter().flat_map(Value::named_symbols);
    symbols.filter(|it| it.is_variable() && it.is_mutable() && !it.is_declaration())
}

/// Leaves the optimiser no initial value of any static that can change, which it might take for the
/// current one. Returns the names of the constants that [`fold_cpu_features`] needs.
pub fn hide_variables(module: &Module<'_>) -> Vec<String> {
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
    let mut constants = Vec::new();
    for variable in module.variables().into_iter().filter(|it| it.is_mutable()) {
        let Some(contents) = variable.contents() else { continue };
        variable.set_contents(None);
        variable.set_linkage(Linkage::EXTERNAL);
        variable.set_name(&format!("{HIDDEN}{}", variable.name()));
        if caches.contains(&variable) {
            let initial = module.add_constant(contents, variable.alignment());
            initial.set_linkage(Linkage::EXTERNAL);
            initial.set_name(constants.push_mut(format!("{INITIAL}{}", variable.name())));
        }
    }
    constants
}

fn atomic_accesses(module: &Module<'_>) -> impl Iterator<Item = Value> {
    module.instructions().into_iter().filter(|it| it.is_atomic() && !it.is(Opcode::FENCE))
}

/// Makes each load from a cache of CPU features give its initial value, and drops each store. A
/// static that the kernel only reads is no cache, and stays to be refused.
pub fn fold_cpu_features(module: &Module<'_>) -> bool {
    let mut has_changed = false;
    for initial in module.variables() {
        let Some(cache) = initial.name().strip_prefix(INITIAL).map(|it| module.variable(it)) else {
            continue;
        };
        initial.set_linkage(Linkage::INTERNAL);
        has_changed = true;
        let accesses: Vec<_> = atomic_accesses(module)
            .filter(|it| Some(it.accessed().pointer().base) == cache)
            .collect();
        if !accesses.iter().any(|it| it.is(Opcode::STORE)) {
            continue;
        }
        for access in accesses {
            let at = initial.pointer().plus(access.accessed().pointer().offset);
            let mut bytes = at.bytes().unwrap_or_default();
            bytes.resize(8, 0);
            let word = u64::from_le_bytes(*bytes.first_chunk().expect("it has eight"));
            match (access.opcode(), access.ty().integer_bits(), at.follow()) {
                (Some(Opcode::STORE), ..) => access.erase(),
                (Some(Opcode::LOAD), Some(bits @ ..=64), _) => {
                    access.replace(access.ty().constant(word & u64::MAX >> (64 - bits)))
                }
                (Some(Opcode::LOAD), None, Some(target)) => access.replace(target.base),
                _ => {}
            }
        }
    }
    has_changed
}

/// Lets the optimiser drop volatile loads from the thread's own stack, which nothing can observe.
/// `libm` makes them to raise floating-point flags, which a GPU does not have.
pub fn relax_private_loads(module: &Module<'_>) -> bool {
    let loads =
        module.instructions().into_iter().filter(|it| it.is(Opcode::LOAD) && it.is_volatile());
    loads.filter(|it| !it.is_atomic() && is_private(it)).map(|it| it.set_volatile(false)).count()
        > 0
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
