//! Which functions can call which.

use crate::llvm::{Module, Value};
use std::collections::{HashMap, HashSet};

pub struct Calls(HashMap<Value, Vec<Value>>);

pub fn is_address_taken(function: Value) -> bool {
    let is_call = |user: &Value| {
        user.called_function() == Some(function) && !user.arguments().contains(&function)
    };
    !function.users().iter().all(is_call)
}

impl Calls {
    pub fn direct(module: &Module<'_>) -> Self {
        Self::new(module, &[])
    }

    /// A call through a pointer counts as one of every function of its type whose address is taken.
    pub fn possible(module: &Module<'_>) -> Self {
        Self::new(
            module,
            &module
                .definitions()
                .into_iter()
                .filter(|it| is_address_taken(*it))
                .collect::<Vec<_>>(),
        )
    }

    fn new(module: &Module<'_>, taken: &[Value]) -> Self {
        let callees = |call: Value| match call.is_indirect_call() {
            true => taken
                .iter()
                .copied()
                .filter(|it| it.value_type() == call.call_signature())
                .collect(),
            false => Vec::from_iter(call.called_function().filter(|it| !it.is_declaration())),
        };
        let all = |function: Value| {
            (function, function.instructions().into_iter().flat_map(callees).collect())
        };
        Self(module.definitions().into_iter().map(all).collect())
    }

    /// The function, and every defined one that it can lead to.
    pub fn reach(&self, function: Value) -> Vec<Value> {
        let (mut reached, mut seen, mut next) = (vec![function], HashSet::from([function]), 0);
        while let Some(caller) = reached.get(next) {
            reached.extend(self.0.get(caller).into_iter().flatten().filter(|it| seen.insert(**it)));
            next += 1;
        }
        reached
    }

    pub fn callees(&self, function: Value) -> impl Iterator<Item = Value> {
        self.0[&function].iter().copied()
    }

    pub fn recurses(&self, function: Value) -> bool {
        self.reach(function).iter().any(|it| self.0[it].contains(&function))
    }
}
