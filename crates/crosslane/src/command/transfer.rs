//! A copy that a host thread makes.

use crate::base::Result;
use crate::hal::{Backend, Copy, Direction};
use std::sync::Arc;

/// How much of a relayed copy is in host memory at a time.
const CHUNK: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Transfer {
    pub backend: &'static dyn Backend,
    /// The target's back end, if the source's cannot reach it and the copy goes through the host.
    pub relay: Option<&'static dyn Backend>,
    pub copy: Copy,
    pub direction: Direction,
    /// Keeps the source alive, if the source is a staging copy rather than a buffer or the caller's
    /// memory.
    pub _staged: Option<Arc<Vec<u8>>>,
}

impl Transfer {
    /// # Safety
    /// As for `Backend::transfer`.
    pub unsafe fn run(&self) -> Result<()> {
        let Some(target) = self.relay else {
            // SAFETY: this function has the same contract as `Backend::transfer`.
            return unsafe { self.backend.transfer(&self.copy, self.direction) };
        };
        let Copy { width, rows, .. } = self.copy;
        let (step, mut room) = ((CHUNK / width).max(1), vec![0_u8; self.copy.bytes().min(CHUNK)]);
        for row in (0..rows).step_by(step) {
            for column in (0..width).step_by(CHUNK) {
                let (first, width) = (self.copy.row(row), CHUNK.min(width - column));
                let (from, to) = (first.from.wrapping_add(column), first.to.wrapping_add(column));
                let piece = Copy { from, to, width, rows: step.min(rows - row), ..self.copy };
                let room = room.as_mut_ptr();
                // SAFETY: `piece` lies within the copy that the caller vouches for. It has at most
                // `CHUNK` bytes and no more than the whole copy, so it fits in `room`.
                unsafe {
                    self.backend.transfer(
                        &Copy { to: room, to_pitch: width, ..piece },
                        Direction::ToHost,
                    )?;
                    target.transfer(
                        &Copy { from: room, from_pitch: width, ..piece },
                        Direction::ToDevice,
                    )?;
                }
            }
        }
        Ok(())
    }
}
