//! Replays: their order, their changes, their loops and their failures.

use super::{after, mixes};
use crate::support::*;
use crosslane::sync::{Barrier, BarrierRef};

cases! {
    Each: a_loop_of_shared_kernels_ends, a_replay_is_ordered_by_its_buffers,
        buffers_can_be_replaced, bad_bindings_are_refused, the_hosts_borrows_keep_replays_out,
        scalars_can_be_set, a_loop_ends_at_its_flag_or_limit, loops_nest_and_take_host_functions,
        a_panic_fails_one_replay, a_panic_ends_a_loop;
    Each if has_primitives: new_graphs_run_beside_a_waiting_kernel;
}

fn a_replay_is_ordered_by_its_buffers(device: &Device) -> Outcome {
    let _path = Native::on(device);
    let ([recorder, queue], other) = (both_orders(device)?, device.queue()?);
    let (one, mut x) = (queue.upload(&[1])?, queue.zeroed(1)?);
    let graph = recorder
        .record(|| recorder.add_slowly(&one, &mut x).and_then(|_| mixes(&recorder, &mut x, [7])))?;
    for key in 0..12 {
        [&queue, &recorder, &other][key as usize % 3].replay(&graph)?;
        mixes(&other, &mut x, [key])?;
    }
    assert_eq!(queue.download(&x)?, [(0..12).fold(0, |x, key| after(x + 1, [7, key]))]);
    Ok(())
}

fn buffers_can_be_replaced(device: &Device) -> Outcome {
    let queue = device.queue()?;
    // Large enough for the wide entry point, which a misaligned replacement has to do without.
    let len = 1 << 19;
    for others in 0..3 {
        let _path = (others < 2).then(|| Native::on(device));
        let (mut x, mut y) = (queue.upload(&vec![1; len])?, queue.upload(&vec![2; len])?);
        let graph = queue.record(|| {
            queue.add(&x, &mut y)?;
            if others > 0 {
                queue.copy(x.slice(..1)?, y.slice_mut(1..2)?)?;
                queue.fill(5, y.slice_mut(2..3)?)?;
            }
            if others > 1 {
                queue.host_fn((x.slice(..1)?, y.slice_mut(3..4)?), |(x, y)| y[0] = 100 * x[0])?;
            }
            Ok(())
        })?;
        let expected = |x: u32, y: u32| match others {
            0 => [x + y; 4],
            _ => [x + y, x, 5, if others > 1 { 100 * x } else { x + y }],
        };
        let (mut large, mut z) = (queue.upload(&vec![10; len + 3])?, queue.upload(&vec![20; len])?);
        queue.replay(graph.replay().bind(&x, large.slice(3..)?).bind_mut(&y, &mut z))?;
        queue.replay(&graph)?;
        queue.replay(graph.replay().bind_mut(&y, large.slice_mut(1..len + 1)?))?;
        queue.fill(0, &mut x)?;
        assert_eq!(queue.download(z.slice(..4)?)?, expected(10, 20));
        assert_eq!(queue.download(y.slice(..4)?)?, expected(1, 2));
        assert_eq!(queue.download(large.slice(1..5)?)?, expected(1, 10));
        assert_eq!(queue.download(large.slice(len..)?)?, [11, 10, 10]);
    }
    Ok(())
}

fn bad_bindings_are_refused(device: &Device) -> Outcome {
    let _path = Native::on(device);
    let queue = device.queue()?;
    let (mut x, mut y, mut z) = (queue.zeroed(2)?, queue.zeroed(2)?, queue.zeroed(2)?);
    let graph = queue.record(|| queue.add(&x, &mut y).map(drop))?;
    let replay = || graph.replay();
    fails(queue.replay(replay().bind(&z, &x)), ErrorKind::Usage, "does not use");
    fails(queue.replay(replay().bind(&y, &z)), ErrorKind::Usage, "needs `bind_mut`");
    fails(
        queue.replay(replay().bind(&x, z.slice(..1)?)),
        ErrorKind::Length,
        "4 bytes in place of 8",
    );
    fails(queue.replay(replay().bind(&x, &y)), ErrorKind::Usage, "one buffer in place of two");
    fails(
        queue.replay(replay().bind_mut(&y, &mut x)),
        ErrorKind::Usage,
        "one buffer in place of two",
    );
    let (pinned, far) =
        (queue.zeroed_in(Memory::Pinned, 2)?, Device::open("cpu:1")?.queue()?.zeroed(2)?);
    fails(queue.replay(replay().bind(&x, &pinned)), ErrorKind::Mismatch, "`Memory::Pinned`");
    fails(queue.replay(replay().bind(&x, &far)), ErrorKind::Mismatch, "on cpu:1");
    // The output may be read while another takes its place.
    queue.fill(3, &mut y)?;
    queue.replay(replay().bind(&x, &y).bind_mut(&y, &mut z))?;
    assert_eq!(queue.download(&z)?, [3; 2]);
    Ok(())
}

#[kernel]
fn adjust(flip: bool, by: u64, x: &mut u32, r#in: [u8; 3]) {
    *x = mixed(if flip { !*x } else { *x }, (by >> 32) as u32 + u32::from(r#in[2]));
}

fn scalars_can_be_set(device: &Device) -> Outcome {
    let _path = Native::on(device);
    let queue = device.queue()?;
    let (mut x, mut builder) = (queue.zeroed(1)?, Graph::builder());
    let first = builder.add(device, |cmd| cmd.mix(1, &mut x))?;
    let second = builder.add(device, |cmd| cmd.launch(adjust(false, 2 << 32, &mut x, [0; 3])))?;
    let (marker, graph) = (builder.add(device, |cmd| cmd.marker())?, builder.build()?);
    // Each keeps its values, though none has run when the next is set.
    (10..300)
        .try_for_each(|key: u32| queue.replay(graph.replay().set(first, "k", key)).map(drop))?;
    queue.replay(
        graph
            .replay()
            .set(second, "by", 5_u64 << 32)
            .set(second, "in", [0_u8, 0, 1])
            .set(second, "flip", true),
    )?;
    queue.replay(&graph)?;
    let before = after(0, (10..300).flat_map(|key| [key, 2]).chain([1]));
    assert_eq!(queue.download(&x)?, [after(!before, [6, 1, 2])]);

    fails(
        queue.replay(graph.replay().set(first, "x", 1)),
        ErrorKind::Usage,
        "no scalar parameter `x`",
    );
    fails(
        queue.replay(graph.replay().set(second, "flip", 2_u8)),
        ErrorKind::Mismatch,
        "not of type `u8`",
    );
    fails(
        queue.replay(graph.replay().set(marker, "k", 1)),
        ErrorKind::Usage,
        "not that of a launch",
    );
    Ok(())
}

/// Counts, and sets the flag at each multiple of `period`. It panics on reaching `bad`.
#[kernel(task)]
fn tick(period: u32, bad: u32, count: &mut u32, flag: &mut u32) {
    *count += 1;
    assert!(*count != bad, "boom");
    *flag = u32::from(count.is_multiple_of(period));
}

fn a_loop_ends_at_its_flag_or_limit(device: &Device) -> Outcome {
    let _path = NativeLoop::on(device);
    let queue = device.queue()?;
    let (mut count, mut flag, mut x) = (queue.zeroed(1)?, queue.upload(&[1])?, queue.zeroed(1000)?);
    let graph = queue.record(|| {
        mixes(&queue, &mut x, [3])
            .and_then(|()| queue.launch(tick(100, 0, &mut count, &mut flag)).map(drop))
    })?;
    for (limit, total) in [(u64::MAX, 100), (30, 130), (1, 131), (1000, 200)] {
        queue.replay(graph.replay().until(&flag, limit))?;
        assert_eq!(queue.download(&count)?, [total]);
    }
    let mut other = queue.zeroed(1)?;
    fails(queue.replay(graph.replay().until(&other, 5)), ErrorKind::Usage, "never writes the flag");
    fails(queue.replay(graph.replay().until(&x, 5)), ErrorKind::Length, "1 element, not 1000");
    fails(queue.replay(graph.replay().until(&flag, 0)), ErrorKind::Usage, "cannot be 0");
    let outer = queue.record(|| queue.replay(graph.replay().until(&flag, 500)).map(drop))?;
    queue.replay(outer.replay().bind_mut(&flag, &mut other))?;
    queue.replay(&graph)?;
    assert_eq!((queue.download(&x)?[999], queue.download(&other)?), (after(0, [3; 301]), vec![1]));
    Ok(())
}

fn a_loop_of_shared_kernels_ends(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (one, mut x, mut flag) = (queue.upload(&[1])?, queue.zeroed(1)?, queue.zeroed(1)?);
    // The flag lags a round behind.
    let graph =
        queue.record(|| queue.copy(&x, &mut flag).and(queue.add(&one, &mut x)).map(drop))?;
    queue.replay(graph.replay().until(&flag, 100))?;
    assert_eq!(queue.download(&x)?, [2]);
    Ok(())
}

fn loops_nest_and_take_host_functions(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for on_host in [false, true] {
        let _path = (!on_host).then(|| NativeLoop::on(device));
        let [mut inner_count, mut inner_flag, mut count, mut flag] =
            [(); 4].map(|()| queue.zeroed(1).unwrap());
        let inner = queue
            .record(|| queue.launch(tick(7, 0, &mut inner_count, &mut inner_flag)).map(drop))?;
        let outer = queue.record(|| {
            queue.replay(inner.replay().until(&inner_flag, 100))?;
            queue.replay(inner.replay().until(&inner_flag, 3))?;
            if on_host {
                queue.host_fn(&inner_count, |count| assert_eq!(count[0] % 7, 3))?;
            }
            queue.launch(tick(5, 0, &mut count, &mut flag)).map(drop)
        })?;
        queue.replay(outer.replay().until(&flag, 100))?;
        assert_eq!((queue.download(&inner_count)?, queue.download(&count)?), (vec![38], vec![5]));
    }
    Ok(())
}

fn a_panic_fails_one_replay(device: &Device) -> Outcome {
    let _path = Native::on(device);
    let queue = device.queue()?;
    let (mut count, mut flag, mut builder) = (queue.zeroed(1)?, queue.zeroed(1)?, Graph::builder());
    builder.record(&queue)?;
    queue.fill(0, &mut count).and(queue.fill(0, &mut flag))?;
    mixes(&queue, &mut count, [0])?;
    let (launch, line) = (queue.launch(tick(1, 0, &mut count, &mut flag))?, line!());
    mixes(&queue, &mut count, [1])?;
    let graph = builder.build()?;
    // More than a GPU has records for.
    let is_bad = |round: u32| round % 97 == 5;
    let replay = |round| queue.replay(graph.replay().set(launch, "bad", u32::from(is_bad(round))));
    for (round, replay) in (0..).zip((0..600).map(replay).collect::<Result<Vec<_>, _>>()?) {
        match is_bad(round) {
            true => {
                _ = fails(
                    replay.wait(),
                    ErrorKind::Panic,
                    &format!("boom (item 0)\n  recorded at {}:{line}", file!()),
                )
            }
            false => replay.wait()?,
        }
    }
    assert_eq!(queue.download(&count)?, [mixed(1, 1)]);
    replay(5)?;
    fails(queue.download(&flag), ErrorKind::Panic, "kernel `tick` panicked");
    Ok(())
}

fn a_panic_ends_a_loop(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut count, mut flag) = (queue.zeroed(1)?, queue.zeroed(1)?);
    let graph =
        queue.record(|| queue.launch(tick(u32::MAX, 50, &mut count, &mut flag)).map(drop))?;
    fails(queue.replay(graph.replay().until(&flag, u64::MAX))?.wait(), ErrorKind::Panic, "boom");
    let graph = queue.record(|| {
        queue.host_fn(&mut queue.zeroed::<u32>(1)?, |x| assert!(x[0] > 0, "bang")).map(drop)
    })?;
    fails(queue.replay(&graph)?.wait(), ErrorKind::Panic, "bang");
    Ok(queue.wait()?)
}

fn the_hosts_borrows_keep_replays_out(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut x, mut y) = (queue.zeroed_in(Memory::Pinned, 1)?, queue.zeroed_in(Memory::Pinned, 1)?);
    let graph = queue.record(|| queue.add(&x, &mut y).map(drop))?;
    let mut input = x.on_host_mut()?;
    input[0] = 4;
    fails(queue.replay(&graph), ErrorKind::Usage, "while the host borrows");
    drop(input);
    let (input, output) = (x.on_host()?, y.on_host()?);
    fails(queue.replay(&graph), ErrorKind::Usage, "while the host borrows");
    drop(output);
    queue.replay(&graph)?;
    assert_eq!((input[0], y.on_host()?[0]), (4, 4));
    Ok(())
}

#[kernel]
fn meet_twice(group: &mut Group<32>, barrier: BarrierRef) {
    barrier.wait(group);
    barrier.wait(group);
}

/// A driver can wait for the whole device while it instantiates a graph.
fn new_graphs_run_beside_a_waiting_kernel(device: &Device) -> Outcome {
    let (queue, mut barrier) = (device.queue()?, Barrier::new(device, 2)?);
    let kernel = device.queue()?.launch_persistent(meet_twice(&barrier).groups(1))?;
    barrier.wait()?;
    let mut x = queue.zeroed(1)?;
    let graphs = (0..30)
        .map(|_| queue.record(|| mixes(&queue, &mut x, 0..100)))
        .collect::<Result<Vec<_>, _>>()?;
    graphs.iter().try_for_each(|graph| queue.replay(graph)?.wait())?;
    barrier.wait().and_then(|()| kernel.wait())?;
    queue.replay(&graphs[0])?;
    assert_eq!(queue.download(&x)?, [after(0, (0..31).flat_map(|_| 0..100))]);
    Ok(())
}
