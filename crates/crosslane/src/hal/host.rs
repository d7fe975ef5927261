//! Copies and fills in host memory, on several threads when they are large.

use super::Copy;
use crate::base::Team;
use std::ops::Range;

/// The size from which a copy or a fill is worth spreading over several threads.
pub const PARALLEL_BYTES: usize = 1 << 19;

/// Covers `0..len` with calls of `body`: on the threads of `team`, or else on this thread.
fn spread(team: Option<&mut Team>, len: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    match team {
        Some(team) => team.run(0..len, usize::MAX, body),
        None => body(0..len),
    }
}

/// # Safety
/// The source and the target are valid host memory, do not overlap, and are not in use.
pub unsafe fn copy(copy: &Copy, team: Option<&mut Team>) {
    let part = |copy: &Copy, part: Range<usize>| {
        // SAFETY: the part lies within the memory that the caller vouches for, and no two threads
        // get overlapping parts.
        unsafe {
            copy.to.add(part.start).copy_from_nonoverlapping(copy.from.add(part.start), part.len())
        }
    };
    match copy.rows {
        1 => spread(team, copy.width, &|bytes| part(copy, bytes)),
        _ => spread(team, copy.rows, &|rows| {
            rows.for_each(|row| part(&copy.row(row), 0..copy.width))
        }),
    }
}

/// # Safety
/// `to` is valid for `bytes`, which is a multiple of the pattern's length, and is not in use.
pub unsafe fn fill(to: *mut u8, bytes: usize, pattern: &[u8], team: Option<&mut Team>) {
    let target = Copy::contiguous(pattern.as_ptr(), to, bytes);
    let is_uniform = pattern.iter().all(|byte| *byte == pattern[0]);
    spread(team, bytes / pattern.len(), &|repeats| {
        let (whole, len) = (&target, repeats.len() * pattern.len());
        // SAFETY: the part lies within the memory that the caller vouches for, and no two threads
        // get overlapping parts. Each copy in the loop reads at most the `done` bytes that are
        // already filled, and writes after them.
        unsafe {
            let start = whole.to.add(repeats.start * pattern.len());
            if is_uniform {
                return start.write_bytes(pattern[0], len);
            }
            start.copy_from_nonoverlapping(pattern.as_ptr(), pattern.len());
            let (mut done, mut step) = (pattern.len(), pattern.len());
            while done < len {
                let next = step.min(len - done);
                start.add(done).copy_from_nonoverlapping(start, next);
                done += next;
                // The source stays small enough for the first-level cache.
                step = if done <= 1 << 14 { done } else { step };
            }
        }
    });
}
