//! The kernels of one step of a Llama model. Weights are `bf16`, and everything else is `f32`.

use bytemuck::{Pod, Zeroable};
use crosslane::group::Member;
use crosslane::{bf16, math, prelude::*};

/// Every row's length is a multiple of this.
pub const RUN: usize = 32;
/// The items in a group of [`project`].
const ITEMS: usize = 64;

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Weights([bf16; RUN]);

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Values([f32; RUN]);

#[inline(always)]
fn widen(weight: bf16) -> f32 {
    f32::from_bits(u32::from(weight.to_bits()) << 16)
}

/// Sums `a * b` over the runs that `factors` gives for `first`, `first + step` and so on, up to `end`.
#[inline(always)]
fn dot([mut first, step, end]: [usize; 3], factors: impl Fn(usize, usize) -> [f32; 2]) -> f32 {
    let mut sums = [0.0; RUN];
    while first < end {
        for (lane, sum) in sums.iter_mut().enumerate() {
            let [a, b] = factors(first, lane);
            *sum = a.mul_add(b, *sum);
        }
        first += step;
    }
    for half in [16, 8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    sums[0]
}

#[kernel]
pub fn embed(row: &bf16, x: &mut f32) {
    *x = widen(*row);
}

#[kernel]
pub fn normalise(
    group: &mut Group<256>,
    epsilon: f32,
    x: &[f32],
    gains: &[bf16],
    out: PerRow<f32>,
) {
    let squares = group.map_reduce([x], 0.0, |[x]| x * x, |a, b| a + b);
    let scale = 1.0 / (squares / x.len() as f32 + epsilon).sqrt();
    group.sweep(out, |_, index, out| *out = widen(gains[index]) * (x[index] * scale));
}

/// Multiplies a matrix by `x`, and adds the result to `out` if `adds`. `W` items share each of a group's
/// `ROWS` rows.
#[kernel]
pub fn project<const W: usize, const ROWS: usize>(
    group: &mut Group<ITEMS>,
    adds: bool,
    matrix: &[Weights],
    x: &[Values],
    out: PerGroup<f32, ROWS>,
) {
    let mut sums = group.private(|item| {
        let row = matrix.get(item.global() / W * x.len()..).and_then(|it| it.get(..x.len()));
        row.map_or(0.0, |row| {
            dot([item.local() % W, W, x.len()], |run, lane| {
                [widen(row[run].0[lane]), x[run].0[lane]]
            })
        })
    });
    group.subgroups::<W>().reduce(&mut sums, |a, b| a + b);
    let sums = group.local(|item| sums[item]);
    group.phase(out, |item, out| {
        *out = if adds { *out } else { 0.0 } + sums.view(item)[item.local() * W]
    });
}

/// Turns each pair of a head's values, half a head apart, by that pair's angle for the position.
#[kernel]
pub fn rotate(item: Item<2>, turns: &[[f32; 2]], heads: View<f32, 2>, out: &mut f32) {
    let ([x, head], half) = (item.position(), turns.len());
    let [cos, sin] = turns[x % half];
    let other = if x < half { -heads[[x + half, head]] } else { heads[[x - half, head]] };
    *out = heads[[x, head]] * cos + other * sin;
}

#[kernel]
pub fn store_column(item: Item<2>, from: &[f32], mut to: PerPoint<f32, 2>) {
    *to = from[item.position()[1]];
}

/// One group for each head. `keys` has a row for each position so far, and `values` a
/// column. `sharing` heads use the same keys and values, and `room` has a score for each column of `values`.
#[kernel]
#[allow(clippy::too_many_arguments, reason = "each is a buffer or a size of its own")]
pub fn attend(
    group: &mut Group<64>,
    sharing: usize,
    room: GroupMemory<f32>,
    queries: View<Values, 2>,
    keys: View<Values, 2>,
    values: View<Values, 2>,
    out: PerRow<f32>,
) {
    let (query, shared, size) = (queries.row(group.index()), group.index() / sharing, out.width());
    let (scale, len) = (1.0 / (size as f32).sqrt(), keys.extent()[1]);
    let mut scores = group.array_in(room, |_, position| {
        let Some(key) =
            (position < len).then(|| &keys.row(position)[shared * query.len()..][..query.len()])
        else {
            return f32::NEG_INFINITY;
        };
        scale * dot([0, 1, query.len()], |run, lane| [query[run].0[lane], key[run].0[lane]])
    });
    let own = |item: Member<'_>| (item.local()..len).step_by(64);
    let most = group.reduce(
        |item| own(item).map(|it| scores.view(item)[it]).fold(f32::MIN, f32::max),
        f32::max,
    );
    group.sweep(&mut scores, |_, _, score| *score = math::exp(*score - most));
    let total =
        group.reduce(|item| own(item).map(|it| scores.view(item)[it]).sum::<f32>(), |a, b| a + b);
    group.sweep(out, |item, x, out| {
        let row = values.row(shared * size + x);
        let weights = &scores.view(item).as_chunks::<RUN>().0[..row.len()];
        *out = dot([0, 1, row.len()], |run, lane| [weights[run][lane], row[run].0[lane]]) / total;
    });
}

#[kernel]
pub fn activate(gate: &f32, up: &f32, out: &mut f32) {
    *out = gate / (1.0 + math::exp(-gate)) * up;
}
