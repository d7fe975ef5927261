//! Operations among neighbouring items, which a GPU does in registers and without a barrier.
//!
//! Each is written once, on top of the engine's `exchange`, so every device combines in one order.

use super::engine::Values;
use super::{Group, Private};
use bytemuck::Pod;
use crosslane_abi::WARP;

/// A group divided into runs of `W` consecutive items, called subgroups; a warp, if `W` is 32.
///
/// An item's *lane* is its index in its subgroup. The operations work on [`Private`] values.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn pair_sums(group: &mut Group<4>, x: &[u32], out: PerItem<u32>) {
///     let mut values = group.private(|item| x[item.global()]);
///     group.subgroups::<2>().reduce(&mut values, |a, b| a + b);
///     group.phase(out, |item, out| *out = values[item]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(4)?;
/// queue.launch(pair_sums(&queue.upload(&[1, 2, 30, 40])?, &mut out))?;
/// assert_eq!(queue.download(&out)?, [3, 3, 70, 70]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Subgroups<'a, 'g, const N: usize, const W: usize>(&'a mut Group<'g, N>);

impl<'g, const N: usize> Group<'g, N> {
    /// Divides the group into subgroups of `W` items. `W` is a power of two up to 32 that divides `N`.
    #[inline(always)]
    pub fn subgroups<const W: usize>(&mut self) -> Subgroups<'_, 'g, N, W> {
        const {
            assert!(W.is_power_of_two() && W <= WARP, "a subgroup has 1, 2, 4, 8, 16 or 32 items");
            assert!(N.is_multiple_of(W), "a group's size is a multiple of its subgroups' size");
        };
        Subgroups(self)
    }
}

impl<const N: usize, const W: usize> Subgroups<'_, '_, N, W> {
    /// Calls `update` with each item's lane, its value, and the value of the lane that `source` gives
    /// for the item. `source` takes the item's index in the group.
    #[inline(always)]
    fn step<T: Pod>(
        &mut self,
        values: &mut Values<T, N>,
        source: impl Fn(usize) -> usize,
        update: impl Fn(usize, T, T) -> T,
    ) {
        let others = self.0.exchange(values, |local| local / W * W + source(local) % W);
        *values =
            self.0.per_item(|local| update(local % W, *values.get(local), *others.get(local)));
    }

    /// Replaces each item's value with the combination of all the values in its subgroup.
    ///
    /// `combine` should be associative and commutative.
    #[inline(always)]
    pub fn reduce<T: Pod>(
        &mut self,
        values: &mut Private<T, N>,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        for round in 0..W.ilog2() {
            let distance = W >> (round + 1);
            let update =
                |lane, mine, other| if lane < distance { combine(mine, other) } else { mine };
            self.step(&mut values.0, |local| local ^ distance, update);
        }
        self.shuffle(values, |_| 0);
    }

    /// Replaces each item's value with the combination of its subgroup's values up to and including it.
    ///
    /// `combine` should be associative.
    #[inline(always)]
    pub fn inclusive_scan<T: Pod>(
        &mut self,
        values: &mut Private<T, N>,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        for round in 0..W.ilog2() {
            let distance = 1 << round;
            let update =
                |lane, mine, other| if lane >= distance { combine(other, mine) } else { mine };
            self.step(&mut values.0, |local| local.wrapping_sub(distance), update);
        }
    }

    /// Replaces each item's value with the combination of its subgroup's values before it, and the
    /// first lane's with `identity`.
    ///
    /// `combine` should be associative.
    #[inline(always)]
    pub fn exclusive_scan<T: Pod>(
        &mut self,
        values: &mut Private<T, N>,
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        self.inclusive_scan(values, combine);
        let update = |lane, _, other| if lane == 0 { identity } else { other };
        self.step(&mut values.0, |local| local.wrapping_sub(1), update);
    }

    /// Replaces the value of each `lane` with that of the lane `source(lane) % W`.
    #[inline(always)]
    pub fn shuffle<T: Pod>(
        &mut self,
        values: &mut Private<T, N>,
        source: impl Fn(usize) -> usize + Sync,
    ) {
        self.step(&mut values.0, |local| source(local % W), |_, _, other| other);
    }

    /// Replaces each item's value with that of the lane `sources[item] % W`.
    #[inline(always)]
    pub fn shuffle_from<T: Pod>(&mut self, values: &mut Private<T, N>, sources: &Private<u32, N>) {
        self.step(&mut values.0, |local| *sources.0.get(local) as usize, |_, _, other| other);
    }

    /// Gives each item a bit for each lane of its subgroup, which is set if `vote` is true of that
    /// lane's value.
    #[inline(always)]
    pub fn ballot<T>(
        &mut self,
        values: &Private<T, N>,
        vote: impl Fn(&T) -> bool + Sync,
    ) -> Private<u32, N> {
        let votes = self.0.per_item(|local| vote(values.0.get(local)));
        let ballots = self.0.warp_ballot(&votes);
        let own =
            |local: usize| ballots.get(local) >> (local % WARP / W * W) & u32::MAX >> (WARP - W);
        Private(self.0.per_item(own))
    }
}
