//! Order within and between queues.

use crate::support::*;
use crosslane::atomic::scope::System;
use crosslane::queue::{Order, Priority};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

cases! {
    Each: a_held_queues_reads_hold_up_no_other, a_queue_for_each_of_16_threads,
        threads_share_a_queue, a_held_command_stalls_no_other, disjoint_parts_are_independent,
        reads_share_and_writes_wait, barriers, idle_barriers, empty_commands_keep_order,
        nested_submits_are_refused, state_and_properties, external_events, many_held_chains,
        submit_while_another_waits, fallback, a_wide_dag;
    Once: an_inline_task_may_wait_for_another_submitter, higher_priorities_go_first;
    Threaded: several_waiters;
    Threaded if has_addresses: kernels_and_copies_overlap;
}

/// AdaptiveCpp 728.
fn a_queue_for_each_of_16_threads(device: &Device) -> Outcome {
    let work = |seed: u32| -> Outcome {
        let queue = if seed.is_multiple_of(2) { device.queue()? } else { unordered(device)? };
        let mut x = queue.upload(&[seed])?;
        (0..10_000).try_for_each(|k| queue.mix(k, &mut x).map(drop))?;
        assert_eq!(queue.download(&x)?, [(0..10_000).fold(seed, mixed)]);
        Ok(())
    };
    in_threads(16, work)
}

pub fn in_threads(count: u32, work: impl Fn(u32) -> Outcome + Sync) -> Outcome {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || work(n))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn threads_share_a_queue(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let ones = queue.upload(&[1; 300])?;
        in_threads(4, |_| {
            let mut x = queue.zeroed(300)?;
            for round in 1..=20 {
                (0..50).try_for_each(|_| queue.add(&ones, &mut x).map(drop))?;
                assert_eq!(queue.download(&x)?, [50 * round; 300]);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// OpenCL-CTS 1661, with more held commands than the queue has lanes.
fn a_held_command_stalls_no_other(device: &Device) -> Outcome {
    let (queue, gate) = (unordered(device)?, UserEvent::new());
    let mut held = Vec::new();
    for k in 0..50 {
        let (mut x, mut free) = (queue.zeroed(1)?, queue.zeroed(1)?);
        queue.submit(|cmd| cmd.after(gate.event()).mix(k, &mut x))?;
        queue.mix(1, &mut x)?;
        queue.mix(k, &mut free)?;
        assert_eq!(queue.download(&free)?, [k]);
        held.push(x);
    }
    assert!(!queue.is_empty());
    gate.complete();
    queue.wait()?;
    for (k, x) in (0..).zip(&held) {
        assert_eq!(queue.download(x)?, [mixed(k, 1)]);
    }
    Ok(())
}

fn disjoint_parts_are_independent(device: &Device) -> Outcome {
    let (queue, gate) = (unordered(device)?, UserEvent::new());
    let mut x = queue.zeroed(6)?;
    queue.submit(|cmd| cmd.after(gate.event()).fill(1, x.slice_mut(..3)?))?;
    queue.fill(2, x.slice_mut(3..)?)?;
    assert_eq!(queue.download(x.slice(3..)?)?, [2; 3]);
    assert_pending(queue.mix(0, x.slice_mut(2..4)?)?);
    gate.complete();
    assert_eq!(queue.download(&x)?, [1, 1, 31, 62, 2, 2]);
    Ok(())
}

fn reads_share_and_writes_wait(device: &Device) -> Outcome {
    let ([a, b, c], gate) = ([device.queue()?, device.queue()?, device.queue()?], UserEvent::new());
    let (mut x, mut y, mut z) = (a.upload(&[5])?, a.zeroed(1)?, a.zeroed(1)?);
    a.submit(|cmd| cmd.after(gate.event()).add(&x, &mut y))?;
    b.add(&x, &mut z)?.wait()?;
    assert_pending(c.fill(9, &mut x)?);
    gate.complete();
    b.add_slowly(&x, &mut z)?;
    c.add(&z, &mut y)?;
    assert_eq!(a.download(&y)?, [19]);
    Ok(())
}

fn barriers(device: &Device) -> Outcome {
    let (queue, [first, second]) = (unordered(device)?, [UserEvent::new(), UserEvent::new()]);
    let (mut x, mut y) = (queue.zeroed(1)?, queue.zeroed(1)?);
    let held = queue.submit(|cmd| cmd.after(first.event()).fill(1_u32, &mut x))?;
    let marker = queue.submit(|cmd| cmd.marker())?;
    queue.fill(1_u32, &mut y)?.wait()?;
    assert_pending(marker);

    // With a wait list it waits for that alone, and holds back what follows.
    queue.submit(|cmd| cmd.after(second.event()).barrier())?;
    let later = queue.fill(2, &mut y)?;
    assert_pending(later);
    second.complete();
    later.wait()?;

    queue.barrier()?;
    let last = queue.fill(3, &mut y)?;
    assert_pending(last);
    first.complete();
    last.wait()?;
    assert!(matches!(held.status(), Status::Complete));
    Ok(marker.wait()?)
}

/// intel/llvm 12177.
fn idle_barriers(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        in_threads(4, |_| {
            for _ in 0..200 {
                let event = queue.barrier()?;
                event.wait()?;
                assert!(matches!(event.status(), Status::Complete));
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// intel/llvm 3981: only events link these.
fn empty_commands_keep_order(device: &Device) -> Outcome {
    let (queue, gate) = (unordered(device)?, UserEvent::new());
    let (none, mut empty) = (queue.zeroed::<u32>(0)?, queue.zeroed(0)?);
    let (log, seen) = (Arc::new(Mutex::new(0)), queue.zeroed::<u32>(1));
    let (writer, mut seen) = (log.clone(), seen?);
    let event = queue.submit(|cmd| {
        cmd.after(gate.event()).host_task((), move |()| *writer.lock().unwrap() = 7)
    })?;
    let event = queue.submit(|cmd| cmd.after(event).copy(&none, &mut empty))?;
    let event = queue.submit(|cmd| cmd.after(event).fill(1, &mut empty))?;
    let event = queue.submit(|cmd| cmd.after(event).mix(1, &mut empty))?;
    let event = queue.submit(|cmd| {
        cmd.after(event).host_task(&mut seen, move |seen| seen[0] = *log.lock().unwrap())
    })?;
    assert_pending(event);
    gate.complete();
    assert_eq!(queue.download(&seen)?, [7]);

    // The same between the device's own commands, of which the last names no buffer that it reads.
    let (one, mut x) = (queue.upload(&[1])?, queue.zeroed_in(Memory::Pinned, 1)?);
    let (address, mut out) = (x.on_host()?.as_ptr(), [0]);
    let event = queue.add_slowly(&one, &mut x)?;
    let event = queue.submit(|cmd| cmd.after(event).copy(&none, &mut empty))?;
    let event = queue.submit(|cmd| cmd.after(event).mix(1, &mut empty))?;
    let to = out.as_mut_ptr();
    // SAFETY: both live until the wait, and the events order the copy after the write.
    queue.submit(|cmd| unsafe { cmd.after(event).copy_raw(address, to, 1) })?.wait()?;
    assert_eq!(out, [1]);
    Ok(())
}

fn nested_submits_are_refused(device: &Device) -> Outcome {
    let (queue, other) = (device.queue()?, device.queue()?);
    let mut x = queue.zeroed(1)?;
    queue.post(|cmd| {
        fails(queue.submit(|inner| inner.barrier()), ErrorKind::Usage, "inside the closure");
        fails(other.fill(5, &mut x), ErrorKind::Usage, "inside the closure");
        cmd.mix(3, &mut x)
    })?;
    assert_eq!(queue.download(&x)?, [3]);
    Ok(())
}

fn state_and_properties(device: &Device) -> Outcome {
    let queue = device.queue_builder().order(Order::OutOfOrder).priority(Priority::High).build()?;
    let properties = queue.properties();
    assert_eq!(
        (properties.order, properties.priority, properties.profiling),
        (Order::OutOfOrder, Priority::High, false)
    );
    assert!(
        queue.device() == device
            && queue.id() == queue.clone().id()
            && queue.id() != device.queue()?.id()
    );
    assert!(queue.is_empty() && queue.last_event().is_none());
    let gate = UserEvent::new();
    let event = queue.submit(|cmd| cmd.after(gate.event()).marker())?;
    assert!(!queue.is_empty() && queue.last_event() == Some(event));
    fails(queue.wait_timeout(MOMENT), ErrorKind::Timeout, "timed out");
    gate.complete();
    while !queue.is_empty() {
        std::thread::yield_now();
    }
    Ok(())
}

fn external_events(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let (mut x, gate) = (queue.zeroed(1)?, UserEvent::new());
        queue.depend_on(gate.event());
        fails(queue.wait_timeout(MOMENT), ErrorKind::Timeout, "timed out");
        assert_pending(queue.mix(4, &mut x)?);
        gate.complete();
        assert_eq!(queue.download(&x)?, [4]);

        queue.depend_on(UserEvent::new().event());
        fails(queue.wait(), ErrorKind::Cancelled, "dropped unset");
        queue.mix(4, &mut x)?;
        queue.wait()?;
    }
    Ok(())
}

fn fallback(device: &Device) -> Outcome {
    let (first, second) = (Device::open("cpu:9")?.queue()?, device.queue()?);
    let mut x = second.upload(&[1])?;
    let event = first.submit(|cmd| cmd.fallback(&second).mix(1, &mut x))?;
    assert!(second.last_event() == Some(event) && first.last_event().is_none());
    assert_eq!(second.download(&x)?, [32]);
    let refused = first.submit(|cmd| cmd.fallback(&first).fill(0, &mut x));
    fails(refused, ErrorKind::Mismatch, "its fallback refused too");
    Ok(())
}

/// Far more than a submitter is normally allowed to run ahead.
fn many_held_chains(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let (mut x, gate) = (queue.zeroed(1)?, UserEvent::new());
        queue.depend_on(gate.event());
        (0..30_000).try_for_each(|k| queue.mix(k, &mut x).map(drop))?;
        gate.complete();
        assert_eq!(queue.download(&x)?, [(0..30_000).fold(0, mixed)]);
    }
    Ok(())
}

#[kernel]
fn join(left: &u32, right: &u32, out: &mut u32) {
    *out = mixed(*left, *right);
}

fn a_wide_dag(device: &Device) -> Outcome {
    let (queue, width) = (unordered(device)?, 13);
    let mut expected: Vec<u32> = (0..width as u32).collect();
    let mut cells = queue.zeroed(3000)?;
    queue.write(&expected, cells.slice_mut(..width)?)?;
    for i in width..3000 {
        let (left, right) = (i - width, i - 1 - i * i % width);
        expected.push(mixed(expected[left], expected[right]));
        let (done, rest) = cells.split_at_mut(i)?;
        let done = crosslane::IntoSlice::into_slice(&done);
        queue.launch(join(
            done.slice(left..=left)?,
            done.slice(right..=right)?,
            rest.slice_mut(..1)?,
        ))?;
    }
    assert_eq!(queue.download(&cells)?, expected);
    Ok(())
}

/// Sets the word `mine` if it is given, then waits a bounded time for the word `theirs`.
///
/// # Safety
/// Both are addresses of live words of pinned memory.
#[kernel(task)]
unsafe fn meet(mine: usize, theirs: usize, patience: u64, met: &mut u32) {
    // SAFETY: the caller's promise; each word has one writer.
    let [mine, theirs] =
        [mine, theirs].map(|it| unsafe { Atomic::<u32, System>::from_ptr(it as *mut u32) });
    mine.store(1, Ordering::Relaxed);
    *met = u32::from((0..patience).any(|_| theirs.load(Ordering::Relaxed) == 1));
}

fn kernels_and_copies_overlap(device: &Device) -> Outcome {
    // One core has one thread for kernels.
    let device =
        if device.info().units == 1 { Device::open("cpu:threads=2")? } else { device.clone() };
    let (queue, patience) =
        (unordered(&device)?, if device.cuda().is_ok() { 5_000_000 } else { 10_000_000_000 });
    let (words, mut met) = (queue.zeroed_in::<u32>(Memory::Pinned, 4)?, queue.zeroed(3)?);
    let (mut big, source) =
        (queue.zeroed::<u32>(1 << 20)?, queue.zeroed_in(Memory::Pinned, 1 << 20)?);
    queue.wait()?;
    let word = |n: usize| words.slice(n..).map(|it| it.as_ptr().expose_provenance());
    // SAFETY: `words` outlives the last wait.
    unsafe {
        queue.launch(meet(word(0)?, word(1)?, patience, met.slice_mut(..1)?))?;
        queue.launch(meet(word(1)?, word(0)?, patience, met.slice_mut(1..2)?))?;
        queue.wait()?;
        queue.launch(meet(word(2)?, word(3)?, patience, met.slice_mut(2..)?))?;
        queue.copy(&source, &mut big)?.wait()?;
        Atomic::<u32, System>::from_ptr(word(3)? as *mut u32).store(1, Ordering::Relaxed);
    }
    assert_eq!(queue.download(&met)?, [1; 3]);
    Ok(())
}

fn several_waiters(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let (open, task) = blocked_task(&queue)?;
        let open = Mutex::new(Some(open));
        in_threads(5, |n| {
            if n == 4 {
                std::thread::sleep(MOMENT);
                drop(open.lock().unwrap().take());
            }
            queue.wait()?;
            assert!(matches!(task.status(), Status::Complete));
            Ok(())
        })?;
    }
    Ok(())
}

/// wgpu 9470.
fn submit_while_another_waits(device: &Device) -> Outcome {
    let (queue, gate) = (device.queue()?, UserEvent::new());
    let mut x = queue.zeroed(1)?;
    queue.submit(|cmd| cmd.after(gate.event()).mix(1, &mut x))?;
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| queue.wait());
        std::thread::sleep(MOMENT);
        queue.mix(2, &mut x)?;
        device.queue()?.zeroed::<u32>(1)?;
        gate.complete();
        waiter.join().unwrap()
    })?;
    assert_eq!(queue.download(&x)?, [33]);
    Ok(())
}

/// # Safety
/// `log` is the address of a live word.
#[kernel(task)]
unsafe fn append(log: usize, digit: u32, wait_for: u32) {
    // SAFETY: the caller's promise.
    let log = unsafe { Atomic::<u32>::from_ptr(log as *mut u32) };
    log.store(log.load(Ordering::SeqCst) * 10 + digit, Ordering::SeqCst);
    assert!((0..10_000_000_000_u64).any(|_| log.load(Ordering::SeqCst) >= wait_for));
}

fn higher_priorities_go_first() -> Outcome {
    use std::sync::atomic::AtomicU32;
    let (device, log) = (Device::open("cpu:8:threads=1")?, AtomicU32::new(0));
    let submit = |priority, digit, wait_for| {
        let queue = device.queue_builder().priority(priority).build()?;
        // SAFETY: `log` outlives the waits.
        queue.launch(unsafe { append(log.as_ptr().expose_provenance(), digit, wait_for) })
    };
    // The one thread is busy until the rest are queued.
    submit(Priority::Normal, 1, 2)?;
    while log.load(Ordering::SeqCst) == 0 {
        std::thread::yield_now();
    }
    let events = [
        submit(Priority::Low, 5, 0)?,
        submit(Priority::Normal, 4, 0)?,
        submit(Priority::High, 3, 0)?,
    ];
    log.store(2, Ordering::SeqCst);
    events.into_iter().try_for_each(|event| event.wait_timeout(Duration::from_secs(60)))?;
    assert_eq!(log.into_inner(), 2345);
    Ok(())
}

#[kernel(task)]
fn last(all: &[u32], x: &mut u32) {
    *x = all[all.len() - 1];
}

/// The runtime makes repeated reads of many writes share a marker, which the first queue holds up.
fn a_held_queues_reads_hold_up_no_other(device: &Device) -> Outcome {
    let ([writer, held, free], gates) =
        ([device.queue()?, device.queue()?, device.queue()?], [(); 2].map(|()| UserEvent::new()));
    let (mut x, mut y, mut z) = (writer.zeroed::<u32>(200)?, held.zeroed(1)?, free.zeroed(1)?);
    let read = |queue: &Queue, x: &Buffer<u32>, to: &mut Buffer<u32>| queue.launch(last(x, to));
    writer.depend_on(gates[0].event());
    (0..200).try_for_each(|at| writer.fill(at as u32, x.slice_mut(at..=at)?).map(drop))?;
    held.depend_on(gates[1].event());
    (0..3).try_for_each(|_| read(&held, &x, &mut y).map(drop))?;
    (0..3).try_for_each(|_| read(&free, &x, &mut z).map(drop))?;
    let [writes, reads] = gates;
    writes.complete();
    assert_eq!(free.download(&z)?, [199]);
    reads.complete();
    assert_eq!(held.download(&y)?, [199]);
    Ok(())
}

/// The task waits for the other thread, which therefore cannot wait for its turn.
fn an_inline_task_may_wait_for_another_submitter() -> Outcome {
    for queue in both_orders(&Device::open("cpu:inline")?)? {
        let ((started, has_started), (submitted, has_submitted)) = (channel(), channel());
        std::thread::scope(|scope| {
            let task = move |()| started.send(()).map(|()| has_submitted.recv().unwrap()).unwrap();
            scope.spawn(|| queue.host_task((), task).unwrap());
            has_started.recv().unwrap();
            (0..2).for_each(|_| _ = queue.host_task((), |()| ()).unwrap());
            submitted.send(()).unwrap();
        });
        queue.wait()?;
    }
    Ok(())
}
