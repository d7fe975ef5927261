//! Barriers, and what an item that panics does about them.
//!
//! All the items of a group have to reach the same barrier, so one that panics cannot just return. It
//! raises a flag in local memory and jumps to the barrier that the others reach next, after which all see
//! the flag and return. Where the others may reach one of several barriers, or the kernel's end, those are
//! merged into one *meeting*: a single barrier, followed by a jump to where the items were.
//!
//! Successive barriers use two flags in turn, so that a fast item's panic in the next phase cannot be
//! seen by a slow item that is still leaving this one. Shuffles use two arrays in the same way.
//!
//! The same C also has a *serial* form, which the prelude's macros select, for a driver that miscompiles
//! barriers. One work-item then runs the whole group: at a barrier it saves the item's live values, and
//! goes back to the barrier before with the next item.

use super::frames::{Frames, live_after};
use super::lane::container;
use super::values::count_words;
use super::{Printer, RUN};
use crate::llvm::{Module, Opcode, Value};
use anyhow::{Result, ensure};
use crosslane_abi::WARP;
use crosslane_abi::manifest::{Form, Signature};
use crosslane_abi::opencl::FLAG_BYTES;
use std::collections::{BTreeMap, HashMap, HashSet};

/// Whether the instruction passes words between items.
fn is_exchange(instruction: Value) -> bool {
    let name = instruction.called_function().map(Value::name).unwrap_or_default();
    name.starts_with("crosslane.shuffle")
        || name == "crosslane.ballot"
        || name == "crosslane.match_byte"
}

/// Whether the instruction has a barrier in it. The whole group makes each of these calls.
pub fn is_barrier(instruction: Value) -> bool {
    let name = instruction.called_function().map(Value::name).unwrap_or_default();
    is_exchange(instruction) || name.starts_with("crosslane.group_") && name.ends_with("barrier")
}

#[derive(Default)]
pub struct Barriers {
    /// The meeting that each barrier, return or failing instruction belongs to, if it has one.
    meeting_of: HashMap<Value, usize>,
    /// The barriers of each meeting.
    meetings: Vec<Vec<Value>>,
    /// For each barrier and return, the barriers that can come last before it. `None` is the kernel's start.
    earlier: HashMap<Value, Vec<Option<Value>>>,
    /// For each barrier, the instructions whose values are used after it.
    live: Vec<(Value, Vec<Value>)>,
    /// The words in each of the two arrays for shuffles.
    pub exchanged: usize,
    /// The local memory that comes before the group's own.
    pub scratch_bytes: usize,
    has_whole_subgroups: bool,
}

impl Barriers {
    pub fn new(module: &Module<'_>, frames: &Frames, signature: &Signature) -> Result<Self> {
        let (run, mut this) = (module.function(RUN).expect("it is visible"), Self::default());
        let barriers: Vec<_> =
            module.instructions().into_iter().filter(|it| is_barrier(*it)).collect();
        let Form::Groups { size } = signature.form else {
            ensure!(barriers.is_empty(), "uses `crosslane::gpu` where `gpu::is_cuda()` is false");
            return Ok(this);
        };
        ensure!(
            barriers.iter().all(|it| it.function() == run),
            "has a phase in a function that recurses or is called through a pointer"
        );
        this.exchanged = if barriers.iter().any(|it| is_exchange(*it)) {
            size.next_multiple_of(WARP)
        } else {
            0
        };
        this.has_whole_subgroups = size.is_multiple_of(WARP);
        this.scratch_bytes = FLAG_BYTES + 2 * 4 * this.exchanged;

        // Sets of instructions that have to share a meeting. No two of them overlap.
        let mut sets: Vec<HashSet<Value>> = Vec::new();
        for from in [None].into_iter().chain(barriers.iter().copied().map(Some)) {
            let (ends, failures) = region(
                from.and_then(Value::next).unwrap_or(run.blocks()[0].instructions()[0]),
                frames,
            );
            ends.iter().for_each(|it| this.earlier.entry(*it).or_default().push(from));
            if !failures.is_empty() {
                let mut set: HashSet<_> = ends.into_iter().chain(failures).collect();
                let overlapping: Vec<_> = sets.extract_if(.., |it| !it.is_disjoint(&set)).collect();
                set.extend(overlapping.into_iter().flatten());
                sets.push(set);
            }
        }
        for set in sets {
            let own: Vec<_> = barriers.iter().copied().filter(|it| set.contains(it)).collect();
            if !own.is_empty() {
                this.meeting_of.extend(set.into_iter().map(|it| (it, this.meetings.len())));
                this.meetings.push(own);
            }
        }
        this.live = live_after(run, is_barrier);
        for (barrier, live) in &mut this.live {
            // An exchange uses its mask and its lane after its barrier, and only its word before.
            live.extend(barrier.arguments().into_iter().step_by(2));
            live.retain(|it| it.is_instruction());
        }
        Ok(this)
    }

    pub fn count(&self) -> usize {
        self.live.len()
    }

    /// The most values that an item holds across one barrier.
    pub fn most_live(&self, module: &Module<'_>) -> Result<usize> {
        let count = |live: &[Value]| count_words(module, live.iter().map(|it| it.ty()));
        self.live.iter().try_fold(0, |most, it| Ok(count(&it.1)?.max(most)))
    }

    /// Whether a barrier concerns only each subgroup, and all items reach it. One that has panicked would
    /// instead be waiting at the barrier's meeting.
    pub fn can_be_native(&self, barrier: Value) -> bool {
        let is_for_warp =
            barrier.called_function().is_some_and(|it| it.name() == "crosslane.group_warp_barrier");
        self.has_whole_subgroups
            && (is_for_warp || is_exchange(barrier))
            && !self.meeting_of.contains_key(&barrier)
    }
}

/// The barriers and returns that come next after `start`, and the instructions on the way that can fail.
fn region(start: Value, frames: &Frames) -> (Vec<Value>, Vec<Value>) {
    let (mut ends, mut failures, mut seen, mut pending) =
        (Vec::new(), Vec::new(), HashSet::new(), vec![start]);
    while let Some(instruction) = pending.pop() {
        if is_barrier(instruction) || instruction.is(Opcode::RETURN) {
            ends.push(instruction);
            continue;
        }
        failures.extend(frames.can_fail(instruction).then_some(instruction));
        match instruction.next() {
            Some(next) => pending.push(next),
            None => {
                let successors =
                    instruction.block().successors().into_iter().filter(|it| seen.insert(*it));
                pending.extend(successors.map(|it| it.instructions()[0]));
            }
        }
    }
    (ends, failures)
}

impl Printer<'_> {
    /// Starts `run`. Returns the bytes that each item keeps across barriers, if the kernel has groups.
    pub(super) fn start_items(&mut self) -> Result<Option<usize>> {
        let (Form::Groups { size }, mut kept) = (self.signature.form, BTreeMap::new()) else {
            return Ok(None);
        };
        self.line(format!(
            "enum{{ITEMS={size},FRAME={},STACK={}}};uint way=0,turn=0;ulong lid=LOCAL_ID;",
            self.frames.run_bytes, self.frames.stack
        ));
        for (barrier, live) in self.barriers.live.clone() {
            let lanes =
                live.into_iter().map(|it| self.lanes(it)).collect::<Result<Vec<_>>>()?.concat();
            let list: String = lanes.iter().map(|it| format!("F({it})")).collect();
            self.line(format!("#define LIVE{}(F) {list}", self.numbers[&barrier]));
            kept.extend(lanes.into_iter().map(|it| (it.text, it.of)));
        }
        self.line(
            kept.iter().map(|(name, of)| format!("KEPT({},{name})", of.name())).collect::<String>(),
        );
        self.line(if self.barriers.meetings.is_empty() && !self.recomputes {
            "BEGIN()"
        } else {
            "BEGIN(if(lid==0)FLAG(0)=FLAG(1)=ZERO=0;BARRIER;)"
        });
        Ok(Some(kept.values().map(|it| container(it.bits()) as usize / 8).sum()))
    }

    /// The serial form's jump from a barrier or a return to the start of the next item's part.
    fn again(&self, end: Value) -> String {
        let earlier = self.barriers.earlier.get(&end).map(Vec::as_slice).unwrap_or_default();
        let jump =
            |(index, from): (usize, &Option<Value>)| match from.map_or(0, |it| self.numbers[&it]) {
                number if index + 1 == earlier.len() => format!("goto again{number};"),
                number => format!("if(way=={number})goto again{number};"),
            };
        earlier.iter().enumerate().map(jump).collect()
    }

    pub(super) fn barrier(&mut self, call: Value) {
        let number = self.numbers[&call];
        let together = match self.barriers.meeting_of.get(&call) {
            Some(meeting) => format!("way={number};goto meet{meeting};"),
            None => "BARRIER;".into(),
        };
        self.line(format!("SYNC({number},{},{together})", self.again(call)));
        if self.recomputes {
            self.line("FORGET_ID");
        }
    }

    /// The statements with which an item leaves `run` at a return, or at a panic.
    pub(super) fn leave(&self, instruction: Value) -> String {
        let (is_return, again) = (instruction.is(Opcode::RETURN), self.again(instruction));
        match self.barriers.meeting_of.get(&instruction) {
            None if again.is_empty() => "return;".into(),
            None => format!("END({again},return;)"),
            Some(meeting) if is_return => format!("END({again},way=0;goto meet{meeting};)"),
            Some(meeting) => format!("QUIT(FLAG(turn)=1;goto meet{meeting};)"),
        }
    }

    pub(super) fn end_meetings(&mut self) {
        self.line("#ifndef SERIAL");
        for (meeting, barriers) in self.barriers.meetings.clone().into_iter().enumerate() {
            self.line(format!("meet{meeting}:BARRIER;if(FLAG(turn))return;"));
            let has_end = self
                .barriers
                .meeting_of
                .iter()
                .any(|(it, of)| *of == meeting && it.is(Opcode::RETURN));
            for (index, barrier) in barriers.iter().enumerate() {
                let (number, is_last) =
                    (self.numbers[barrier], index + 1 == barriers.len() && !has_end);
                self.line(format!(
                    "{}goto after{number};",
                    if is_last { String::new() } else { format!("if(way=={number})") }
                ));
            }
            self.line("return;");
        }
        self.line("#endif");
    }
}
