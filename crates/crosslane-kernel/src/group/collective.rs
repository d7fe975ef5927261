//! Operations in which all items of a group combine their values.
//!
//! A CPU and a GPU combine in the same order, so floating-point results match bit for bit: within
//! each run of 32 items first, then from run to run.

use super::{Group, Member, Private};
use bytemuck::Pod;

impl<const N: usize> Group<'_, N> {
    /// Runs a phase in which each item gives a value, and combines them all.
    ///
    /// `combine` should be associative and commutative.
    #[inline(always)]
    #[track_caller]
    pub fn reduce<T: Pod>(
        &mut self,
        value: impl Fn(Member<'_>) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        // Pass the closure by reference, here and in `broadcast`. It may own group memory, which
        // every thread has to free, and only after the phase.
        // `core`'s call through a reference might not be inlined, and would then lack a CPU's vectors.
        #[allow(clippy::redundant_closure)]
        let values = self.gather(
            #[inline(always)]
            |member| value(member),
        );
        self.fold(values, &combine)
    }

    /// Replaces each item's value with the combination of all values up to and including it.
    /// Returns the combination of them all.
    ///
    /// `combine` should be associative.
    #[inline(always)]
    #[track_caller]
    pub fn inclusive_scan<T: Pod>(
        &mut self,
        values: &mut Private<T, N>,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.scan(&mut values.0, None, &combine)
    }

    /// Replaces each item's value with the combination of all values before it, and the first
    /// item's with `identity`. Returns the combination of them all.
    ///
    /// `combine` should be associative.
    #[inline(always)]
    #[track_caller]
    pub fn exclusive_scan<T: Pod>(
        &mut self,
        values: &mut Private<T, N>,
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.scan(&mut values.0, Some(identity), &combine)
    }

    /// Runs a phase for the item `from` alone, and gives its value to the whole group.
    ///
    /// # Panics
    /// If the group has no such item.
    #[inline(always)]
    #[track_caller]
    pub fn broadcast<T: Pod>(&mut self, from: usize, value: impl Fn(Member<'_>) -> T + Sync) -> T {
        assert!(from < N, "cannot broadcast from an item past the end of the group");
        self.broadcast_from(from, &value)
    }
}
