//! What the host and the dispatcher of a resident queue agree on.
//!
//! The host writes each command as a record into a ring of pinned memory: a [`Meta`], the launch's
//! extent, and its arguments. Each 8-byte word of the ring has 4 bytes of record and the number of
//! its lap, so one read across the bus both finds commands and fetches them.

use crate::{Control, IN_FLIGHT};

/// The threads of each of the dispatcher's blocks.
pub const THREADS: usize = 256;
/// The most blocks, one of which fetches.
pub const MAX_BLOCKS: usize = 255;

pub const MAX_RECORD_BYTES: usize = 512;
/// Where a record's extent and its arguments start.
pub const EXTENT: usize = 8;
pub const ARGUMENTS: usize = 32;
/// Room for a longest record for each command in flight, and as much again.
pub const RING_WORDS: usize = 2 * IN_FLIGHT * MAX_RECORD_BYTES / 4;

/// Offsets in a dispatcher block's own shared memory. A kernel that the block runs reads its
/// block's number, the block's size and the number of blocks from the three words at `PLACE`.
pub const PLACE: u32 = 0;
pub const SCRATCH: u32 = 16;
pub const PREFIX: u32 = 32;
pub const WINDOW: u32 = 48;
pub const WINDOW_WORDS: u32 = 2048;
/// The size of that memory, with room for a look past the window's end.
pub const SHARED_BYTES: u32 = WINDOW + 4 * WINDOW_WORDS + 16;

/// The tag of the ring's word number `index`, which counts on from lap to lap.
#[inline(always)]
pub fn lap(index: u64) -> u32 {
    ((index / RING_WORDS as u64) as u32).wrapping_add(1)
}

/// The first 8 bytes of a record.
#[derive(Clone, Copy)]
pub struct Meta(pub u64);

impl Meta {
    /// One thread runs it, with no barrier.
    pub const SOLO: u8 = 1;
    /// It is over too soon to report the commands before it first.
    pub const BRIEF: u8 = 2;
    /// It can panic.
    pub const REPORTS: u8 = 4;
    /// It writes memory that the host can read.
    pub const TO_HOST: u8 = 8;
    /// Not a launch: the dispatcher is to end.
    pub const LEAVE: u8 = 16;

    /// `bytes` is a multiple of 16.
    #[inline(always)]
    pub fn new(kernel: u16, flags: u8, bytes: usize, [blocks, threads]: [u16; 2]) -> Self {
        let low = u64::from(flags) | (bytes as u64 / 16) << 8 | u64::from(kernel) << 16;
        Self(low | u64::from(blocks) << 32 | u64::from(threads) << 48)
    }

    #[inline(always)]
    pub fn flags(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn has(self, flag: u8) -> bool {
        self.flags() & flag != 0
    }

    #[inline(always)]
    pub fn bytes(self) -> u32 {
        u32::from((self.0 >> 8) as u8) * 16
    }

    #[inline(always)]
    pub fn kernel(self) -> u32 {
        self.0 as u32 >> 16
    }

    #[inline(always)]
    pub fn blocks(self) -> u32 {
        u32::from((self.0 >> 32) as u16)
    }

    #[inline(always)]
    pub fn threads(self) -> u32 {
        (self.0 >> 48) as u32
    }
}

/// The dispatcher's parameter.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Setup {
    pub control: *mut Control,
    /// In host memory: as in `Header`; the latest `run` that has ended of its own accord; the ring.
    pub progress: *mut u64,
    pub left: *mut u64,
    pub ring: *mut u64,
    pub mailbox: *mut Mailbox,
    /// Where its first record starts, and the ticket before that record's.
    pub cursor: u64,
    pub ticket: u64,
    /// Counts the launches of the dispatcher on this stream.
    pub run: u64,
}

/// In GPU memory: how the fetching block gives a command to the others.
#[repr(C, align(128))]
pub struct Mailbox {
    /// The command's ticket and how many blocks take part, or the top bit and the `run` to end.
    pub order: [u64; 16],
    /// Counts the blocks that have finished their parts.
    pub finished: [u64; 16],
    pub record: [u32; MAX_RECORD_BYTES / 4],
}
