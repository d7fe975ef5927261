//! Attention for one new position, over the cache of all positions so far.
//!
//! `cache` has a row of `pitch` runs for each position so far: all keys, and then all values. `sharing` heads use the
//! same keys and values.

use super::kernels::{Values, add_products, total};
use crosslane::{math, prelude::*, unroll};

const ITEMS: usize = 256;
/// The positions whose loads an item has in flight together.
const TURNS: usize = 4;

/// The sum of some positions' values and that of their weights, which are relative to the `most` of their scores.
#[derive(Clone, Copy)]
struct Mean {
    sums: [f32; 8],
    weights: f32,
    most: f32,
}

impl Mean {
    /// Makes the weights relative to a score that is no less.
    #[inline(always)]
    fn rebase(&mut self, most: f32) {
        let factor = math::exp(self.most - most);
        *self =
            Self { sums: self.sums.map(|it| it * factor), weights: self.weights * factor, most };
    }
}

/// One item for each head, for a CPU.
#[kernel(cpu)]
pub fn attend(
    item: Item,
    sharing: u32,
    pitch: usize,
    queries: &[Values],
    cache: &[Values],
    mut out: Patch<f32, 1>,
) {
    let out = out.as_mut_slice().as_chunks_mut::<8>().0;
    let (width, scale) = (out.len(), 1.0 / (8.0 * out.len() as f32).sqrt());
    let (query, first) =
        (&queries[item.index() * width..][..width], item.index() / sharing as usize * width);
    let mut weights = Vec::with_capacity(cache.len() / pitch);
    for row in cache.chunks(pitch) {
        let mut sums = [0.0; 8];
        for (query, key) in query.iter().zip(&row[first..]) {
            add_products(&mut sums, |lane| [query.0[lane], key.0[lane]]);
        }
        weights.push(scale * total(sums));
    }
    let most = weights.iter().copied().fold(f32::MIN, f32::max);
    for weight in &mut weights {
        *weight = math::exp(*weight - most);
    }
    let all: f32 = weights.iter().sum();
    out.fill([0.0; 8]);
    for (row, weight) in cache.chunks(pitch).zip(weights.iter().map(|it| it / all)) {
        for (sums, value) in out.iter_mut().zip(&row[pitch / 2 + first..]) {
            add_products(sums, |lane| [weight, value.0[lane]]);
        }
    }
}

/// One group for each head, which has at most `LANES` runs. That many items share a position, and take a run each.
///
/// So few groups leave a GPU waiting on each instruction, so this kernel's loop has few: one pass over the cache, no
/// group memory for the scores, and no branch between its loads.
#[kernel(max_registers = 128)]
pub fn attend_in_groups<const LANES: usize>(
    group: &mut Group<ITEMS>,
    sharing: u32,
    pitch: usize,
    queries: &[Values],
    cache: &[Values],
    out: PerRow<f32>,
) {
    let (head, width, parts) = (group.index(), out.width() / 8, ITEMS / LANES);
    let (first, scale) =
        ((head as u32 / sharing) as usize * width, 1.0 / (out.width() as f32).sqrt());
    let Some(last) = cache.len().checked_sub(1) else { return };
    let query = group.private(|item| match item.local() % LANES {
        run if run < width => queries[head * width + run].0,
        _ => [0.0; 8],
    });
    let mut means = group.private(|_| Mean { sums: [0.0; 8], weights: 0.0, most: f32::MIN });
    let mut start = 0;
    while start < cache.len() {
        // Where the row of an item's position starts, which may be past the end.
        let row = |local: usize, turn: usize| start + (turn * parts + local / LANES) * pitch;
        let load = |local: usize, column: usize| -> [Values; TURNS] {
            core::array::from_fn(|turn| cache[last.min(row(local, turn) + column + local % LANES)])
        };
        let loaded = group.private(
            #[inline(always)]
            |item| (load(item.local(), first), load(item.local(), pitch / 2 + first)),
        );
        let mut scores = group.private(
            #[inline(always)]
            |item| {
                loaded[item].0.map(|key| {
                    let mut sums = [0.0; 2];
                    (0..4).for_each(|pair| {
                        add_products(&mut sums, |half| {
                            [query[item], key.0].map(|it| it[2 * pair + half])
                        })
                    });
                    sums[0] + sums[1]
                })
            },
        );
        group
            .subgroups::<LANES>()
            .reduce(&mut scores, |a, b| core::array::from_fn(|turn| a[turn] + b[turn]));
        group.phase(
            &mut means,
            #[inline(always)]
            |item, mean| {
                let scores: [f32; TURNS] =
                    core::array::from_fn(|turn| match row(item.local(), turn) <= last {
                        true => scale * scores[item][turn],
                        false => f32::NEG_INFINITY,
                    });
                mean.rebase(scores.into_iter().fold(mean.most, f32::max));
                unroll::<TURNS>(
                    0..TURNS,
                    #[inline(always)]
                    |turn| {
                        let weight = math::exp(scores[turn] - mean.most);
                        add_products(&mut mean.sums, |lane| [weight, loaded[item].1[turn].0[lane]]);
                        mean.weights += weight;
                    },
                );
            },
        );
        start += TURNS * parts * pitch;
    }

    let most = group.reduce(|item| means[item].most, f32::max);
    let all = group.local(
        #[inline(always)]
        |item| {
            let mut mean = means[item];
            mean.rebase(most);
            core::array::from_fn::<_, 9, _>(|lane| {
                mean.sums.get(lane).copied().unwrap_or(mean.weights)
            })
        },
    );
    group.sweep(
        out,
        #[inline(always)]
        |item, column, out| {
            let parts =
                all.view(item).as_chunks::<LANES>().0.iter().map(|it| &it[column / 8 % LANES]);
            let [sum, weights] = parts.fold([0.0; 2], |[a, b], it| [a + it[column % 8], b + it[8]]);
            *out = sum / weights;
        },
    );
}
