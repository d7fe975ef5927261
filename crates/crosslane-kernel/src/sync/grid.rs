//! The barrier of a whole launch, and the buffers that it guards.
//!
//! Between two barriers each [`Shares`] is in one of two states, the same in all groups. Either any
//! group may read all of it, or each group may write its own tiles. A `sync` names the shares that
//! are to be read, as a set of bits in the barrier's tag. A group whose tag differs from group 0's
//! panics, and loses access; see `Group::wait_for_access`. It never arrives again, so no group gets
//! past the next barrier.

use super::anchor::{Anchor, Word};
use super::backoff::Halt;
use super::monitor::Monitor;
use super::protocol::grid::Participant;
use crate::atomic::scope::Device;
use crate::group::{Group, Part};
use crate::sealed::Sealed;
use core::cell::Cell;
use core::marker::PhantomData;
use crosslane_abi::Span;

/// The tag of the barrier at which groups end. Each lower bit of a tag stands for one [`Shares`].
const END: u16 = 1 << crosslane_abi::MAX_SHARES;

/// A bit for each of the [`Shares`] that all groups may be reading.
#[doc(hidden)]
#[derive(Default)]
pub struct GridState(Cell<u16>);

/// A kernel parameter, as `&mut Grid`: a barrier for all the groups of the launch.
///
/// The launch takes no argument for it, and is cooperative.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Grid, Shares};
///
/// #[kernel]
/// fn reverse(group: &mut Group<2>, grid: &mut Grid, mut a: Shares<u32, 2>, mut b: Shares<u32, 2>) {
///     for tile in grid.tiles(a.tiles()) {
///         group.phase(a.tile(tile), |item, a| *a = (tile.index() * 2 + item.local()) as u32);
///     }
///     let tiles = grid.tiles(b.tiles());
///     let a = grid.sync(group, &a);
///     for tile in tiles {
///         group.phase(b.tile(tile), |item, b| *b = a[3 - tile.index() * 2 - item.local()]);
///     }
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (mut a, mut b) = (queue.zeroed(4)?, queue.zeroed(4)?);
/// let groups = queue.device().resident_groups::<reverse>()?.min(2);
/// queue.launch(reverse(&mut a, &mut b).groups(groups))?;
/// assert_eq!(queue.download(&b)?, [3, 2, 1, 0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Grid<'a> {
    word: &'a Word<Device>,
    /// On a GPU only the leader's copy is kept up to date.
    participant: Participant,
    index: usize,
    groups: usize,
    state: &'a GridState,
    monitor: Monitor<'a>,
}

/// The number of a tile of [`Shares`] that is this group's to write.
#[derive(Clone, Copy)]
pub struct Tile<'a>(usize, PhantomData<&'a ()>);

impl Tile<'_> {
    /// The tile's position in the buffer, counted in tiles.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0
    }
}

impl<'a> Grid<'a> {
    /// # Safety
    /// The anchor is that of a grid that only this launch uses for `'a`. Every group makes this
    /// call once, and [`finish`](Self::finish) at its end.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new<const N: usize>(
        group: &Group<'_, N>,
        (anchor, state): (&'a Anchor, &'a GridState),
        halt: Halt<'a>,
    ) -> Self {
        let (index, groups) = (group.index(), group.count());
        // SAFETY: the caller guarantees a grid that lives for `'a`, whose body is one word.
        let (word, monitor) =
            unsafe { (anchor.semaphore::<Device>(0), Monitor::new(anchor, halt)) };
        Self {
            word,
            participant: Participant::new(word, index, groups),
            index,
            groups,
            state,
            monitor,
        }
    }

    /// This group's tiles among the first `count`: its index, and every `group.count()`th after.
    #[inline(always)]
    pub fn tiles(&self, count: usize) -> impl Iterator<Item = Tile<'a>> + use<'a> {
        let (mut next, step) = (self.index, self.groups);
        core::iter::from_fn(move || {
            let tile = (next < count).then_some(Tile(next, PhantomData));
            next = next.saturating_add(step);
            tile
        })
    }

    /// Waits for all groups, and gives the whole of each of `reads`: `()`, a `&Shares`, or a tuple
    /// of those. Until the next `sync`, only the other shares can be written.
    ///
    /// # Panics
    /// If another group names other shares here, or has ended.
    #[inline(always)]
    #[track_caller]
    pub fn sync<'s, const N: usize, R: ShareSet<'s>>(
        &'s mut self,
        group: &mut Group<'_, N>,
        reads: R,
    ) -> R::Slices {
        self.pass(group, reads.bits());
        // SAFETY: every group that gets past the barrier has named the same shares, and writes none
        // of them until the next barrier, which this group cannot reach while the slices borrow
        // `self`. A group that disagreed has lost access: it writes nothing, and gets empty slices.
        unsafe { reads.slices(group.has_lost_access()) }
    }

    /// Passes the barrier with the tag `bits`, and panics if group 0 had another.
    #[inline(always)]
    #[track_caller]
    fn pass<const N: usize>(&mut self, group: &mut Group<'_, N>, bits: u16) {
        // The code between phases may have been reading the slices of the last `sync`, so all
        // threads have to get here before the leader arrives.
        group.require_barrier();
        group.wait_for_access(
            #[inline(always)]
            |group| {
                self.monitor.on_leader_checked(
                    group,
                    #[inline(always)]
                    |waiter| {
                        self.participant.pass(self.word, bits, || waiter.pause()) == Some(bits)
                    },
                    #[inline(always)]
                    || {
                        panic!(
                            "the groups disagree at a grid barrier: all have to call `sync` as \
                             often as each other, and name the same shares"
                        )
                    },
                )
            },
        );
        self.state.0.set(bits);
    }

    /// Passes a last barrier, so that groups that call `sync` unequally often panic, and do not
    /// hang.
    #[doc(hidden)]
    #[inline(always)]
    pub fn finish<const N: usize>(mut self, group: &mut Group<'_, N>) {
        group.stop_if_access_lost();
        self.pass(group, END);
    }
}

/// A kernel parameter: a buffer that groups write in tiles of `LEN` elements, and read whole after
/// a [`Grid::sync`] that names it.
///
/// [`Grid`] has an example.
pub struct Shares<'a, T, const LEN: usize> {
    start: *mut T,
    len: usize,
    bit: u16,
    state: &'a GridState,
}

impl<'a, T, const LEN: usize> Shares<'a, T, LEN> {
    /// # Safety
    /// For `'a`, only this launch uses the span, and only through shares of this `number`, which
    /// is below `MAX_SHARES`. `state` is that of the group's grid.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, number: u32, state: &'a GridState) -> Self {
        const { assert!(LEN > 0, "a tile has at least one element") };
        Self { start: span.start(), len: span.len, bit: 1 << number, state }
    }

    /// How many tiles the buffer has. The last may be short.
    #[inline(always)]
    pub fn tiles(&self) -> usize {
        self.len.div_ceil(LEN)
    }

    /// A tile, for this group's phases to write. A tile past the end of the buffer is empty.
    ///
    /// # Panics
    /// If the latest [`Grid::sync`] named these shares: other groups may be reading them.
    #[inline(always)]
    #[track_caller]
    pub fn tile(&mut self, tile: Tile<'_>) -> Part<'_, T> {
        let is_read = self.state.0.get() & self.bit != 0;
        assert!(
            !is_read,
            "cannot write shares that the latest `sync` named; `sync` without them first"
        );
        let first = tile.0.saturating_mul(LEN).min(self.len);
        // SAFETY: the range is clamped to the buffer. `Grid::tiles` gives each tile to one group,
        // the part borrows `self` mutably, and by the assertion no group is reading the buffer.
        unsafe { Part::new(self.start.add(first), LEN.min(self.len - first)) }
    }
}

/// What [`Grid::sync`] can name: `&Shares`, a tuple of up to four of those, or `()`.
pub trait ShareSet<'s>: Sealed {
    /// A `&[T]` for each of the shares, in the same shape.
    type Slices;

    #[doc(hidden)]
    fn bits(&self) -> u16;

    /// # Safety
    /// Nothing writes the buffers for `'s`, unless the slices `are_empty`.
    #[doc(hidden)]
    unsafe fn slices(self, are_empty: bool) -> Self::Slices;
}

impl<T, const LEN: usize> Sealed for &Shares<'_, T, LEN> {}

impl<'s, T, const LEN: usize> ShareSet<'s> for &'s Shares<'_, T, LEN> {
    type Slices = &'s [T];

    #[inline(always)]
    fn bits(&self) -> u16 {
        self.bit
    }

    #[inline(always)]
    unsafe fn slices(self, are_empty: bool) -> &'s [T] {
        // SAFETY: the span is valid, and the caller guarantees that nothing writes it for `'s`.
        unsafe { core::slice::from_raw_parts(self.start, if are_empty { 0 } else { self.len }) }
    }
}

macro_rules! tuple {
    ($($name:ident $field:tt)*) => {
        impl<'s, $($name: ShareSet<'s>),*> ShareSet<'s> for ($($name,)*) {
            type Slices = ($($name::Slices,)*);

            #[inline(always)]
            fn bits(&self) -> u16 {
                0 $(| self.$field.bits())*
            }

            #[inline(always)]
            #[allow(clippy::unused_unit, unused_variables)]
            unsafe fn slices(self, are_empty: bool) -> Self::Slices {
                // SAFETY: the caller's guarantee covers each member of the tuple.
                ($(unsafe { self.$field.slices(are_empty) },)*)
            }
        }
    };
}

tuple!();
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
