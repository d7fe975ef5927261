//! Commands as a lane stores them.

use crate::backend::{Copy, Launch, Work};
use crate::error::Site;
use crate::launch::kernel::Form;
use crate::memory::{Advice, Place};
use crate::sync::Links;
use crate::trace::Probe;
use crate::{Event, Result};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

/// A launch's arguments, or a fill's pattern.
type Payload = [MaybeUninit<u8>];

/// What a command does.
pub(crate) enum Action {
    Marker,
    Launch(Launch),
    Copy(Copy),
    Fill {
        to: *mut u8,
        bytes: usize,
    },
    Prefetch {
        address: *mut u8,
        bytes: usize,
        to: Place,
    },
    Advise {
        address: *mut u8,
        bytes: usize,
        advice: Advice,
    },
    /// Runs on a host thread, after everything before it has finished.
    Host(HostKind, Option<HostWork>),
}

pub(crate) type HostWork = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostKind {
    /// The user's closure, which may block for ever.
    Task,
    /// A copy that no stream can make by itself.
    Transfer,
}

// SAFETY: the tracking of buffers gives the command the use of its addresses, on any thread.
unsafe impl Send for Action {}

impl Action {
    /// Whether it is sure to take a CPU no more than a microsecond or so.
    pub fn is_brief(&self) -> bool {
        let Self::Launch(Launch { kernel, extent, waits: false, .. }) = self else { return false };
        let is_few =
            !matches!(kernel.form, Form::Groups { .. }) && extent.iter().product::<usize>() <= 16;
        is_few && kernel.is_brief()
    }

    /// Whether it may wait for the program itself.
    pub fn is_open_ended(&self) -> bool {
        matches!(self, Self::Host(HostKind::Task, _) | Self::Launch(Launch { is_open: true, .. }))
    }

    /// What the stream does for it, unless the host does it.
    pub fn work<'a>(&'a self, payload: &'a Payload) -> Option<Work<'a>> {
        Some(match *self {
            Self::Marker => Work::Marker,
            Self::Launch(ref launch) => Work::Launch(launch, payload),
            Self::Copy(ref copy) => Work::Copy(copy),
            Self::Fill { to, bytes } => {
                // SAFETY: a fill's payload is an element, which has no padding.
                Work::Fill { to, bytes, pattern: unsafe { payload.assume_init_ref() } }
            }
            Self::Prefetch { address, bytes, to } => Work::Prefetch { address, bytes, to },
            Self::Advise { address, bytes, advice } => Work::Advise { address, bytes, advice },
            Self::Host(..) => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Dependency {
    pub event: Event,
    /// The command needs that one's result, and fails if it does. Otherwise it only comes later.
    pub inherits: bool,
}

/// What is still needed of a command when it ends.
pub(crate) struct Receipt {
    /// Its number in its queue.
    pub serial: u64,
    pub site: Site,
    pub probe: Option<Box<Probe>>,
    pub links: Option<Arc<Links>>,
}

pub(crate) struct Command {
    pub action: Action,
    pub receipt: Receipt,
    dependencies: Range<usize>,
    /// In words, and in bytes.
    payload: (usize, usize),
}

#[repr(C, align(16))]
#[derive(Clone, Copy)]
struct Word([MaybeUninit<u8>; 16]);

/// Commands in order. Their parts of varying size share two arrays, so a batch that has been
/// used before takes any command without allocating.
#[derive(Default)]
pub(crate) struct Batch {
    commands: Vec<Command>,
    dependencies: Vec<Dependency>,
    payloads: Vec<Word>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    #[inline]
    pub fn push(
        &mut self,
        action: Action,
        receipt: Receipt,
        dependencies: &[Dependency],
        payload: &Payload,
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
        self.commands.push(Command { action, receipt, dependencies, payload });
        claim_ahead(&self.commands);
        claim_ahead(&self.dependencies);
        claim_ahead(&self.payloads);
    }

    #[inline]
    pub fn get(&mut self, index: usize) -> Option<(&mut Command, &[Dependency], &Payload)> {
        let command = self.commands.get_mut(index)?;
        let (word, bytes) = command.payload;
        // SAFETY: `push` stored that many bytes from that word on.
        let payload =
            unsafe { std::slice::from_raw_parts(self.payloads[word..].as_ptr().cast(), bytes) };
        let dependencies = &self.dependencies[command.dependencies.clone()];
        Some((command, dependencies, payload))
    }

    pub fn clear(&mut self) {
        // A backlog behind a gate can be of any size; the throttled one is smaller than this.
        if self.commands.capacity() > 1 << 15 {
            *self = Self::default();
        }
        self.commands.clear();
        self.dependencies.clear();
        self.payloads.clear();
    }
}

/// Starts to take the memory for later entries out of the cache of the thread that ran the batch
/// last. The submitter's next lock would otherwise wait for that.
#[inline]
fn claim_ahead<T>(entries: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..size_of::<T>().div_ceil(64) {
        let ahead = entries
            .as_ptr_range()
            .end
            .cast::<u8>()
            .wrapping_add((3 * size_of::<T>()).max(128) + 64 * line);
        // SAFETY: a prefetch is a hint, whatever the address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) ahead, options(nostack, readonly, preserves_flags))
        };
    }
    let _ = entries;
}
