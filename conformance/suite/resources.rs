//! Allocations, memory and idle time, each counted in a process of its own.

use crate::harness::{child, run};
use crate::support::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

cases! {
    Each: a_steady_submit_allocates_nothing, memory_stays_flat,
        a_long_chain_can_be_dropped, what_is_dropped_is_given_back;
    Threaded: an_idle_device_sleeps;
    Child: never_wait, idle, record_fail_and_allocate;
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(address, layout) }
    }
}

fn a_steady_submit_allocates_nothing(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (x, mut y) = (queue.zeroed(1)?, queue.zeroed(1)?);
    let mut round = |gate: Option<UserEvent>| {
        gate.iter().for_each(|gate| queue.depend_on(gate.event()));
        let before = CALLS.get();
        for _ in 0..if gate.is_some() { 1000 } else { 60 } {
            queue.fill(1, &mut y)?;
            queue.copy(&x, &mut y)?;
            queue.add(&x, &mut y)?;
        }
        let calls = CALLS.get() - before;
        gate.into_iter().for_each(UserEvent::complete);
        queue.wait().map(|()| calls)
    };
    // A backlog grows the lane's two batches to more than they will need.
    (0..4).try_for_each(|_| round(Some(UserEvent::new())).map(drop))?;
    // A round may still start a worker thread; the steady state is a round that does not.
    let calls = (0..20).map(|_| round(None)).collect::<Result<Vec<_>, _>>()?;
    assert!(calls.iter().filter(|it| **it == 0).count() >= 15, "{calls:?}");
    Ok(())
}

/// intel/llvm 20847.
fn never_wait(device: &Device) -> Outcome {
    let commands = if device.cpu().is_ok() { 1_000_000 } else { 300_000 };
    // A lane with a full backlog holds under 6 MB, and a command takes 170 bytes.
    for (queue, most) in both_orders(device)?.into_iter().zip([16 << 20, 64 << 20]) {
        let mut x = queue.zeroed(1)?;
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        for k in 0..commands {
            match k % 1000 {
                0 => queue.add(&queue.zeroed(1)?, &mut x)?,
                _ => queue.mix(k, &mut x)?,
            };
        }
        let growth = PEAK.load(Relaxed) - before;
        assert!(growth < most, "grew by {growth} bytes");
        assert_eq!(queue.download(&x)?, [(0..commands).filter(|k| k % 1000 != 0).fold(0, mixed)]);
    }
    Ok(())
}

fn memory_stays_flat(device: &Device) -> Outcome {
    assert_eq!(run(&mut child("never_wait", device.name())).1, "");
    Ok(())
}

/// The bytes of the heap that each round keeps, after as many rounds to warm up.
fn kept_by_each(
    rounds: usize,
    mut round: impl FnMut() -> crosslane::Result<()>,
) -> crosslane::Result<usize> {
    (0..rounds).try_for_each(|_| round())?;
    let before = LIVE.load(Relaxed);
    (0..rounds).try_for_each(|_| round())?;
    Ok(LIVE.load(Relaxed).saturating_sub(before) / rounds)
}

fn record_fail_and_allocate(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.zeroed::<u32>(1)?;
    let kept = kept_by_each(2000, || queue.record(|| queue.fill(1, &mut x).map(drop)).map(drop))?;
    assert!(kept < 16, "a graph keeps {kept} bytes");
    let fail = |len: usize| {
        let queue = device.queue()?;
        queue.host_task((), move |()| panic!("{}", "x".repeat(len)))?;
        assert!(queue.wait().unwrap_err().panic().unwrap().message.len() < 5000);
        Ok(())
    };
    fail(100_000)?;
    let kept = kept_by_each(2048, || fail(200))?;
    assert!(kept < 256, "a failure keeps {kept} bytes");

    let (before, profiled) = (LIVE.load(Relaxed), device.queue_builder().profiling(true).build()?);
    let fill = |_| profiled.fill(1, &mut x).and_then(|it| it.wait().map(|()| it));
    // Beside another process, each wait for a GPU takes a time slice.
    let rounds = if device.cpu().is_ok() { 20_000 } else { 200 };
    let last = (0..rounds).map(fill).reduce(Result::and).unwrap()?;
    drop(profiled);
    // A worker or the monitor may have the lane for a moment longer.
    let kept = || LIVE.load(Relaxed).saturating_sub(before);
    (0..500).take_while(|_| kept() > 200 << 10).for_each(|_| std::thread::sleep(MOMENT));
    assert!(kept() <= 200 << 10 && last.times().is_ok(), "a profiled queue keeps {} bytes", kept());

    let before = LIVE.load(Relaxed);
    let buffers: Vec<_> = (0..512).map(|it| queue.zeroed::<u8>(64 << (it % 11))).collect();
    queue.wait()?;
    drop(buffers);
    device.trim();
    let kept = LIVE.load(Relaxed).saturating_sub(before);
    assert!(kept < 2 << 20, "small buffers keep {kept} bytes");
    Ok(())
}

fn what_is_dropped_is_given_back(device: &Device) -> Outcome {
    assert_eq!(run(&mut child("record_fail_and_allocate", device.name())).1, "");
    Ok(())
}

/// intel/llvm 20847. The chain is let go on a small stack, by a gate that opens and one that fails.
fn a_long_chain_can_be_dropped(device: &Device) -> Outcome {
    let quiet = || device.queue_builder().on_error(drop).build();
    let chain = |opens: bool| -> Outcome {
        let (queues, gate) = ([quiet()?, quiet()?], UserEvent::new());
        let (mut x, (sender, result)) = (queues[0].zeroed(1)?, std::sync::mpsc::channel());
        queues[0].depend_on(gate.event());
        (0..6000).try_for_each(|k| queues[k as usize % 2].mix(k, &mut x).map(drop))?;
        let last = queues[0].host_task(&x, move |x| sender.send(x[0]).unwrap())?;
        drop((x, queues));
        if opens {
            gate.complete()
        } else {
            drop(gate)
        }
        assert_eq!(last.wait().is_ok(), opens);
        assert_eq!(result.recv().ok(), opens.then(|| (0..6000).fold(0, mixed)));
        Ok(())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        thread.spawn_scoped(scope, || chain(true).and_then(|()| chain(false)))?.join().unwrap()
    })
}

/// InferLLM 34.
fn idle(device: &Device) -> Outcome {
    let cpu_time = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the result goes to a local.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let queue = device.queue()?;
    queue.mix(1, &mut queue.zeroed(1 << 20)?)?.wait()?;
    let before = cpu_time();
    std::thread::sleep(Duration::from_secs(1));
    let used = cpu_time() - before;
    assert!(used < Duration::from_millis(50), "used {used:?} of CPU time");
    Ok(())
}

fn an_idle_device_sleeps(device: &Device) -> Outcome {
    assert_eq!(run(&mut child("idle", device.name())).1, "");
    Ok(())
}
