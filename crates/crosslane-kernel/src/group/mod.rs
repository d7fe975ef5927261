//! Kernels whose items cooperate in groups.
//!
//! A group kernel is a series of *phases*. On a GPU a phase is one call for each thread, with a
//! barrier between phases; on a CPU it is a loop over the items. The code between phases belongs to
//! the whole group, and may run once or once for each item. So it has no access to anything that
//! differs between items, or that other items may be changing: all such access needs the [`Member`]
//! that a phase gets.

mod arrays;
mod collective;
#[cfg(crosslane_device)]
#[path = "gpu.rs"]
mod engine;
#[cfg(not(crosslane_device))]
#[path = "cpu.rs"]
mod engine;
mod local;
mod outputs;
mod portion;
mod private;
mod rows;
mod slots;
mod subgroups;
mod tiles;

use crate::atomic::{Atomic, Number, scope};
use crate::item::AnyItem;
use crate::report;
use crate::sealed::Sealed;
pub use arrays::GroupMemory;
use bytemuck::Pod;
use core::cell::Cell;
use core::marker::PhantomData;
#[doc(hidden)]
pub use engine::Reserve;
pub(crate) use local::Lease;
pub use local::{Local, Part, SlotIndex};
pub use outputs::{Atomics, PerGroup, PerItem};
pub use portion::Portion;
pub use private::Private;
pub use rows::PerRow;
pub use slots::Slots;
pub use subgroups::Subgroups;
pub use tiles::{PerTile, TileRow};

/// The most items in a group.
pub const MAX_SIZE: usize = crosslane_abi::MAX_BLOCK;

/// The most group memory that a group can hold at once, in bytes, unless its kernel asks for more with
/// `#[kernel(group_memory = BYTES)]`.
pub const MAX_MEMORY: usize = crosslane_abi::MAX_GROUP_MEMORY;

/// A group of `N` items: the first parameter of a group kernel.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn sums(group: &mut Group<4>, x: &[u32], mut sums: PerGroup<u32>) {
///     let sum = group.reduce(|item| x[item.global()], |a, b| a + b);
///     group.once(&mut sums, |_, mine| *mine = sum);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (x, mut out) = (queue.upload(&[1, 2, 3, 4, 5, 6, 7, 8])?, queue.zeroed(2)?);
/// queue.launch(sums(&x, &mut out))?;
/// assert_eq!(queue.download(&out)?, [10, 26]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Group<'g, const N: usize> {
    index: usize,
    count: usize,
    arena: &'g Arena,
    engine: engine::Engine<'g>,
}

/// One item of a group, during one phase. Reading group memory or using atomics requires one, which
/// keeps those accesses inside phases.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn number(group: &mut Group<2>, mut out: PerItem<[usize; 2]>) {
///     group.phase(&mut out, |item, out| *out = [item.local(), item.global()]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(4)?;
/// queue.launch(number(&mut out))?;
/// assert_eq!(queue.download(&out)?, [[0, 0], [1, 1], [0, 2], [1, 3]]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Member<'phase> {
    local: usize,
    global: usize,
    phase: PhantomData<&'phase ()>,
}

impl Sealed for Member<'_> {}

impl<'phase> AnyItem<'phase> for Member<'phase> {}

impl Member<'_> {
    /// The item's index in its group, below the group's size.
    #[inline(always)]
    pub fn local(&self) -> usize {
        self.local
    }

    /// The item's index in the launch: `group.index() * N + self.local()`.
    #[inline(always)]
    pub fn global(&self) -> usize {
        self.global
    }
}

/// A stack allocator for group memory.
#[doc(hidden)]
pub struct Arena {
    used: Cell<usize>,
    limit: usize,
}

impl<'g, const N: usize> Group<'g, N> {
    #[doc(hidden)]
    pub const SIZE: usize = {
        assert!(1 <= N && N <= MAX_SIZE, "a group has 1 to 1024 items");
        N
    };

    /// This group's index in the launch.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of groups in the launch.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn member<'phase>(&self, local: usize) -> Member<'phase> {
        Member { local, global: self.index * N + local, phase: PhantomData }
    }

    /// Takes `bytes` of group memory, which is a multiple of 16.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn lease(&self, bytes: usize) -> Lease<'g> {
        self.arena.lease_bytes(bytes)
    }

    /// Stops the kernel if the group has lost access, which means that its body caught the panic of
    /// a failed wait. Such a group must not hand on a turn, or count as finished.
    #[inline(always)]
    pub(crate) fn stop_if_access_lost(&self) {
        if self.has_lost_access() {
            report::stop();
        }
    }

    /// Runs a phase in which item `i` may write slot `i` of `slots`.
    ///
    /// Items past the end of the slots do not run `body`. With `()` as the slots, all items do.
    ///
    /// # Panics
    /// If there are more slots than items, since the rest would go unwritten.
    #[inline(always)]
    #[track_caller]
    pub fn phase<S: Slots<N>>(
        &mut self,
        mut slots: S,
        body: impl for<'p> Fn(Member<'p>, S::Mine<'p>) + Sync,
    ) {
        assert!(
            slots.count() <= N,
            "a phase has more slots than its group has items; write them with `sweep`, or divide them with `split_at`"
        );
        self.each(
            if self.has_lost_access() { 0 } else { slots.count().min(N) },
            #[inline(always)]
            |member| {
                // SAFETY: `each` passes only indices below `count`, each to its own item and once.
                // `body` is generic over the phase's lifetime, so it cannot keep the slot.
                body(member, unsafe { slots.slot(member.local) });
            },
        );
    }

    /// Runs a phase in which only the first item takes part.
    #[inline(always)]
    pub fn once<S: Slots<N>>(
        &mut self,
        mut slots: S,
        body: impl for<'p> Fn(Member<'p>, S::Mine<'p>) + Sync,
    ) {
        self.each(
            if self.has_lost_access() { 0 } else { slots.count().min(1) },
            #[inline(always)]
            |member| {
                // SAFETY: only item 0 runs, and only if its slot exists. `body` is generic over the
                // phase's lifetime, so it cannot keep the slot.
                body(member, unsafe { slots.slot(member.local) });
            },
        );
    }

    /// Runs a phase that fills a new array in group memory, one slot for each item.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn local<T: Pod + Sync>(
        &mut self,
        value: impl Fn(Member<'_>) -> T + Sync,
    ) -> Local<'g, T, N> {
        let lease = self.arena.lease::<T, N>();
        let storage = self.fill(&lease, value);
        Local::new(storage, lease)
    }

    /// Runs a phase that sets up `LEN` atomics in group memory, all zero.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn atomics<T: Number, const LEN: usize>(
        &mut self,
    ) -> Local<'g, Atomic<T, scope::Group>, LEN> {
        self.repeated(|| Atomic::new(T::zeroed()))
    }

    /// Runs a phase that fills a new array in group memory with copies of a value.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn repeated<T, const LEN: usize>(
        &mut self,
        value: impl Fn() -> T,
    ) -> Local<'g, T, LEN> {
        let lease = self.arena.lease::<T, LEN>();
        let storage = self.repeat(&lease, value);
        Local::new(storage, lease)
    }

    /// Runs a phase that gives each item a value of its own, for later phases.
    #[inline(always)]
    pub fn private<T: 'static>(&mut self, value: impl Fn(Member<'_>) -> T + Sync) -> Private<T, N> {
        const {
            assert!(
                size_of::<[T; N]>() <= 32 << 20,
                "a group's private values are limited to 32 MiB"
            )
        };
        Private(self.gather(value))
    }
}
