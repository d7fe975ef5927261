//! The kernels of one step of a Llama model. Weights are `bf16`, and everything else is `f32`.
//!
//! A layer is five kernels. Each product of a matrix and a vector takes the rows in pairs, and also does what
//! follows it. A kernel that writes the residual stream `x` writes `gained` too, which is `x` times the gains of
//! the next RMS norm. The product that reads `gained` then only has to divide its sums by the RMS of `x`.
//!
//! A group of `N` items has `PAIRS` pairs of rows: either one that all items share, or one for each item.

use bytemuck::{Pod, Zeroable};
use crosslane::group::{Member, Private};
use crosslane::{bf16, math, prelude::*, unroll};

/// Every row's length is a multiple of this.
pub const RUN: usize = 32;

/// Eight neighbours in a row.
#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Weights([bf16; 8]);

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Values([f32; 8]);

#[inline(always)]
fn widen(weight: bf16) -> f32 {
    f32::from_bits(u32::from(weight.to_bits()) << 16)
}

#[inline(always)]
fn add_products<const LANES: usize>(sums: &mut [f32; LANES], factors: impl Fn(usize) -> [f32; 2]) {
    for (lane, sum) in sums.iter_mut().enumerate() {
        let [a, b] = factors(lane);
        *sum = a.mul_add(b, *sum);
    }
}

#[inline(always)]
fn total([a, b, c, d, e, f, g, h]: [f32; 8]) -> f32 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// For a CPU's vector registers.
#[inline(always)]
fn dot(row: &[Weights], x: &[Values]) -> f32 {
    let (row, x): (&[[bf16; RUN]], &[[f32; RUN]]) =
        (bytemuck::cast_slice(row), bytemuck::cast_slice(x));
    let mut sums = [0.0; RUN];
    for (row, x) in row.iter().zip(x) {
        add_products(&mut sums, |lane| [widen(row[lane]), x[lane]]);
    }
    for half in [16, 8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    sums[0]
}

/// An item's part of two products: every `step`-th run from `start` on. Two runs are in flight at a time, of
/// which the second may be past the end and count as zero.
#[inline(always)]
fn shared_dots(rows: [&[Weights]; 2], x: &[Values], mut start: usize, step: usize) -> [f32; 2] {
    let mut sums = [[0.0; 8]; 2];
    while start < x.len() {
        unroll::<2>(
            0..2,
            #[inline(always)]
            |turn| {
                let run = (start + turn * step).min(x.len() - 1);
                let value = |lane: usize| x[run].0[lane] * f32::from(start + turn * step == run);
                (0..2).for_each(|half| {
                    add_products(&mut sums[half], |lane| {
                        [widen(rows[half][run].0[lane]), value(lane)]
                    })
                });
            },
        );
        start += 2 * step;
    }
    sums.map(total)
}

/// The products of `input` and each of the group's pairs of rows, in its first `PAIRS` items. With a `norm`,
/// which is the residual stream and an epsilon, they are divided by the RMS of that stream.
#[inline(always)]
fn products<const N: usize, const PAIRS: usize>(
    group: &mut Group<N>,
    matrix: &[Weights],
    input: &[Values],
    norm: Option<(&[Values], f32)>,
) -> Private<[f32; 2], N> {
    let (first, share) = (group.index() * PAIRS, N / PAIRS);
    let (x, epsilon) = norm.unwrap_or_default();
    let sums = group.private(
        #[inline(always)]
        |item: Member<'_>| {
            // Rows past the end repeat the last.
            let row = |half: usize| {
                &matrix[((2 * (first + item.local() / share) + half) * input.len())
                    .min(matrix.len() - input.len())..][..input.len()]
            };
            let (rows, mut squares) = ([row(0), row(1)], [0.0; 8]);
            let own = x.get(item.local()).map_or([0.0; 8], |it| it.0);
            let [a, b] = match share {
                1 => [dot(rows[0], input), dot(rows[1], input)],
                _ => shared_dots(rows, input, item.local(), share),
            };
            add_products(&mut squares, |lane| [own[lane]; 2]);
            for run in (item.local() + N..x.len()).step_by(N) {
                add_products(&mut squares, |lane| [x[run].0[lane]; 2]);
            }
            [a, b, total(squares)]
        },
    );
    let all = group.reduce(|item| sums[item], |a, b| [0, 1, 2].map(|it| a[it] + b[it]));
    let scale = norm.map_or(1.0, |_| 1.0 / (all[2] / (8 * x.len()) as f32 + epsilon).sqrt());
    group.private(|item| [0, 1].map(|it| scale * if PAIRS == 1 { all[it] } else { sums[item][it] }))
}

#[kernel]
pub fn embed(row: &bf16, gain: &bf16, x: &mut f32, gained: &mut f32) {
    *x = widen(*row);
    *gained = widen(*gain) * *x;
}

/// The matrix has the rows for the queries, the keys and the values. The two rows of a pair are those that the
/// position's `turns` rotate into each other. The keys and the values go to `cached`.
#[kernel]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
pub fn project_heads<const N: usize, const PAIRS: usize>(
    group: &mut Group<N>,
    epsilon: f32,
    matrix: &[Weights],
    gained: &[Values],
    x: &[Values],
    turns: &[[f32; 2]],
    queries: Scatter<[f32; 2]>,
    cached: Scatter<[f32; 2]>,
) {
    let first = group.index() * PAIRS;
    let turns = group.private(|item| turns[(first + item.local() % PAIRS) % turns.len()]);
    let sums = products::<N, PAIRS>(group, matrix, gained, Some((x, epsilon)));
    group.phase((), |item, ()| {
        let (pair, [a, b]) = (first + item.local(), sums[item]);
        let is_value = pair >= queries.len() + cached.len() / 2;
        let [cos, sin] = if is_value { [1.0, 0.0] } else { turns[item] };
        let turned = [a * cos - b * sin, b * cos + a * sin];
        match pair.checked_sub(queries.len()) {
            _ if item.local() >= PAIRS => {}
            None => queries.put(item, pair, turned),
            Some(pair) => cached.put(item, pair, turned),
        }
    });
}

/// Adds a product to the residual stream.
#[kernel]
pub fn project_back<const N: usize, const PAIRS: usize>(
    group: &mut Group<N>,
    matrix: &[Weights],
    input: &[Values],
    gains: &[[bf16; 2]],
    x: PerGroup<[f32; 2], PAIRS>,
    gained: PerGroup<[f32; 2], PAIRS>,
) {
    let (first, sums) = (group.index() * PAIRS, products::<N, PAIRS>(group, matrix, input, None));
    group.phase((x, gained), |item, (x, gained)| {
        *x = [0, 1].map(|half| x[half] + sums[item][half]);
        *gained = [0, 1].map(|half| widen(gains[first + item.local()][half]) * x[half]);
    });
}

/// The rows of a pair are a gate and what it gates.
#[kernel]
pub fn project_gates<const N: usize, const PAIRS: usize>(
    group: &mut Group<N>,
    epsilon: f32,
    matrix: &[Weights],
    gained: &[Values],
    x: &[Values],
    out: PerGroup<f32, PAIRS>,
) {
    let sums = products::<N, PAIRS>(group, matrix, gained, Some((x, epsilon)));
    group.phase(out, |item, out| {
        let [gate, up] = sums[item];
        *out = gate / (1.0 + math::exp(-gate)) * up;
    });
}

#[kernel]
pub fn project_out<const N: usize, const PAIRS: usize>(
    group: &mut Group<N>,
    epsilon: f32,
    matrix: &[Weights],
    gained: &[Values],
    x: &[Values],
    out: PerGroup<[f32; 2], PAIRS>,
) {
    let sums = products::<N, PAIRS>(group, matrix, gained, Some((x, epsilon)));
    group.phase(out, |item, out| *out = sums[item]);
}

/// One group for each head, of which `sharing` use the same keys and values. `cache` has a row of keys and
/// values for each position so far, and `room` a score for each.
#[kernel]
pub fn attend<const N: usize>(
    group: &mut Group<N>,
    sharing: usize,
    room: GroupMemory<f32>,
    queries: View<Values, 2>,
    cache: View<Values, 2>,
    out: PerRow<f32>,
) {
    let (query, [columns, len]) = (queries.row(group.index()), cache.extent());
    let (width, scale) = (query.len(), 1.0 / (out.width() as f32).sqrt());
    let keys = group.index() / sharing * width;
    let mut scores = group.array_in(room, |_, position| {
        let (key, mut sums) = (&cache.row(position)[keys..][..width], [0.0; 8]);
        // Whole copies let a GPU load 16 bytes at a time.
        for (&query, &key) in query.as_chunks::<4>().0.iter().zip(key.as_chunks::<4>().0) {
            (0..4).for_each(|run| {
                add_products(&mut sums, |lane| [query[run].0[lane], key[run].0[lane]])
            });
        }
        scale * total(sums)
    });
    let own = |item: Member<'_>| {
        scores.view(item).iter().skip(item.local()).step_by(N).copied().fold(f32::MIN, f32::max)
    };
    let most = group.reduce(own, f32::max);
    group.sweep(&mut scores, |_, _, score| *score = math::exp(*score - most));

    // An item has eight columns of every `parts`-th position, and the total of those positions' weights.
    let parts = N / width;
    let sums = group.local(
        #[inline(always)]
        |item| {
            let (column, part) = (columns / 2 + keys + item.local() % width, item.local() / width);
            let (mut sums, mut weights) = ([0.0; 8], 0.0);
            for first in (part..len).step_by(4 * parts) {
                let positions = [0, 1, 2, 3].map(|turn| first + turn * parts);
                let values =
                    positions.map(|it| cache.get([column, it.min(len - 1)]).unwrap_or(&query[0]));
                for (position, values) in (0..4).map(|turn| (positions[turn], values[turn])) {
                    let weight = scores.view(item).get(position).copied().unwrap_or(0.0);
                    add_products(&mut sums, |lane| [weight, values.0[lane]]);
                    weights += weight;
                }
            }
            core::array::from_fn::<_, 9, _>(|lane| sums.get(lane).copied().unwrap_or(weights))
        },
    );
    group.sweep(out, |item, x, out| {
        let parts = (0..parts).map(|part| &sums.view(item)[(part * width + x / 8) % N]);
        let [sum, weights] = parts.fold([0.0; 2], |[a, b], it| [a + it[x % 8], b + it[8]]);
        *out = sum / weights;
    });
}
