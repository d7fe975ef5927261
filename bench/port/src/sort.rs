//! Radix sort, 8 bits a pass, and the histogram. Lengths are multiples of `TILE`.
use crate::scan::{Run, TILE};
use crate::vector::*;
use Ordering::Relaxed;
use crosslane::bytemuck::cast;
use crosslane::gpu;
use crosslane::prelude::*;

#[kernel]
pub fn histogram(group: &mut Group<256>, bytes: &[u8], bins: Atomics<u32>) {
    let (x, step) = (view_as::<_, U4>(bytes), group.count() * 256);
    let local = group.atomics::<u32, 256>();
    group.phase((), |item, ()| {
        for i in (item.global()..x.len()).step_by(step) {
            let words = x[i];
            for word in words.0 {
                for shift in [0, 8, 16, 24] {
                    local.view(item)[(word >> shift) as usize & 255].fetch_add(1, Relaxed);
                }
            }
        }
    });
    group.phase((), |item, ()| {
        _ = bins.view(item)[item.local()].fetch_add(local[item].load(Relaxed), Relaxed)
    });
}

#[kernel]
pub fn count_digits(group: &mut Group<256>, keys: &[u32], shift: u32, counts: PerItem<u32>) {
    let tile = &view_as::<_, [U4; 1024]>(keys)[group.index()];
    let local = group.atomics::<u32, 256>();
    group.phase((), |item, ()| {
        for key in cast::<_, [u32; 16]>([0, 256, 512, 768].map(|k| tile[k + item.local()])) {
            local.view(item)[(key >> shift) as usize & 255].fetch_add(1, Relaxed);
        }
    });
    group.phase(counts, |item, count| *count = local[item].load(Relaxed));
}

/// A group for each digit scans that digit's counts over the tiles.
#[kernel]
pub fn scan_digits(
    group: &mut Group<1024>,
    counts: &[u32],
    starts: Atomics<u32>,
    total: PerGroup<u32>,
) {
    let (digit, tiles, mut carry) = (group.index(), counts.len() / 256, 0);
    for first in (0..tiles).step_by(1024) {
        let at = |i: usize| (first + i) * 256 + digit;
        let mut before = group.private(|item| counts.get(at(item.local())).copied().unwrap_or(0));
        let sum = group.exclusive_scan(&mut before, 0, |a, b| a + b);
        group.phase((), |item, ()| {
            if let Some(start) = starts.view(item).get(at(item.local())) {
                start.store(carry + before[item], Relaxed);
            }
        });
        carry += sum;
    }
    group.once(total, |_, total| *total = carry);
}

/// With no warp votes in safe code, a tile is ranked by two 4-bit splits with packed counters.
#[kernel]
pub fn scatter(
    group: &mut Group<256>,
    keys: &[u32],
    shift: u32,
    counts: &[u32],
    starts: &[u32],
    totals: &[u32],
    out: Atomics<u32>,
) {
    let tile = &view_as::<_, [Run; 256]>(keys)[group.index()];
    let mut mine = group.private(|item| cast::<_, [u32; 16]>(tile[item.local()]));
    let mut both = group.private(|item| [totals[item.local()], counts[item.global()]]);
    group.exclusive_scan(&mut both, [0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    let base =
        group.local(|item| (both[item][0] + starts[item.global()]).wrapping_sub(both[item][1]));
    let sorted = group.atomics::<u32, { TILE + TILE / 32 }>();
    let pad = |i: usize| i % TILE + i % TILE / 32;
    for half in 0..2 {
        let digit = |key: u32| (key >> (shift + 4 * half)) as usize & 15;
        // 16 counters of 16 bits, and a word against bank conflicts.
        let mut slots = group.local(|_| [0_u32; 9]);
        let mut ranks = group.private(|_| [0_u32; 16]);
        group.phase((&mut slots, &mut ranks), |item, (slots, ranks)| {
            unroll!(k in 16 {
                let d = digit(mine[item][k]);
                ranks[k] = slots[d % 8] >> (d / 8 * 16) & 0xffff;
                slots[d % 8] += 1 << (d / 8 * 16);
            });
        });
        let mut before = group.private(|item| core::array::from_fn::<_, 8, _>(|d| slots[item][d]));
        let sums =
            group.exclusive_scan(&mut before, [0; 8], |a, b| core::array::from_fn(|d| a[d] + b[d]));
        group.phase(&mut slots, |item, slots| {
            let mut start = sums.iter().sum::<u32>() << 16;
            for d in 0..8 {
                slots[d] = start + before[item][d];
                start += sums[d];
            }
            unroll!(k in 16 {
                let d = digit(mine[item][k]);
                let at = (slots[d % 8] >> (d / 8 * 16) & 0xffff) + ranks[item][k];
                sorted.view(item)[pad(at as usize)].store(mine[item][k], Relaxed);
            });
        });
        if half == 0 {
            group.phase(&mut mine, |item, mine| {
                *mine = core::array::from_fn(|k| {
                    sorted.view(item)[pad(item.local() * 16 + k)].load(Relaxed)
                });
            });
        }
    }
    group.phase((), |item, ()| {
        unroll!(k in 16 {
            let i = k * 256 + item.local();
            let key = sorted.view(item)[pad(i)].load(Relaxed);
            let at = base.view(item)[(key >> shift) as usize & 255].wrapping_add(i as u32);
            out.view(item)[at as usize].store(key, Relaxed);
        });
    });
}

/// The same as one would write it in CUDA, ranking by ballots. 256 threads, `SCATTER_BYTES` shared.
#[kernel(gpu)]
pub unsafe fn scatter_warps(
    keys: *const u32,
    shift: u32,
    starts: *const u32,
    totals: *const u32,
    out: *mut u32,
) {
    // SAFETY: the grid and the buffers match, and all 256 threads take every step together.
    #[allow(clippy::needless_range_loop, reason = "it follows the CUDA kernel")]
    unsafe {
        let (t, block) = (gpu::thread_index()[0] as usize, gpu::block_index()[0] as usize);
        let (lane, warp) = (t % 32, t / 32);
        let sorted = gpu::shared_memory::<u32>();
        let (counts, base, sums) =
            (sorted.add(TILE), sorted.add(TILE + 2048), sorted.add(TILE + 2304));
        let mine: [u32; 16] =
            core::array::from_fn(|k| *keys.add(block * TILE + warp * 512 + k * 32 + lane));
        (0..8).for_each(|w| *counts.add(w * 256 + t) = 0);
        gpu::barrier();
        let mut ranks = [0_u32; 16];
        unroll!(k in 16 {
            let d = mine[k] >> shift & 255;
            let mut peers = u32::MAX;
            unroll!(bit in 8 {
                let set = d >> bit & 1 == 1;
                peers &= gpu::ballot(u32::MAX, set) ^ if set { 0 } else { u32::MAX };
            });
            let (slot, below) = (counts.add(warp * 256 + d as usize), (peers & ((1 << lane) - 1)).count_ones());
            let old = *slot;
            gpu::warp_barrier(u32::MAX);
            if below == 0 {
                *slot = old + peers.count_ones();
            }
            gpu::warp_barrier(u32::MAX);
            ranks[k] = old + below;
        });
        gpu::barrier();
        // The block's scan, by hand: `Group`'s collectives are not for this form.
        let each: [u32; 8] = core::array::from_fn(|w| *counts.add(w * 256 + t));
        let own = [*totals.add(t), each.iter().sum()];
        let mut v = own;
        for step in [1, 2, 4, 8, 16] {
            let other = gpu::shuffle_up(u32::MAX, v, step);
            if lane as u32 >= step {
                v = [v[0] + other[0], v[1] + other[1]];
            }
        }
        if lane == 31 {
            (*sums.add(warp * 2), *sums.add(warp * 2 + 1)) = (v[0], v[1]);
        }
        gpu::barrier();
        for w in 0..warp {
            v = [v[0] + *sums.add(w * 2), v[1] + *sums.add(w * 2 + 1)];
        }
        let mut at = v[1] - own[1];
        *base.add(t) = (v[0] - own[0] + *starts.add(block * 256 + t)).wrapping_sub(at);
        for w in 0..8 {
            *counts.add(w * 256 + t) = at;
            at += each[w];
        }
        gpu::barrier();
        unroll!(k in 16 {
            *sorted.add((*counts.add(warp * 256 + (mine[k] >> shift & 255) as usize) + ranks[k]) as usize) = mine[k];
        });
        gpu::barrier();
        unroll!(k in 16 {
            let (i, key) = (k * 256 + t, *sorted.add(k * 256 + t));
            *out.add((*base.add((key >> shift & 255) as usize)).wrapping_add(i as u32) as usize) = key;
        });
    }
}
pub const SCATTER_BYTES: u32 = (TILE as u32 + 2304 + 16) * 4;
