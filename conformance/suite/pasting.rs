//! A fused kernel on CUDA has a copy of each launch's body, and those copies must not affect each other.

use crate::large::{scramble, scrambled};
use crate::support::*;
use crate::windows::until_counted;
use crosslane::__private::counts::FUSED_RUNS;

cases! {
    Gpu: copies_share_a_stack_frame, a_run_of_long_bodies_is_cut, two_kernels_are_not_compiled_as_one;
}

const LEN: usize = 1003;

/// Replays `turns` of `submit` until they are fused, and checks that each turn does `step` to each index's element.
fn check<T: Element + PartialEq>(
    device: &Device,
    (start, turns): (impl Fn(usize) -> T, usize),
    submit: impl Fn(&Queue, &mut Buffer<T>) -> crosslane::Result<Event>,
    step: impl Fn(T, usize) -> T,
) -> Outcome {
    let (queue, first) = (device.queue()?, Vec::from_iter((0..LEN).map(&start)));
    let last = |index| (0..turns).fold(start(index), |x, _| step(x, index));
    let (mut x, expected) = (queue.zeroed(LEN)?, Vec::from_iter((0..LEN).map(last)));
    let graph = queue.record(|| (0..turns).try_for_each(|_| submit(&queue, &mut x).map(drop)))?;
    let round = |_| {
        queue.write(&first, &mut x).and(queue.replay(&graph))?;
        assert!(queue.download(&x)? == expected);
        Ok(())
    };
    until_counted(&FUSED_RUNS, round)
}

#[inline(always)]
fn shuffled(x: u32) -> u32 {
    let mut table = [x, x >> 3, !x, 7, x << 9, 1, x ^ 77, 4];
    table[x as usize % 8] ^= 0x5555;
    mixed(table[(x >> 3) as usize % 8], table[(x >> 6) as usize % 8])
}

#[kernel]
fn shuffle(x: &mut u32) {
    *x = shuffled(*x);
}

fn copies_share_a_stack_frame(device: &Device) -> Outcome {
    let submit = |queue: &Queue, x: &mut _| queue.launch(shuffle(x));
    check(device, (|it| mixed(it as u32, 9), 40), submit, |x, _| shuffled(x))
}

fn a_run_of_long_bodies_is_cut(device: &Device) -> Outcome {
    let submit = |queue: &Queue, x: &mut _| queue.launch(scramble(x));
    check(device, (|it| it as u32, 300), submit, scrambled)
}

#[kernel]
fn negate(x: &mut [i16; 2]) {
    x[1] = x[0].wrapping_neg();
}

#[kernel]
fn compare(x: &mut [i16; 2]) {
    x[0] = i16::from(x[1] < 0) | i16::from(x[1] > x[0]) << 1;
}

#[kernel(fast_math)]
fn square(x: &mut f32) {
    *x *= *x;
}

#[kernel(fast_math)]
fn lower(x: &mut f32) {
    *x -= 1.0;
}

/// `ptxas` gets a comparison after a negation of the least `i16` wrong, and could contract a product and a difference.
fn two_kernels_are_not_compiled_as_one(device: &Device) -> Outcome {
    let submit = |queue: &Queue, x: &mut Buffer<_>| {
        queue.launch(negate(&mut *x)).and(queue.launch(compare(x)))
    };
    check(device, (|it| [i16::MIN.wrapping_add(it as i16 * 30), 0], 1), submit, |[x, _], _| {
        let negated = x.wrapping_neg();
        [i16::from(negated < 0) + 2 * i16::from(negated > x), negated]
    })?;
    let submit = |queue: &Queue, x: &mut Buffer<_>| {
        queue.launch(square(&mut *x)).and(queue.launch(lower(x)))
    };
    check(device, (|it| 1.0 + it as f32 * 1e-4, 1), submit, |x, _| x * x - 1.0)
}
