//! Puts the times of GPU events on the host's clock.

use super::Gpu;
use super::context::cuda;
use super::driver::Handle;
use crate::base::{Priority, Result};
use std::time::{Duration, Instant};

/// How long one anchor is used. The driver gives intervals as `f32` milliseconds, so an old anchor
/// would cost precision.
const ANCHOR_LIFE: Duration = Duration::from_secs(1);

/// The *anchor*: a stream of the clock's own, an event on it, and the host's time when that event
/// was recorded.
#[derive(Default)]
pub struct Clock(Option<(Handle, Handle, Instant)>);

impl Clock {
    /// The host's times of two events. Both have been recorded, and `end` has finished or is about
    /// to.
    pub fn span(&mut self, gpu: &Gpu, start: Handle, end: Handle) -> Result<(Instant, Instant)> {
        let (anchor, time) = self.anchor(gpu)?;
        let context = &gpu.context;
        let (mut offset, mut length) = (0.0_f32, 0.0_f32);
        // SAFETY: the events are alive, and the results go to locals.
        unsafe {
            cuda!(context, cuEventSynchronize(end))?;
            cuda!(context, cuEventElapsedTime(&raw mut offset, anchor, start))?;
            cuda!(context, cuEventElapsedTime(&raw mut length, start, end))?;
        }
        let duration = |milliseconds: f32| {
            Duration::try_from_secs_f32(milliseconds.abs() / 1e3).unwrap_or_default()
        };
        let started = if offset < 0.0 {
            time.checked_sub(duration(offset))
        } else {
            time.checked_add(duration(offset))
        };
        let started = started.unwrap_or(time);
        Ok((started, started + duration(length)))
    }

    fn anchor(&mut self, gpu: &Gpu) -> Result<(Handle, Instant)> {
        let context = &gpu.context;
        let (stream, event) = match self.0 {
            Some((_, event, time)) if time.elapsed() < ANCHOR_LIFE => return Ok((event, time)),
            Some((stream, event, _)) => (stream, event),
            None => (gpu.holds.stream(context, Priority::High)?, context.event(true)?),
        };
        // The first round wakes the stream, so that the second is prompt.
        for _ in 0..2 {
            // SAFETY: the stream and the event are alive.
            unsafe {
                cuda!(context, cuEventRecord(event, stream))?;
                cuda!(context, cuEventSynchronize(event))?;
            }
        }
        let time = Instant::now();
        self.0 = Some((stream, event, time));
        Ok((event, time))
    }
}
