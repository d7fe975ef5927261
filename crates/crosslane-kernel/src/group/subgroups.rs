//! Operations among neighbouring items, which a GPU does in registers and without a barrier.
//!
//! Each is written once, on top of the engine's `exchange`, so every device combines in one order.

use super::engine::Values;
use super::{Group, Member, Private};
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
pub struct Subgroups<'a, 'g, const N: usize, const W: usize> {
    group: &'a mut Group<'g, N>,
    /// Whether the group's latest phase was a [`phase`](Self::phase) of these subgroups.
    has_phase: bool,
}

impl<'g, const N: usize> Group<'g, N> {
    /// Divides the group into subgroups of `W` items. `W` is a power of two up to 32 that divides `N`.
    #[inline(always)]
    pub fn subgroups<const W: usize>(&mut self) -> Subgroups<'_, 'g, N, W> {
        const {
            assert!(W.is_power_of_two() && W <= WARP, "a subgroup has 1, 2, 4, 8, 16 or 32 items");
            assert!(N.is_multiple_of(W), "a group's size is a multiple of its subgroups' size");
        };
        Subgroups { group: self, has_phase: false }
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
        let others = self.group.exchange(values, |local| local / W * W + source(local) % W);
        *values =
            self.group.per_item(|local| update(local % W, *values.get(local), *others.get(local)));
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
        let votes = self.group.per_item(|local| vote(values.0.get(local)));
        let ballots = self.group.warp_ballot(&votes);
        self.own_lanes(&ballots)
    }

    /// Gives each item a bit for each lane of its subgroup whose value has the same `key` as its own.
    #[inline(always)]
    pub fn matching<T>(
        &mut self,
        values: &Private<T, N>,
        key: impl Fn(&T) -> u8 + Sync,
    ) -> Private<u32, N> {
        let keys = self.group.per_item(|local| key(values.0.get(local)));
        let lanes = self.group.warp_match(&keys);
        self.own_lanes(&lanes)
    }

    /// Cuts each item's bits for its warp down to those for its subgroup.
    #[inline(always)]
    fn own_lanes(&mut self, lanes: &Values<u32, N>) -> Private<u32, N> {
        let own =
            |local: usize| lanes.get(local) >> (local % WARP / W * W) & u32::MAX >> (WARP - W);
        Private(self.group.per_item(own))
    }

    /// Runs a phase in which each item may write its own value of `values`.
    ///
    /// The first such phase of a `Subgroups` follows all earlier phases. Each further one is sure to follow
    /// only its own subgroup's part of the one before, which spares a GPU the group's barrier.
    #[inline(always)]
    pub fn phase<T>(&mut self, values: &mut Private<T, N>, body: impl Fn(Member<'_>, &mut T) + Sync)
    where
        T: 'static,
    {
        // These phases write nothing that another item can read but atomics, so they cannot race.
        let mut run = |member: Member<'_>| body(member, values.0.get_mut(member.local));
        match core::mem::replace(&mut self.has_phase, true) {
            _ if self.group.has_lost_access() => {}
            true => self.group.each_after_warp(&mut run),
            false => self.group.each(N, &mut run),
        }
    }
}
