//! Puts copies and fills on an OpenCL command queue.
//!
//! Each function puts the event of its last command in `event`, unless that is null.

use super::Cl;
use super::driver::cl;
use super::memory::{FROM_HOST, READ_WRITE, locate};
use crate::base::Result;
use crate::hal::{Copy, Handle};
use std::ptr::null_mut;

/// # Safety
/// Both sides are valid and disjoint until the queue has made the copy, and one is in a buffer.
pub unsafe fn copy(cl: &Cl, queue: Handle, copy: &Copy, event: *mut Handle) -> Result<()> {
    let (driver, &Copy { from, to, width, rows, from_pitch, to_pitch }) = (cl.driver, copy);
    let (is_flat, bytes) = (rows == 1 || (from_pitch, to_pitch) == (width, width), copy.bytes());
    let (region, zero) = (&[width, rows, 1], &[0; 3]);
    // SAFETY: passed on from the caller.
    unsafe {
        let issued = match (locate(from), locate(to)) {
            (None, None) => unreachable!("the host copies its own memory"),
            (None, Some((to, at))) if is_flat => {
                cl!(driver, enqueue clEnqueueWriteBuffer(queue, to, 0, at, bytes, from) => event)
            }
            (Some((from, at)), None) if is_flat => {
                cl!(driver, enqueue clEnqueueReadBuffer(queue, from, 0, at, bytes, to) => event)
            }
            (Some((from, a)), Some((to, b))) if is_flat => {
                cl!(driver, enqueue clEnqueueCopyBuffer(queue, from, to, a, b, bytes) => event)
            }
            (None, Some((to, at))) => cl!(driver, enqueue clEnqueueWriteBufferRect(
                queue, to, 0, &origin(at, to_pitch), zero, region, to_pitch, 0, from_pitch, 0, from
            ) => event),
            (Some((from, at)), None) => cl!(driver, enqueue clEnqueueReadBufferRect(
                queue, from, 0, &origin(at, from_pitch), zero, region, from_pitch, 0, to_pitch, 0, to
            ) => event),
            (Some((from, a)), Some((to, b))) => cl!(driver, enqueue clEnqueueCopyBufferRect(
                queue, from, to, &origin(a, from_pitch), &origin(b, to_pitch), region, from_pitch, 0,
                to_pitch, 0
            ) => event),
        };
        if is_flat || issued.is_ok() {
            return issued;
        }
        // The driver has refused the rectangle, so the rows are copied one by one. Within one
        // buffer the pitches may not differ, and some drivers want room for a whole pitch in the
        // last row.
        let event = |row| if row + 1 == rows { event } else { null_mut() };
        (0..rows).try_for_each(|row| self::copy(cl, queue, &copy.row(row), event(row)))
    }
}

fn origin(offset: usize, pitch: usize) -> [usize; 3] {
    [offset % pitch, offset / pitch, 0]
}

/// # Safety
/// `to` is in a buffer, and holds `bytes`, a multiple of the pattern's length, until the queue has
/// filled it.
pub unsafe fn fill(
    cl: &Cl,
    queue: Handle,
    (to, bytes): (*mut u8, usize),
    pattern: &[u8],
    event: *mut Handle,
) -> Result<()> {
    /// If the driver cannot repeat a pattern, about this many bytes of repeats are uploaded. Copies
    /// then double the filled part until it covers the range.
    const SEED: usize = 1 << 16;
    let (driver, (to, at)) = (cl.driver, locate(to).unwrap_or((Handle::NULL, 0)));
    // The driver's patterns are powers of two, up to 128 bytes, that divide the offset.
    let mut units = (0..=7).filter_map(|power| pattern.get(..1 << power));
    let unit =
        units.find(|unit| at % unit.len() == 0 && pattern.chunks(unit.len()).all(|it| it == *unit));
    // SAFETY: everything below stays within the caller's range. The driver has taken its copy of
    // a pattern or a seed by the time that it returns.
    unsafe {
        if let Some(unit) = unit {
            let (start, len) = (unit.as_ptr(), unit.len());
            return cl!(driver, enqueue clEnqueueFillBuffer(queue, to, start, len, at, bytes) => event);
        }
        let seed = pattern.repeat(bytes.min(SEED).div_ceil(pattern.len()));
        let source = cl.buffer(READ_WRITE | FROM_HOST, seed.len(), seed.as_ptr())?;
        let (mut from, mut len, mut done) = ((source.1, 0), seed.len(), 0);
        while done < bytes {
            let event = if done + len == bytes { event } else { null_mut() };
            cl!(driver, enqueue clEnqueueCopyBuffer(queue, from.0, to, from.1, at + done, len) => event)?;
            done += len;
            (from, len) = ((to, at), done.min(bytes - done));
        }
    }
    Ok(())
}
