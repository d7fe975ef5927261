//! Commands as a lane stores them.

use super::Action;
use super::payload::Word;
use crate::base::{Site, will_read, will_write};
use crate::primitive::Links;
use crate::timeline::Dependency;
use crate::trace::Probe;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

/// The parts of a command that are still needed when it finishes.
pub(crate) struct Receipt {
    /// The command's number in its queue.
    pub serial: u64,
    pub site: Site,
    pub probe: Option<Box<Probe>>,
    pub links: Option<Arc<Links>>,
}

pub(crate) struct Command {
    pub action: Action,
    pub receipt: Receipt,
    /// The command's entries in `Batch::dependencies`.
    dependencies: Range<usize>,
    /// The payload's start in `Batch::payloads`, in words, and its length in bytes.
    payload: (usize, usize),
}

/// A command, its dependencies and its payload.
type Whole<'a, C> = (C, &'a [Dependency], &'a [MaybeUninit<u8>]);

impl Command {
    /// Looks up the command's dependencies and payload in its batch's arrays.
    #[inline]
    fn parts<'a>(
        &self,
        dependencies: &'a [Dependency],
        payloads: &'a [Word],
    ) -> (&'a [Dependency], &'a [MaybeUninit<u8>]) {
        (&dependencies[self.dependencies.clone()], payload_at(payloads, self.payload))
    }
}

#[inline]
fn payload_at(payloads: &[Word], (word, bytes): (usize, usize)) -> &[MaybeUninit<u8>] {
    // SAFETY: `Batch::push` stored that many bytes from that word on.
    unsafe { std::slice::from_raw_parts(payloads[word..].as_ptr().cast(), bytes) }
}

/// A sequence of commands. All their dependencies share one array, and all their payloads another,
/// so a reused batch takes new commands without allocating.
#[derive(Default)]
pub(crate) struct Batch {
    commands: Vec<Command>,
    dependencies: Vec<Dependency>,
    payloads: Vec<Word>,
}

/// A batch's commands from some index on.
#[derive(Clone, Copy)]
pub(crate) struct Rest<'a> {
    commands: &'a [Command],
    dependencies: &'a [Dependency],
    payloads: &'a [Word],
}

impl<'a> Rest<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Whole<'a, &'a Command>> {
        self.commands.iter().map(move |command| {
            let (dependencies, payload) = command.parts(self.dependencies, self.payloads);
            // Prefetch for later commands, whose cache lines are still on the submitter's core.
            for line in 0..size_of::<Command>().div_ceil(64) {
                will_read(command, 8 * size_of::<Command>() + 64 * line);
            }
            will_read(dependencies.as_ptr(), 256);
            will_read(payload.as_ptr(), 256);
            (command, dependencies, payload)
        })
    }
}

impl Batch {
    pub fn rest(&self, index: usize) -> Rest<'_> {
        let Self { commands, dependencies, payloads } = self;
        Rest { commands: &commands[index..], dependencies, payloads }
    }

    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// Appends a command. Moves the action out of `action`, and leaves a marker in its place.
    #[inline(always)]
    pub fn push(
        &mut self,
        action: &mut Action,
        receipt: Receipt,
        dependencies: &[Dependency],
        payload: &[MaybeUninit<u8>],
    ) {
        let (first, word) = (self.dependencies.len(), self.payloads.len());
        dependencies.iter().for_each(|it| self.dependencies.push(*it));
        let (words, rest) = payload.as_chunks();
        words.iter().for_each(|it| self.payloads.push(Word(*it)));
        if !rest.is_empty() {
            let mut last = Word([MaybeUninit::uninit(); 16]);
            last.0[..rest.len()].copy_from_slice(rest);
            self.payloads.push(last);
        }
        let (dependencies, payload) = (first..self.dependencies.len(), (word, payload.len()));
        self.commands.reserve(1);
        // SAFETY: `reserve` has made room, and every field is written before `set_len`. `*action`
        // is overwritten without a drop, so the action has one owner. `Vec::push` would move the
        // command through the stack, where loading what was just stored stalls.
        unsafe {
            let command = self.commands.as_mut_ptr().add(self.commands.len());
            (&raw mut (*command).action).copy_from_nonoverlapping(action, 1);
            (&raw mut *action).write(Action::Marker);
            (&raw mut (*command).receipt).write(receipt);
            ((*command).dependencies, (*command).payload) = (dependencies, payload);
            self.commands.set_len(self.commands.len() + 1);
        }
        claim_ahead(&self.commands);
        claim_ahead(&self.dependencies);
        claim_ahead(&self.payloads);
    }

    /// The command at `index`, and those after it.
    #[inline]
    pub(crate) fn get(&mut self, index: usize) -> Option<(Whole<'_, &mut Command>, Rest<'_>)> {
        let (command, rest) = self.commands.get_mut(index..)?.split_first_mut()?;
        let (dependencies, payload) = command.parts(&self.dependencies, &self.payloads);
        let rest =
            Rest { commands: rest, dependencies: &self.dependencies, payloads: &self.payloads };
        Some(((command, dependencies, payload), rest))
    }

    /// Drops the commands before `index`, and moves those of `later` to the end.
    pub fn join(&mut self, index: usize, later: &mut Self) {
        let mut joined = Self::default();
        for (batch, first) in [(&mut *self, index), (later, 0)] {
            for Command { action, receipt, dependencies, payload } in &mut batch.commands[first..] {
                let receipt = Receipt {
                    probe: receipt.probe.take(),
                    links: receipt.links.take(),
                    ..*receipt
                };
                joined.push(
                    action,
                    receipt,
                    &batch.dependencies[dependencies.clone()],
                    payload_at(&batch.payloads, *payload),
                );
            }
            batch.clear();
        }
        *self = joined;
    }

    pub fn clear(&mut self) {
        // Free an unusually large batch. The backlog of a lane that waits for the program can be of
        // any size, while throttling keeps any other below this limit.
        if self.commands.capacity() > 1 << 15 {
            *self = Self::default();
        }
        self.commands.clear();
        self.dependencies.clear();
        self.payloads.clear();
    }
}

/// Prefetches, for writing, the memory of the next entries, which is in the cache of the thread
/// that last ran the batch.
#[inline]
fn claim_ahead<T>(entries: &[T]) {
    for line in 0..size_of::<T>().div_ceil(64) {
        will_write(entries.as_ptr_range().end, (3 * size_of::<T>()).max(128) + 64 * line);
    }
}
