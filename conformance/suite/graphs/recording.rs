//! What a recording takes, and what it refuses.

use super::{after, mixes};
use crate::harness::{child, run};
use crate::support::*;
use crosslane::event::Marker;
use crosslane::memory::{Advice, Place, Rect};
use crosslane::sync::{Channel, ChannelRef, Grid, Shares, Turn, Turnstile};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

cases! {
    Each: another_threads_command_is_refused, every_kind_of_command_runs_only_at_replay,
        temporaries_outlive_their_handles, a_raw_copy_reads_at_each_replay, waiting_is_an_error,
        an_abandoned_recording_leaves_nothing, barriers_become_edges,
        outside_events_hold_every_replay, a_graph_lets_go_of_what_it_holds,
        a_recorded_function_cannot_wait_for_its_replay, a_refused_command_leaves_its_dependencies,
        printing_happens_at_each_replay;
    Pair: several_queues_make_one_graph;
    Each if shares_with_host: kernels_with_primitives_replay, a_skipped_replay_wakes_its_peers,
        a_failed_loop_wakes_its_peers, what_cannot_repeat_is_refused;
    Child: print_from_a_graph;
}

static GAIN: Global<u32> = Global::zeroed(2);

#[kernel]
fn add_gain(#[global(GAIN)] gain: &[u32], x: &mut u32) {
    *x += gain[1];
}

/// intel/llvm 11940.
fn every_kind_of_command_runs_only_at_replay(device: &Device) -> Outcome {
    type Record<'a> = &'a dyn Fn(&Queue, &mut Buffer<u32>) -> crosslane::Result<Event>;
    let (setup, big) = (device.queue()?, vec![6_u32; 100_000]);
    let (source, mut pinned) = (setup.upload(&[1, 2, 3, 4])?, setup.zeroed_in(Memory::Pinned, 4)?);
    setup.fill(8, &mut pinned)?;
    let has = device.info().capabilities;
    let kinds: [(Record<'_>, [u32; 4]); 11] = [
        (&|queue, x| queue.mix(5, x), [5; 4]),
        (&|queue, x| queue.copy(&source, x), [1, 2, 3, 4]),
        (&|queue, x| queue.copy(&pinned, x), [8; 4]),
        (
            &|queue, x| queue.copy_2d(&source, x, Rect::new(1, 2).source_pitch(2).target_pitch(3)),
            [1, 0, 0, 3],
        ),
        (&|queue, x| queue.fill(0x0102_0304, x), [0x0102_0304; 4]),
        (&|queue, x| queue.memset(1, x.slice_mut(1..2)?), [0, 0x0101_0101, 0, 0]),
        (&|queue, x| queue.write(&[4, 3, 2, 1], x), [4, 3, 2, 1]),
        (&|queue, x| queue.copy(queue.upload(&big)?.slice(99_996..)?, x), [6; 4]),
        (&|queue, x| queue.host_fn((&source, x), |(from, to)| to[0] = from[3]), [4, 0, 0, 0]),
        (
            &|queue, x| queue.write_global(&[9], &GAIN, 1).and_then(|_| queue.launch(add_gain(x))),
            [9; 4],
        ),
        (&|queue, x| queue.mix(1, x.slice_mut(..0)?).and_then(|_| queue.barrier()), [0; 4]),
    ];
    for (queue, memory) in both_orders(device)?
        .iter()
        .zip([Memory::Device, Memory::Pinned])
        .chain(has.unified_memory.then_some((&setup, Memory::Unified)))
    {
        for (record, expected) in kinds {
            let mut x = setup.zeroed_in(memory, 4)?;
            let graph = queue.record(|| {
                if memory == Memory::Unified {
                    queue.advise(&x, Advice::Normal).and(queue.prefetch(&x, Place::Device))?;
                }
                record(queue, &mut x).map(drop)
            })?;
            for _ in 0..2 {
                assert_eq!(queue.download(&x)?, [0; 4]);
                queue.replay(&graph)?;
                assert_eq!(queue.download(&x)?, expected);
                queue.fill(0, &mut x)?;
            }
        }
    }
    Ok(())
}

/// intel/llvm 11940.
fn a_raw_copy_reads_at_each_replay(device: &Device) -> Outcome {
    let (queue, mut words) = (device.queue()?, [1_u32, 0]);
    let (from, mut x) = (words.as_mut_ptr(), queue.zeroed::<u32>(1)?);
    let (between, to) = (x.slice_mut(..)?.as_mut_ptr(), from.wrapping_add(1));
    // SAFETY: all three outlive the graph, and the host uses them only between replays.
    unsafe {
        let graph = queue.record(|| {
            queue.copy_raw(from, between, 1).and_then(|_| queue.copy_raw(between, to, 1)).map(drop)
        })?;
        for value in [2, 3] {
            queue.wait()?;
            assert_eq!(*to, if value == 2 { 0 } else { 2 });
            *from = value;
            queue.replay(&graph)?.wait()?;
            assert_eq!(*to, value);
        }
    }
    Ok(())
}

/// cubecl 1612.
fn temporaries_outlive_their_handles(device: &Device) -> Outcome {
    let (queue, other) = (device.queue()?, device.queue()?);
    let (mut sums, constant, mut made) = (queue.zeroed(1000)?, queue.upload(&[3; 1000])?, None);
    let graph = queue.record(|| {
        let mut scratch = queue.zeroed(1000)?;
        queue.add(&constant, &mut scratch)?;
        queue.add(&queue.upload(&[4; 1000])?, &mut scratch)?;
        queue.add(&scratch, &mut sums)?;
        made = Some(scratch);
        Ok(())
    })?;
    let scratch = made.unwrap();
    fails(other.download(&scratch), ErrorKind::Usage, "not there until a replay");
    drop(constant);
    for round in 1..4 {
        let churn: Vec<_> = (0..20).map(|_| other.upload(&[99_u32; 1000])).collect();
        queue.replay(&graph)?;
        assert_eq!(
            (other.download(&sums)?, other.download(&scratch)?),
            (vec![7 * round; 1000], vec![7; 1000])
        );
        drop(churn);
    }
    // The last replay outlives the graph, too.
    queue.replay(&graph)?;
    drop((graph, scratch));
    other.upload(&[99_u32; 1000])?;
    assert_eq!(queue.download(&sums)?, [28; 1000]);
    Ok(())
}

fn waiting_is_an_error(device: &Device) -> Outcome {
    let (queue, other) = (device.queue()?, device.queue()?);
    let (mut x, mut builder) = (queue.zeroed(1)?, Graph::builder());
    builder.record(&queue)?;
    assert!(queue.is_recording() && !other.is_recording());
    let event = queue.mix(1, &mut x)?;
    fails(queue.wait(), ErrorKind::Usage, "a queue that is recording");
    fails(
        queue.download(&x),
        ErrorKind::Usage,
        "cannot wait for a `read` on a queue that is recording",
    );
    fails(Marker::new().record(&queue)?.wait(), ErrorKind::Usage, "was recorded into the graph");
    fails(Graph::builder().record(&queue), ErrorKind::Usage, "recording already");
    let graph = builder.build()?;
    fails(event.wait(), ErrorKind::Usage, "was recorded into the graph begun at conformance");
    fails(pollster::block_on(event.into_future()), ErrorKind::Usage, "was recorded");
    fails(other.submit(|cmd| cmd.after(event).marker())?.wait(), ErrorKind::Usage, "was recorded");
    let elsewhere = other.record(|| other.submit(|cmd| cmd.after(event).marker()).map(drop));
    fails(elsewhere, ErrorKind::Usage, "was recorded");
    queue.replay(&graph)?;
    queue.wait()?;
    assert_eq!(queue.download(&x)?, [1]);
    Ok(())
}

#[kernel]
fn relay(group: &mut Group<32>, from: ChannelRef<u32>, to: ChannelRef<u32>) {
    assert!(from.pop(group).and_then(|item| to.push(group, item + 1)).is_ok());
}

fn what_cannot_repeat_is_refused(device: &Device) -> Outcome {
    let (queue, channel) = (device.queue()?, Channel::new(device, 1)?);
    let graph = queue.record(|| {
        fails(queue.host_task((), |()| ()), ErrorKind::Usage, "use `host_fn`");
        fails(queue.scope(|scope| scope.host_task((), |()| ())), ErrorKind::Usage, "use `host_fn`");
        fails(
            queue.launch_persistent(relay(&channel, &channel).groups(1)),
            ErrorKind::Usage,
            "recording",
        );
        fails(
            queue.launch(add(&queue.zeroed(1)?, &mut queue.zeroed(2)?)),
            ErrorKind::Length,
            "has a length of 2",
        );
        Ok(())
    })?;
    assert_eq!(graph.len(), 2);
    let empty = queue.record(|| Ok(()))?;
    assert!(empty.is_empty());
    Ok(queue.replay(&empty)?.wait()?)
}

fn an_abandoned_recording_leaves_nothing(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.zeroed(1)?;
    let failed = queue.record(|| mixes(&queue, &mut x, [1]).and_then(|()| queue.wait()));
    fails(failed, ErrorKind::Usage, "recording");
    let unwind = || queue.record(|| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(unwind)).is_err());
    mixes(&queue, &mut x, [2])?;
    assert_eq!(queue.download(&x)?, [2]);
    Ok(())
}

/// Host functions with no buffers have only the queue to order them.
fn barriers_become_edges(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let count = Arc::new(AtomicU32::new(0));
        let graph = queue.record(|| {
            for stage in 0..3 {
                for count in std::iter::repeat_n(count.clone(), 4) {
                    // Relaxed: the graph orders these.
                    queue.host_fn((), move |()| {
                        std::thread::sleep(Duration::from_millis(u64::from(3 - stage)));
                        assert_eq!(count.fetch_add(1, Relaxed) % 12 / 4, stage);
                    })?;
                }
                queue.barrier()?;
            }
            Ok(())
        })?;
        for _ in 0..2 {
            queue.replay(&graph)?.wait()?;
        }
        assert_eq!(count.load(Relaxed), 24);
    }
    Ok(())
}

fn outside_events_hold_every_replay(device: &Device) -> Outcome {
    let (queue, gate) = (device.queue()?, UserEvent::new());
    let mut x = queue.zeroed(1)?;
    let graph =
        queue.record(|| queue.submit(|cmd| cmd.after(gate.event()).mix(1, &mut x)).map(drop))?;
    assert_pending(queue.replay(&graph)?);
    gate.complete();
    queue.replay(&graph)?;
    assert_eq!(queue.download(&x)?, [after(0, [1, 1])]);
    Ok(())
}

#[kernel]
fn reverse(group: &mut Group<1>, grid: &mut Grid, from: Shares<u32, 1>, mut to: Shares<u32, 1>) {
    let (tiles, from) = (grid.tiles(to.tiles()), grid.sync(group, &from));
    tiles.for_each(|tile| {
        group.once(to.tile(tile), |_, to| *to = from[from.len() - 1 - tile.index()])
    });
}

#[kernel]
fn count_turns(group: &mut Group<1>, turn: &mut Turn<u32>) {
    let tile = turn.wait(group);
    group.once(tile, |_, count| *count += 1);
}

/// The two relays wait for each other, so the replay has to run them side by side.
fn kernels_with_primitives_replay(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    let [mut a, b, mut c] = [1; 3].map(|capacity| Channel::new(device, capacity).unwrap());
    let (mut x, mut y) = (queue.upload(&[1, 2, 3])?, queue.zeroed(3)?);
    let mut counts = Turnstile::new(queue.zeroed(2)?, 1)?;
    let graph = queue.record(|| {
        queue.launch(relay(&b, &c).groups(1))?;
        queue.launch(relay(&a, &b).groups(1))?;
        queue.launch(count_turns(&mut counts).groups(10))?;
        queue.launch(reverse(&mut x, &mut y).groups(1)).map(drop)
    })?;
    for item in [10, 20] {
        queue.replay(&graph)?;
        a.push(item)?;
        assert_eq!(c.pop()?, item + 2);
    }
    assert_eq!((queue.download(&y)?, queue.download(&counts)?), (vec![3, 2, 1], vec![10; 2]));
    let rebound =
        queue.replay(graph.replay().bind_mut(&counts.into_buffer(), &mut queue.zeroed(2)?));
    fails(rebound, ErrorKind::Usage, "takes a turn");
    Ok(())
}

fn a_skipped_replay_wakes_its_peers(device: &Device) -> Outcome {
    let (queue, gate) = (device.queue_builder().on_error(drop).build()?, UserEvent::new());
    let (from, mut to) = (Channel::new(device, 1)?, Channel::new(device, 1)?);
    let inner = queue.record(|| queue.launch(relay(&from, &to).groups(1)).map(drop))?;
    let graph = queue.record(|| queue.replay(&inner).map(drop))?;
    let failed = queue.submit(|cmd| cmd.after(gate.event()).host_task((), |()| panic!("boom")))?;
    queue.depend_on(failed);
    queue.replay(&graph)?;
    gate.complete();
    assert!(to.pop().unwrap_err().to_string().contains("boom"));
    Ok(())
}

fn a_failed_loop_wakes_its_peers(device: &Device) -> Outcome {
    let (queue, mut flag) = (device.queue()?, device.queue()?.zeroed::<u32>(1)?);
    let (mut from, mut to) = (Channel::new(device, 1)?, Channel::new(device, 1)?);
    let graph = queue.record(|| {
        queue.launch(relay(&from, &to).groups(1))?;
        queue.host_fn(&mut flag, |_| panic!("boom")).map(drop)
    })?;
    from.push(1)?;
    fails(queue.replay(graph.replay().until(&flag, 10))?.wait(), ErrorKind::Panic, "boom");
    assert_eq!(to.pop()?, 2);
    assert!(to.pop().unwrap_err().to_string().contains("boom"));
    Ok(())
}

fn a_recorded_function_cannot_wait_for_its_replay(device: &Device) -> Outcome {
    let (queue, (sender, results)) = (device.queue()?, std::sync::mpsc::channel());
    let own = queue.clone();
    let wait = move |()| sender.send(own.wait()).unwrap();
    let inner = queue.record(|| queue.host_fn((), wait).map(drop))?;
    let outer = queue.record(|| queue.replay(&inner).map(drop))?;
    for graph in [inner, outer] {
        queue.replay(&graph)?.wait()?;
        fails(results.recv()?, ErrorKind::Usage, "can never end");
    }
    Ok(())
}

fn a_refused_command_leaves_its_dependencies(device: &Device) -> Outcome {
    let (queue, gate) = (device.queue()?, UserEvent::new());
    let graph = queue.record(|| {
        queue.depend_on(gate.event());
        fails(queue.host_task((), |()| ()), ErrorKind::Usage, "use `host_fn`");
        queue.host_fn((), |()| ()).map(drop)
    })?;
    assert_pending(queue.replay(&graph)?);
    gate.complete();
    Ok(queue.wait()?)
}

fn print_from_a_graph(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.zeroed(1)?;
    let graph = queue.record(|| {
        mixes(&queue, &mut x, [1, 2])?;
        queue.launch(crate::printing::show(&x)).map(drop)
    })?;
    println!("recorded");
    queue.replay(&graph).and(queue.replay(&graph))?;
    Ok(queue.wait()?)
}

fn printing_happens_at_each_replay(device: &Device) -> Outcome {
    let expected = format!("recorded\n{}\n{}\n", after(0, [1, 2]), after(0, [1, 2, 1, 2]));
    assert_eq!(run(&mut child("print_from_a_graph", device.name())).0, expected);
    Ok(())
}

fn a_graph_lets_go_of_what_it_holds(device: &Device) -> Outcome {
    let (queue, token) = (device.queue()?, Arc::new(()));
    let (mut x, held) = (queue.zeroed(1)?, token.clone());
    let graph = queue.record(|| {
        mixes(&queue, &mut x, [1, 2])?;
        queue.host_fn(&x, move |_| assert!(Arc::strong_count(&held) > 1)).map(drop)
    })?;
    let replay = queue.replay(&graph)?;
    std::thread::spawn(|| drop(graph)).join().unwrap();
    replay.wait()?;
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

fn several_queues_make_one_graph(first: &Device, second: &Device) -> Outcome {
    let (a, b) = (first.queue()?, second.queue()?);
    let (mut x, mut y, mut builder) = (a.zeroed(5000)?, b.zeroed(5000)?, Graph::builder());
    builder.record(&a).and(builder.record(&b))?;
    mixes(&a, &mut x, [1, 2])?;
    b.copy(&x, &mut y)?;
    mixes(&b, &mut y, [3, 4])?;
    a.host_fn(&mut y, |y| y.iter_mut().for_each(|y| *y = mixed(*y, 5)))?;
    a.copy(&y, &mut x)?;
    let graph = builder.build()?;
    for queue in [&a, &b, &a] {
        queue.replay(&graph)?;
    }
    assert_eq!(a.download(&x)?, [after(0, (0..3).flat_map(|_| 1..=5)); 5000]);
    Ok(())
}

fn another_threads_command_is_refused(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.upload(&[0_u32])?;
    let graph = queue.record(|| {
        let refusal =
            std::thread::scope(|scope| scope.spawn(|| queue.fill(7, &mut x)).join().unwrap());
        fails(refusal, ErrorKind::Usage, "another thread is recording");
        Ok(())
    })?;
    queue.replay(&graph)?;
    assert_eq!(queue.download(&x)?, [0]);
    Ok(())
}
