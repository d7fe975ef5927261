//! The pieces of work that a stream runs: launches, copies, fills and plans.

use super::{NativeCall, Part, Plan};
use crate::base::{Advice, Place};
use crate::program::{Code, Kernel};
use std::mem::MaybeUninit;

/// One piece of work for a stream. It never covers zero items or zero bytes.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    /// Does nothing, and finishes once the stream's earlier work has finished.
    Marker,
    /// Launches a Rust kernel. The bytes are the kernel's `Args`, aligned to 16 bytes.
    Launch(&'a Launch, &'a [MaybeUninit<u8>]),
    /// Launches a foreign kernel. The bytes are its packed arguments, aligned to 16 bytes.
    Foreign(&'static Code, &'a Launch, &'a [MaybeUninit<u8>]),
    /// Calls the closure of a native command. The bytes are a span for each buffer, aligned to 16
    /// bytes.
    Native(&'a NativeCall, &'a [MaybeUninit<u8>]),
    Copy(&'a Copy),
    /// Repeats `pattern` over `bytes`, a multiple of its length.
    Fill {
        to: *mut u8,
        bytes: usize,
        pattern: &'a [u8],
    },
    /// Moves unified memory to the host or the device, ahead of its use.
    Prefetch {
        address: *mut u8,
        bytes: usize,
        to: Place,
    },
    /// Tells the driver how unified memory will be used.
    Advise {
        address: *mut u8,
        bytes: usize,
        advice: Advice,
    },
    /// A graph, for which `Stream::prepare` has just succeeded.
    Graph(&'a Plan<'a>),
    /// Launches that one `Fusion` has accepted, to be run this many items at a time. Only in `Mode::Pooled`.
    /// A stream with a driver finds the launches to fuse among those of `more`.
    Fused(&'a [Part<'a>], usize),
}

impl<'a> Work<'a> {
    /// The launch and its arguments, if the work is a Rust kernel's.
    #[inline]
    pub fn launch(self) -> Option<(&'a Launch, &'a [MaybeUninit<u8>])> {
        if let Self::Launch(launch, args) = self { Some((launch, args)) } else { None }
    }
}

/// Everything about a kernel launch except its arguments.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    pub kernel: &'static Kernel,
    /// The number of items, groups or blocks along each axis, according to the kernel's `Form`.
    pub extent: [usize; 3],
    pub grid: Grid,
    /// Every per-item buffer starts on a 16-byte boundary.
    pub is_aligned: bool,
    /// The kernel writes memory that the host can read directly.
    pub writes_host: bool,
    /// All the groups must run at the same time. The runtime has checked that they fit on the
    /// device.
    pub is_cooperative: bool,
    /// The launch uses synchronisation primitives, so its groups may wait for each other.
    pub waits: bool,
    /// The launch may also wait for other commands or for the program, and so may never end.
    pub is_open: bool,
    /// A bit for each buffer argument that the program has dropped, and that no later command uses.
    pub dropped: u16,
}

impl Launch {
    #[inline]
    pub fn new(kernel: &'static Kernel, extent: [usize; 3], grid: Grid) -> Self {
        let (writes_host, is_cooperative, waits, is_open, dropped) = Default::default();
        Self {
            kernel,
            extent,
            grid,
            is_aligned: true,
            writes_host,
            is_cooperative,
            waits,
            is_open,
            dropped,
        }
    }
}

/// The block shape and the dynamic shared memory of a foreign or `#[kernel(gpu)]` launch. All zero
/// if the launch does not choose them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grid {
    pub threads: [u16; 3],
    pub shared_bytes: u32,
}

/// A copy of `rows` rows of `width` bytes. A pitch is the distance in bytes between the starts of
/// two consecutive rows.
#[derive(Clone, Copy)]
pub(crate) struct Copy {
    pub from: *const u8,
    pub to: *mut u8,
    pub width: usize,
    pub rows: usize,
    pub from_pitch: usize,
    pub to_pitch: usize,
}

// SAFETY: the addresses are plain numbers until `unsafe` code, which vouches for them, makes the
// copy.
unsafe impl Send for Copy {}
// SAFETY: as above.
unsafe impl Sync for Copy {}

impl Copy {
    pub fn contiguous(from: *const u8, to: *mut u8, bytes: usize) -> Self {
        Self { from, to, width: bytes, rows: 1, from_pitch: bytes, to_pitch: bytes }
    }

    pub fn row(&self, row: usize) -> Self {
        let from = self.from.wrapping_add(row * self.from_pitch);
        Self::contiguous(from, self.to.wrapping_add(row * self.to_pitch), self.width)
    }

    pub fn bytes(&self) -> usize {
        self.width * self.rows
    }
}

/// Which side of a transfer is in the device's own memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    ToDevice,
    ToHost,
    /// The copy is between two devices, or between raw pointers.
    Unknown,
}
