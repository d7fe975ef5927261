//! Copies between the GPU and ordinary host memory.
//!
//! The driver stages such a copy through pinned memory on one thread, which is slower than the
//! bus. Here several threads fill or empty one pinned chunk while the GPU moves the others.

use super::context::cuda;
use super::driver::Handle;
use super::{Gpu, bytes};
use crate::base::{ErrorKind, Priority, Result, Team};
use crate::hal::{Copy, Direction, host};

const CHUNK: usize = 4 << 20;
const CHUNKS: usize = 4;
/// Up to this many bytes, the driver's own staging is as fast.
const SMALL: usize = 1 << 20;

/// The stream, threads and pinned bounce buffers that one transfer at a time uses.
pub struct Bounce {
    stream: Handle,
    team: Team,
    /// The pinned chunks, each with the event that follows the GPU's last use of it. They are
    /// allocated on first need.
    chunks: Vec<(*mut u8, Handle)>,
}

// SAFETY: only the `Bounce` has pointers to its chunks.
unsafe impl Send for Bounce {}

/// # Safety
/// As for `Backend::transfer`.
pub unsafe fn run(gpu: &Gpu, copy: &Copy, direction: Direction) -> Result<()> {
    let (context, mut bounce) = (&gpu.context, Bounce::take(gpu)?);
    // SAFETY: passed on from the caller; the stream is drained before return, even after a failure.
    let (started, drained) = unsafe {
        let started = if copy.rows > 1 || copy.width <= SMALL || direction == Direction::Unknown {
            bytes::copy(context, bounce.stream, copy)
        } else {
            bounce.pipeline(gpu, copy, direction)
        };
        (started, cuda!(context, cuStreamSynchronize(bounce.stream)))
    };
    gpu.spare_bounces.lock().push(bounce);
    started.and(drained)
}

impl Bounce {
    /// Takes a spare `Bounce`, or creates one. If the reserve of streams is empty, this waits for
    /// another transfer's `Bounce` instead of failing, since the copy may be the one that stops a
    /// kernel. One exists, because creating that kernel's primitives took one.
    fn take(gpu: &Gpu) -> Result<Self> {
        loop {
            if let Some(bounce) = gpu.spare_bounces.lock().pop() {
                return Ok(bounce);
            }
            match gpu.holds.stream(&gpu.context, Priority::Normal) {
                Err(error) if error.kind() == ErrorKind::Limit => std::thread::yield_now(),
                stream => {
                    let team = Team::new(gpu.workers, Priority::High);
                    return Ok(Self { stream: stream?, team, chunks: Vec::new() });
                }
            }
        }
    }

    /// # Safety
    /// As for `Backend::transfer`, until the stream is drained.
    unsafe fn pipeline(&mut self, gpu: &Gpu, copy: &Copy, direction: Direction) -> Result<()> {
        let (context, stream) = (&gpu.context, self.stream);
        while self.chunks.len() < CHUNKS {
            self.chunks.push((context.pinned(CHUNK)?, context.event(false)?));
        }
        // The copy of piece `n` into its chunk, the copy out of that chunk, and the chunk's event.
        let piece = |n: usize| {
            let (start, (chunk, event)) = (n * CHUNK, self.chunks[n % CHUNKS]);
            let bytes = CHUNK.min(copy.width - start);
            let inward = Copy::contiguous(copy.from.wrapping_add(start), chunk, bytes);
            (inward, Copy::contiguous(chunk, copy.to.wrapping_add(start), bytes), event)
        };
        let pieces = copy.width.div_ceil(CHUNK);
        // SAFETY: each leg lies within the caller's memory and a chunk, and the host touches a
        // chunk only after waiting for the event that follows the GPU's use of it.
        unsafe {
            let on_gpu = |leg: &Copy, event| {
                bytes::copy(context, stream, leg)
                    .and_then(|()| cuda!(context, cuEventRecord(event, stream)))
            };
            let mut requested = 0;
            for n in 0..pieces {
                while direction == Direction::ToHost && requested < pieces.min(n + CHUNKS) {
                    let (inward, _, event) = piece(requested);
                    on_gpu(&inward, event)?;
                    requested += 1;
                }
                let (inward, outward, event) = piece(n);
                cuda!(context, cuEventSynchronize(event))?;
                if direction == Direction::ToHost {
                    host::copy(&outward, Some(&mut self.team));
                } else {
                    host::copy(&inward, Some(&mut self.team));
                    on_gpu(&outward, event)?;
                }
            }
        }
        Ok(())
    }
}
