//! Element kernels that can panic. On a GPU such a kernel is the last of its run, and its panic ends a thread.

use crate::fusion::held;
use crate::portions::length_of_loop;
use crate::support::*;
use crate::windows::{mix_into, until_counted};
use crosslane::__private::counts::FUSED_RUNS;

cases! {
    Threaded: a_panic_keeps_the_earlier_results, a_graph_names_the_kernel_and_the_item;
    Driven: the_last_kernel_rewrites_earlier_results;
    Gpu: a_panic_names_its_item_on_several_axes, a_task_ends_a_run;
}

/// The last group is ragged.
const LEN: usize = 199 * 101;

#[kernel]
fn mix_unless(item: Item, bad: usize, from: &u32, to: &mut u32) {
    *to = mixed(*to, *from);
    assert!(item.index() != bad, "item {bad} is bad");
}

/// Each fused run has both kernels. Only the last three runs panic: in the first item, a middle one
/// and one of the ragged group.
fn a_panic_keeps_the_earlier_results(device: &Device) -> Outcome {
    let (queue, turns) = (device.queue_builder().on_error(drop).build()?, length_of_loop(device));
    let (mut x, mut expected) = (queue.zeroed(LEN)?, 0);
    let bad = |turn| [LEN - 50, 777, 0].get(turns - 1 - turn).copied();
    until_counted(&FUSED_RUNS, |round| {
        let bad = |turn| bad(turn).filter(|_| round % 2 == 0);
        let mut outs = (0..turns).map(|_| queue.zeroed(LEN)).collect::<Result<Vec<_>, _>>()?;
        let events: Vec<_> = held(&queue, || {
            let step = |(turn, out)| {
                let first = queue.mix(turn as u32, &mut x)?;
                Ok([first, queue.launch(mix_unless(bad(turn).unwrap_or(LEN), &x, out))?])
            };
            outs.iter_mut().enumerate().map(step).collect()
        })?;
        for (turn, ([first, last], out)) in events.into_iter().zip(&outs).enumerate() {
            first.wait()?;
            expected = mixed(expected, turn as u32);
            let Some(bad) = bad(turn) else {
                assert!(queue.download(out)? == [expected; LEN], "in turn {turn}");
                continue;
            };
            for failed in [last.wait(), queue.download(out).map(drop)] {
                let error = fails(failed, ErrorKind::Panic, &format!("item {bad} is bad"));
                let culprit = error.panic().map(|it| (it.kernel, it.item));
                assert_eq!(culprit, Some((Some("mix_unless"), Some(bad))));
            }
        }
        assert!(queue.download(&x)? == [expected; LEN]);
        Ok(())
    })
}

/// It also reads a temporary that is then dropped. One range is a single group, and one run is cut in two.
fn the_last_kernel_rewrites_earlier_results(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for (len, mixes) in [(100, 1), (LEN, 1), (LEN, 18)] {
        let (mut x, mut expected) = (queue.zeroed(len)?, 0);
        until_counted(&FUSED_RUNS, |round| {
            held(&queue, || {
                for key in 0..length_of_loop(device) as u32 {
                    for _ in 0..mixes {
                        queue.mix(key, &mut x)?;
                        expected = mixed(expected, key);
                    }
                    let mut temporary = queue.scratch(len)?;
                    queue.launch(mix_into(round, &x, &mut temporary))?;
                    queue.launch(mix_unless(len, &temporary, &mut x))?;
                    expected = mixed(expected, mixed(expected, round));
                }
                Ok(())
            })?;
            assert!(queue.download(&x)? == vec![expected; len], "{len} items after {mixes} mixes");
            Ok(())
        })?;
    }
    Ok(())
}

#[kernel(task)]
fn count_up(x: &mut u32) {
    *x = x.wrapping_add(1);
}

#[kernel(task)]
fn copy_unless(bad: u32, from: &u32, to: &mut u32) {
    assert!(*from != bad, "the count is bad");
    *to = *from;
}

fn a_task_ends_a_run(device: &Device) -> Outcome {
    let (queue, turns) = (device.queue_builder().on_error(drop).build()?, length_of_loop(device));
    until_counted(&FUSED_RUNS, |_| {
        let (mut x, mut copy, bad) = (queue.zeroed(1)?, queue.zeroed(1)?, turns as u32);
        let turn = |_| {
            Ok([queue.launch(count_up(&mut x))?, queue.launch(copy_unless(bad, &x, &mut copy))?])
        };
        let events: Vec<_> = held(&queue, || (0..turns).map(turn).collect())?;
        let (last, others) = events.as_flattened().split_last().unwrap();
        others.iter().try_for_each(|it| it.wait())?;
        fails(last.wait(), ErrorKind::Panic, "kernel `copy_unless` panicked");
        assert_eq!(queue.download(&x)?, [bad]);
        Ok(())
    })
}

/// Replays a graph of two launches until they are fused, and then has the second one panic.
fn check_graph(
    queue: &Queue,
    kernel: &str,
    first: impl Fn(&mut Buffer<u32>) -> crosslane::Result<Event>,
    second: impl Fn(&Buffer<u32>, &mut Buffer<u32>) -> crosslane::Result<Event>,
) -> Outcome {
    let (mut x, mut out, mut last) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?, None);
    // A CPU counts a graph's runs once, and other devices at each replay that has them.
    let (before, mut expected) = (FUSED_RUNS.get(), [0; 2]);
    let graph = queue
        .record(|| first(&mut x).and_then(|_| second(&x, &mut out)).map(|it| last = Some(it)))?;
    let mut round = |_| {
        queue.replay(&graph)?;
        expected[0] = mixed(expected[0], 5);
        expected[1] = mixed(expected[1], expected[0]);
        assert!(queue.download(&x)? == [expected[0]; LEN]);
        assert!(queue.download(&out)? == [expected[1]; LEN]);
        Ok(())
    };
    if queue.device().cpu().is_err() { until_counted(&FUSED_RUNS, round) } else { round(0) }?;
    assert!(FUSED_RUNS.get() > before);
    let failed = queue.replay(graph.replay().set(last.unwrap(), "bad", 12_345_usize))?.wait();
    let error = fails(failed, ErrorKind::Panic, &format!("kernel `{kernel}` panicked"));
    assert_eq!(error.panic().and_then(|it| it.item), Some(12_345));
    Ok(())
}

fn a_graph_names_the_kernel_and_the_item(device: &Device) -> Outcome {
    let queue = device.queue_builder().on_error(drop).build()?;
    check_graph(
        &queue,
        "mix_unless",
        |x| queue.mix(5, x),
        |x, out| queue.launch(mix_unless(LEN, x, out)),
    )
}

#[kernel]
fn mix_grid(_item: Item<2>, x: &mut u32) {
    *x = mixed(*x, 5);
}

#[kernel]
fn mix_grid_unless(item: Item<2>, bad: usize, from: &u32, to: &mut u32) {
    *to = mixed(*to, *from);
    assert!(item.index() != bad, "item {bad} is bad");
}

fn a_panic_names_its_item_on_several_axes(device: &Device) -> Outcome {
    let (queue, range) = (device.queue_builder().on_error(drop).build()?, [101, 199]);
    check_graph(
        &queue,
        "mix_grid_unless",
        |x| queue.launch(mix_grid(x).over(range)),
        |x, out| queue.launch(mix_grid_unless(LEN, x, out).over(range)),
    )
}
