//! What the host and the dispatcher of a resident queue agree on.
//!
//! The host writes each command as a record into a ring of pinned memory: a [`Meta`], the launch's
//! extent, and its arguments. Each 8-byte word of the ring has 4 bytes of record and the number of
//! its lap, so one read across the bus both finds commands and fetches them.

use crate::{Control, IN_FLIGHT};

/// The threads of each of the dispatcher's blocks.
pub const THREADS: usize = 256;
/// The most blocks in the dispatcher's grid, including the leader, which fetches commands.
pub const MAX_BLOCKS: usize = 255;

pub const MAX_RECORD_BYTES: usize = 512;
/// The offset in a record of the launch's extent.
pub const EXTENT: usize = 8;
/// The offset in a record of the launch's arguments.
pub const ARGUMENTS: usize = 32;
/// The ring's length: twice what the commands in flight need if each has the longest record.
pub const RING_WORDS: usize = 2 * IN_FLIGHT * MAX_RECORD_BYTES / 4;

/// This and the next three constants are offsets in a dispatcher block's own shared memory. At
/// `PLACE` are three words that a called kernel reads: its block's index, the block's size, and the
/// number of blocks.
pub const PLACE: u32 = 0;
/// 16 bytes through which thread 0 passes values to the block's other threads.
pub const SCRATCH: u32 = 16;
/// The number of words at the window's start that the host has written.
pub const PREFIX: u32 = 32;
/// The window: a copy of the next records in the ring, without their tags.
pub const WINDOW: u32 = 48;
pub const WINDOW_WORDS: u32 = 2048;
/// The size of a block's own shared memory, with room for a read past the window's end.
pub const SHARED_BYTES: u32 = WINDOW + 4 * WINDOW_WORDS + 16;

/// The tag of the word at `index`, which keeps counting across laps of the ring. The first lap's
/// tag is 1, so zeroed memory holds no command.
#[inline(always)]
pub fn lap(index: u64) -> u32 {
    ((index / RING_WORDS as u64) as u32).wrapping_add(1)
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct RecordFlags: u8 {
        /// One thread runs the command, with no barrier.
        const SOLO = 1;
        /// The command is so short that the dispatcher does not report earlier commands before it runs.
        const BRIEF = 2;
        /// The kernel can panic.
        const REPORTS = 4;
        /// The command writes memory that the host can read.
        const TO_HOST = 8;
        /// The record is not a launch, but tells the dispatcher to exit.
        const LEAVE = 16;
    }
}

/// The first 8 bytes of a record. From the lowest bit: 8 bits of flags, 8 of the record's size in
/// units of 16 bytes, and 16 each of the kernel's number, the blocks, and the threads in a block.
#[derive(Clone, Copy)]
pub struct Meta(pub u64);

impl Meta {
    /// `bytes` is a multiple of 16.
    #[inline(always)]
    pub fn new(kernel: u16, flags: RecordFlags, bytes: usize, [blocks, threads]: [u16; 2]) -> Self {
        let low = u64::from(flags.bits()) | (bytes as u64 / 16) << 8 | u64::from(kernel) << 16;
        Self(low | u64::from(blocks) << 32 | u64::from(threads) << 48)
    }

    #[inline(always)]
    pub fn flags(self) -> RecordFlags {
        RecordFlags::from_bits_retain(self.0 as u8)
    }

    #[inline(always)]
    pub fn has(self, flag: RecordFlags) -> bool {
        self.flags().intersects(flag)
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
    /// In host memory: the stream's latest ticket known to be finished.
    pub progress: *mut u64,
    /// In host memory: the latest `run` that has ended. The dispatcher stores it as it exits.
    pub left: *mut u64,
    /// In host memory: the ring of [`RING_WORDS`] words.
    pub ring: *mut u64,
    pub mailbox: *mut Mailbox,
    /// The index in the ring of this run's first record.
    pub cursor: u64,
    /// The ticket before that of this run's first record.
    pub ticket: u64,
    /// The number of this run: how many times the stream has launched a dispatcher.
    pub run: u64,
}

/// In GPU memory: where the leader block passes a command to the helper blocks. Only the first word
/// of `order` and of `finished` is used; the rest pads each to a cache line.
#[repr(C, align(128))]
pub struct Mailbox {
    /// `ticket << 8 | helpers`, for a command that the first `helpers` helper blocks run. Or the
    /// top bit and a `run`, whose helpers are to exit.
    pub order: [u64; 16],
    /// Counts the blocks that have finished their parts.
    pub finished: [u64; 16],
    pub record: [u32; MAX_RECORD_BYTES / 4],
}
