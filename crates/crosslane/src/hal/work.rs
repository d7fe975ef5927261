use super::{NativeCall, Plan};
use crate::base::{Advice, Place};
use crate::program::{Code, Kernel};
use std::mem::MaybeUninit;

/// What a stream does. None of it is empty.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    /// Nothing, in order.
    Marker,
    /// With the kernel's `Args`, aligned to 16 bytes.
    Launch(&'a Launch, &'a [MaybeUninit<u8>]),
    /// With its packed arguments, likewise.
    Foreign(&'static Code, &'a Launch, &'a [MaybeUninit<u8>]),
    /// With a span for each buffer, likewise.
    Native(&'a NativeCall, &'a [MaybeUninit<u8>]),
    Copy(&'a Copy),
    /// Repeats `pattern` over `bytes`, a multiple of its length.
    Fill {
        to: *mut u8,
        bytes: usize,
        pattern: &'a [u8],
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
    /// A graph, for which `Stream::prepare` has just succeeded.
    Graph(&'a Plan<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Launch {
    pub kernel: &'static Kernel,
    /// Items, groups or blocks along each axis.
    pub extent: [usize; 3],
    pub grid: Grid,
    /// A bit for each of its first buffers, set if each item takes one element.
    pub per_item: u32,
    /// Every per-item buffer starts on a 16-byte boundary.
    pub is_aligned: bool,
    /// It writes memory that the host can read directly.
    pub writes_host: bool,
    /// All its groups have to run at once. They fit.
    pub is_cooperative: bool,
    /// Its groups may wait for each other.
    pub waits: bool,
    /// It may also wait for other commands or for the program, and so may never end.
    pub is_open: bool,
}

impl Launch {
    #[inline]
    pub fn new(kernel: &'static Kernel, extent: [usize; 3], grid: Grid) -> Self {
        let (writes_host, is_cooperative, waits, is_open) = Default::default();
        Self {
            kernel,
            extent,
            grid,
            per_item: 0,
            is_aligned: true,
            writes_host,
            is_cooperative,
            waits,
            is_open,
        }
    }

    pub fn is_per_item(&self, buffer: usize) -> bool {
        buffer < 32 && self.per_item >> buffer & 1 == 1
    }
}

/// What only a foreign or `#[kernel(gpu)]` launch chooses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grid {
    pub threads: [u16; 3],
    pub shared_bytes: u32,
}

/// `rows` runs of `width` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Copy {
    pub from: *const u8,
    pub to: *mut u8,
    pub width: usize,
    pub rows: usize,
    pub from_pitch: usize,
    pub to_pitch: usize,
}

// SAFETY: the addresses are plain numbers until `unsafe` code, which vouches for them, runs it.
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
    /// Between two devices, or between raw pointers.
    Unknown,
}
