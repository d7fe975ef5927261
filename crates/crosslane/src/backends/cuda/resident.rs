//! The host's half of a resident queue: it writes launches into a ring, and starts the dispatcher
//! whenever commands are waiting and none runs.
//!
//! The dispatcher exits without asking the host. A command that it just missed is noticed by the
//! next poll, which starts another dispatcher from the first unfinished record, so no command is
//! lost or run twice.

use super::Gpu;
use super::context::cuda;
use super::driver::{COOPERATIVE, Handle};
use super::launch::{LaunchShape, parameter};
use super::module::{Callable, Dispatcher};
use super::reports::Reports;
use crate::base::counts::DISPATCHER_STARTS;
use crate::base::{Result, will_write};
use crate::hal::{Launch, Work};
use crosslane_abi::IN_FLIGHT;
use crosslane_abi::resident::{
    ARGUMENTS, MAX_BLOCKS, MAX_RECORD_BYTES, Mailbox, Meta, RING_WORDS, RecordFlags, Setup,
    THREADS, lap,
};
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The most dispatchers that are started on one GPU. Each takes one block, and at most a quarter of
/// the registers, of every multiprocessor. A dispatcher that has left commands in its ring is
/// restarted even above this limit.
const MAX_DISPATCHERS: usize = 2;

/// The blocks of a dispatcher that has the whole GPU.
///
/// A dispatcher takes only launches with fewer blocks than its own. Its helpers would run further blocks one
/// after another, which gains little over the driver.
fn full_grid(gpu: &Gpu) -> u32 {
    gpu.units.clamp(2, MAX_BLOCKS) as u32
}

/// The dispatchers that may be running on a GPU: for each, its `Resident::left` word and its run.
#[derive(Default)]
pub struct Running(Mutex<Vec<(&'static AtomicU64, u64)>>);

/// A launch that suits the dispatcher.
pub struct Record<'a> {
    pub dispatcher: &'static Dispatcher,
    pub meta: Meta,
    extent: [usize; 3],
    args: &'a [MaybeUninit<u8>],
}

impl<'a> Record<'a> {
    #[inline]
    pub fn of(gpu: &Gpu, work: &Work<'a>) -> Option<Self> {
        let Work::Launch(launch @ Launch { waits: false, .. }, args) = *work else { return None };
        let function = gpu.function(launch.kernel).ok()?;
        let &Callable { dispatcher, number, flags } = function.resident.get()?;
        let LaunchShape { blocks: [blocks, ..], threads: [threads, ..], .. } =
            LaunchShape::linear(function, launch);
        let bytes = ARGUMENTS + args.len().next_multiple_of(16);
        let flags =
            flags | if launch.writes_host { RecordFlags::TO_HOST } else { RecordFlags::empty() };
        let meta = Meta::new(number, flags, bytes, [blocks as u16, threads as u16]);
        // A wide entry point has fewer blocks than the narrow one that the dispatcher calls.
        let items: usize = launch.extent.iter().product();
        let is_small = blocks < full_grid(gpu) && items <= blocks as usize * THREADS;
        // A solo kernel with groups of one item is run once, whatever its grid.
        let is_whole = blocks == 1 || !meta.has(RecordFlags::SOLO);
        (is_small && is_whole && bytes <= MAX_RECORD_BYTES).then_some(Self {
            dispatcher,
            meta,
            extent: launch.extent,
            args,
        })
    }
}

/// A stream's ring of commands, and the state of the dispatcher that reads it.
pub struct Resident {
    ring: *mut [u32; 2],
    /// In pinned memory. A dispatcher stores the number of its run here as it exits.
    left: &'static AtomicU64,
    mailbox: *mut Mailbox,
    /// The position of the next word to write, counted over all laps of the ring.
    cursor: u64,
    /// By ticket, the position at which each command's record starts.
    starts: Box<[u64; IN_FLIGHT]>,
    /// The number of the latest dispatcher launch.
    run: u64,
    /// All work up to this ticket has finished once the latest run has ended.
    first: u64,
    /// The dispatcher that was started last, until it is told to exit.
    dispatcher: Option<&'static Dispatcher>,
    /// The latest dispatcher's blocks.
    grid: u32,
    /// The most blocks that a command has had since the latest `start`.
    widest: u32,
}

// SAFETY: the memory lives as long as the process, and belongs to one stream.
unsafe impl Send for Resident {}

impl Resident {
    pub fn new(gpu: &Gpu, stream: Handle) -> Result<Self> {
        let (context, bytes, mut mailbox) =
            (&gpu.context, 8 * RING_WORDS + 128, std::ptr::null_mut());
        let ring = context.pinned(bytes)?;
        // SAFETY: the memory is fresh, has those sizes, and is never freed. `left` lies after the
        // ring.
        let left = unsafe {
            ring.write_bytes(0, bytes);
            cuda!(context, cuMemAlloc_v2(&raw mut mailbox, size_of::<Mailbox>()))?;
            cuda!(context, cuMemsetD8Async(mailbox, 0, size_of::<Mailbox>(), stream))?;
            AtomicU64::from_ptr(ring.add(8 * RING_WORDS).cast())
        };
        let starts = Box::new([0; IN_FLIGHT]);
        Ok(Self {
            ring: ring.cast(),
            left,
            mailbox: mailbox.cast(),
            cursor: 0,
            starts,
            run: 0,
            first: 0,
            dispatcher: None,
            grid: 0,
            widest: 0,
        })
    }

    /// Whether the latest dispatcher has exited. Acquire pairs with its system-scope Release as it
    /// exits, so its progress is then final.
    #[inline]
    pub fn has_left(&self) -> bool {
        self.left.load(Acquire) == self.run
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    #[inline]
    pub fn takes(&self, record: &Record<'_>) -> bool {
        self.dispatcher.is_some_and(|it| std::ptr::eq(it, record.dispatcher))
            && record.meta.blocks() < self.grid
    }

    /// Appends `words` words to the ring. Each has four bytes of data and a tag for the lap.
    #[inline]
    fn put(&mut self, bytes: &[MaybeUninit<u8>], words: usize) {
        let (whole, rest) = bytes.as_chunks::<4>();
        let mut last = [MaybeUninit::new(0); 4];
        last[..rest.len()].copy_from_slice(rest);
        for index in 0..words {
            let at = self.cursor + index as u64;
            // SAFETY: the word is within the ring. The dispatcher is done with the previous lap,
            // since the ring has room for all commands in flight, and it ignores a word until the
            // tag is this lap's. The Release of the tag pairs with the dispatcher's system-scope
            // Acquire.
            unsafe {
                let word = self.ring.add(at as usize % RING_WORDS).cast::<u32>();
                let data = whole.get(index).unwrap_or(&last).as_ptr().cast::<MaybeUninit<u32>>();
                word.cast::<MaybeUninit<u32>>().write_volatile(data.read_unaligned());
                AtomicU32::from_ptr(word.add(1)).store(lap(at), Release);
            }
        }
        self.cursor += words as u64;
    }

    #[inline]
    fn put_head(&mut self, meta: Meta, [x, y, z]: [usize; 3]) {
        let head = [meta.0, x as u64, y as u64, z as u64];
        // SAFETY: any bytes are a `MaybeUninit`.
        self.put(unsafe { head.align_to() }.1, ARGUMENTS / 4);
    }

    #[inline]
    pub fn push(&mut self, ticket: u64, record: &Record<'_>) {
        self.starts[ticket as usize % IN_FLIGHT] = self.cursor;
        self.widest = self.widest.max(record.meta.blocks());
        // The GPU's reads have taken the cache lines ahead from this core, so prefetch them for
        // writing.
        let slot = self.ring.wrapping_add(self.cursor as usize % RING_WORDS);
        [768, 832].into_iter().for_each(|ahead| will_write(slot, ahead));
        self.put_head(record.meta, record.extent);
        self.put(record.args, (record.meta.bytes() as usize - ARGUMENTS) / 4);
    }

    /// Tells the dispatcher to exit once all its commands have finished. Later work queues behind
    /// it.
    pub fn dismiss(&mut self) {
        if self.dispatcher.take().is_some() && !self.has_left() {
            self.put_head(Meta::new(0, RecordFlags::LEAVE, ARGUMENTS, [0; 2]), [0; 3]);
        }
    }

    /// Notes that the dispatcher is gone without having said so, after the panic of `failed`.
    pub fn note_exit_by_panic(&mut self, failed: u64) {
        self.first = failed;
        // Relaxed: the store publishes no data, and only frees the dispatcher's place in `Running`.
        self.left.store(self.run, Relaxed);
    }

    /// Starts a dispatcher for the next record. Returns false if the GPU already has
    /// [`MAX_DISPATCHERS`], or has a kernel that may never make room. All earlier commands have
    /// finished or are ordinary launches.
    pub fn start(
        &mut self,
        gpu: &Gpu,
        stream: (Handle, &Reports),
        ticket: u64,
        record: &Record<'_>,
    ) -> Result<bool> {
        let mut running = gpu.dispatchers.0.lock();
        // Relaxed: a stale value only sends one more launch the ordinary way.
        running.retain(|(left, run)| left.load(Relaxed) < *run && !std::ptr::eq(*left, self.left));
        if running.len() >= MAX_DISPATCHERS || gpu.holds.any() {
            return Ok(false);
        }
        drop(running);
        (self.grid, self.widest) = (full_grid(gpu), 1);
        self.launch(gpu, stream, (record.dispatcher, self.cursor), ticket).map(|()| true)
    }

    /// Restarts the dispatcher for the commands after `finished`, which are in the ring.
    pub fn resume(&mut self, gpu: &Gpu, stream: (Handle, &Reports), finished: u64) -> Result<()> {
        let dispatcher = self.dispatcher.expect("one with commands left is not dismissed");
        let cursor = self.starts[(finished + 1) as usize % IN_FLIGHT];
        // Beside a kernel that may never end, the dispatcher takes as little room as it can.
        self.grid = if gpu.holds.any() { self.widest + 1 } else { full_grid(gpu) };
        self.launch(gpu, stream, (dispatcher, cursor), finished)
    }

    fn launch(
        &mut self,
        gpu: &Gpu,
        (stream, reports): (Handle, &Reports),
        (dispatcher, cursor): (&'static Dispatcher, u64),
        ticket: u64,
    ) -> Result<()> {
        let setup = Setup {
            control: reports.control,
            progress: reports.progress_word(),
            left: self.left.as_ptr(),
            ring: self.ring.cast(),
            mailbox: self.mailbox,
            cursor,
            ticket,
            run: self.run + 1,
        };
        let (function, shared_bytes) = (dispatcher.function, dispatcher.shared_bytes);
        let shape = LaunchShape {
            function,
            blocks: [self.grid, 1, 1],
            threads: [THREADS as u32, 1, 1],
            shared_bytes,
        };
        // SAFETY: these are the dispatcher's parameter and grid, and only valid launches go in the
        // ring.
        unsafe {
            shape.start((&gpu.context, stream), Some(&COOPERATIVE), &mut [parameter(&setup)])
        }?;
        DISPATCHER_STARTS.add_one();
        (self.run, self.first, self.dispatcher) = (setup.run, ticket, Some(dispatcher));
        let mut running = gpu.dispatchers.0.lock();
        running.retain(|(left, _)| !std::ptr::eq(*left, self.left));
        running.push((self.left, self.run));
        Ok(())
    }
}
