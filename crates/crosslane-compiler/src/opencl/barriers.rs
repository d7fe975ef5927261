//! Barriers, and what an item that panics does about them.
//!
//! All the items of a group have to reach the same barrier, so one that panics cannot just return. It
//! raises a flag in local memory and jumps to the barrier that the others reach next, after which all see
//! the flag and return. Where the others may reach one of several barriers, or the kernel's end, those are
//! merged into one *meeting*: a single barrier, followed by a jump to where the items were.
//!
//! Successive meetings use two flags in turn, so that a fast item's panic in the next phase cannot be
//! seen by a slow item that is still leaving this one. Shuffles use two arrays in the same way.

use super::frames::Frames;
use super::{Printer, RUN};
use crate::llvm::{Module, Opcode, Value};
use anyhow::{Result, ensure};
use crosslane_abi::WARP;
use crosslane_abi::manifest::{Form, Signature};
use crosslane_abi::opencl::FLAG_BYTES;
use std::collections::{HashMap, HashSet};

/// Whether the instruction passes words between items.
fn is_exchange(instruction: Value) -> bool {
    let name = instruction.called_function().map(Value::name).unwrap_or_default();
    name.starts_with("crosslane.shuffle") || name == "crosslane.ballot"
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
    /// The words in each of the two arrays for shuffles.
    pub exchanged: usize,
    /// The local memory that comes before the group's own.
    pub scratch_bytes: usize,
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
        this.scratch_bytes = FLAG_BYTES + 2 * 4 * this.exchanged;

        // Sets of instructions that have to share a meeting. No two of them overlap.
        let mut sets: Vec<HashSet<Value>> = Vec::new();
        let starts = barriers.iter().filter_map(|it| it.next());
        for start in starts.chain(run.blocks()[0].instructions().first().copied()) {
            let (ends, failures) = region(start, frames);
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
        Ok(this)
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
    pub(super) fn start_meetings(&mut self) {
        self.line("uint way=0,turn=0,half_used=0;");
        if !self.barriers.meetings.is_empty() {
            self.line("if(get_local_id(0)==0)FLAG(0)=FLAG(1)=0;BARRIER;");
        }
    }

    pub(super) fn barrier(&mut self, call: Value) {
        let number = self.numbers[&call];
        self.line(match self.barriers.meeting_of.get(&call) {
            Some(meeting) => format!("way={number};goto meet{meeting};after{number}:;"),
            None => "BARRIER;".into(),
        });
    }

    /// The statements with which an item leaves `run` at a return, or at a panic.
    pub(super) fn leave(&self, instruction: Value) -> String {
        match self.barriers.meeting_of.get(&instruction) {
            None => "return;".into(),
            Some(meeting) if instruction.is(Opcode::RETURN) => format!("way=0;goto meet{meeting};"),
            Some(meeting) => format!("FLAG(turn)=1;goto meet{meeting};"),
        }
    }

    pub(super) fn end_meetings(&mut self) {
        for (meeting, barriers) in self.barriers.meetings.clone().into_iter().enumerate() {
            self.line(format!("meet{meeting}:BARRIER;if(FLAG(turn))return;turn^=1;"));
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
    }
}
