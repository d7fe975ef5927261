//! Native handles and commands.

use super::driver::Driver;
use crate::support::*;
use crosslane::device::Kind;
use crosslane::native::{Native, Region};
use std::sync::mpsc::{RecvTimeoutError, channel};

cases! {
    Driven: our_stream_takes_their_work, events_cross_both_ways, an_adopted_stream_is_a_queue,
        adopted_memory_outlives_its_commands, native_commands_keep_order, native_commands_replay,
        a_failed_native_command_poisons, our_context_is_our_device,
        a_task_cannot_have_a_stream_that_is_behind_it;
    Each: another_back_end_is_a_mismatch;
    Once: a_cpu_adopts_host_memory;
}

fn open(device: &Device) -> crosslane::Result<(Native, Driver, Queue)> {
    let kind = device.info().kind;
    let (native, queue) = (device.native(kind)?, device.queue()?);
    // SAFETY: the context lasts as long as the process.
    let driver = unsafe { Driver::new(kind, native.context()?) };
    Ok((native, driver, queue))
}

fn our_stream_takes_their_work(device: &Device) -> Outcome {
    let ((native, driver, queue), gate) = (open(device)?, UserEvent::new());
    let (one, mut x, y) = (queue.upload(&[1; 4])?, queue.zeroed(4)?, queue.zeroed::<u32>(4)?);
    queue.submit(|cmd| cmd.after(gate.event()).add_slowly(&one, &mut x))?;
    std::thread::spawn(|| (std::thread::sleep(MOMENT), gate.complete()));
    let (from, to) = (native.memory(x.slice(1..3)?)?, native.memory(y.slice(2..)?)?);
    // SAFETY: all are alive, and the stream orders the copy.
    unsafe { driver.copy(native.stream(&queue)?, from, to) };
    queue.barrier()?;
    assert_eq!(queue.download(&y)?, [0, 0, 1, 1]);
    fails(native.stream(&unordered(device)?), ErrorKind::Usage, "no one stream");
    Ok(())
}

fn events_cross_both_ways(device: &Device) -> Outcome {
    let ((native, driver, _), queue) = (open(device)?, device.queue()?);
    let (one, mut x, mut y) = (queue.upload(&[1])?, queue.zeroed(1)?, queue.zeroed::<u32>(1)?);
    // SAFETY: all are alive, and the events order each copy.
    unsafe {
        let stream = driver.stream();
        for round in 1..=6 {
            let ours = match round % 3 {
                0 => queue.host_task(&mut x, |x| x[0] += 1)?,
                _ => queue.add_slowly(&one, &mut x)?,
            };
            driver.follow(stream, native.event(ours)?.handle());
            driver.copy(stream, native.memory(&x)?, native.memory(&y)?);
            let theirs = driver.record(stream);
            queue.depend_on(native.adopt_event(theirs)?);
            driver.release(theirs);
            queue.mix(0, &mut y)?;
            assert_eq!(queue.download(&y)?, [31 * round]);
        }
    }
    let failed = queue.host_task((), |()| panic!("boom"))?;
    fails(native.event(failed), ErrorKind::Panic, "boom");
    Ok(())
}

fn a_task_cannot_have_a_stream_that_is_behind_it(device: &Device) -> Outcome {
    let ((native, _, queue), gate, own) = (open(device)?, UserEvent::new(), device.queue()?);
    let theirs = queue.clone();
    let ask = move |()| _ = fails(native.stream(&theirs), ErrorKind::Usage, "can never end");
    let task = own.submit(|cmd| cmd.after(gate.event()).host_task((), ask))?;
    let behind = queue.submit(|cmd| cmd.after(task).marker())?;
    gate.complete();
    Ok(behind.wait()?)
}

fn an_adopted_stream_is_a_queue(device: &Device) -> Outcome {
    let ((native, driver, _), (owner, dropped)) = (open(device)?, channel::<()>());
    // SAFETY: the stream is never destroyed.
    let (stream, queue) = unsafe {
        let stream = driver.stream();
        (stream, native.adopt_stream(stream, owner)?)
    };
    assert_eq!(native.stream(&queue)?, stream);
    let mut x = queue.zeroed(3)?;
    let graph = queue.record(|| queue.mix(1, &mut x).map(drop))?;
    // SAFETY: both are alive, and the stream orders the fill.
    unsafe { driver.fill(native.stream(&queue)?, native.memory(&x)?.handle, 2, 3) };
    queue.barrier().and(queue.replay(&graph)).and(queue.mix(5, &mut x))?;
    assert_eq!(queue.download(&x)?, [mixed(mixed(2, 1), 5); 3]);
    assert_eq!(dropped.recv_timeout(MOMENT), Err(RecvTimeoutError::Timeout));
    drop(queue);
    assert!(dropped.recv().is_err());
    Ok(())
}

fn adopted_memory_outlives_its_commands(device: &Device) -> Outcome {
    let ((native, driver, queue), (owner, dropped)) = (open(device)?, channel::<()>());
    let (mut y, gate) = (queue.zeroed(64)?, UserEvent::new());
    // SAFETY: the memory is filled in the queue's order, and freed only after its owner.
    unsafe {
        let memory = driver.memory(256);
        driver.fill(native.stream(&queue)?, memory, 7, 64);
        fails(native.adopt_memory::<u32>(memory, 1 << 28, ()), ErrorKind::Length, "bytes");
        fails(native.adopt_memory::<u32>(std::ptr::null_mut(), 1, ()), ErrorKind::Usage, "null");
        let mut x = native.adopt_memory::<u32>(memory, 64, owner)?;
        assert_eq!((native.memory(&x)?.handle, x.memory()), (memory, Memory::Device));
        queue.submit(|cmd| cmd.after(gate.event()).mix(1, &mut x))?;
        queue.add(&x, &mut y)?;
        drop(x);
        assert_eq!(dropped.recv_timeout(MOMENT), Err(RecvTimeoutError::Timeout));
        gate.complete();
        assert!(dropped.recv().is_err());
        driver.free(memory);
    }
    assert_eq!(queue.download(&y)?, [mixed(7, 1); 64]);
    Ok(())
}

fn copy(
    queue: &Queue,
    driver: Driver,
    from: &Buffer<u32>,
    to: &mut Buffer<u32>,
) -> crosslane::Result<Event> {
    let (kind, to) = (queue.device().info().kind, to.slice_mut(1..)?);
    // SAFETY: the copy is on that stream, and `from` is as long as `to`.
    queue.submit(|cmd| unsafe {
        cmd.native(kind, (from, to), move |stream, (from, to): (Region, Region)| {
            driver.copy(stream, from, to);
            Ok(())
        })
    })
}

fn native_commands_keep_order(device: &Device) -> Outcome {
    let (_, driver, other) = open(device)?;
    for queue in both_orders(device)? {
        let (mut x, mut y, gate) = (queue.zeroed(2)?, queue.zeroed(3)?, UserEvent::new());
        other.depend_on(gate.event());
        for k in 0..50 {
            other.mix(k, &mut x)?;
            copy(&queue, driver, &x, &mut y)?;
            queue.mix(1, &mut y)?;
        }
        gate.complete();
        let last = mixed((0..50).fold(0, mixed), 1);
        assert_eq!(queue.download(&y)?, [[1; 50].into_iter().fold(0, mixed), last, last]);
    }
    Ok(())
}

fn native_commands_replay(device: &Device) -> Outcome {
    let (driver, queue) = (open(device)?.1, device.queue()?);
    let (mut x, mut y, mut z) = (queue.zeroed(1)?, queue.zeroed(2)?, queue.zeroed(2)?);
    let graph = queue.record(|| {
        queue
            .mix(1, &mut x)
            .and(copy(&queue, driver, &x, &mut y))
            .and(queue.mix(2, &mut y))
            .map(drop)
    })?;
    assert_eq!(queue.download(&y)?, [0, 0]);
    queue.replay(&graph)?;
    queue.replay(graph.replay().bind_mut(&y, &mut z))?;
    assert_eq!((queue.download(&y)?, queue.download(&z)?), (vec![2, 33], vec![2, mixed(32, 2)]));
    Ok(())
}

fn a_failed_native_command_poisons(device: &Device) -> Outcome {
    let (queue, kind) = (device.queue()?, device.info().kind);
    let mut x = queue.zeroed::<u32>(1)?;
    // SAFETY: neither issues any work.
    unsafe {
        queue.submit(|cmd| cmd.native(kind, &mut x, |_, _| Err("no licence".into())))?;
        fails(queue.download(&x), ErrorKind::System, "a native command failed: no licence");
        let graph =
            queue.record(|| queue.post(|cmd| cmd.native(kind, (), |_, ()| panic!("boom"))))?;
        fails(queue.replay(&graph)?.wait(), ErrorKind::Panic, "boom");
    }
    queue.fill(1, &mut x).and(queue.mix(0, &mut x))?;
    assert_eq!(queue.download(&x)?, [31]);
    Ok(queue.wait()?)
}

fn our_context_is_our_device(device: &Device) -> Outcome {
    let kind = device.info().kind;
    // SAFETY: the context lasts as long as the process.
    assert_eq!(unsafe { Device::adopt(kind, device.native(kind)?.context()?) }?, *device);
    Ok(())
}

fn another_back_end_is_a_mismatch(device: &Device) -> Outcome {
    let (queue, far, own) = (device.queue()?, Device::open("cpu:9")?.queue()?, device.info().kind);
    for kind in [Kind::Cpu, Kind::Cuda, Kind::OpenCl].into_iter().filter(|it| *it != own) {
        fails(device.native(kind), ErrorKind::Mismatch, &format!("the {kind} back end"));
        // SAFETY: it issues no work.
        let refused = queue.submit(|cmd| unsafe { cmd.native(kind, (), |_, ()| Ok(())) });
        fails(refused, ErrorKind::Mismatch, device.name());
    }
    let (native, x) = (device.native(own)?, far.zeroed::<u32>(1)?);
    fails(native.memory(&x), ErrorKind::Mismatch, "the buffer is on cpu:9");
    // SAFETY: as above.
    let refused = queue.submit(|cmd| unsafe { cmd.native(own, &x, |_, _| Ok(())) });
    fails(refused, ErrorKind::Mismatch, "the buffer is on cpu:9");
    if own == Kind::Cpu {
        fails(native.stream(&queue), ErrorKind::Unsupported, "has no driver");
    } else {
        fails(native.stream(&far), ErrorKind::Mismatch, "the queue is on cpu:9");
        fails(native.event(far.barrier()?), ErrorKind::Mismatch, "the event is on cpu:9");
    }
    Ok(())
}

fn a_cpu_adopts_host_memory() -> Outcome {
    let (queue, mut values) = (Device::open("cpu")?.queue()?, vec![1_u32, 2, 3]);
    let (native, start) = (queue.device().native(Kind::Cpu)?, values.as_mut_ptr());
    // SAFETY: the vector has those elements, and is the owner.
    let mut x = unsafe {
        fails(
            native.adopt_memory::<u32>(start.byte_add(1).cast(), 1, ()),
            ErrorKind::Usage,
            "aligned",
        );
        native.adopt_memory::<u32>(start.cast(), 3, values)?
    };
    queue.mix(0, &mut x)?;
    assert_eq!((x.on_host()?.as_ptr(), &*x.on_host()?), (start.cast_const(), &[31, 62, 93][..]));
    Ok(())
}
