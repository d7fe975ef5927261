//! Group kernels that read portions, which can end a run of fused kernels.

use crate::fusion::held;
use crate::support::*;
use crate::windows::until_counted;
use crosslane::__private::counts::FUSED_RUNS;
use crosslane::trace::{CommandRecord, Subscriber, subscribe};
use std::sync::{Arc, Mutex};
use std::time::Instant;

cases! {
    Each: portions_cover_the_buffer;
    Threaded: a_reduction_ends_a_run, a_panic_is_the_reductions_own,
        a_reduction_ends_a_run_in_a_graph, a_reduction_of_another_range_runs_alone,
        a_trace_shows_each_launch_of_a_run;
    Gpu: long_portions_end_a_run;
}

const WIDTH: usize = 101;
const LEN: usize = 199 * WIDTH;

/// Gives each portion's start, length and sum.
#[kernel]
pub fn summarise(group: &mut Group<96>, bad: usize, x: Portion<u32>, out: PerGroup<[u32; 3]>) {
    let (sum, index) = (group.map_reduce([&x], 0, |[x]| x, u32::wrapping_add), group.index());
    group.once(out, |_, out| {
        assert!(index != bad, "group {bad} is bad");
        *out = [x.start() as u32, x.len() as u32, sum];
    });
}

fn summaries(x: &[u32], groups: usize) -> Vec<[u32; 3]> {
    let bound = |group: usize| (group * x.len().div_ceil(groups).next_multiple_of(96)).min(x.len());
    let one = |group| {
        let part = &x[bound(group)..bound(group + 1)];
        [bound(group) as u32, part.len() as u32, part.iter().fold(0, |a, b| b.wrapping_add(a))]
    };
    (0..groups).map(one).collect()
}

fn portions_cover_the_buffer(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for (len, groups) in [(0, 2), (1, 1), (96, 1), (97, 2), (200, 7), (10_000, 3)] {
        let (x, mut out) = (Vec::from_iter(0..len), queue.zeroed(groups)?);
        queue.launch(summarise(groups, &queue.upload(&x)?, &mut out))?;
        assert_eq!(queue.download(&out)?, summaries(&x, groups), "{len} elements");
    }
    Ok(())
}

#[kernel]
fn scramble(item: Item<2>, key: u32, x: &mut u32) {
    let [column, row] = item.position();
    *x = mixed(*x, key ^ (column << 12 ^ row) as u32);
}

/// The same with one axis, which OpenCL needs for fusion.
#[kernel]
fn scramble_line(item: Item, key: u32, x: &mut u32) {
    *x = mixed(*x, key ^ ((item.index() % WIDTH) << 12 ^ (item.index() / WIDTH)) as u32);
}

fn submit_scramble(queue: &Queue, key: u32, x: &mut Buffer<u32>) -> crosslane::Result<Event> {
    match queue.device().opencl() {
        Ok(_) => queue.launch(scramble_line(key, x)),
        Err(_) => queue.launch(scramble(key, x).over([WIDTH, LEN / WIDTH])),
    }
}

fn scramble_on_host(key: u32, x: &mut [u32]) {
    (0..)
        .zip(x)
        .for_each(|(at, x)| *x = mixed(*x, key ^ ((at % WIDTH) << 12 ^ (at / WIDTH)) as u32));
}

/// Each element kernel has a reduction after it, so a fused run has both. With 300 groups the last have no items.
fn steps(
    queue: &Queue,
    bad: impl Fn(u32) -> usize,
    x: &mut Buffer<u32>,
    outs: &mut [Buffer<[u32; 3]>],
) -> crosslane::Result<Vec<[Event; 2]>> {
    let step = |(key, out)| {
        Ok([submit_scramble(queue, key, x)?, queue.launch(summarise(bad(key), &*x, out))?])
    };
    (0..).zip(outs).map(step).collect()
}

fn outputs(queue: &Queue, count: usize) -> crosslane::Result<Vec<Buffer<[u32; 3]>>> {
    [4, 23, 300].into_iter().cycle().take(count).map(|groups| queue.zeroed(groups)).collect()
}

fn check(queue: &Queue, expected: &mut [u32], outs: &[Buffer<[u32; 3]>]) -> Outcome {
    for (key, out) in (0..).zip(outs) {
        scramble_on_host(key, expected);
        assert_eq!(queue.download(out)?, summaries(expected, out.len()), "in step {key}");
    }
    Ok(())
}

/// A CUDA queue fuses only in a long loop.
pub fn length_of_loop(device: &Device) -> usize {
    if device.cuda().is_ok() { 208 } else { 3 }
}

fn a_reduction_ends_a_run(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, vec![0; LEN]);
    let (mut x, mut outs) = (queue.zeroed(LEN)?, outputs(&queue, length_of_loop(device))?);
    until_counted(&FUSED_RUNS, |_| {
        held(&queue, || steps(&queue, |_| usize::MAX, &mut x, &mut outs))?;
        check(&queue, &mut expected, &outs)
    })
}

fn a_trace_shows_each_launch_of_a_run(device: &Device) -> Outcome {
    /// For each kernel: whether it is the reduction, how many were fused, and its start and end.
    struct Kernels(Mutex<Vec<(bool, usize, [Instant; 2])>>);

    impl Subscriber for Kernels {
        fn command(&self, record: &CommandRecord<'_>) {
            let (is_last, times) = (record.name == "summarise", record.times);
            if is_last || record.name.starts_with("scramble") {
                self.0.lock().unwrap().push((is_last, record.fused, [times.started, times.ended]));
            }
        }
    }
    let kernels = Arc::new(Kernels(Mutex::default()));
    let (_subscription, queue) = (subscribe(kernels.clone()), device.queue()?);
    let (mut x, mut outs) = (queue.zeroed(LEN)?, outputs(&queue, length_of_loop(device))?);
    let mut has_times = false;
    until_counted(&FUSED_RUNS, |_| {
        let before = FUSED_RUNS.get();
        held(&queue, || steps(&queue, |_| usize::MAX, &mut x, &mut outs))?;
        queue.wait()?;
        let kernels = std::mem::take(&mut *kernels.0.lock().unwrap());
        let pairs = kernels.as_chunks().0;
        assert_eq!(kernels.len(), 2 * outs.len());
        for [first, last] in pairs {
            assert!(!first.0 && last.0 && first.1 == last.1 && last.1 <= 2, "{first:?} {last:?}");
        }
        let runs = Vec::from_iter(pairs.iter().filter(|[first, _]| first.1 == 2));
        assert_eq!(runs.is_empty(), FUSED_RUNS.get() == before);
        has_times |=
            runs.iter().any(|[first, last]| first.2[0] == last.2[0] || first.2[1] > last.2[0]);
        Ok(())
    })?;
    assert!(has_times, "no run's launches have the times of the whole");
    Ok(())
}

/// Only the three reductions at the end may panic, and do if they have over 22 groups.
fn a_panic_is_the_reductions_own(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue_builder().on_error(drop).build()?, vec![0; LEN]);
    let mut x = queue.zeroed(LEN)?;
    until_counted(&FUSED_RUNS, |_| {
        let mut outs = outputs(&queue, length_of_loop(device))?;
        let first_bad = outs.len() as u32 - 3;
        let events = held(&queue, || {
            steps(&queue, |key| if key < first_bad { usize::MAX } else { 22 }, &mut x, &mut outs)
        })?;
        for ((key, [elements, reduction]), out) in (0..).zip(events).zip(&outs) {
            elements.wait()?;
            scramble_on_host(key, &mut expected);
            if key >= first_bad && out.len() > 22 {
                let error = fails(reduction.wait(), ErrorKind::Panic, "group 22 is bad");
                assert_eq!(
                    error.panic().map(|it| (it.kernel, it.item)),
                    Some((Some("summarise"), Some(22 * 96)))
                );
            } else {
                assert_eq!(queue.download(out)?, summaries(&expected, out.len()));
            }
        }
        assert!(queue.download(&x)? == expected);
        Ok(())
    })
}

fn a_reduction_ends_a_run_in_a_graph(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue_builder().on_error(drop).build()?, vec![0; LEN]);
    let (mut x, mut outs, mut events) = (queue.zeroed(LEN)?, outputs(&queue, 3)?, Vec::new());
    let mut record =
        || queue.record(|| steps(&queue, |_| usize::MAX, &mut x, &mut outs).map(|it| events = it));
    // A CPU counts a graph's runs once, and other devices at each replay that has them.
    let before = FUSED_RUNS.get();
    let graph = record()?;
    let mut round = |_| {
        queue.replay(&graph).map_err(Into::into).and_then(|_| check(&queue, &mut expected, &outs))
    };
    if device.cpu().is_err() { until_counted(&FUSED_RUNS, round) } else { round(0) }?;
    assert!(FUSED_RUNS.get() > before);
    let failed = queue.replay(graph.replay().set(events[2][1], "bad", 7_usize))?.wait();
    let error = fails(failed, ErrorKind::Panic, "kernel `summarise` panicked");
    assert_eq!(error.panic().and_then(|it| it.item), Some(7 * 96));
    Ok(())
}

/// Each thread takes many items at a time, and the last portion ends among them.
fn long_portions_end_a_run(device: &Device) -> Outcome {
    let (queue, len, mut expected) = (device.queue()?, (1 << 22) + 5, 0);
    let (mut x, mut out) = (queue.zeroed(len)?, queue.zeroed(300)?);
    let graph = queue.record(|| {
        queue.mix(3, &mut x).and(queue.launch(summarise(usize::MAX, &x, &mut out))).map(drop)
    })?;
    until_counted(&FUSED_RUNS, |_| {
        queue.replay(&graph)?;
        expected = mixed(expected, 3);
        assert_eq!(queue.download(&out)?, summaries(&vec![expected; len], 300));
        Ok(())
    })
}

fn a_reduction_of_another_range_runs_alone(device: &Device) -> Outcome {
    let (queue, before) = (device.queue()?, FUSED_RUNS.get());
    let (mut x, mut out, mut expected) = (queue.zeroed(LEN)?, queue.zeroed(23)?, vec![0; LEN]);
    held(&queue, || {
        (0..2 * length_of_loop(device) as u32).try_for_each(|key| {
            scramble_on_host(key, &mut expected);
            submit_scramble(&queue, key, &mut x)?;
            queue.launch(summarise(usize::MAX, x.slice(1..)?, &mut out)).map(drop)
        })
    })?;
    assert_eq!((queue.download(&out)?, FUSED_RUNS.get()), (summaries(&expected[1..], 23), before));
    Ok(())
}
