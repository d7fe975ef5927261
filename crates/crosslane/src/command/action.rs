//! What a command does.

use super::{Body, Payload, Transfer};
use crate::base::{Advice, Place, Result};
use crate::hal::{Copy, Launch, NativeCall, Work};
use crate::program::{Form, Kernel};
use crosslane_abi::Span;
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::sync::Arc;

pub(crate) enum Action {
    Marker,
    /// A launch of a Rust kernel. The payload is the arguments.
    Launch(Launch),
    /// A launch of a foreign kernel. The payload is the packed arguments.
    Foreign(Launch),
    /// A closure that enqueues work on the driver's stream. The payload is a span for each buffer.
    Native(Arc<NativeCall>),
    Copy(Copy),
    /// A fill. The payload is the pattern.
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
    /// A replay of a graph. It runs on the stream if the device can run all of it, and otherwise on
    /// a host thread.
    Replay(Arc<Body>),
    // The variants below run on a host thread, after all earlier commands have finished.
    /// A copy that no stream can make by itself.
    Transfer(Box<Transfer>),
    /// A fill that no stream can make by itself.
    HostFill {
        to: *mut u8,
        bytes: usize,
    },
    /// The user's closure, which may block for ever.
    Task(HostTask),
    /// A closure of the user's that can run more than once. The payload is a span for each buffer.
    Function(Arc<Mutex<HostFunction>>),
}

pub(crate) type HostTask = Box<dyn FnOnce() -> Result<()> + Send>;
pub(crate) type HostFunction = dyn FnMut(&[Span]) -> Result<()> + Send;

// SAFETY: only the raw addresses are not `Send`. Dependency tracking reserves their memory for the
// command, on whichever thread it runs.
unsafe impl Send for Action {}

impl Action {
    /// Whether the action runs the user's code outside a kernel of its own, where it may block on
    /// anything. For a launch, see `Kernel::is_opaque`.
    #[inline]
    pub fn calls_out(&self) -> bool {
        match self {
            Self::Replay(body) => body.layout.is_opaque,
            other => matches!(other, Self::Native(_) | Self::Task(_) | Self::Function(_)),
        }
    }

    /// Whether the action is sure to take a CPU no more than about a microsecond.
    pub fn is_brief(&self) -> bool {
        let Self::Launch(Launch { kernel, extent, waits: false, .. }) = self else { return false };
        let is_few =
            !matches!(kernel.form, Form::Groups { .. }) && extent.iter().product::<usize>() <= 16;
        is_few && kernel.is_brief()
    }

    /// Whether the action may wait for the program itself.
    #[inline]
    pub fn is_open_ended(&self) -> bool {
        match self {
            Self::Launch(launch) => launch.is_open,
            Self::Replay(body) => body.layout.is_open_ended,
            other => matches!(other, Self::Task(_) | Self::Function(_)),
        }
    }

    /// The work that a stream runs for this action, or `None` if only the host can run the action.
    #[inline]
    pub fn work<'a>(&'a self, payload: &'a [MaybeUninit<u8>]) -> Option<Work<'a>> {
        Some(match *self {
            Self::Marker => Work::Marker,
            Self::Launch(ref launch) => Work::Launch(launch, payload),
            Self::Foreign(ref launch @ Launch { kernel, .. }) => match kernel.form {
                Form::Foreign(code) => Work::Foreign(code, launch, payload),
                _ => unreachable!("the kernel is foreign"),
            },
            Self::Native(ref function) => Work::Native(function, payload),
            Self::Copy(ref copy) => Work::Copy(copy),
            Self::Fill { to, bytes } => {
                // SAFETY: a fill's payload is an element, which has no padding.
                Work::Fill { to, bytes, pattern: unsafe { payload.assume_init_ref() } }
            }
            Self::Prefetch { address, bytes, to } => Work::Prefetch { address, bytes, to },
            Self::Advise { address, bytes, advice } => Work::Advise { address, bytes, advice },
            Self::Replay(ref body) => Work::Graph(body.plan()?),
            _ => return None,
        })
    }

    /// A launch's kernel and extent, for the report of a panic.
    #[inline]
    pub fn launched(&self) -> Option<(&'static Kernel, [usize; 3])> {
        let (Self::Launch(launch) | Self::Foreign(launch)) = self else { return None };
        Some((launch.kernel, launch.extent))
    }

    /// Drops what a started action owns, because its batch may not be cleared for a long time.
    #[inline]
    pub fn release(&mut self) {
        if let Self::Replay(_) | Self::Native(_) = self {
            *self = Self::Marker;
        }
    }

    /// The number of bytes that the action copies, if it is a copy.
    pub fn copied_bytes(&self) -> Option<usize> {
        match self {
            Self::Copy(copy) => Some(copy.bytes()),
            Self::Transfer(transfer) => Some(transfer.copy.bytes()),
            _ => None,
        }
    }

    /// Clones the action, or returns `None` if it can run only once.
    pub fn again(&self) -> Option<Self> {
        Some(match *self {
            Self::Marker => Self::Marker,
            Self::Launch(launch) => Self::Launch(launch),
            Self::Foreign(launch) => Self::Foreign(launch),
            Self::Native(ref function) => Self::Native(function.clone()),
            Self::Copy(copy) => Self::Copy(copy),
            Self::Fill { to, bytes } => Self::Fill { to, bytes },
            Self::Prefetch { address, bytes, to } => Self::Prefetch { address, bytes, to },
            Self::Advise { address, bytes, advice } => Self::Advise { address, bytes, advice },
            Self::Replay(ref body) => Self::Replay(body.clone()),
            Self::Transfer(ref transfer) => Self::Transfer(transfer.clone()),
            Self::HostFill { to, bytes } => Self::HostFill { to, bytes },
            Self::Function(ref function) => Self::Function(function.clone()),
            Self::Task(_) => return None,
        })
    }

    /// Changes the address of the command's access number `index`, out of `count`, to `new`.
    pub fn move_address(
        &mut self,
        (index, count): (usize, usize),
        new: *mut u8,
        payload: &mut Payload,
    ) {
        let mut set_span = || {
            let span = &mut payload.bytes_mut()[index * size_of::<Span>()..][..size_of::<Span>()];
            // SAFETY: the payload starts with an aligned span for each access.
            unsafe { (*span.as_mut_ptr().cast::<Span>()).address = new };
        };
        // A copy's target is its last access.
        let set_end =
            |copy: &mut Copy| if index + 1 == count { copy.to = new } else { copy.from = new };
        match self {
            Self::Launch(launch) => {
                launch.is_aligned &= new.addr().is_multiple_of(16);
                set_span();
            }
            Self::Foreign(_) | Self::Native(_) | Self::Function(_) => set_span(),
            Self::Copy(copy) => set_end(copy),
            Self::Transfer(transfer) => set_end(&mut transfer.copy),
            Self::Fill { to, .. } | Self::HostFill { to, .. } => *to = new,
            Self::Prefetch { address, .. } | Self::Advise { address, .. } => *address = new,
            Self::Marker | Self::Replay(_) | Self::Task(_) => {}
        }
    }
}
