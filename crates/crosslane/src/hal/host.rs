//! Copies and fills in host memory, on several threads when they are large.

use super::Copy;
use crate::base::Team;
use std::ops::Range;

pub const PARALLEL_BYTES: usize = 1 << 19;

fn spread(team: Option<&mut Team>, len: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    match team {
        Some(team) => team.run(0..len, usize::MAX, body),
        None => body(0..len),
    }
}

/// # Safety
/// Both sides are valid host memory, do not overlap, and are not in use.
pub unsafe fn copy(copy: &Copy, team: Option<&mut Team>) {
    let part = |copy: &Copy, part: Range<usize>| {
        // SAFETY: within the caller's memory, and the parts are disjoint.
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
/// `to` holds `bytes`, a multiple of the pattern's length, and is not in use.
pub unsafe fn fill(to: *mut u8, bytes: usize, pattern: &[u8], team: Option<&mut Team>) {
    let target = Copy::contiguous(pattern.as_ptr(), to, bytes);
    let is_uniform = pattern.iter().all(|byte| *byte == pattern[0]);
    spread(team, bytes / pattern.len(), &|repeats| {
        let (whole, len) = (&target, repeats.len() * pattern.len());
        // SAFETY: within the caller's memory, and the parts are disjoint. Each copy takes bytes
        // that are already written to the place after them.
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
