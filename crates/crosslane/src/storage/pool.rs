//! A device's memory pool, which keeps the blocks of dropped buffers for reuse.
//!
//! A block is in one of three states: owned by a buffer, *spare*, or freed. Dropping a buffer makes
//! its block spare at once, together with its *uses*: the events of the commands that still use it.
//!
//! - A spare block goes to a new buffer when its uses have finished. It goes at once if the
//!   unfinished ones are all on the lane of the new buffer's first write, which then runs after
//!   them.
//! - A spare block is freed only when its uses have finished.
//!
//! These two rules keep memory alive for commands, so a command holds no reference count.
//!
//! Blocks are freed on request, when an allocation fails, or above `Caps::spare_bytes`. A block
//! that the back end refuses to free stays spare. Any thread may call any method, and no lock is
//! held while a block is freed or a command is waited for.

use crate::base::{Memory, Result};
use crate::hal::{ALIGNMENT, Backend, Caps};
use crate::timeline::{Event, Patience, Timeline};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ptr::NonNull;
use std::time::Duration;

/// If `Caps::shares_blocks` is set, blocks up to this size are cut from slabs. A slab is freed when
/// all its blocks are spare and their uses have finished.
const SMALL: usize = 64 << 10;
const SLAB: usize = 1 << 20;
/// How long an allocation that does not fit waits for the commands that still use dropped buffers.
const RECLAIM: Duration = Duration::from_secs(10);

type Uses = SmallVec<[Event; 2]>;

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub address: NonNull<u8>,
    pub kind: Memory,
    capacity: usize,
}

impl Block {
    /// Describes memory that another library owns. Such a block is never given to a pool.
    pub fn adopted(address: NonNull<u8>, kind: Memory) -> Self {
        Self { address, kind, capacity: 0 }
    }

    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.address.addr().get()..self.address.addr().get() + self.capacity
    }
}

// SAFETY: a block is only an address, and the `unsafe` code that dereferences it vouches for that.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

pub(crate) struct Pool {
    backend: &'static dyn Backend,
    caps: Caps,
    state: Mutex<State>,
    /// Locked before `state`.
    slabs: Mutex<Slabs>,
}

#[derive(Default)]
struct Slabs {
    /// The part of the latest slab of each kind that has not been cut yet.
    rests: HashMap<Memory, Block>,
    /// Each slab by its address, with the bytes that have been cut from it.
    cut: BTreeMap<usize, (Block, usize)>,
}

#[derive(Default)]
struct State {
    /// The spare blocks by kind and capacity, oldest first.
    spare: HashMap<(Memory, usize), VecDeque<(Block, Uses)>>,
    spare_bytes: usize,
    /// The spare bytes that the latest trim could not free. Never more than `spare_bytes`.
    kept_bytes: usize,
}

/// Rounds a size up to its size class. There are eight classes for each power of two, so a large
/// block wastes at most an eighth.
fn capacity(bytes: usize) -> Option<usize> {
    let step = (bytes.checked_next_power_of_two()? / 16).clamp(ALIGNMENT, 64 << 20);
    bytes.max(1).checked_next_multiple_of(step)
}

impl Pool {
    pub fn new(backend: &'static dyn Backend, caps: Caps) -> Self {
        Self { backend, caps, state: Mutex::default(), slabs: Mutex::default() }
    }

    /// Returns a block and its uses, or `None` if memory has run out. Every use that is unfinished
    /// is on `lane`. `is_held` says that the back end may refuse to free blocks for a long time.
    pub fn take(
        &self,
        kind: Memory,
        bytes: usize,
        lane: Option<&Timeline>,
        is_held: bool,
    ) -> Result<Option<(Block, Uses)>> {
        let is_free = |it: &Event| lane.is_some_and(|lane| it.is_on(lane)) || it.is_finished();
        let most = self.caps.largest_block.max(bytes);
        let Some(capacity) = capacity(bytes).map(|it| it.min(most)) else { return Ok(None) };
        // While host memory cannot be freed, allocate it in powers of two. Fewer size classes mean
        // more reuse, and so fewer spare blocks.
        let is_coarse = is_held && kind != Memory::Device && capacity > SMALL;
        let coarse = is_coarse.then(|| capacity.next_power_of_two().min(most));
        for capacity in [Some(capacity), coarse].into_iter().flatten() {
            if let Some(found) = self.state.lock().reuse(kind, capacity, is_free) {
                return Ok(Some(found));
            }
        }
        for attempt in 0..3 {
            if attempt > 0 {
                self.trim(attempt == 2);
            }
            if let Some(block) =
                self.fresh(kind, coarse.filter(|_| attempt == 0).unwrap_or(capacity))?
            {
                return Ok(Some((block, Uses::new())));
            }
        }
        // The remaining spare blocks could not be freed, but one of a larger class will do.
        let mut state = self.state.lock();
        let mut larger: Vec<_> = state
            .spare
            .keys()
            .filter(|it| it.0 == kind && it.1 > capacity)
            .map(|it| it.1)
            .collect();
        larger.sort_unstable();
        Ok(larger.into_iter().find_map(|capacity| state.reuse(kind, capacity, is_free)))
    }

    /// Allocates a block from the back end, or cuts a small one from a slab.
    fn fresh(&self, kind: Memory, capacity: usize) -> Result<Option<Block>> {
        let allocate = |capacity| {
            let address = self.backend.allocate(kind, capacity)?;
            Ok(address.map(|address| Block { address, kind, capacity }))
        };
        if capacity > SMALL || !self.caps.shares_blocks {
            return allocate(capacity);
        }
        let mut slabs = self.slabs.lock();
        let rest = slabs.rests.remove(&kind).filter(|rest| rest.capacity >= capacity);
        let spare = || self.state.lock().reuse(kind, SLAB, |it| it.is_finished()).map(|it| it.0);
        let Some(slab) = rest.or_else(spare).map_or_else(|| allocate(SLAB), |it| Ok(Some(it)))?
        else {
            return Ok(None);
        };
        // SAFETY: the slab has room for the block.
        let address = unsafe { slab.address.add(capacity) };
        if slab.capacity == SLAB {
            slabs.cut.insert(slab.address.addr().get(), (slab, 0));
        }
        slabs.cut.range_mut(..=slab.address.addr().get()).next_back().expect("it is listed").1.1 +=
            capacity;
        slabs.rests.insert(kind, Block { address, kind, capacity: slab.capacity - capacity });
        Ok(Some(Block { capacity, ..slab }))
    }

    /// Makes the block of a dropped buffer spare. `uses` are the commands that still use it.
    pub fn give(&self, block: Block, uses: Uses) {
        let mut state = self.state.lock();
        state.add(block, uses);
        // A trim visits every block, so one that freed little is not repeated at the next drop.
        let limit = self.caps.spare_bytes;
        if state.spare_bytes > limit.max(state.kept_bytes + limit / 4) {
            drop(state);
            self.trim(false);
        }
    }

    /// Frees every spare block that no command uses. If `patient`, first waits up to `RECLAIM` for
    /// the commands that will finish without the program's help.
    pub fn trim(&self, patient: bool) {
        let state = self.state.lock();
        let blocks = state.spare.values().flatten();
        let uses: Vec<Event> = blocks.flat_map(|(_, uses)| uses).copied().collect();
        drop(state);
        let patience = Patience::within(if patient { RECLAIM } else { Duration::ZERO });
        for event in uses.into_iter().filter(|event| !event.is_open_ended()) {
            event.finishes(patience);
        }
        self.free_unused();
    }

    fn free_unused(&self) {
        let (mut slabs, mut state) = (self.slabs.lock(), self.state.lock());
        let slab_of = |block: &Block| {
            let is_cut = block.capacity <= SMALL && self.caps.shares_blocks;
            let slab = slabs.cut.range(..=block.address.addr().get()).next_back();
            slab.filter(|_| is_cut).map(|(address, _)| *address)
        };
        let is_idle = |uses: &Uses| uses.iter().all(|event| event.is_finished());
        let mut idle_bytes = HashMap::<usize, usize>::new();
        for (block, _) in state.spare.values().flatten().filter(|(_, uses)| is_idle(uses)) {
            slab_of(block)
                .into_iter()
                .for_each(|slab| *idle_bytes.entry(slab).or_default() += block.capacity);
        }
        idle_bytes.retain(|slab, bytes| *bytes == slabs.cut[slab].1);

        let (mut unused, mut kept_bytes) = (Vec::new(), 0);
        for blocks in state.spare.values_mut() {
            blocks.retain(|(block, uses)| {
                let slab = slab_of(block);
                let is_freed =
                    slab.map_or_else(|| is_idle(uses), |it| idle_bytes.contains_key(&it));
                unused.extend((is_freed && slab.is_none()).then_some(*block));
                kept_bytes += if is_freed { 0 } else { block.capacity };
                !is_freed
            });
            blocks.shrink_to_fit();
        }
        (state.spare_bytes, state.kept_bytes) = (kept_bytes, kept_bytes);
        for address in idle_bytes.into_keys() {
            unused.extend(slabs.cut.remove(&address).map(|(slab, _)| slab));
            slabs
                .rests
                .retain(|_, rest| rest.address.addr().get() + rest.capacity != address + SLAB);
        }
        drop((state, slabs));
        for block in unused {
            // SAFETY: the block is a whole allocation of the back end's, and its last use has
            // finished.
            if !unsafe { self.backend.free(block.kind, block.address, block.capacity) } {
                self.state.lock().add(block, Uses::new());
            }
        }
    }
}

impl State {
    fn add(&mut self, block: Block, uses: Uses) {
        self.spare.entry((block.kind, block.capacity)).or_default().push_back((block, uses));
        self.spare_bytes += block.capacity;
    }

    /// Takes a spare block of exactly this class whose uses all satisfy `is_free`. Looks at only a
    /// few blocks.
    fn reuse(
        &mut self,
        kind: Memory,
        capacity: usize,
        is_free: impl Fn(&Event) -> bool,
    ) -> Option<(Block, Uses)> {
        let blocks = self.spare.get_mut(&(kind, capacity))?;
        let fits = |(_, uses): &(Block, Uses)| uses.iter().all(&is_free);
        // Try the newest block, which is the likeliest to be in a cache, and then the oldest, whose
        // uses are the likeliest to have finished. A block whose use may be waiting for the program
        // moves to the back, so that it does not hide the others.
        let mut found = blocks.pop_back_if(|it| fits(it));
        for _ in 0..blocks.len().min(4) {
            found = found.or_else(|| blocks.pop_front_if(|it| fits(it)));
            if found.is_none() && blocks[0].1.iter().any(|event| event.is_open_ended()) {
                blocks.rotate_left(1);
            }
        }
        self.spare_bytes -= if found.is_some() { capacity } else { 0 };
        self.kept_bytes = self.kept_bytes.min(self.spare_bytes);
        found
    }
}
