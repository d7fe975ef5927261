//! The whole search as one kernel, with one grid barrier for each level.
//!
//! The channel is first in, first out, so a level's vertices all leave it before any of the next
//! level's. Groups therefore need to agree only on how many a level has.

use crosslane::atomic::{Ordering::Relaxed, scope};
use crosslane::group::{Member, Private};
use crosslane::prelude::*;
use crosslane::sync::{ChannelRef, Grid};

pub const GROUP: usize = 256;
pub const UNREACHED: i32 = -1;

/// The sizes of three levels take turns: one is read, the next counted, and the third cleared.
pub const FIRST_SIZES: [u32; 3] = [1, 0, 0];

/// Fills in `levels`, which start as 0 for the first vertex and `UNREACHED` for the rest.
/// `frontier` has room for every vertex that can be reached.
///
/// The atomics are Relaxed: the barrier orders the levels, and within one only the winner of an
/// exchange matters.
#[kernel]
pub fn search(
    group: &mut Group<GROUP>,
    grid: &mut Grid,
    frontier: ChannelRef<u32, scope::Device>,
    starts: &[u32],
    columns: &[u32],
    levels: Atomics<i32>,
    sizes: Atomics<u32>,
) {
    let (index, groups) = (group.index(), group.count());
    if index == 0 {
        assert!(frontier.push(group, 0).is_ok(), "the frontier is closed");
    }
    let mut vertices = group.private(|_| 0);
    for level in 0_usize.. {
        let size = group.broadcast(0, |item| {
            if index == 0 {
                sizes.view(item)[(level + 2) % 3].store(0, Relaxed);
            }
            sizes.view(item)[level % 3].load(Relaxed)
        });
        if size == 0 {
            break;
        }
        let share = size.div_ceil(groups as u32) as usize;
        let (mut left, mut found) = (share.min((size as usize).saturating_sub(index * share)), 0);
        while left > 0 {
            let Ok(count) = frontier.pop_batch(group, &mut vertices, left) else {
                panic!("the frontier is closed");
            };
            let step = Step { frontier, starts, columns, levels: &levels, level: level as i32 + 1 };
            found += step.expand(group, &vertices, count);
            left -= count;
        }
        if found > 0 {
            group.once((), |item, ()| {
                sizes.view(item)[(level + 1) % 3].fetch_add(found, Relaxed);
            });
        }
        grid.sync(group, ());
    }
}

/// The inputs of the step that finds the vertices of `level`.
struct Step<'a> {
    frontier: ChannelRef<'a, u32, scope::Device>,
    starts: &'a [u32],
    columns: &'a [u32],
    levels: &'a Atomics<'a, i32>,
    level: i32,
}

impl Step<'_> {
    /// Pushes the new neighbours of the first `count` vertices, and returns how many there were.
    ///
    /// Items take an edge each rather than a vertex, so that a hub is not left to one of them.
    #[inline(always)]
    fn expand(
        &self,
        group: &mut Group<GROUP>,
        vertices: &Private<u32, GROUP>,
        count: usize,
    ) -> u32 {
        let Self { frontier, starts, columns, levels, level } = *self;
        let start = |item: Member, next| starts[vertices[item] as usize + next];
        let mut ends = group
            .private(|item| if item.local() < count { start(item, 1) - start(item, 0) } else { 0 });
        let edges = group.inclusive_scan(&mut ends, |a, b| a + b) as usize;
        // Where each vertex's edges end among the batch's, and in `columns`.
        let ends = group.local(|item| [ends[item], start(item, 1)]);
        let (staged, tally) = (group.atomics::<u32, GROUP>(), group.atomics::<u32, 1>());
        let mut found = 0;
        for first in (0..edges).step_by(GROUP) {
            group.phase((), |item, ()| {
                let (edge, ends) = (first + item.local(), &ends.view(item)[..count]);
                if edge < edges {
                    let [end, row_end] = ends[ends.partition_point(|it| it[0] as usize <= edge)];
                    let neighbour = columns[row_end as usize - (end as usize - edge)];
                    if claim(&levels.view(item)[neighbour as usize], level) {
                        let slot = tally.view(item)[0].fetch_add(1, Relaxed);
                        staged.view(item)[slot as usize].store(neighbour, Relaxed);
                    }
                }
            });
            let new = group.broadcast(0, |item| tally.view(item)[0].swap(0, Relaxed));
            if new > 0 {
                let batch = group.private(|item| staged[item].load(Relaxed));
                let pushed = frontier.push_batch(group, &batch, new as usize);
                assert!(pushed.is_ok(), "the frontier is closed");
                found += new;
            }
        }
        found
    }
}

/// Most edges lead to a vertex that is taken, and a load finds that out more cheaply.
#[inline(always)]
fn claim(slot: &Atomic<i32>, level: i32) -> bool {
    slot.load(Relaxed) == UNREACHED
        && slot.compare_exchange(UNREACHED, level, Relaxed, Relaxed).is_ok()
}
