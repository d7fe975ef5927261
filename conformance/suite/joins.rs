//! Kernels that are declared with `joins`, and end a run behind a barrier.
//!
//! The runs' element kernel works in place, so an item that ran twice or not at all would show.

use crate::fusion::held;
use crate::support::*;
use crate::windows::until_counted;
use crosslane::__private::counts::{FUSED_RUNS, REPLAYED_RUNS};
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

cases! {
    Driven if has_barriers: any_group_reads_any_result, the_last_kernel_rewrites_the_results,
        a_panic_is_the_last_kernels_own, a_graph_takes_new_scalars, two_queues_have_barriers_at_once;
    Gpu: one_group_joins_in_a_replay, several_groups_stay_apart_in_a_replay,
        a_run_stays_fused_while_its_barrier_is_compiled;
    Driven if has_any_barriers: an_element_kernel_joins;
    Threaded: a_large_launch_runs_alone;
}

const SIZE: usize = 96;

fn has_any_barriers(device: &Device) -> bool {
    has_primitives(device) && device.opencl().ok().is_none_or(|it| it.is_gpu)
}

/// On a CPU, only PoCL runs each group as one work-item.
fn has_barriers(device: &Device) -> bool {
    let is_serial = device.opencl().is_ok_and(|it| it.platform == "Portable Computing Language")
        && std::env::var_os("CROSSLANE_TEST_BARRIERS").is_none();
    has_any_barriers(device) || has_primitives(device) && is_serial
}

#[kernel]
fn number(item: Item, key: u32, x: &mut u32) {
    *x = mixed(*x, key ^ item.index() as u32);
}

/// Neighbouring items read elements that are far apart.
fn source(index: usize, len: usize) -> usize {
    (index * 7919 + 13) % len
}

#[kernel(joins)]
fn pick(group: &mut Group<SIZE>, bad: usize, x: &[u32], out: PerItem<u32>) {
    let total = group.reduce(|item| x[source(item.global(), x.len())], u32::wrapping_add);
    group.phase(out, |item, out| {
        assert!(item.global() != bad, "item {bad} is bad");
        *out = mixed(*out, total);
    });
}

/// The two buffers of `number` and `pick`, with what they should hold.
struct Pair {
    x: (Buffer<u32>, Vec<u32>),
    out: (Buffer<u32>, Vec<u32>),
}

impl Pair {
    fn new(queue: &Queue, len: usize, outs: usize) -> crosslane::Result<Self> {
        Ok(Self {
            x: (queue.zeroed(len)?, vec![0; len]),
            out: (queue.zeroed(outs)?, vec![0; outs]),
        })
    }

    fn submit(&mut self, queue: &Queue, key: u32, bad: usize) -> crosslane::Result<[Event; 2]> {
        let first = queue.launch(number(key, &mut self.x.0))?;
        Ok([first, queue.launch(pick(bad, &self.x.0, &mut self.out.0))?])
    }

    fn number_on_host(&mut self, key: u32) {
        (0..).zip(&mut self.x.1).for_each(|(index, x)| *x = mixed(*x, key ^ index));
    }

    fn step_on_host(&mut self, key: u32) {
        self.number_on_host(key);
        let x = &self.x.1;
        for (group, outs) in self.out.1.chunks_mut(SIZE).enumerate() {
            let picked = (0..SIZE).map(|it| x[source(group * SIZE + it, x.len())]);
            let total = picked.fold(0, u32::wrapping_add);
            outs.iter_mut().for_each(|out| *out = mixed(*out, total));
        }
    }

    fn check(&self, queue: &Queue) -> Outcome {
        for (buffer, expected) in [&self.x, &self.out] {
            assert!(queue.download(buffer)? == *expected, "of {} elements", expected.len());
        }
        Ok(())
    }

    /// One round of turns that are not replayed.
    fn round(&mut self, queue: &Queue) -> Outcome {
        let keys = turns(queue, |key| self.submit(queue, key, usize::MAX).map(drop))?;
        keys.for_each(|key| self.step_on_host(key));
        self.check(queue)
    }
}

/// How often `turns` has seen a barrier. Relaxed: a thread's join orders its additions.
static JOINED: AtomicU32 = AtomicU32::new(0);

/// Submits some turns, and returns their numbers. On CUDA each ends a burst that is too short to be replayed. The
/// launches before it make the burst worth holding, and are one further fused run.
fn turns(
    queue: &Queue,
    mut turn: impl FnMut(u32) -> crosslane::Result<()>,
) -> crosslane::Result<Range<u32>> {
    let (before, is_cuda) = (FUSED_RUNS.get(), queue.device().cuda().is_ok());
    let (keys, mut other) = (0..if is_cuda { 200 } else { 3 }, queue.zeroed(5)?);
    if is_cuda {
        for key in keys.clone() {
            (0..5).try_for_each(|_| queue.mix(key, &mut other).map(drop))?;
            turn(key).and_then(|()| queue.wait())?;
        }
    } else {
        held(queue, || keys.clone().try_for_each(turn)).and_then(|()| queue.wait())?;
    }
    let others = if is_cuda { 300 } else { 0 };
    JOINED.fetch_add((FUSED_RUNS.get() - before > others).into(), Relaxed);
    Ok(keys)
}

/// Repeats `round` until several have had barriers, whose kernel has to be compiled first.
fn until_joined(mut round: impl FnMut() -> Outcome) -> Outcome {
    let (start, before) = (Instant::now(), JOINED.load(Relaxed));
    while JOINED.load(Relaxed) < before + 20 {
        assert!(start.elapsed() < Duration::from_secs(20), "too few rounds had a barrier");
        round()?;
    }
    Ok(())
}

/// There are as many shares as groups, fewer, or one, and the last is ragged.
fn any_group_reads_any_result(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let most = if has_any_barriers(device) { 1024 } else { 32 };
    for (len, outs) in [(1, 1), (3001, 90), (20_099, 500), (3000, 3000), (50, most * SIZE)] {
        let mut pair = Pair::new(&queue, len, outs)?;
        until_joined(|| pair.round(&queue))?;
    }
    Ok(())
}

/// Each queue has counters of its own.
fn two_queues_have_barriers_at_once(device: &Device) -> Outcome {
    let queues = [device.queue()?, device.queue()?];
    let mut pairs = [Pair::new(&queues[0], 9000, 700)?, Pair::new(&queues[1], 300, 3000)?];
    let ([a, b], [of_a, of_b]) = (&mut pairs, &queues);
    until_joined(|| a.round(of_a))?;
    for _ in 0..30 {
        std::thread::scope(|scope| {
            scope.spawn(|| a.round(of_a).unwrap());
            b.round(of_b)
        })?;
    }
    Ok(())
}

#[kernel(joins)]
fn mix_backwards(group: &mut Group<SIZE>, key: u32, x: PerItem<u32>) {
    group.phase(x, |item, x| *x = mixed(*x, !key ^ item.global() as u32));
}

/// The run covers only a part of the last kernel's range.
fn the_last_kernel_rewrites_the_results(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut x, mut expected) = (queue.zeroed(3000)?, vec![0; 3000]);
    until_joined(|| {
        let keys = turns(&queue, |key| {
            queue.mix(key, x.slice_mut(500..2500)?)?;
            queue.launch(mix_backwards(key, &mut x)).map(drop)
        })?;
        for key in keys {
            expected[500..2500].iter_mut().for_each(|x| *x = mixed(*x, key));
            (0..).zip(&mut expected).for_each(|(index, x)| *x = mixed(*x, !key ^ index));
        }
        assert!(queue.download(&x)? == expected);
        Ok(())
    })
}

#[kernel(joins)]
fn pick_on_grid(item: Item<2>, x: &[u32], out: &mut u32) {
    let [column, row] = item.position();
    *out = mixed(*out, x[source(column + 1000 * row, x.len())]);
}

fn an_element_kernel_joins(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for range @ [width, height] in [[7, 5], [101, 67]] {
        let mut pair = Pair::new(&queue, 2000, width * height)?;
        until_joined(|| {
            let keys = turns(&queue, |key| {
                queue.launch(number(key, &mut pair.x.0))?;
                queue.launch(pick_on_grid(&pair.x.0, &mut pair.out.0).over(range)).map(drop)
            })?;
            for key in keys {
                pair.number_on_host(key);
                for (at, out) in pair.out.1.iter_mut().enumerate() {
                    *out = mixed(*out, pair.x.1[source(at % width + 1000 * (at / width), 2000)]);
                }
            }
            pair.check(&queue)
        })?;
    }
    Ok(())
}

/// Later barriers also work, so the panic has left the counters as they should be.
fn a_panic_is_the_last_kernels_own(device: &Device) -> Outcome {
    let queue = device.queue_builder().on_error(drop).build()?;
    let mut pair = Pair::new(&queue, 5000, 700)?;
    until_joined(|| {
        let (mut events, mut outs) = (Vec::new(), Vec::new());
        outs.resize_with(4, || queue.zeroed(700).unwrap());
        // Each of the first three buffers is poisoned by one turn.
        let bad = |key: u32| [1, 150, 199].iter().position(|it| *it == key);
        let keys = turns(&queue, |key| {
            let (item, out) = bad(key).map_or((usize::MAX, 3), |it| (650, it));
            let first = queue.launch(number(key, &mut pair.x.0))?;
            events.push([first, queue.launch(pick(item, &pair.x.0, &mut outs[out]))?]);
            Ok(())
        })?;
        for (key, [first, last]) in keys.zip(events) {
            first.wait()?;
            pair.number_on_host(key);
            if bad(key).is_none() {
                last.wait()?;
                continue;
            }
            let error = fails(last.wait(), ErrorKind::Panic, "item 650 is bad");
            assert_eq!(
                error.panic().map(|it| (it.kernel, it.item)),
                Some((Some("pick"), Some(650)))
            );
        }
        pair.round(&queue)
    })
}

fn a_graph_takes_new_scalars(device: &Device) -> Outcome {
    let queue = device.queue_builder().on_error(drop).build()?;
    let outs = if device.cuda().is_ok() { SIZE } else { 10 * SIZE };
    let (mut pair, mut events) = (Pair::new(&queue, 1501, outs)?, None);
    let graph = queue.record(|| pair.submit(&queue, 0, usize::MAX).map(|it| events = Some(it)))?;
    let [first, last] = events.unwrap();
    until_counted(&FUSED_RUNS, |key| {
        queue.replay(graph.replay().set(first, "key", key))?;
        pair.step_on_host(key);
        pair.check(&queue)
    })?;
    let failed = queue.replay(graph.replay().set(last, "bad", 77_usize))?.wait();
    let error = fails(failed, ErrorKind::Panic, "kernel `pick` panicked");
    assert_eq!(error.panic().and_then(|it| it.item), Some(77));
    Ok(())
}

/// Runs a long loop until it is replayed, and says whether its last round had a fused run.
fn is_fused_in_a_long_loop(
    device: &Device,
    outs: usize,
) -> Result<bool, Box<dyn std::error::Error + Send + Sync>> {
    let queue = device.queue()?;
    let (mut pair, mut is_fused) = (Pair::new(&queue, 1501, outs)?, false);
    // This has the kernel with the barrier compiled.
    until_joined(|| pair.round(&queue))?;
    let round = |_| {
        let before = FUSED_RUNS.get();
        held(&queue, || {
            (0..256).try_for_each(|key| pair.submit(&queue, key, usize::MAX).map(drop))
        })?;
        (0..256).for_each(|key| pair.step_on_host(key));
        pair.check(&queue)?;
        // A short batch at either end of the loop may have a barrier.
        is_fused = FUSED_RUNS.get() - before > 64;
        Ok(())
    };
    until_counted(&REPLAYED_RUNS, round)?;
    Ok(is_fused)
}

fn one_group_joins_in_a_replay(device: &Device) -> Outcome {
    assert!(is_fused_in_a_long_loop(device, SIZE)?);
    Ok(())
}

fn several_groups_stay_apart_in_a_replay(device: &Device) -> Outcome {
    assert!(!is_fused_in_a_long_loop(device, 700)?);
    Ok(())
}

fn a_run_stays_fused_while_its_barrier_is_compiled(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut pair = Pair::new(&queue, 500, SIZE)?;
    let twice =
        |x: &mut Buffer<u32>| queue.launch(number(1, &mut *x)).and(queue.launch(number(2, x)));
    let alone = queue.record(|| twice(&mut pair.x.0).map(drop))?;
    until_counted(&FUSED_RUNS, |_| {
        [1, 2].into_iter().for_each(|key| pair.number_on_host(key));
        Ok(queue.replay(&alone)?.wait()?)
    })?;
    let ended = queue.record(|| {
        queue.launch(number(1, &mut pair.x.0))?;
        pair.submit(&queue, 2, usize::MAX).map(drop)
    })?;
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        let before = FUSED_RUNS.get();
        queue.replay(&ended)?;
        pair.number_on_host(1);
        pair.step_on_host(2);
        pair.check(&queue)?;
        assert!(FUSED_RUNS.get() > before);
    }
    Ok(())
}

fn a_large_launch_runs_alone(device: &Device) -> Outcome {
    let (queue, before) = (device.queue()?, FUSED_RUNS.get());
    let mut pair = Pair::new(&queue, 9000, 1025 * SIZE)?;
    let graph = queue.record(|| pair.submit(&queue, 5, usize::MAX).map(drop))?;
    for _ in 0..100 {
        queue.replay(&graph)?.wait()?;
        pair.step_on_host(5);
    }
    assert_eq!(FUSED_RUNS.get(), before);
    pair.check(&queue)
}
