//! How a CPU divides an algorithm of two passes among its threads.
//!
//! The first pass summarises each [`Portion`] of the input, and so can be fused with the kernels that write it. In
//! the second, one thread goes through a *share* of whole portions, from what the earlier portions' summaries tell it.

use crate::Counted;
use crate::value::live_from;
use crosslane::memory::Slice;
use crosslane::{Result, Scalar, prelude::*};

/// A launch with longer portions is not fused.
pub(crate) const MAX_PORTION: usize = 1 << 14;

/// A division of an input.
#[derive(Clone, Copy)]
pub(crate) struct Shares {
    pub portions: usize,
    /// The portions in a share.
    pub each: usize,
    /// The elements in a share.
    pub len: usize,
    /// The number of shares.
    pub count: usize,
}

impl Shares {
    /// A few shares for each core, none very small.
    pub fn of(queue: &Queue, len: usize) -> Self {
        let portions = len.div_ceil(MAX_PORTION).max(1);
        let (portion, each) =
            (len.div_ceil(portions).max(1), portions.div_ceil(4 * queue.device().info().units));
        Self { portions, each, len: each * portion, count: portions.div_ceil(each) }
    }

    /// Submits a first pass, and returns the `summary` of each of the `needed` first portions. That gets the portion,
    /// the index of its start, and `context`. If that overlaps the input, the launch is not fused.
    #[track_caller]
    pub fn summarise<T: Element, U: Element>(
        self,
        (queue, name): (&Queue, &str),
        (x, context): (Counted<'_, T>, Slice<'_, T>),
        needed: usize,
        summary: impl Fn(&[T], usize, &[T]) -> U + Scalar,
    ) -> Result<Buffer<U>> {
        let mut out = queue.scratch(if needed > 0 { self.portions } else { 0 })?;
        if needed > 0 {
            let launch =
                summarise_portions(summary, needed, x.slice, context, x.limit()?, &mut out);
            queue.submit(|cmd| cmd.name(name).launch(launch))?;
        }
        Ok(out)
    }
}

#[kernel]
fn summarise_portions<T: Element, U: Element, F: Fn(&[T], usize, &[T]) -> U + Scalar>(
    group: &mut Group<1>,
    summary: F,
    needed: usize,
    x: Portion<T>,
    context: &[T],
    limit: &[u8],
    out: PerGroup<U>,
) {
    if group.index() < needed {
        group.once(out, |_, out| {
            *out = summary(live_from(x.start(), &x, limit), x.start(), context)
        });
    }
}
