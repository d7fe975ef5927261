//! A hang explains itself.

use crate::harness::{child, run};
use crate::support::*;
use crosslane::atomic::scope::{self, Wide};
use crosslane::runtime::snapshot;
use crosslane::sync::{
    Barrier, BarrierRef, Channel, CountingSemaphore, Grid, Mutex, Semaphore, SemaphoreRef,
    WaitGroup,
};
use std::sync::Arc;
use std::sync::mpsc::channel;

cases! {
    Threaded: a_snapshot_shows_lanes_and_threads, a_cycle_of_tasks_is_an_error,
        a_timed_wait_in_a_cycle_only_times_out, a_cycle_through_a_scope_is_named,
        reads_in_a_cycle_are_refused, a_scope_gives_up_a_task_that_cannot_start,
        an_await_in_a_cycle_is_an_error;
    Once: the_watchdog_needs_a_time, a_task_inside_a_task_cannot_wait_for_it;
    Threaded if shares_with_host: a_barrier_names_who_is_missing, the_watchdog_tells_of_a_stall_once;
    Threaded if has_room: device_scope_primitives_show_their_groups;
    Each if has_primitives: each_primitive_tells_its_state;
    Child: stall, rest;
}

/// The text of the first snapshot that has all the parts.
#[track_caller]
fn snapshot_with(parts: &[&str]) -> String {
    let mut text = String::new();
    for _ in 0..2000 {
        text = snapshot().to_string();
        if parts.iter().all(|part| text.contains(part)) {
            return text;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    panic!("no snapshot had {parts:#?}; the last was:\n{text}");
}

fn at(line: u32) -> String {
    format!("at {}:{line}", file!())
}

fn a_snapshot_shows_lanes_and_threads(device: &Device) -> Outcome {
    let (queue, other, (open, blocked)) = (device.queue()?, device.queue()?, channel::<()>());
    let (mut x, mut y) = (queue.zeroed::<u32>(1)?, other.zeroed(1)?);
    let (gate, line) = (UserEvent::new(), line!());
    queue.host_task(&mut x, move |_| _ = blocked.recv())?;
    queue.submit(|cmd| cmd.after(gate.event()).fill(1, &mut x))?;
    let copy = other.copy(&x, &mut y)?;
    let waiter = std::thread::Builder::new().name("wai\nter".into());
    let (waiter, waits) = (waiter.spawn(move || copy.wait())?, line!());
    let [user, task, fill, copied] = [0, 1, 2, 3].map(|step| at(line + step));
    let parts = [
        format!("the user event made {user} is not set"),
        format!("of queue {} on {}: 2 unfinished", queue.id(), device.name()),
        format!("a host task submitted {task} is running"),
        format!("a fill submitted {fill} waits for the user event made {user}"),
        format!("a copy submitted {copied} waits for a fill submitted {fill}"),
        "thread 'wai\\nter' has waited".into(),
        format!("{} for a copy submitted {copied}", at(waits)),
    ];
    snapshot_with(&parts.each_ref().map(String::as_str));
    fails(other.wait_timeout(MOMENT), ErrorKind::Timeout, &parts[0]);
    assert!(!copy.wait_timeout(Duration::ZERO).unwrap_err().to_string().contains('\n'));
    drop(open);
    gate.complete();
    Ok(waiter.join().unwrap()?)
}

/// Each task waits for the other, and the second through a command of a third queue.
fn a_cycle_of_tasks_is_an_error(device: &Device) -> Outcome {
    let (queues, (results, seen)) =
        ([device.queue()?, device.queue()?, device.queue()?], channel());
    let task = |queue: &Queue| {
        let ((tell, told), results) = (channel::<Event>(), results.clone());
        let task =
            queue.host_task((), move |()| results.send(told.recv().unwrap().wait()).unwrap());
        task.map(|task| (task, tell))
    };
    let ((first, tell_first), (second, tell_second)) = (task(&queues[0])?, task(&queues[1])?);
    tell_first.send(second)?;
    tell_second.send(queues[2].submit(|cmd| cmd.after(first).marker())?)?;
    let errors: Vec<_> = seen.iter().take(2).filter_map(Result::err).collect();
    let text = fails::<()>(Err(errors[0].clone()), ErrorKind::Usage, "can never end: a host task")
        .to_string();
    assert!(
        text.contains("a barrier or marker submitted") && text.matches("waits for").count() == 3,
        "{text}"
    );

    let (theirs, gate) = (queues[1].clone(), UserEvent::new());
    let (x, (tell, told)) = (theirs.zeroed::<u32>(1)?, channel::<()>());
    let reader = queues[0].submit(|cmd| {
        cmd.after(gate.event()).host_task((), move |()| {
            fails(theirs.download(&x), ErrorKind::Usage, "can never end");
            drop(tell);
        })
    })?;
    queues[1].submit(|cmd| cmd.after(reader).marker())?;
    gate.complete();
    assert!(told.recv().is_err());
    Ok(reader.wait()?)
}

fn an_await_in_a_cycle_is_an_error(device: &Device) -> Outcome {
    let (queues, (results, seen)) = ([device.queue()?, device.queue()?], channel());
    let task = |queue: &Queue| {
        let ((tell, told), results) = (channel::<Event>(), results.clone());
        let result = move || pollster::block_on(told.recv().unwrap().into_future());
        queue.host_task((), move |()| results.send(result()).unwrap()).map(|task| (task, tell))
    };
    let (alone, tell) = task(&queues[0])?;
    tell.send(alone)?;
    fails(seen.recv()?, ErrorKind::Usage, "the `.await` at");

    let ((first, tell_first), (second, tell_second)) = (task(&queues[0])?, task(&queues[1])?);
    tell_first.send(second).and(tell_second.send(first))?;
    fails(seen.recv()?.and(seen.recv()?), ErrorKind::Usage, "can never end: a host task");
    Ok(())
}

fn a_timed_wait_in_a_cycle_only_times_out(device: &Device) -> Outcome {
    let (one, other, (tell, told)) = (device.queue()?, device.queue()?, channel::<Event>());
    let timed = one.host_task((), move |()| {
        fails(told.recv().unwrap().wait_timeout(4 * MOMENT), ErrorKind::Timeout, "timed out");
    })?;
    tell.send(other.host_task((), move |()| timed.wait().unwrap())?)?;
    Ok(one.wait().and(other.wait())?)
}

/// A scope has to wait, for what its tasks borrow. The task that it waits for then gets the error.
fn a_cycle_through_a_scope_is_named(device: &Device) -> Outcome {
    let (one, other, (tell, told)) = (device.queue()?, device.queue()?, channel::<Event>());
    let outer = one.host_task((), move |()| {
        let (outer, mut result) = (told.recv().unwrap(), Ok(()));
        let slot = &mut result;
        other.scope(|scope| scope.host_task((), move |()| *slot = outer.wait())).unwrap();
        fails(result, ErrorKind::Usage, "can never end");
    })?;
    tell.send(outer)?;
    Ok(outer.wait()?)
}

fn reads_in_a_cycle_are_refused(device: &Device) -> Outcome {
    let (queues, both) = ([device.queue()?, device.queue()?], Arc::new(std::sync::Barrier::new(3)));
    let (results, seen) = channel();
    for (mine, theirs) in [(0, 1), (1, 0)] {
        let (theirs, both, results) = (queues[theirs].clone(), both.clone(), results.clone());
        let x = device.queue()?.upload(&[7_u32])?;
        queues[mine].host_task((), move |()| {
            both.wait();
            results.send(theirs.download(&x)).unwrap();
        })?;
    }
    both.wait();
    fails(seen.recv()?, ErrorKind::Usage, "can never end");
    assert!(seen.recv()?.ok().is_none_or(|it| it == [7]));

    // Behind the task by `depend_on`, and by a barrier.
    let (other, gate) = (unordered(device)?, UserEvent::new());
    for queue in [queues[1].clone(), other.clone()] {
        let (x, theirs) = (queue.upload(&[7_u32])?, queue.clone());
        let task = other.submit(|cmd| {
            cmd.after(gate.event()).host_task((), move |()| {
                fails(theirs.download(&x), ErrorKind::Usage, "can never end");
            })
        })?;
        if queue.id() == other.id() { _ = queue.barrier()? } else { queue.depend_on(task) }
    }
    gate.complete();
    Ok(other.wait().and(queues[0].wait()).and(queues[1].wait())?)
}

fn a_scope_gives_up_a_task_that_cannot_start(device: &Device) -> Outcome {
    let (one, other, (tell, told)) = (device.queue()?, device.queue()?, channel::<Event>());
    let (theirs, mut barrier) = (other.clone(), <Barrier>::new(&Device::open("cpu")?, 2)?);
    let party = barrier.clone();
    let outer = one.host_task((), move |()| {
        let (outer, token) = (told.recv().unwrap(), Arc::new(()));
        let held = (token.clone(), party);
        let task = move |()| unreachable!("{held:?}");
        let result = theirs.scope(|scope| scope.host_task_after([outer], (), task));
        fails(result, ErrorKind::Usage, "can never end");
        assert_eq!(Arc::strong_count(&token), 1);
    })?;
    tell.send(outer)?;
    outer.wait()?;
    fails(other.wait(), ErrorKind::Usage, "its scope has given up");
    fails(barrier.wait(), ErrorKind::Usage, "can never end");
    Ok(())
}

fn a_task_inside_a_task_cannot_wait_for_it() -> Outcome {
    let inline = Device::open("cpu:inline")?;
    let (one, other) = (inline.queue()?, inline.queue()?);
    let same = one.clone();
    let outer = one.host_task((), move |()| {
        let inner = move |()| _ = fails(same.wait(), ErrorKind::Usage, "can never end");
        other.host_task((), inner).and_then(Event::wait).unwrap();
    })?;
    Ok(outer.wait()?)
}

#[kernel(instances(<scope::System>, <scope::Device>))]
fn meet<S: Wide>(group: &mut Group<32>, barrier: BarrierRef<S>) {
    barrier.wait(group);
}

fn a_barrier_names_who_is_missing(device: &Device) -> Outcome {
    let (queue, groups) =
        (device.queue()?, device.resident_groups::<meet<scope::System>>()?.min(3));
    let (mut barrier, line) = (<Barrier>::new(device, groups + 2)?, line!());
    queue.launch(meet(&barrier).groups(groups))?;
    queue.launch(meet(&barrier).groups(1))?;
    let (arrival, mut theirs) = (barrier.arrive()?, barrier.clone());
    let waiter = std::thread::spawn(move || theirs.wait_for(arrival));
    let cause = format!(
        "the barrier made {}: {} of {} arrived; the groups that wait: #{}; kernel `meet<System>` submitted {} uses it and has not started",
        at(line),
        groups + 1,
        groups + 2,
        ["0", "0-1", "0-2"][groups - 1],
        at(line + 2)
    );
    snapshot_with(&[&cause, &format!("for the barrier made {}", at(line))]);
    fails(barrier.wait_for_timeout(arrival, MOMENT), ErrorKind::Timeout, " arrived");
    barrier.cancel();
    fails(waiter.join().unwrap(), ErrorKind::Cancelled, "was cancelled");
    fails(queue.wait(), ErrorKind::Cancelled, "was cancelled");
    Ok(())
}

#[kernel]
fn straggle(group: &mut Group<32>, grid: &mut Grid, mut turn: SemaphoreRef<scope::Device>) {
    if group.index() == 0 {
        turn.wait(group, 1);
    }
    grid.sync(group, ());
}

fn device_scope_primitives_show_their_groups(device: &Device) -> Outcome {
    let device =
        if device.info().units == 1 { Device::open("cpu:threads=2")? } else { device.clone() };
    let (barrier, turn) = (Barrier::<scope::Device>::new(&device, 5)?, Semaphore::new(&device)?);
    let (one, other) = (device.queue()?, device.queue()?);
    let kernels = [
        one.launch_persistent(meet(&barrier).groups(2))?,
        other.launch_persistent(straggle(&turn).groups(2))?,
    ];
    snapshot_with(&[
        "2 of 5 arrived; the groups that wait: #0-1",
        "it stands at [0]; the groups that wait: #0",
        "1 arrived, but not the first; the groups that wait: #1",
    ]);
    drop(kernels);
    Ok(one.wait().and(other.wait())?)
}

fn each_primitive_tells_its_state(device: &Device) -> Outcome {
    let (mut permits, mut jobs) = (CountingSemaphore::new(device, 5)?, WaitGroup::new(device, 4)?);
    permits.acquire(3).and(permits.release(1)).and(jobs.add(2)).and(jobs.done(1))?;
    fails(permits.acquire_timeout(4, MOMENT), ErrorKind::Timeout, ": 3 permits are left");
    fails(jobs.wait_timeout(MOMENT), ErrorKind::Timeout, ": 5 jobs are open");
    let (mutex, mut turn) = (Mutex::new(device, 0)?, Semaphore::new(device)?);
    let (_guard, ()) = (mutex.lock()?, turn.release(7)?);
    fails(mutex.lock_timeout(MOMENT), ErrorKind::Timeout, ": it is held");
    fails(turn.wait_timeout(1, MOMENT), ErrorKind::Timeout, ": it stands at [7]");
    let (mut channel, line) = (Channel::new(device, 2)?, line!());
    let mut theirs = channel.clone();
    let pusher = std::thread::spawn(move || theirs.push_batch(&[1_u8, 2, 3]));
    snapshot_with(&[
        ": it holds 2 of 2 items",
        &format!("{} for the channel made {}", at(line + 2), at(line)),
    ]);
    assert_eq!((channel.pop()?, pusher.join().unwrap()?), (1, 3));
    Ok(())
}

fn stall(device: &Device) -> Outcome {
    let (queue, mut barrier) = (device.queue()?, <Barrier>::new(device, 2)?);
    queue.launch(meet(&barrier).groups(1))?;
    std::thread::sleep(Duration::from_secs(3));
    Ok(barrier.wait().and_then(|()| queue.wait())?)
}

fn the_watchdog_tells_of_a_stall_once(device: &Device) -> Outcome {
    // The child then finds the kernel in the driver's cache, and does not stall in the compiler.
    device.queue()?.launch(meet(&<Barrier>::new(device, 1)?).groups(1))?.wait()?;
    let (_, err) = run(child("stall", device.name()).env("CROSSLANE_WATCHDOG", "500ms"));
    assert!(err.starts_with("crosslane: no progress for 500ms\n  the barrier made at"), "{err}");
    assert!(err.contains("1 of 2 arrived") && err.matches("crosslane:").count() == 1, "{err}");
    Ok(())
}

fn rest(device: &Device) -> Outcome {
    device.queue()?.barrier()?.wait()?;
    std::thread::sleep(10 * MOMENT);
    assert!(snapshot().is_idle() && snapshot().causes().is_empty());
    Ok(())
}

fn the_watchdog_needs_a_time() -> Outcome {
    assert_eq!(run(child("rest", "cpu:inline").env("CROSSLANE_WATCHDOG", "50ms")).1, "");
    let refused = child("rest", "cpu").env("CROSSLANE_WATCHDOG", "soon").output()?;
    assert!(String::from_utf8(refused.stderr)?.contains("CROSSLANE_WATCHDOG is `soon`"));
    Ok(())
}
