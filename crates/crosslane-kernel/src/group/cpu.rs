//! Groups on a CPU: a phase is a loop, and group memory is on the stack.

use super::local::Lease;
use super::{Arena, Group, Member};
use crate::cpu::{Blame, Chunk, Isa};
use crate::report;
use core::mem::MaybeUninit;
use crosslane_abi::WARP;

/// The part of a `Group` that is particular to a CPU.
pub(super) struct Engine<'g> {
    blame: &'g Blame,
    isa: Isa,
    /// The length of the kernel's shortest input slice, or zero if it has none.
    shortest_input: usize,
    has_lost_access: bool,
}

/// The memory of a `Local`.
pub(super) struct Storage<T, const LEN: usize>([T; LEN]);

impl<T, const LEN: usize> Storage<T, LEN> {
    /// # Safety
    /// Zeros are a valid `T`.
    #[inline(always)]
    pub unsafe fn blank(_: &Lease<'_>) -> Self {
        // SAFETY: passed on from the caller.
        Self(unsafe { core::mem::zeroed() })
    }

    #[inline(always)]
    pub fn get(&self) -> *const [T; LEN] {
        &self.0
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> *mut [T; LEN] {
        &mut self.0
    }
}

/// The memory of a `GroupMemory`, on the heap.
pub struct Reserve<T>(Vec<T>);

impl<T> Default for Reserve<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Reserve<T> {
    #[inline(always)]
    pub(super) fn start(&mut self, len: usize) -> *mut T {
        self.0.reserve_exact(len);
        self.0.as_mut_ptr()
    }
}

/// One value for each item.
pub(super) struct Values<T, const N: usize>([T; N]);

impl<T, const N: usize> Values<T, N> {
    #[inline(always)]
    pub fn get(&self, local: usize) -> &T {
        &self.0[local]
    }

    #[inline(always)]
    pub fn get_mut(&mut self, local: usize) -> &mut T {
        &mut self.0[local]
    }
}

impl<'g, const N: usize> Group<'g, N> {
    /// # Safety
    /// This is the only `Group` that the kernel's body can reach. A second one would let the body
    /// write through phases after the first had lost access; see `wait_for_access`. The processor
    /// has the chunk's instruction set.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(
        arena: &'g Arena,
        (chunk, shortest_input): (&'g Chunk, usize),
        index: usize,
    ) -> Self {
        Self {
            index,
            count: chunk.extent[0],
            arena,
            engine: Engine {
                blame: &chunk.blame,
                isa: chunk.isa,
                shortest_input,
                has_lost_access: false,
            },
        }
    }

    #[inline(always)]
    pub(crate) fn isa(&self) -> Isa {
        self.engine.isa
    }

    /// Runs a phase for the first `count` items.
    #[inline(always)]
    pub(crate) fn each(&mut self, count: usize, mut body: impl FnMut(Member<'_>)) {
        for local in 0..count {
            let member = self.member(local);
            self.engine.blame.run(
                member.global,
                #[inline(always)]
                || body(member),
            );
        }
    }

    /// Runs a phase of all items that has to follow only their own warps' part of the phase before.
    #[inline(always)]
    pub(super) fn each_after_warp(&mut self, body: impl FnMut(Member<'_>)) {
        self.each(N, body);
    }

    /// Runs a phase over the indices below `count`, and gives each to the item `index % N`.
    #[inline(always)]
    pub(super) fn deal(&mut self, count: usize, mut body: impl FnMut(Member<'_>, usize)) {
        for round in 0..count.div_ceil(N) {
            let first = round * N;
            self.each(
                N.min(count - first),
                #[inline(always)]
                |member| body(member, first + member.local),
            );
        }
    }

    /// Like `deal`, as part of the phase before.
    #[inline(always)]
    pub(super) fn deal_on(&mut self, count: usize, body: impl FnMut(Member<'_>, usize)) {
        self.deal(count, body);
    }

    /// Like `deal`, for the positions of a tile, row by row.
    #[inline(always)]
    pub(super) fn deal_tile<const W: usize, const H: usize>(
        &mut self,
        mut body: impl FnMut(Member<'_>, [usize; 2]),
    ) {
        for y in 0..H {
            for x in 0..W {
                let member = self.member((y * W + x) % N);
                self.engine.blame.run(
                    member.global,
                    #[inline(always)]
                    || body(member, [x, y]),
                );
            }
        }
    }

    /// Computes a value from each item's number. This is no phase, so `value` reads no group memory.
    #[inline(always)]
    pub(super) fn per_item<T>(&mut self, value: impl Fn(usize) -> T) -> Values<T, N> {
        self.gather(
            #[inline(always)]
            |member| value(member.local),
        )
    }

    /// Gives each item the value of the item that `source` names, which is in the same warp.
    #[inline(always)]
    pub(super) fn exchange<T: Copy>(
        &mut self,
        values: &Values<T, N>,
        source: impl Fn(usize) -> usize,
    ) -> Values<T, N> {
        self.per_item(|local| *values.get(source(local)))
    }

    /// Gives each item a bit for each vote in its warp.
    #[inline(always)]
    pub(super) fn warp_ballot(&mut self, Values(votes): &Values<bool, N>) -> Values<u32, N> {
        let mut ballots = [0; N];
        for (votes, ballots) in votes.chunks(WARP).zip(ballots.chunks_mut(WARP)) {
            ballots.fill(votes.iter().rfold(0, |bits, vote| bits << 1 | u32::from(*vote)));
        }
        Values(ballots)
    }

    /// Gives each item a bit for each item of its warp that has the same byte.
    #[inline(always)]
    pub(super) fn warp_match(&mut self, Values(bytes): &Values<u8, N>) -> Values<u32, N> {
        let (mut matches, mut by_byte) = ([0; N], [0_u32; 256]);
        for (bytes, matches) in bytes.chunks(WARP).zip(matches.chunks_mut(WARP)) {
            (0..).zip(bytes).for_each(|(lane, byte)| by_byte[usize::from(*byte)] |= 1 << lane);
            matches
                .iter_mut()
                .zip(bytes)
                .for_each(|(own, byte)| *own = by_byte[usize::from(*byte)]);
            bytes.iter().for_each(|byte| by_byte[usize::from(*byte)] = 0);
        }
        Values(matches)
    }

    /// Runs a wait that decides which group may use some data: a turn, or a grid barrier.
    ///
    /// If the wait unwinds, other groups may be using data that this group still has a `Part` of.
    /// So the group loses access for good. Destructors, and code that catches the panic, can still
    /// call it, but its phases write nothing and it never waits here again. The flag is set before
    /// the wait and cleared after it, so this depends on no guard's `Drop`.
    #[inline(always)]
    pub(crate) fn wait_for_access(&mut self, wait: impl FnOnce(&mut Self)) {
        if !core::mem::replace(&mut self.engine.has_lost_access, true) {
            wait(self);
            self.engine.has_lost_access = false;
        } else {
            report::stop_unless_unwinding();
        }
    }

    /// Whether a call of `wait_for_access` has unwound.
    #[inline(always)]
    pub(crate) fn has_lost_access(&self) -> bool {
        self.engine.has_lost_access
    }

    /// On a CPU every operation on a primitive checks for a reason to stop.
    #[inline(always)]
    pub(crate) fn is_stop_check_due(&mut self) -> bool {
        true
    }

    /// Does nothing: one thread runs the whole group.
    #[inline(always)]
    pub(crate) fn require_barrier(&mut self) {}

    #[inline(always)]
    pub(crate) fn is_leader(&self) -> bool {
        true
    }

    /// Runs `work` once for the group, as item 0.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn on_leader<T: Copy>(&mut self, work: impl FnOnce() -> T) -> T {
        self.broadcast_from(0, |_| work())
    }

    #[inline(always)]
    pub(crate) fn on_leader_no_wait(&mut self, work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    pub(super) fn gather<T>(&mut self, value: impl Fn(Member<'_>) -> T) -> Values<T, N> {
        let mut values = MaybeUninit::<[T; N]>::uninit();
        let start = values.as_mut_ptr().cast::<T>();
        let len = self.engine.shortest_input;
        // SAFETY: the phase writes each of the `N` slots before the array is read. If it panics,
        // the array is leaked unread. The assumption is the branch's condition.
        unsafe {
            // A copy of the loop for the groups that lie within the inputs, in which the usual
            // `x.get(item.global())` needs neither a test nor a masked load.
            if self.index < len / N {
                self.each(
                    N,
                    #[inline(always)]
                    |member| {
                        core::hint::assert_unchecked(member.global < len);
                        start.add(member.local).write(value(member));
                    },
                );
            } else {
                self.each(
                    N,
                    #[inline(always)]
                    |member| start.add(member.local).write(value(member)),
                );
            }
            Values(values.assume_init())
        }
    }

    #[inline(always)]
    pub(super) fn fill<T>(
        &mut self,
        _: &Lease<'_>,
        value: impl Fn(Member<'_>) -> T,
    ) -> Storage<T, N> {
        Storage(self.gather(value).0)
    }

    #[inline(always)]
    pub(super) fn repeat<T, const LEN: usize>(
        &mut self,
        _: &Lease<'_>,
        value: impl Fn() -> T,
    ) -> Storage<T, LEN> {
        Storage(core::array::from_fn(|_| value()))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn broadcast_from<T>(
        &mut self,
        from: usize,
        value: impl FnOnce(Member<'_>) -> T,
    ) -> T {
        // The unused leases, here and below, give a CPU the same limit on group memory as a GPU.
        let _lease = self.arena.lease::<T, 1>();
        let member = self.member(from);
        self.engine.blame.run(
            member.global,
            #[inline(always)]
            || value(member),
        )
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn fold<T: Copy>(
        &mut self,
        Values(mut values): Values<T, N>,
        combine: &impl Fn(T, T) -> T,
    ) -> T {
        let _lease = self.arena.lease::<T, WARP>();
        for warp in values.chunks_mut(WARP) {
            for step in [16, 8, 4, 2, 1] {
                for lane in 0..step.min(warp.len().saturating_sub(step)) {
                    warp[lane] = combine(warp[lane], warp[lane + step]);
                }
            }
        }
        (1..N.div_ceil(WARP)).fold(values[0], |total, warp| combine(total, values[warp * WARP]))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn scan<T: Copy>(
        &mut self,
        Values(values): &mut Values<T, N>,
        identity: Option<T>,
        combine: &impl Fn(T, T) -> T,
    ) -> T {
        let _lease = self.arena.lease::<T, WARP>();
        let mut before = None;
        for warp in values.chunks_mut(WARP) {
            for step in [1, 2, 4, 8, 16] {
                for lane in (step..warp.len()).rev() {
                    warp[lane] = combine(warp[lane - step], warp[lane]);
                }
            }
            if let Some(before) = before {
                warp.iter_mut().for_each(|value| *value = combine(before, *value));
            }
            before = warp.last().copied();
        }
        let total = values[N - 1];
        if let Some(identity) = identity {
            values.copy_within(..N - 1, 1);
            values[0] = identity;
        }
        total
    }
}
