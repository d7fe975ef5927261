//! Buffers that are written in many slices and then read whole, and queues with many markers.

use crate::support::*;

cases! {
    Each: whole_reads_follow_every_slice, whole_reads_inherit_only_failures_in_their_range,
        a_graph_takes_few_edges_for_whole_reads;
    Threaded: each_marker_follows_all_earlier_commands;
}

const LEN: usize = 200;

#[kernel(task)]
fn total(x: &[u32], sum: &mut u32) {
    *sum = x.iter().sum();
}

/// Twice: mixes each element of `x`, last first, and then sums `x` into five elements of `sums`.
fn slices_then_sums(
    queue: &Queue,
    x: &mut Buffer<u32>,
    sums: &mut Buffer<u32>,
) -> crosslane::Result<()> {
    for round in 0..2 {
        (0..LEN)
            .rev()
            .try_for_each(|at| queue.launch(mix(at as u32, x.slice_mut(at..=at)?)).map(drop))?;
        (5 * round..5 * round + 5)
            .try_for_each(|at| queue.launch(total(&*x, sums.slice_mut(at..=at)?)).map(drop))?;
    }
    Ok(())
}

fn expected_sums() -> Vec<u32> {
    let sums = [(0..LEN as u32).sum(), (0..LEN as u32).map(|it| mixed(it, it)).sum()];
    sums.iter().flat_map(|it| [*it; 5]).collect()
}

fn whole_reads_follow_every_slice(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let (mut x, mut sums, gate) = (queue.zeroed(LEN)?, queue.zeroed(10)?, UserEvent::new());
        queue.submit(|cmd| cmd.after(gate.event()).barrier())?;
        slices_then_sums(&queue, &mut x, &mut sums)?;
        gate.complete();
        assert_eq!(queue.download(&sums)?, expected_sums());
    }
    Ok(())
}

fn whole_reads_inherit_only_failures_in_their_range(device: &Device) -> Outcome {
    let (queue, gate, broken) =
        (device.queue_builder().on_error(drop).build()?, UserEvent::new(), UserEvent::new());
    let (mut x, mut sum) = (queue.zeroed(LEN)?, queue.zeroed(1)?);
    queue.depend_on(gate.event());
    (0..LEN).try_for_each(|at| queue.fill(1, x.slice_mut(at..=at)?).map(drop))?;
    queue.submit(|cmd| cmd.after(broken.event()).fill(1, x.slice_mut(..1)?))?;
    let mut sum_from = |first: usize| {
        queue.fill(0, &mut sum)?;
        queue.launch(total(x.slice(first..)?, &mut sum))
    };
    let events = [0, 0, 0, 1, 1].map(&mut sum_from);
    gate.complete();
    broken.fail("no input");
    let failed = events.map(|it| it.unwrap().wait().is_err());
    assert_eq!(failed, [true, true, true, false, false]);
    Ok(())
}

fn a_graph_takes_few_edges_for_whole_reads(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    let (mut x, mut sums) = (queue.zeroed(LEN)?, queue.zeroed(10)?);
    let graph = queue.record(|| slices_then_sums(&queue, &mut x, &mut sums))?;
    queue.replay(&graph)?;
    assert_eq!(queue.download(&sums)?, expected_sums());
    assert_eq!(graph.to_dot().matches("join").count(), 2);
    Ok(())
}

fn each_marker_follows_all_earlier_commands(device: &Device) -> Outcome {
    let (queue, marker) = (unordered(device)?, crosslane::event::Marker::new());
    let (mut gates, mut markers) = (Vec::new(), Vec::new());
    for _ in 0..40 {
        let gate = gates.push_mut(UserEvent::new()).event();
        queue.submit(|cmd| cmd.after(gate).host_task((), |()| ()))?;
        markers.push(marker.record(&queue)?);
    }
    let last_to_open = gates.remove(3);
    gates.into_iter().for_each(UserEvent::complete);
    markers[2].wait()?;
    [3, 4, 39].into_iter().for_each(|it| assert_pending(markers[it]));
    last_to_open.complete();
    Ok(markers[39].wait()?)
}
