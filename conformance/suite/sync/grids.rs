//! The grid barrier, and the buffers that it guards.

use super::{amount, groups};
use crate::support::*;
use crosslane::sync::{Grid, Shares};

cases! {
    Each if has_primitives: shares_are_read_whole_after_the_barrier, one_group_too_many_is_refused,
        shares_being_read_cannot_be_written, groups_that_disagree_fail, a_panic_frees_the_others,
        launches_run_side_by_side;
}

/// Each round, every cell mixes in one from far away.
#[kernel]
fn churn(
    group: &mut Group<64>,
    grid: &mut Grid,
    mut a: Shares<u32, 64>,
    mut b: Shares<u32, 64>,
    rounds: u32,
) {
    for _ in 0..rounds {
        step(group, grid, &a, &mut b);
        step(group, grid, &b, &mut a);
    }
}

#[inline(always)]
fn step(group: &mut Group<64>, grid: &mut Grid, from: &Shares<u32, 64>, to: &mut Shares<u32, 64>) {
    let tiles = grid.tiles(to.tiles());
    let from = grid.sync(group, from);
    for tile in tiles {
        group
            .phase(to.tile(tile), |item, to| *to = stirred(from, tile.index() * 64 + item.local()));
    }
}

fn stirred(from: &[u32], index: usize) -> u32 {
    mixed(from[index], from[(index * 7 + 1001) % from.len()])
}

fn reference(len: u32, rounds: u32) -> Vec<u32> {
    let step = |from: Vec<u32>, _| (0..from.len()).map(|index| stirred(&from, index)).collect();
    (0..2 * rounds).fold((0..len).collect(), step)
}

fn shares_are_read_whole_after_the_barrier(device: &Device) -> Outcome {
    let (queue, most) = (device.queue()?, device.resident_groups::<churn>()?);
    for (count, len) in
        [(1, 1), (most, 100), (most.min(3), 1000), (most, amount(device, 3001, 400_001))]
    {
        let (mut a, mut b) = (queue.upload(&reference(len, 0))?, queue.zeroed(len as usize)?);
        // Twice, since a launch leaves its barrier for the next.
        for _ in 0..2 {
            queue.launch(churn(&mut a, &mut b, 25).groups(count))?.wait()?;
        }
        assert!(queue.download(&a)? == reference(len, 50));
    }
    Ok(())
}

/// cub 369.
fn one_group_too_many_is_refused(device: &Device) -> Outcome {
    let (queue, most) = (device.queue()?, device.resident_groups::<churn>()?);
    assert!(most >= if device.opencl().is_ok() { 1 } else { device.info().units });
    let (mut a, mut b) = (queue.zeroed(1)?, queue.zeroed(1)?);
    let limit = format!("the limit on {} is {most}", device.name());
    fails(queue.launch(churn(&mut a, &mut b, 1).groups(most + 1)), ErrorKind::Limit, &limit);
    fails(queue.launch(mix(1, &mut a).cooperative()), ErrorKind::Usage, "has no groups");
    Ok(queue.launch(churn(&mut a, &mut b, 1).groups(most))?.wait()?)
}

#[kernel]
fn misbehave(group: &mut Group<32>, grid: &mut Grid, mut x: Shares<u32, 1>, how: u32) {
    let is_odd_one = group.index() == group.count() - 1;
    match how {
        0 => {
            grid.sync(group, &x);
            grid.tiles(1).for_each(|tile| group.once(x.tile(tile), |_, x| *x = 1));
        }
        1 if is_odd_one => _ = grid.sync(group, &x),
        2 if is_odd_one => {}
        3 if is_odd_one => group.phase((), |item, ()| assert!(item.local() != 7, "boom")),
        _ => grid.sync(group, ()),
    }
}

fn fails_with(device: &Device, how: u32, text: &str) -> Outcome {
    let (queue, count) = (device.queue()?, groups::<misbehave>(device, 200)?);
    let launch = |how| queue.launch(misbehave(&mut queue.zeroed(1)?, how).groups(count))?.wait();
    // One group cannot disagree with itself.
    if count > 1 || !matches!(how, 1 | 2) {
        fails(launch(how), ErrorKind::Panic, text);
    }
    Ok(launch(u32::MAX)?)
}

fn shares_being_read_cannot_be_written(device: &Device) -> Outcome {
    fails_with(device, 0, "cannot write shares that the latest `sync` named")
}

fn groups_that_disagree_fail(device: &Device) -> Outcome {
    [1, 2].into_iter().try_for_each(|how| fails_with(device, how, "the groups disagree"))
}

fn a_panic_frees_the_others(device: &Device) -> Outcome {
    fails_with(device, 3, "boom")
}

/// Each needs the whole device, so none may hold a part of it while it waits for the rest.
fn launches_run_side_by_side(device: &Device) -> Outcome {
    let (queue, most) = (unordered(device)?, device.resident_groups::<churn>()?);
    let buffers = (0..12).map(|_| {
        let (mut a, mut b) = (queue.upload(&reference(500, 0))?, queue.zeroed(500)?);
        queue.launch(churn(&mut a, &mut b, 10).groups(most)).map(|_| a)
    });
    for a in buffers.collect::<Result<Vec<_>, _>>()? {
        assert!(queue.download(&a)? == reference(500, 10));
    }
    Ok(())
}
