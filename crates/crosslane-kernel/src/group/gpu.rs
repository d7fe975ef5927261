//! Groups on a GPU: a phase is one call for each thread, and group memory is shared memory.
//!
//! Every phase but the first *starts* with a barrier, so none is wasted after the last. The barrier
//! orders shared and global memory at block scope. Between two phases in which only the first warp
//! takes part, only that warp waits. Between two phases of item 0 alone, nobody waits.

use super::local::Lease;
use super::{Arena, Group, Member};
use crate::arch;
use crate::gpu::{ballot, shuffle, shuffle_down, shuffle_up};
use bytemuck::Pod;
use core::marker::PhantomData;
use crosslane_abi::WARP;

/// The part of a `Group` that is particular to a GPU. Each thread has its own.
pub(super) struct Engine<'g> {
    local: usize,
    /// How many items took part in the last phase. `None` if the next phase needs no barrier.
    last_phase_size: Option<usize>,
    /// The operations on primitives that are left before the next check for a reason to stop.
    until_stop_check: u32,
    /// Whether a `wgmma` has been started since `take_has_wgmma`.
    has_wgmma: bool,
    group: PhantomData<&'g Arena>,
}

/// The memory of a `Local`: an array in shared memory.
pub(super) struct Storage<T, const LEN: usize>(*mut [T; LEN]);

// SAFETY: `&Storage` gives only shared access to the array, whose elements are `Sync`.
unsafe impl<T: Sync, const LEN: usize> Sync for Storage<T, LEN> {}

impl<T, const LEN: usize> Storage<T, LEN> {
    #[inline(always)]
    fn new(lease: &Lease<'_>) -> Self {
        arch::use_group_memory(lease.end);
        // SAFETY: `use_group_memory` makes the launch reserve group memory up to the lease's end.
        Self(unsafe { arch::group_memory().add(lease.start) }.cast())
    }

    /// # Safety
    /// The array is initialised before it is read.
    #[inline(always)]
    pub unsafe fn blank(lease: &Lease<'_>) -> Self {
        Self::new(lease)
    }

    #[inline(always)]
    pub fn get(&self) -> *const [T; LEN] {
        self.0
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> *mut [T; LEN] {
        self.0
    }

    #[inline(always)]
    fn at(&self, slot: usize) -> *mut T {
        self.0.cast::<T>().wrapping_add(slot)
    }
}

/// The memory of a `GroupMemory`, which follows the arena in shared memory.
pub struct Reserve<T>(PhantomData<T>);

impl<T> Default for Reserve<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T> Reserve<T> {
    #[inline(always)]
    pub(super) fn start(&mut self, _len: usize) -> *mut T {
        arch::launch_memory().cast()
    }
}

/// One value for each item, of which a thread holds only its own.
pub(super) struct Values<T, const N: usize>(T);

impl<T, const N: usize> Values<T, N> {
    #[inline(always)]
    pub fn get(&self, _local: usize) -> &T {
        &self.0
    }

    #[inline(always)]
    pub fn get_mut(&mut self, _local: usize) -> &mut T {
        &mut self.0
    }
}

impl<'g, const N: usize> Group<'g, N> {
    /// # Safety
    /// The block has `N` threads, and all make the same call.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(arena: &'g Arena, count: usize, index: usize) -> Self {
        let local = arch::thread()[0] as usize;
        // SAFETY: the caller guarantees that the block has `N` threads.
        unsafe { core::hint::assert_unchecked(local < N) };
        let (last_phase_size, until_stop_check, has_wgmma, group) = Default::default();
        let engine = Engine { local, last_phase_size, until_stop_check, has_wgmma, group };
        Self { index, count, arena, engine }
    }

    /// Waits for the whole group. If an item has panicked the others exit too, so that none reads
    /// what that item failed to write.
    #[inline(always)]
    fn barrier(&mut self) {
        // SAFETY: all threads run the same code between phases, so all make this call.
        unsafe { arch::group_barrier(N as u32) }
    }

    /// Like `barrier`, but need synchronise only the first warp.
    #[inline(always)]
    fn warp_barrier(&mut self) {
        // The other warps run a warp barrier too, which costs them less than a branch around it, and
        // lets a target without warps use the group's barrier. A last, short warp would need its own mask.
        if N.is_multiple_of(WARP) || N < WARP {
            // SAFETY: all threads run the same code between phases, so each thread in the mask
            // makes this call or has exited.
            unsafe { arch::group_warp_barrier(u32::MAX >> WARP.saturating_sub(N)) }
        } else {
            self.barrier();
        }
    }

    /// Starts a phase for the first `count` items.
    #[inline(always)]
    fn start_phase<'phase>(&mut self, count: usize) -> Member<'phase> {
        match self.engine.last_phase_size.replace(count) {
            None => {}
            Some(last_phase_size) if last_phase_size.max(count) <= 1 => {}
            Some(last_phase_size) if last_phase_size.max(count) <= WARP => self.warp_barrier(),
            Some(_) => self.barrier(),
        }
        self.member(self.engine.local)
    }

    /// Starts a phase of all items, whose work the caller then does in each thread.
    #[inline(always)]
    pub(crate) fn start_whole_phase(&mut self) {
        self.start_phase(N);
    }

    /// Starts a phase that only reads tiles, whose writers have ended their own phases. Its instructions
    /// would wait for ever for a thread that has panicked.
    #[inline(always)]
    pub(crate) fn start_product(&mut self, is_wgmma: bool) {
        self.engine.has_wgmma |= is_wgmma;
        // SAFETY: all threads run the same code between phases, so all make this call.
        unsafe { arch::group_panic_barrier(N as u32) };
        self.require_barrier();
    }

    #[inline(always)]
    pub(crate) fn take_has_wgmma(&mut self) -> bool {
        core::mem::take(&mut self.engine.has_wgmma)
    }

    /// Ends the current phase now, so that the next one needs no barrier.
    #[inline(always)]
    pub(crate) fn end_phase(&mut self) {
        self.barrier();
        self.engine.last_phase_size = None;
    }

    /// The number of this thread's item in the group.
    #[inline(always)]
    pub(crate) fn thread(&self) -> usize {
        self.engine.local
    }

    /// Runs a phase for the first `count` items.
    #[inline(always)]
    pub(crate) fn each(&mut self, count: usize, mut body: impl FnMut(Member<'_>)) {
        let member = self.start_phase(count);
        if member.local < count {
            body(member);
        }
    }

    /// Runs a phase of all items that has to follow only their own warps' part of the phase before.
    #[inline(always)]
    pub(super) fn each_after_warp(&mut self, mut body: impl FnMut(Member<'_>)) {
        // SAFETY: all threads run the same code between phases, so each thread in the mask makes this
        // call or has exited.
        unsafe { arch::group_warp_barrier(self.lane().2) };
        body(self.member(self.engine.local));
    }

    /// Runs a phase over the indices below `count`, and gives each to the item `index % N`.
    #[inline(always)]
    pub(super) fn deal(&mut self, count: usize, body: impl FnMut(Member<'_>, usize)) {
        self.start_phase(N);
        self.deal_on(count, body);
    }

    /// Like `deal`, as part of the phase before, in which all items took part.
    #[inline(always)]
    pub(super) fn deal_on(&mut self, count: usize, mut body: impl FnMut(Member<'_>, usize)) {
        // The whole rounds need no test, so the loads of several can be in flight together.
        let member = self.member(self.engine.local);
        for round in 0..count / N {
            body(member, round * N + member.local);
        }
        if member.local < count % N {
            body(member, count / N * N + member.local);
        }
    }

    /// Like `deal`, for the positions of a tile, row by row.
    #[inline(always)]
    pub(super) fn deal_tile<const W: usize, const H: usize>(
        &mut self,
        mut body: impl FnMut(Member<'_>, [usize; 2]),
    ) {
        self.deal(
            W * H,
            #[inline(always)]
            |member, index| {
                // Where a round is whole rows, an item stays in its column, and its rows are evenly spaced.
                let (first, local) = (index - member.local, member.local);
                let position = match N % W {
                    0 => [local % W, first / W + local / W],
                    _ => [index % W, index / W],
                };
                body(member, position);
            },
        );
    }

    /// Computes a value from each item's number. This is no phase, so `value` reads no group memory.
    #[inline(always)]
    pub(super) fn per_item<T>(&mut self, value: impl Fn(usize) -> T) -> Values<T, N> {
        Values(value(self.engine.local))
    }

    /// Gives each item the value of the item that `source` names, which is in the same warp.
    #[inline(always)]
    pub(super) fn exchange<T: Pod>(
        &mut self,
        Values(value): &Values<T, N>,
        source: impl Fn(usize) -> usize,
    ) -> Values<T, N> {
        let lane = (source(self.engine.local) % WARP) as u32;
        // SAFETY: all threads run the same code between phases, so each thread in the mask makes
        // this call or has exited.
        Values(unsafe { shuffle(self.lane().2, *value, lane) })
    }

    /// Gives each item a bit for each vote in its warp.
    #[inline(always)]
    pub(super) fn warp_ballot(&mut self, Values(vote): &Values<bool, N>) -> Values<u32, N> {
        // SAFETY: as in `exchange`.
        Values(unsafe { ballot(self.lane().2, *vote) })
    }

    /// Gives each item a bit for each item of its warp that has the same byte.
    #[inline(always)]
    pub(super) fn warp_match(&mut self, Values(byte): &Values<u8, N>) -> Values<u32, N> {
        // SAFETY: as in `exchange`.
        Values(unsafe { arch::match_byte(self.lane().2, (*byte).into()) })
    }

    /// Whether this operation on a primitive should check for a reason to stop. A check takes a
    /// fifth of a barrier's time, so one operation in 61 makes it. That period is prime, so that
    /// the check comes round to each of the operations in a loop.
    #[inline(always)]
    pub(crate) fn is_stop_check_due(&mut self) -> bool {
        let is_due = self.engine.until_stop_check == 0;
        self.engine.until_stop_check = if is_due { 61 } else { self.engine.until_stop_check } - 1;
        is_due
    }

    /// Runs a wait that decides which group may use some data. A GPU thread does not unwind, so no
    /// code runs after a wait that fails, and a group never loses access.
    #[inline(always)]
    pub(crate) fn wait_for_access(&mut self, wait: impl FnOnce(&mut Self)) {
        wait(self);
    }

    #[inline(always)]
    pub(crate) fn has_lost_access(&self) -> bool {
        false
    }

    /// Makes the next phase or leader's operation start with a barrier for the whole group.
    #[inline(always)]
    pub(crate) fn require_barrier(&mut self) {
        self.engine.last_phase_size = Some(N);
    }

    #[inline(always)]
    pub(crate) fn is_leader(&self) -> bool {
        self.engine.local == 0
    }

    /// Has item 0 do `work` for the group, between two barriers, and gives the result to all.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn on_leader<T: Copy>(&mut self, work: impl FnOnce() -> T) -> T {
        if size_of::<T>() > 0 {
            return self.broadcast_from(0, |_| work());
        }
        self.on_leader_no_wait(|| _ = work());
        self.end_phase();
        // SAFETY: `T` is zero-sized, so any aligned pointer can be read; and it is inhabited, since
        // `work` returned one before the barrier.
        unsafe { core::ptr::dangling::<T>().read() }
    }

    /// Has item 0 do `work` once the earlier phases have ended. The other items do not wait for it.
    #[inline(always)]
    pub(crate) fn on_leader_no_wait(&mut self, work: impl FnOnce()) {
        if self.start_phase(1).local == 0 {
            work();
        }
    }

    #[inline(always)]
    pub(super) fn gather<T>(&mut self, value: impl Fn(Member<'_>) -> T) -> Values<T, N> {
        Values(value(self.start_phase(N)))
    }

    #[inline(always)]
    pub(super) fn fill<T>(
        &mut self,
        lease: &Lease<'_>,
        value: impl Fn(Member<'_>) -> T,
    ) -> Storage<T, N> {
        let storage = Storage::<T, N>::new(lease);
        let member = self.start_phase(N);
        // SAFETY: only this item writes this slot, and a barrier has followed the memory's last
        // use.
        unsafe { storage.at(member.local).write(value(member)) };
        storage
    }

    #[inline(always)]
    pub(super) fn repeat<T, const LEN: usize>(
        &mut self,
        lease: &Lease<'_>,
        value: impl Fn() -> T,
    ) -> Storage<T, LEN> {
        let storage = Storage::<T, LEN>::new(lease);
        let local = self.start_phase(N).local;
        for slot in (0..LEN.div_ceil(N)).map(|round| round * N + local).filter(|it| *it < LEN) {
            // SAFETY: the slot is in bounds and only this item writes it, and a barrier has
            // followed the memory's last use.
            unsafe { storage.at(slot).write(value()) };
        }
        storage
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn broadcast_from<T>(
        &mut self,
        from: usize,
        value: impl FnOnce(Member<'_>) -> T,
    ) -> T {
        let lease = self.arena.lease::<T, 1>();
        let slot = Storage::<T, 1>::new(&lease).at(0);
        let member = self.start_phase(N);
        if member.local == from {
            // SAFETY: only the item `from` writes the slot, between two barriers.
            unsafe { slot.write(value(member)) };
        }
        self.barrier();
        // SAFETY: the slot was written before the barrier above, and cannot be written again before
        // the barrier that starts the next phase.
        unsafe { slot.read() }
    }

    /// This thread's lane, its warp's width, and the mask of that warp.
    #[inline(always)]
    fn lane(&self) -> (usize, usize, u32) {
        let (local, lane) = (self.engine.local, self.engine.local % WARP);
        let width = if N.is_multiple_of(WARP) { WARP } else { WARP.min(N - (local - lane)) };
        (lane, width, u32::MAX >> (WARP - width))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn fold<T: Pod>(
        &mut self,
        Values(mut value): Values<T, N>,
        combine: &impl Fn(T, T) -> T,
    ) -> T {
        let lease = self.arena.lease::<T, WARP>();
        let totals = Storage::<T, WARP>::new(&lease);
        let (lane, width, mask) = self.lane();
        for step in [16, 8, 4, 2, 1] {
            // SAFETY: all threads run the same code between phases, so each thread in the mask
            // makes this call or has exited.
            let other = unsafe { shuffle_down(mask, value, step as u32) };
            if lane < step && lane + step < width {
                value = combine(value, other);
            }
        }
        if lane == 0 {
            // SAFETY: only this lane writes this warp's slot, and the barrier that started
            // `gather`'s phase followed the memory's last use.
            unsafe { totals.at(self.engine.local / WARP).write(value) };
        }
        self.barrier();
        // SAFETY: the slot was written before the barrier above, and cannot be written again before
        // the barrier that starts the next phase.
        let total = |warp| unsafe { totals.at(warp).read() };
        (1..N.div_ceil(WARP)).fold(total(0), |sum, warp| combine(sum, total(warp)))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn scan<T: Pod>(
        &mut self,
        Values(value): &mut Values<T, N>,
        identity: Option<T>,
        combine: &impl Fn(T, T) -> T,
    ) -> T {
        let lease = self.arena.lease::<T, WARP>();
        let totals = Storage::<T, WARP>::new(&lease);
        let mine = self.start_phase(N).local / WARP;
        let (lane, width, mask) = self.lane();
        for step in [1, 2, 4, 8, 16] {
            // SAFETY: all threads run the same code between phases, so each thread in the mask
            // makes this call or has exited.
            let other = unsafe { shuffle_up(mask, *value, step as u32) };
            if lane >= step {
                *value = combine(other, *value);
            }
        }
        if lane == width - 1 {
            // SAFETY: only this lane writes this warp's slot, between two barriers.
            unsafe { totals.at(mine).write(*value) };
        }
        self.barrier();
        // SAFETY: the slot was written before the barrier above, and cannot be written again before
        // the barrier that starts the next phase.
        let total = |warp| unsafe { totals.at(warp).read() };
        let (mut sum, mut before) = (total(0), None);
        for warp in 1..N.div_ceil(WARP) {
            if warp == mine {
                before = Some(sum);
            }
            sum = combine(sum, total(warp));
        }
        if let Some(before) = before {
            *value = combine(before, *value);
        }
        if let Some(identity) = identity {
            // SAFETY: all threads run the same code between phases, so each thread in the mask
            // makes this call or has exited.
            let below = unsafe { shuffle_up(mask, *value, 1) };
            *value = if lane > 0 { below } else { before.unwrap_or(identity) };
        }
        sum
    }
}
