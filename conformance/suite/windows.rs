//! Loops of launches on a CUDA queue, which the runtime fuses and replays once it has seen them repeat.

use crate::fusion::held;
use crate::support::*;
use crosslane::__private::counts::{Count, DROPPED_STORES, EARLY_LOADS, FUSED_RUNS, REPLAYED_RUNS};
use crosslane::total::Sum;
use crosslane::trace::{CommandRecord, Subscriber, subscribe};
use std::sync::{Arc, Mutex};
use std::time::Instant;

cases! {
    Gpu: elements_of_any_size_are_fused, a_replay_takes_new_scalars_and_buffers,
        each_replayed_launch_fails_by_itself, held_launches_start_by_themselves,
        another_queue_waits_for_a_launch_in_a_loop, a_trace_shows_both, a_fused_graph_takes_new_scalars,
        tasks_are_fused, only_dropped_buffers_go_unstored;
    Gpu if has_overlap: early_loads_see_every_write;
}

const LEN: usize = 1003;

/// Repeats `round` until several have raised `count`. The runtime first has to compile or build what it counts.
pub fn until_counted(count: &Count, mut round: impl FnMut(u32) -> Outcome) -> Outcome {
    let (start, mut counted) = (Instant::now(), 0);
    for number in 0.. {
        let before = count.get();
        round(number)?;
        counted += u32::from(count.get() > before);
        if counted == 20 {
            break;
        }
        assert!(
            start.elapsed() < Duration::from_secs(20),
            "only {counted} rounds took the fast path"
        );
    }
    Ok(())
}

type Row = (u8, [u8; 3], u16, f64, [u32; 4]);

fn next_row((a, b, c, d, e): Row, key: u8, table: &[u32]) -> Row {
    let c = c.wrapping_mul(3).wrapping_add(a.into());
    let looked_up = table.get(usize::from(c) % 8).copied().unwrap_or(9);
    (
        a ^ b[0] ^ key,
        [b[1], b[2], a.wrapping_add(1)],
        c,
        d * 0.5 + f64::from(c),
        [e[3], e[0], mixed(e[1], looked_up), e[2]],
    )
}

#[kernel]
fn advance_row(
    key: u8,
    table: &[u32],
    a: &mut u8,
    b: &mut [u8; 3],
    c: &mut u16,
    d: &mut f64,
    e: &mut [u32; 4],
) {
    (*a, *b, *c, *d, *e) = next_row((*a, *b, *c, *d, *e), key, table);
}

#[kernel]
fn add_position(item: Item<2>, c: &mut u16) {
    let [x, y] = item.position();
    *c = c.wrapping_add((x ^ y << 8) as u16);
}

#[kernel]
fn add_up(item: Item<2>, c: &u16, total: Total<Sum<u64>>) {
    total.add(item, (*c).into());
}

fn elements_of_any_size_are_fused(device: &Device) -> Outcome {
    let (queue, table) = (device.queue()?, [3, 1, 4, 1, 5]);
    let (mut a, mut b, mut c) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?, queue.zeroed(LEN)?);
    let (mut d, mut e, on_device) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?, queue.upload(&table)?);
    let (mut rows, mut total, mut sum) = (vec![Row::default(); LEN], queue.zeroed(1)?, 0);
    until_counted(&FUSED_RUNS, |round| {
        let keys = (0..12).map(|it| (round + it) as u8);
        held(&queue, || {
            for key in keys.clone() {
                queue
                    .launch(advance_row(key, &on_device, &mut a, &mut b, &mut c, &mut d, &mut e))?;
                queue.launch(advance_row(
                    !key, &on_device, &mut a, &mut b, &mut c, &mut d, &mut e,
                ))?;
                (0..8).try_for_each(|_| {
                    queue.launch(add_position(&mut c).over([17, 59])).map(drop)
                })?;
                queue.launch(add_up(&c, &mut total).over([17, 59]))?;
            }
            Ok(())
        })?;
        for key in keys {
            for (index, row) in rows.iter_mut().enumerate() {
                *row = next_row(next_row(*row, key, &table), !key, &table);
                row.2 = row.2.wrapping_add((8 * ((index % 17) ^ (index / 17) << 8)) as u16);
                sum += u64::from(row.2);
            }
        }
        let (a, b, c) = (queue.download(&a)?, queue.download(&b)?, queue.download(&c)?);
        let (d, e) = (queue.download(&d)?, queue.download(&e)?);
        for at in 0..LEN {
            assert_eq!((a[at], b[at], c[at], d[at], e[at]), rows[at], "in round {round}");
        }
        assert_eq!(queue.download(&total)?[0].get(), sum);
        Ok(())
    })
}

#[kernel]
fn roll(item: Item, key: u32, bad: usize, from: &[u32], to: &mut u32) {
    assert!(item.index() != bad, "item {bad} is bad");
    *to = mixed(from[(item.index() + 1) % from.len()], key);
}

fn rolled(from: &[u32], key: u32) -> Vec<u32> {
    from.iter().cycle().skip(1).take(from.len()).map(|it| mixed(*it, key)).collect()
}

/// Each round has other lengths, and its odd number of steps swaps the buffers.
fn a_replay_takes_new_scalars_and_buffers(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, Vec::from_iter(0..LEN as u32));
    let (mut x, mut y) = (queue.upload(&expected)?, queue.upload(&expected)?);
    until_counted(&REPLAYED_RUNS, |round| {
        let (len, keys) = (LEN - round as usize % 300, (0..701).map(|it| it * (round % 3)));
        for key in keys.clone() {
            queue.launch(roll(key, LEN, x.slice(..len)?, y.slice_mut(..len)?))?;
            std::mem::swap(&mut x, &mut y);
        }
        let end = keys.fold(expected[..len].to_vec(), |all, key| rolled(&all, key));
        assert!(queue.download(x.slice(..len)?)? == end, "in round {round}");
        expected = queue.download(&x)?;
        Ok(())
    })
}

/// Three chains take turns, and in two of every three rounds two of them fail.
fn each_replayed_launch_fails_by_itself(device: &Device) -> Outcome {
    let (queue, start) =
        (device.queue_builder().on_error(drop).build()?, Vec::from_iter(0..LEN as u32));
    let expected = (0..100).fold(start.clone(), |all, key| rolled(&all, key));
    until_counted(&REPLAYED_RUNS, |round| {
        let pair = |_| Ok([queue.upload(&start)?, queue.upload(&start)?]);
        let mut chains = (0..3).map(pair).collect::<crosslane::Result<Vec<_>>>()?;
        // For each chain, the step that panics.
        let failing = if round % 3 == 0 { [100; 3] } else { [70 + round % 7, 100, 69] };
        let events = held(&queue, || {
            let launch = |number: u32| {
                let (step, chain) = (number / 3, number as usize % 3);
                let bad = if step == failing[chain] { 500 + chain } else { LEN };
                chains[chain].swap(0, 1);
                let [from, to] = &mut chains[chain];
                queue.launch(roll(step, bad, &*from, to))
            };
            (0..300).map(launch).collect::<crosslane::Result<Vec<_>>>()
        })?;
        for (number, event) in events.into_iter().enumerate() {
            let item = event.wait().err().map(|it| it.panic().and_then(|it| it.item));
            let has_failed = number as u32 / 3 >= failing[number % 3];
            assert_eq!(
                item,
                has_failed.then_some(Some(500 + number % 3)),
                "launch {number} of round {round}"
            );
        }
        assert!(queue.download(&chains[1][1])? == expected);
        Ok(())
    })
}

/// The memory is pinned, so the host sees the last launch's result without a call of the runtime.
fn held_launches_start_by_themselves(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, 0);
    let mut x = queue.zeroed_in::<u32>(Memory::Pinned, 1)?;
    let address = x.slice(..)?.as_ptr();
    until_counted(&FUSED_RUNS, |_| {
        for key in 0..205 {
            expected = queue.mix(key, &mut x).map(|_| mixed(expected, key))?;
        }
        let start = Instant::now();
        // SAFETY: the buffer is alive, and the GPU stores the word whole.
        while unsafe { address.read_volatile() } != expected {
            assert!(start.elapsed() < Duration::from_secs(5), "the last launches have not started");
        }
        Ok(())
    })
}

fn another_queue_waits_for_a_launch_in_a_loop(device: &Device) -> Outcome {
    let (queue, other) = (device.queue()?, device.queue()?);
    let (mut x, mut y, mut copy) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?, other.zeroed(LEN)?);
    until_counted(&FUSED_RUNS, |round| {
        let middle = 300 + round % 5;
        for key in 0..500 {
            if key == middle {
                queue.launch(add(&x, &mut y))?;
                other.copy(&y, &mut copy)?;
            }
            queue.mix(key, &mut x)?;
        }
        queue.fill(0, &mut x).and(queue.fill(0, &mut y))?;
        assert!(other.download(&copy)? == [(0..middle).fold(0, mixed); LEN], "in round {round}");
        Ok(())
    })
}

fn a_trace_shows_both(device: &Device) -> Outcome {
    /// The most launches that were fused, and that were replayed.
    struct Most(Mutex<[usize; 2]>);

    impl Subscriber for Most {
        fn command(&self, record: &CommandRecord<'_>) {
            let [fused, replayed] = &mut *self.0.lock().unwrap();
            assert!(record.name != "roll" || record.fused == 1);
            (*fused, *replayed) = (record.fused.max(*fused), record.replayed.max(*replayed));
        }
    }
    let most = Arc::new(Most(Mutex::default()));
    let (_subscription, queue) = (subscribe(most.clone()), device.queue()?);
    let (mut x, mut y) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?);
    let mut round = |_| {
        let mut step = |key| {
            (0..3).try_for_each(|_| queue.mix(key, &mut y).map(drop))?;
            queue.launch(roll(key, LEN, &y, &mut x)).map(drop)
        };
        held(&queue, || (0..64).try_for_each(&mut step))?;
        Ok(queue.wait()?)
    };
    until_counted(&FUSED_RUNS, &mut round)?;
    until_counted(&REPLAYED_RUNS, round)?;
    let [fused, replayed] = *most.0.lock().unwrap();
    assert!((2..=3).contains(&fused) && replayed >= 16, "{fused} fused, {replayed} replayed");
    Ok(())
}

fn a_fused_graph_takes_new_scalars(device: &Device) -> Outcome {
    let (queue, mut builder, mut expected) = (device.queue()?, Graph::builder(), 0);
    let mut x = queue.zeroed(LEN)?;
    let nodes = (0..150).map(|key| builder.add(device, |cmd| cmd.mix(key, &mut x)));
    let (nodes, graph) = (nodes.collect::<crosslane::Result<Vec<_>>>()?, builder.build()?);
    until_counted(&FUSED_RUNS, |round| {
        let changed = round * 37 % 150;
        queue.replay(graph.replay().set(nodes[changed as usize], "k", round))?;
        expected =
            (0..150).map(|key| if key == changed { round } else { key }).fold(expected, mixed);
        assert!(queue.download(&x)? == [expected; LEN], "in round {round}");
        Ok(())
    })
}

#[kernel(task)]
fn mix_pair(key: u32, table: &u32, a: &mut u32, b: &mut u32) {
    (*a, *b) = (mixed(*b, key), *a ^ table);
}

fn tasks_are_fused(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, [0; 3]);
    let (mut x, table) = (queue.zeroed(3)?, queue.upload(&[7])?);
    until_counted(&FUSED_RUNS, |round| {
        for key in round..round + 300 {
            let at = 1 + (key - round) as usize % 2;
            let (a, b) = x.slice_mut(at - 1..=at)?.split_at_mut(1)?;
            queue.launch(mix_pair(key, &table, a, b))?;
            (expected[at - 1], expected[at]) = (mixed(expected[at], key), expected[at - 1] ^ 7);
        }
        assert_eq!(queue.download(&x)?, expected);
        Ok(())
    })
}

#[kernel]
pub fn mix_into(key: u32, from: &u32, to: &mut u32) {
    *to = mixed(*from, key);
}

/// Each step's temporary takes the memory of the one before. One in each round outlives its step.
fn only_dropped_buffers_go_unstored(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, 0);
    let mut x = queue.zeroed(LEN)?;
    until_counted(&DROPPED_STORES, |round| {
        let mut kept = None;
        for key in 0..200 {
            let mut temporary = queue.scratch(LEN)?;
            queue.launch(mix_into(key, &x, &mut temporary))?;
            queue.launch(mix_into(round, &temporary, &mut x))?;
            if key == 199 - round % 3 {
                kept = Some((temporary, mixed(expected, key)));
            }
            expected = mixed(mixed(expected, key), round);
        }
        let (temporary, value) = kept.unwrap();
        assert!(queue.download(&temporary)? == [value; LEN], "in round {round}");
        assert!(queue.download(&x)? == [expected; LEN], "in round {round}");
        Ok(())
    })
}

fn has_overlap(device: &Device) -> bool {
    std::env::var_os("CROSSLANE_CUDA_TARGET").is_none()
        && device.cuda().is_ok_and(|it| it.compute_capability >= (9, 0))
}

/// Each step reads a slice that starts before the one that the step before wrote, and so counts as new.
fn early_loads_see_every_write(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, vec![0; 65 * LEN]);
    let mut all = queue.upload(&expected)?;
    let bounds = |step: usize| ((step * LEN).saturating_sub(1) / 4 * 4, (step + 1) * LEN);
    until_counted(&EARLY_LOADS, |round| {
        for step in (0..256).map(|it| it % 64) {
            let (start, middle) = bounds(step);
            let (from, to) = all.slice_mut(start..middle + LEN)?.split_at_mut(middle - start)?;
            queue.launch(roll(round, LEN, &from, to))?;
        }
        for (start, middle) in (0..64).map(bounds) {
            let next = rolled(&expected[start..middle], round);
            expected[middle..][..LEN].copy_from_slice(&next[..LEN]);
        }
        assert!(queue.download(&all)? == expected, "in round {round}");
        Ok(())
    })
}
