//! A device's spare memory.
//!
//! A buffer's memory comes here when the buffer is dropped, with the commands that still use it.
//! It goes out again once they have finished, or at once to the lane that they are all on. This is
//! what keeps memory alive for commands, so a command holds no reference count.
//!
//! A GPU's memory goes back to the driver only on request or when an allocation fails, since a
//! free can wait for every running kernel.

use super::Memory;
use crate::backend::ALIGNMENT;
use crate::device::Kind;
use crate::error::bail;
use crate::event::{Patience, Timeline};
use crate::{Device, Event, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ptr::NonNull;
use std::time::Duration;

/// Most back ends cut blocks up to this size from slabs. A slab goes back when all of them are spare.
const SMALL: usize = 64 << 10;
const SLAB: usize = 1 << 20;
/// How much spare memory a CPU device keeps.
const CPU_SPARE: usize = 512 << 20;
/// How long an allocation that does not fit waits for dropped buffers to be done with.
const RECLAIM: Duration = Duration::from_secs(10);

type Uses = SmallVec<[Event; 2]>;

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub address: NonNull<u8>,
    pub kind: Memory,
    capacity: usize,
}

impl Block {
    /// Someone else's memory, which never comes to a pool.
    pub fn adopted(address: NonNull<u8>, kind: Memory) -> Self {
        Self { address, kind, capacity: 0 }
    }
}

// SAFETY: it is an address, which only `unsafe` code follows.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

#[derive(Default)]
pub(crate) struct Pool {
    state: Mutex<State>,
    /// Locked before `state`.
    slabs: Mutex<Slabs>,
}

#[derive(Default)]
struct Slabs {
    /// What is left of the latest slab of each kind.
    rests: HashMap<Memory, Block>,
    /// Each slab by its address, with the bytes that have been cut from it.
    cut: BTreeMap<usize, (Block, usize)>,
}

#[derive(Default)]
struct State {
    /// By kind and capacity, oldest first.
    spare: HashMap<(Memory, usize), VecDeque<(Block, Uses)>>,
    spare_bytes: usize,
    /// The spare bytes that the latest trim could not give back, or as many of them as are left.
    kept_bytes: usize,
}

/// Eight sizes for each power of two, so at most an eighth is wasted.
fn capacity(bytes: usize) -> Option<usize> {
    let step = (bytes.checked_next_power_of_two()? / 16).clamp(ALIGNMENT, 64 << 20);
    bytes.max(1).checked_next_multiple_of(step)
}

impl Pool {
    /// Returns a block and its unfinished uses, all of which are on `lane`.
    pub fn take(
        &self,
        device: &Device,
        kind: Memory,
        bytes: usize,
        lane: Option<&Timeline>,
    ) -> Result<(Block, Uses)> {
        let is_free = |it: &Event| lane.is_some_and(|lane| it.is_on(lane)) || it.is_finished();
        let most = device.backend().largest_block().max(bytes);
        if let Some(capacity) = capacity(bytes).map(|it| it.min(most)) {
            if let Some(found) = self.state.lock().reuse(kind, capacity, is_free) {
                return Ok(found);
            }
            for attempt in 0..3 {
                if attempt > 0 {
                    self.trim(device, attempt == 2);
                }
                if let Some(block) = self.fresh(device, kind, capacity)? {
                    return Ok((block, Uses::new()));
                }
            }
        }
        let is_held = !device.backend().while_calm(&mut || {});
        let note =
            if is_held { ", and frees none while a kernel waits for the program" } else { "" };
        bail!(
            OutOfMemory,
            "{} is out of memory: cannot allocate {bytes} bytes (it has {} in all{note})",
            device.name(),
            device.info().memory
        );
    }

    fn fresh(&self, device: &Device, kind: Memory, capacity: usize) -> Result<Option<Block>> {
        let allocate = |capacity| {
            let address = device.backend().allocate(kind, capacity)?;
            Ok(address.map(|address| Block { address, kind, capacity }))
        };
        if capacity > SMALL || !device.backend().cuts_slabs() {
            return allocate(capacity);
        }
        let mut slabs = self.slabs.lock();
        let rest = slabs.rests.remove(&kind).filter(|rest| rest.capacity >= capacity);
        let Some(slab) = rest.map_or_else(|| allocate(SLAB), |rest| Ok(Some(rest)))? else {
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

    pub fn give(&self, device: &Device, block: Block, uses: Uses) {
        let mut state = self.state.lock();
        state.spare.entry((block.kind, block.capacity)).or_default().push_back((block, uses));
        state.spare_bytes += block.capacity;
        // A trim visits every block, so one that freed little is not repeated at the next drop.
        let most = CPU_SPARE.max(state.kept_bytes + CPU_SPARE / 4);
        if device.info().kind == Kind::Cpu && state.spare_bytes > most {
            drop(state);
            self.trim(device, false);
        }
    }

    /// Gives back every block that nothing uses. If `patient`, first waits for the
    /// commands that will finish without the program's help.
    pub fn trim(&self, device: &Device, patient: bool) {
        let state = self.state.lock();
        let blocks = state.spare.values().flatten();
        let uses: Vec<Event> = blocks.flat_map(|(_, uses)| uses).copied().collect();
        drop(state);
        let patience = Patience::within(if patient { RECLAIM } else { Duration::ZERO });
        for event in uses.into_iter().filter(|event| !event.is_open_ended()) {
            event.finishes(patience);
        }

        device.backend().while_calm(&mut || self.free_unused(device));
    }

    fn free_unused(&self, device: &Device) {
        let (mut slabs, mut state) = (self.slabs.lock(), self.state.lock());
        let slab_of = |block: &Block| {
            let is_cut = block.capacity <= SMALL && device.backend().cuts_slabs();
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
        for Block { address, kind, capacity } in unused {
            // SAFETY: each is a whole allocation, and its last use has finished.
            unsafe { device.backend().free(kind, address, capacity) };
        }
    }
}

impl State {
    fn reuse(
        &mut self,
        kind: Memory,
        capacity: usize,
        is_free: impl Fn(&Event) -> bool,
    ) -> Option<(Block, Uses)> {
        let blocks = self.spare.get_mut(&(kind, capacity))?;
        let fits = |(_, uses): &(Block, Uses)| uses.iter().all(&is_free);
        // The newest is the likeliest to be in a cache, and the oldest to be finished with. One
        // that is stuck behind a gate moves to the back, out of the way.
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
