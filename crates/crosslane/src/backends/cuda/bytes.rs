//! Puts copies, fills, memory hints and native commands on a CUDA stream.

use super::context::{Context, cuda};
use super::driver::{Copy2d, Handle, Side};
use crate::base::{Advice, Place, Result};
use crate::hal::{Copy, Work};

/// Puts `work` on the stream, unless it is a marker, a launch or a graph.
///
/// # Safety
/// As for `Stream::submit`.
pub unsafe fn issue(context: &Context, stream: Handle, work: &Work<'_>) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        match *work {
            Work::Copy(it) => copy(context, stream, it),
            Work::Fill { to, bytes, pattern } => fill(context, stream, to, bytes, pattern),
            Work::Prefetch { address, bytes, to } => prefetch(context, stream, address, bytes, to),
            Work::Advise { address, bytes, advice } => advise(context, address, bytes, advice),
            Work::Native(function, spans) => context.native(function, stream, spans),
            Work::Marker
            | Work::Launch(..)
            | Work::Foreign(..)
            | Work::Graph(_)
            | Work::Fused(..) => Ok(()),
        }
    }
}

/// # Safety
/// Both sides are valid and disjoint until the stream has made the copy.
pub unsafe fn copy(context: &Context, stream: Handle, copy: &Copy) -> Result<()> {
    let &Copy { from, to, width, rows, from_pitch, to_pitch } = copy;
    // SAFETY: passed on from the caller.
    unsafe {
        if rows == 1 || (from_pitch, to_pitch) == (width, width) {
            return cuda!(context, cuMemcpyAsync(to, from, copy.bytes(), stream));
        }
        // The driver limits the pitch, and may refuse any pitch that it did not choose itself. The
        // rows are then copied one by one.
        let (from, to) = (Side::unified(from, from_pitch), Side::unified(to, to_pitch));
        let fits = from_pitch.max(to_pitch) <= i32::MAX as usize;
        if fits
            && cuda!(context, cuMemcpy2DAsync_v2(&Copy2d { from, to, width, rows }, stream)).is_ok()
        {
            return Ok(());
        }
        (0..rows).try_for_each(|row| self::copy(context, stream, &copy.row(row)))
    }
}

/// # Safety
/// `to` holds `bytes`, a multiple of the pattern's length, until the stream has filled it.
unsafe fn fill(
    context: &Context,
    stream: Handle,
    to: *mut u8,
    bytes: usize,
    pattern: &[u8],
) -> Result<()> {
    /// Strided memsets are slow, so only this many repeats of the pattern are set. Copies then
    /// double the filled part until it covers the range.
    const SEED: usize = 1 << 14;
    let (size, (words, rest)) = (pattern.len(), pattern.as_chunks());
    let by_word = rest.is_empty() && to.addr().is_multiple_of(4);
    let rows = (bytes / size).min(SEED);
    // SAFETY: everything below stays within the caller's range.
    unsafe {
        if pattern.iter().all(|byte| *byte == pattern[0]) {
            return cuda!(context, cuMemsetD8Async(to, pattern[0], bytes, stream));
        } else if by_word && words.iter().all(|word| *word == words[0]) {
            return cuda!(
                context,
                cuMemsetD32Async(to, u32::from_ne_bytes(words[0]), bytes / 4, stream)
            );
        } else if by_word {
            for (column, word) in words.iter().enumerate() {
                let (start, word) = (to.wrapping_add(4 * column), u32::from_ne_bytes(*word));
                cuda!(context, cuMemsetD2D32Async(start, size, word, 1, rows, stream))?;
            }
        } else {
            for (column, &byte) in pattern.iter().enumerate() {
                cuda!(
                    context,
                    cuMemsetD2D8Async(to.wrapping_add(column), size, byte, 1, rows, stream)
                )?;
            }
        }
        let mut done = rows * size;
        while done < bytes {
            let next = done.min(bytes - done);
            cuda!(context, cuMemcpyAsync(to.wrapping_add(done), to, next, stream))?;
            done += next;
        }
    }
    Ok(())
}

fn location(context: &Context, place: Place) -> i32 {
    match place {
        Place::Host => -1,
        Place::Device => context.device,
    }
}

/// # Safety
/// The range is managed memory.
unsafe fn prefetch(
    context: &Context,
    stream: Handle,
    address: *mut u8,
    bytes: usize,
    to: Place,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe { cuda!(context, cuMemPrefetchAsync(address, bytes, location(context, to), stream)) }
}

/// # Safety
/// The range is managed memory.
unsafe fn advise(context: &Context, address: *mut u8, bytes: usize, advice: Advice) -> Result<()> {
    const SET_READ_MOSTLY: u32 = 1;
    const UNSET_READ_MOSTLY: u32 = 2;
    const SET_PREFERRED: u32 = 3;
    const UNSET_PREFERRED: u32 = 4;
    // SAFETY: passed on from the caller.
    let give = |code, place| unsafe {
        cuda!(context, cuMemAdvise(address, bytes, code, location(context, place)))
    };
    match advice {
        Advice::ReadMostly => give(SET_READ_MOSTLY, Place::Device),
        Advice::Prefer(place) => give(SET_PREFERRED, place),
        Advice::Normal => {
            give(UNSET_READ_MOSTLY, Place::Device).and(give(UNSET_PREFERRED, Place::Device))
        }
    }
}
