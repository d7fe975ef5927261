//! The primitives: among groups, between the host and a kernel, and among host threads.

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::atomic::scope;
use crosslane::prelude::*;
use crosslane::sync::{
    Barrier, BarrierRef, Channel, ChannelRef, Grid, Semaphore, SemaphoreRef, Side,
};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

#[kernel]
fn pass_grid(group: &mut Group<256>, grid: &mut Grid, rounds: u32) {
    for _ in 0..rounds {
        grid.sync(group, ());
    }
}

pub(crate) fn grid_barrier(bench: &Bench) -> Result<f64> {
    let (queue, groups, rounds) = (bench.device.queue()?, bench.device.info().units, 10_000);
    let run = || timed(|| queue.launch(pass_grid(rounds).groups(groups))?.wait());
    Ok(bench.median(run)? / f64::from(rounds))
}

#[kernel]
fn take_turns(group: &mut Group<256>, mut turn: SemaphoreRef<scope::Device>, rounds: u32) {
    for round in 0..rounds {
        let mine = round * group.count() as u32 + group.index() as u32;
        turn.wait(group, mine);
        turn.release(group, mine + 1);
    }
}

pub(crate) fn semaphore_handoff(bench: &Bench) -> Result<f64> {
    let (queue, groups, rounds) = (bench.device.queue()?, bench.device.info().units, 100);
    let mut turn = Semaphore::new(&bench.device)?;
    let total = bench.median(|| {
        timed(|| {
            turn.reset()?;
            queue.launch(take_turns(&turn, rounds).groups(groups).cooperative())?.wait()
        })
    })?;
    Ok(total / f64::from(rounds) / groups as f64)
}

#[kernel(instances(<32>, <256>))]
pub(crate) fn push_then_pop<const N: usize>(
    group: &mut Group<N>,
    channel: ChannelRef<u64, scope::Device>,
    rounds: u32,
    mut sums: PerItem<u64>,
) {
    let (ones, mut popped) = (group.private(|_| 1), group.private(|_| 0));
    let mut totals = group.private(|_| 0);
    for _ in 0..rounds {
        let mut left = channel.push_batch(group, &ones, N).unwrap_or(0);
        while left > 0 {
            let Ok(count) = channel.pop_batch(group, &mut popped, left) else { return };
            group.phase(&mut totals, |item, total| {
                *total += if item.local() < count { popped[item] } else { 0 }
            });
            left -= count;
        }
    }
    group.phase(&mut sums, |item, sum| *sum = totals[item]);
}

/// In millions of items a second. The peer's two rounds would time only our launch.
pub(crate) fn mpmc_device<const N: usize>(bench: &Bench) -> Result<f64>
where
    push_then_pop<N>: crosslane::Listed,
{
    let (queue, threads, rounds) = (bench.device.queue()?, bench.device.info().units * N, 1000);
    let (channel, mut sums) = (Channel::new(&bench.device, 1 << 16)?, queue.zeroed(threads)?);
    let items = threads as u64 * u64::from(rounds);
    let total = bench.median(|| {
        let time = timed(|| {
            queue.launch(push_then_pop::<N>(&channel, rounds, &mut sums).cooperative())?.wait()
        })?;
        ensure!(queue.download(&sums)?.iter().sum::<u64>() == items);
        Ok(time)
    })?;
    Ok(items as f64 * 1e3 / total)
}

/// A channel to the device, and one back.
fn both_ways(device: &Device, capacity: usize) -> crosslane::Result<[Channel<u64>; 2]> {
    let ends = |from, to| Channel::builder(device, capacity).producers(from).consumers(to).build();
    Ok([ends(Side::Host, Side::Device)?, ends(Side::Device, Side::Host)?])
}

#[kernel]
fn echo(group: &mut Group<1>, requests: ChannelRef<u64>, replies: ChannelRef<u64>) {
    while requests.pop(group).and_then(|request| replies.push(group, request + 1)).is_ok() {}
}

pub(crate) fn request_reply(bench: &Bench) -> Result<f64> {
    let (queue, trips) = (bench.device.queue()?, 20_000);
    let total = bench.median(|| {
        let [mut requests, mut replies] = both_ways(&bench.device, 1024)?;
        let mut wrong = 0;
        let time = timed(|| {
            let kernel = queue.launch_persistent(echo(&requests, &replies).groups(1))?;
            for request in 0..trips {
                requests.push(request)?;
                wrong += u64::from(replies.pop()? != request + 1);
            }
            requests.close().and_then(|()| kernel.wait())
        })?;
        ensure!(wrong == 0);
        Ok(time)
    })?;
    Ok(total / trips as f64)
}

const BATCH: usize = 1024;

#[kernel]
fn echo_batches(group: &mut Group<BATCH>, from: ChannelRef<u64>, to: ChannelRef<u64>) {
    let mut items = group.private(|_| 0);
    while let Ok(count) = from.pop_batch(group, &mut items, BATCH) {
        group.phase(&mut items, |_, item| *item += 1);
        assert!(to.push_batch(group, &items, count) == Ok(count));
    }
}

/// In millions of items a second, each of which goes both ways.
pub(crate) fn stream(bench: &Bench) -> Result<f64> {
    let (queue, items) = (bench.device.queue()?, 1_u64 << 24);
    let total = bench.median(|| {
        let [mut there, mut back] = both_ways(&bench.device, 1 << 16)?;
        let (mut next, mut wrong, mut batch) = (1, 0, [0; 4 * BATCH]);
        let time = timed(|| {
            let kernel = queue.launch_persistent(echo_batches(&there, &back).groups(1))?;
            let producer = thread::spawn(move || {
                for first in (0..items).step_by(BATCH) {
                    there.push_batch(&std::array::from_fn::<_, BATCH, _>(|i| first + i as u64))?;
                }
                there.close()
            });
            while next <= items {
                let count = back.pop_batch(&mut batch)?;
                wrong +=
                    batch[..count].iter().zip(next..).filter(|(got, want)| *got != want).count();
                next += count as u64;
            }
            producer.join().expect("it does not panic").and_then(|()| kernel.wait())
        })?;
        ensure!(wrong == 0);
        Ok(time)
    })?;
    Ok(items as f64 * 1e3 / total)
}

/// `pairs` producers and as many consumers, which check each producer's order.
pub(crate) fn mpmc_threads(bench: &Bench, pairs: usize) -> Result<f64> {
    const ITEMS: usize = 2_000_000;
    let (channel, each) = (Channel::<u64>::new(&bench.device, 1024)?, (ITEMS / pairs) as u64);
    let produce = |mut channel: Channel<u64>, me: u64| {
        (0..each).for_each(|number| channel.push(me << 32 | number).expect("it stays open"));
    };
    let consume = |mut channel: Channel<u64>| {
        let mut floors = vec![0; pairs];
        for _ in 0..each {
            let item = channel.pop().expect("it stays open");
            let floor = &mut floors[(item >> 32) as usize];
            assert!(item >= *floor);
            *floor = item + 1;
        }
    };
    let run = || {
        thread::scope(|scope| {
            for me in 0..pairs as u64 {
                let (sender, receiver) = (channel.clone(), channel.clone());
                scope.spawn(move || produce(sender, me));
                scope.spawn(move || consume(receiver));
            }
        });
        Ok(())
    };
    Ok(bench.median(|| timed(run))? / ITEMS as f64)
}

pub(crate) fn barrier_2(bench: &Bench) -> Result<f64> {
    const ROUNDS: usize = 20_000;
    let total = bench.median(|| {
        // Relaxed: the barrier orders these.
        let (barrier, reached) = (Barrier::new(&bench.device, 2)?, [0, 0].map(AtomicUsize::new));
        let rounds = |me: usize| {
            let mut barrier = barrier.clone();
            (1..=ROUNDS).try_for_each(|round| {
                reached[me].store(round, Relaxed);
                barrier.wait().map(|()| assert!(reached[1 - me].load(Relaxed) >= round))
            })
        };
        timed(|| {
            thread::scope(|scope| {
                let other = scope.spawn(|| rounds(1));
                rounds(0).and(other.join().expect("the barrier holds"))
            })
        })
    })?;
    Ok(total / ROUNDS as f64)
}

#[kernel]
fn pass_barrier(group: &mut Group<256>, barrier: BarrierRef, rounds: u32) {
    for _ in 0..rounds {
        barrier.wait(group);
    }
}

/// One host thread, and a group for each unit of the device.
pub(crate) fn barrier_mixed(bench: &Bench) -> Result<f64> {
    let (queue, groups, rounds) = (bench.device.queue()?, bench.device.info().units, 500);
    let mut barrier = Barrier::new(&bench.device, groups + 1)?;
    let total = bench.median(|| {
        timed(|| {
            let launch = queue.launch(pass_barrier(&barrier, rounds).groups(groups))?;
            (0..rounds).try_for_each(|_| barrier.wait()).and_then(|()| launch.wait())
        })
    })?;
    Ok(total / f64::from(rounds))
}
