//! Statics that point to one another, or to themselves.
//!
//! PTX lets a variable's initial value name only variables that come before it. So a pointer that
//! closes a cycle starts as null, and every thread stores its value before it runs the kernel.

use crate::llvm::{Builder, Module, Value};
use std::collections::HashSet;

fn targets(variable: Value) -> Vec<Value> {
    variable.named_symbols().into_iter().filter(|it| it.is_variable()).collect()
}

/// The pairs of a variable and its target without which there is no cycle.
fn closing_links(module: &Module<'_>) -> HashSet<(Value, Value)> {
    let (mut links, mut seen, mut open) = (HashSet::new(), HashSet::new(), HashSet::new());
    for root in module.variables() {
        let mut path = Vec::from_iter(seen.insert(root).then(|| (root, targets(root))));
        while let Some((variable, left)) = path.last_mut() {
            open.insert(*variable);
            match left.pop() {
                Some(target) if open.contains(&target) => _ = links.insert((*variable, target)),
                Some(target) => path.extend(seen.insert(target).then(|| (target, targets(target)))),
                None => _ = open.remove(&path.pop().expect("it has a last").0),
            }
        }
    }
    links
}

pub fn break_cycles(module: &Module<'_>) {
    fn without(value: Value, is_cut: &dyn Fn(Value) -> bool) -> Value {
        let is_aggregate = value.ty().is_struct() || value.ty().is_array();
        match is_aggregate.then(|| value.operands()).filter(|it| !it.is_empty()) {
            Some(parts) => value
                .ty()
                .aggregate(&parts.into_iter().map(|it| without(it, is_cut)).collect::<Vec<_>>()),
            None if is_cut(value) => value.ty().zero(),
            None => value,
        }
    }
    let links = closing_links(module);
    let entries: Vec<_> = module.definitions().into_iter().filter(|it| !it.is_local()).collect();
    for variable in
        module.variables().into_iter().filter(|it| links.iter().any(|link| link.0 == *it))
    {
        let is_cut = |piece: Value| links.contains(&(variable, piece.pointer().base));
        for (offset, pointer) in variable.pieces().into_iter().filter(|(_, piece)| is_cut(*piece)) {
            for builder in entries.iter().map(|it| Builder::at_start(*it)) {
                builder.store(pointer, builder.offset(variable, offset));
            }
        }
        variable.set_contents(variable.contents().map(|it| without(it, &is_cut)));
        variable.set_constant(false);
    }
}
