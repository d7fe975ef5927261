//! Scan and compaction. Lengths are multiples of `TILE`.
use crate::vector::*;
use Ordering::Relaxed;
use crosslane::bytemuck::cast;
use crosslane::prelude::*;

pub const TILE: usize = 4096;
/// An item's 16 neighbouring values.
pub type Run = [U4; 4];

#[kernel]
pub fn tile_sums(group: &mut Group<256>, x: &[u32], sum: PerGroup<u32>) {
    let tile = &view_as::<_, [U4; 1024]>(x)[group.index()];
    let mine = |i: usize| (0..4).flat_map(|k| tile[k * 256 + i].0).fold(0, u32::wrapping_add);
    let total = group.reduce(|item| mine(item.local()), u32::wrapping_add);
    group.once(sum, |_, sum| *sum = total);
}

/// One group: an exclusive scan, with the total after it.
#[kernel]
pub fn scan_sums(group: &mut Group<1024>, sums: &[u32], starts: Atomics<u32>) {
    let mut carry = 0_u32;
    for first in (0..sums.len() + 1).step_by(4096) {
        let at = |i: usize| sums.get(i).copied().unwrap_or(0);
        let four = group.private(|item| [0, 1, 2, 3].map(|k| at(first + item.local() * 4 + k)));
        let mut before = group.private(|item| four[item].into_iter().fold(0, u32::wrapping_add));
        let total = group.exclusive_scan(&mut before, 0, u32::wrapping_add);
        group.phase((), |item, ()| {
            let mut sum = carry.wrapping_add(before[item]);
            for k in 0..4 {
                if let Some(start) = starts.view(item).get(first + item.local() * 4 + k) {
                    start.store(sum, Relaxed);
                }
                sum = sum.wrapping_add(four[item][k]);
            }
        });
        carry = carry.wrapping_add(total);
    }
}

#[inline(always)]
fn running(run: Run) -> [u32; 16] {
    let mut v: [u32; 16] = cast(run);
    for k in 1..16 {
        v[k] = v[k].wrapping_add(v[k - 1]);
    }
    v
}

#[kernel]
pub fn scan_tiles(group: &mut Group<256>, x: &[u32], starts: &[u32], out: PerItem<Run>) {
    let (tile, start) = (&view_as::<_, [Run; 256]>(x)[group.index()], starts[group.index()]);
    let mine = group.private(|item| running(tile[item.local()]));
    let mut before = group.private(|item| mine[item][15]);
    group.exclusive_scan(&mut before, 0, u32::wrapping_add);
    group.phase(out, |item, out| {
        *out = cast(mine[item].map(|v| v.wrapping_add(start).wrapping_add(before[item])));
    });
}

/// One pass, with decoupled look-back. It relies on groups starting in order, which the manual
/// does not promise: a ticket is no use, since `PerItem` follows the group's index.
#[kernel]
pub fn scan_lookback(group: &mut Group<256>, x: &[u32], state: Atomics<u64>, out: PerItem<Run>) {
    const PART: u64 = 1 << 32;
    const PREFIX: u64 = 2 << 32;
    let index = group.index();
    let tile = &view_as::<_, [Run; 256]>(x)[index];
    let mine = group.private(|item| running(tile[item.local()]));
    let mut before = group.private(|item| mine[item][15]);
    let total = group.exclusive_scan(&mut before, 0, u32::wrapping_add);
    group.once((), |item, ()| state.view(item)[index].store(PART | total as u64, Relaxed));
    let (mut start, mut end) = (0_u32, index);
    loop {
        // What is one warp's ballot and shuffles in CUB takes the whole group here.
        let seen = group.private(|item| {
            let Some(at) = end.checked_sub(item.local() + 1) else { return PREFIX };
            for _ in 0..if crosslane::gpu::is_cuda() { 1_u64 << 21 } else { 1 << 32 } {
                let word = state.view(item)[at].load(Relaxed);
                if word != 0 {
                    return word;
                }
            }
            panic!("an earlier group never started")
        });
        let near =
            group.reduce(|i| if seen[i] >= PREFIX { i.local() as u32 } else { 256 }, u32::min);
        let part =
            |i: crosslane::group::Member| if i.local() as u32 <= near { seen[i] as u32 } else { 0 };
        start = start.wrapping_add(group.reduce(part, u32::wrapping_add));
        if near < 256 {
            break;
        }
        end -= 256;
    }
    group.phase(out, |item, out| {
        if item.local() == 0 {
            state.view(item)[index].store(PREFIX | start.wrapping_add(total) as u64, Relaxed);
        }
        *out = cast(mine[item].map(|v| v.wrapping_add(start).wrapping_add(before[item])));
    });
}

#[inline(always)]
pub fn keep(v: u32) -> bool {
    v & 1 == 0
}

#[kernel]
pub fn tile_counts(group: &mut Group<256>, x: &[u32], count: PerGroup<u32>) {
    let tile = &view_as::<_, [U4; 1024]>(x)[group.index()];
    let mine =
        |i: usize| (0..4).flat_map(|k| tile[k * 256 + i].0).map(|v| keep(v) as u32).sum::<u32>();
    let total = group.reduce(|item| mine(item.local()), |a, b| a + b);
    group.once(count, |_, count| *count = total);
}

/// Both scatters, to group memory and to the buffer, have to be atomic stores.
#[kernel]
pub fn compact(group: &mut Group<256>, x: &[u32], starts: &[u32], out: Atomics<u32>) {
    let (tile, start) =
        (&view_as::<_, [Run; 256]>(x)[group.index()], starts[group.index()] as usize);
    let mine = group.private(|item| cast::<_, [u32; 16]>(tile[item.local()]));
    let kept = group.atomics::<u32, TILE>();
    let mut before = group.private(|item| mine[item].iter().map(|&v| keep(v) as u32).sum::<u32>());
    let total = group.exclusive_scan(&mut before, 0, |a, b| a + b) as usize;
    group.phase((), |item, ()| {
        let mut at = before[item] as usize;
        for v in mine[item] {
            if keep(v) {
                kept.view(item)[at % TILE].store(v, Relaxed);
                at += 1;
            }
        }
    });
    group.phase((), |item, ()| {
        let out = &out.view(item)[start..start + total];
        for i in (item.local()..total).step_by(256) {
            out[i].store(kept.view(item)[i % TILE].load(Relaxed), Relaxed);
        }
    });
}
