//! The functions' frames on the item's stack, which is one private array.
//!
//! OpenCL C has neither recursion nor function pointers. So the functions that need either, and those
//! that lie on a chain of calls between two such, become parts of one C function, the *machine*. Within it
//! a call saves a place to resume in the caller's frame, and jumps. A value that outlives such a call has a *home* in
//! the frame too, which is written once and read where the value is used. Saving the live values at each call would
//! take several times the accesses, and some drivers' compile times grow with the square of their number.

use super::RUN;
use super::values::count_words;
use crate::llvm::{Block, Module, Opcode, Value};
use crate::passes::calls::{Calls, is_address_taken};
use anyhow::{Result, ensure};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

/// The stack for the turns of a recursion, and for those that formatting may take.
const RECURSIVE_STACK: u64 = 16 * 1024;
const INDIRECT_STACK: u64 = 2 * 1024;

pub struct Frame {
    /// From 1. It names the function in the C, and is its address.
    pub number: usize,
    pub is_in_machine: bool,
    /// The function can panic.
    pub can_fail: bool,
    /// The `alloca`s come first. In the machine the homes follow, and the last word says where to resume.
    pub bytes: u64,
}

#[derive(Default)]
pub struct Frames {
    frames: HashMap<Value, Frame>,
    /// The offset of each `alloca` in its frame.
    slots: HashMap<Value, u64>,
    /// The calls within the machine.
    pub jumps: HashSet<Value>,
    /// The offset of the home of each value that is needed after such a call.
    pub homes: HashMap<Value, u64>,
    /// The bytes of the whole stack, and of the first frame.
    pub stack: u64,
    pub run_bytes: u64,
    /// The most that can be used between two of the checks that guard a recursion.
    pub margin: u64,
}

impl Frames {
    pub fn new(module: &Module<'_>) -> Result<Self> {
        let (calls, functions, mut this) =
            (Calls::possible(module), module.definitions(), Self::default());
        let reach: HashMap<_, _> = functions.iter().map(|it| (*it, calls.reach(*it))).collect();
        let roots: HashSet<_> = functions
            .iter()
            .copied()
            .filter(|it| is_address_taken(*it) || calls.recurses(*it))
            .collect();
        let below: HashSet<_> = roots.iter().flat_map(|it| &reach[it]).copied().collect();
        let is_in_machine =
            |it: Value| below.contains(&it) && reach[&it].iter().any(|it| roots.contains(it));
        let instructions = module.instructions();
        let failing: HashSet<_> = instructions
            .iter()
            .filter(|it| it.is(Opcode::UNREACHABLE))
            .map(|it| it.function())
            .collect();
        let alignment = instructions
            .iter()
            .filter(|it| it.is(Opcode::ALLOCA))
            .map(|it| it.alignment())
            .fold(16, u32::max);

        for (&function, number) in functions.iter().zip(1..) {
            ensure!(
                !function.copies_arguments(),
                "passes a large struct to an `extern \"C\"` function that is not inlined"
            );
            let mut end = 0_u64;
            for slot in function.instructions().into_iter().filter(|it| it.is(Opcode::ALLOCA)) {
                let start = end.next_multiple_of(slot.alignment().into());
                this.slots.insert(slot, start);
                end = start
                    + module.size_of(slot.allocated_type()).max(1)
                        * slot.operand(0).integer().unwrap_or(1);
            }
            end = end.next_multiple_of(8);
            let is_jump = |call: Value| {
                call.is_indirect_call() || call.called_function().is_some_and(is_in_machine)
            };
            let jumps = is_in_machine(function).then(|| live_after(function, is_jump));
            let jumps = jumps.unwrap_or_default();
            for &value in jumps.iter().flat_map(|it| &it.1) {
                if let Entry::Vacant(home) = this.homes.entry(value) {
                    home.insert(end);
                    end += 8 * count_words(module, [value.ty()])? as u64;
                }
            }
            this.jumps.extend(jumps.iter().map(|it| it.0));
            let (can_fail, is_in_machine) =
                (reach[&function].iter().any(|it| failing.contains(it)), is_in_machine(function));
            let bytes = (end + 8 * u64::from(!jumps.is_empty())).next_multiple_of(alignment.into());
            this.frames.insert(function, Frame { number, is_in_machine, can_fail, bytes });
        }

        let (run, mut known) = (module.function(RUN).expect("it is visible"), HashMap::new());
        this.run_bytes = this.of(run).bytes;
        this.stack = this.depth(run, &calls, &mut known);
        if let Some(guarded) = module.calls("crosslane.stack_is_low").first() {
            let direct = Calls::direct(module);
            let turns = if functions.iter().any(|it| direct.recurses(*it)) {
                RECURSIVE_STACK
            } else {
                INDIRECT_STACK
            };
            let member = functions.iter().copied().find(|it| is_in_machine(*it));
            this.margin = this.depth(member.unwrap_or(guarded.function()), &calls, &mut known);
            this.stack = (this.stack + this.margin + turns).next_multiple_of(alignment.into());
        }
        Ok(this)
    }

    /// The stack that a call of `function` needs if no function is entered twice.
    fn depth(
        &self,
        function: Value,
        calls: &Calls,
        known: &mut HashMap<Option<Value>, u64>,
    ) -> u64 {
        let key = Some(function).filter(|it| !self.of(*it).is_in_machine);
        if let Some(bytes) = known.get(&key) {
            return *bytes;
        }
        let is_part = |it: &Value| key.map_or(self.of(*it).is_in_machine, |key| key == *it);
        let parts: Vec<_> = self.frames.keys().copied().filter(is_part).collect();
        let callees = parts.iter().flat_map(|it| calls.callees(*it)).filter(|it| !is_part(it));
        let deepest = callees.map(|it| self.depth(it, calls, known)).max().unwrap_or(0);
        *known
            .entry(key)
            .or_insert(deepest + parts.iter().map(|it| self.of(*it).bytes).sum::<u64>())
    }

    pub fn of(&self, function: Value) -> &Frame {
        &self.frames[&function]
    }

    /// The end of a function's frame, as an expression. In the serial form each item has a first frame of its
    /// own, past the stack.
    pub fn top(&self, function: Value) -> String {
        format!("{}{}u", if function.name() == RUN { "" } else { "sp+" }, self.of(function).bytes)
    }

    pub fn slot(&self, value: Value) -> Option<u64> {
        self.slots.get(&value).copied()
    }

    /// Whether the instruction ends the item, or calls a function that may.
    pub fn can_fail(&self, instruction: Value) -> bool {
        let frame = || self.frames.get(&instruction.called_function()?);
        instruction.is(Opcode::UNREACHABLE)
            || instruction.is_indirect_call()
            || frame().is_some_and(|it| it.can_fail)
    }
}

/// For each call that `is_wanted`, the values that are defined before it and used after it.
pub fn live_after(function: Value, is_wanted: impl Fn(Value) -> bool) -> Vec<(Value, Vec<Value>)> {
    let values = [function.parameters(), function.instructions()].concat();
    let is_variable = |it: &(Value, usize)| !it.0.is(Opcode::ALLOCA);
    let numbers: HashMap<_, _> = values.iter().copied().zip(0..).filter(is_variable).collect();
    let mut live_out: HashMap<Block, std::collections::BTreeSet<usize>> = HashMap::new();
    for (&value, &number) in &numbers {
        let (home, mut pending) = (value.is_instruction().then(|| value.block()), Vec::new());
        for user in value.users() {
            match user.is(Opcode::PHI) {
                true => pending
                    .extend(user.incoming().into_iter().filter(|it| it.1 == value).map(|it| it.0)),
                false if Some(user.block()) == home => {}
                false => pending.extend(user.block().predecessors()),
            }
        }
        while let Some(block) = pending.pop() {
            if live_out.entry(block).or_default().insert(number) && Some(block) != home {
                pending.extend(block.predecessors());
            }
        }
    }
    let mut found = Vec::new();
    for block in function.blocks() {
        let mut live = live_out.remove(&block).unwrap_or_default();
        for instruction in block.instructions().into_iter().rev() {
            numbers.get(&instruction).map(|it| live.remove(it));
            if is_wanted(instruction) {
                found.push((instruction, live.iter().map(|it| values[*it]).collect()));
            }
            live.extend(instruction.operands().iter().filter_map(|it| numbers.get(it)));
        }
    }
    found
}
