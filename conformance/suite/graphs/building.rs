//! Graphs that are built command by command, nested, and drawn.

use super::{after, mixes};
use crate::support::*;
use crate::sync::next_random;
use crosslane::graph::{MAX_DEPTH, MAX_NODES};

cases! {
    Each: a_cycle_is_named, subgraphs_nest, sizes_are_limited, dot_keeps_names_as_text,
        random_graphs_equal_the_serial_result;
    Each if has_addresses: edges_order_commands;
}

#[kernel(task)]
unsafe fn mix_at(address: usize, k: u32) {
    // SAFETY: the caller orders the uses of the word.
    unsafe { *(address as *mut u32) = mixed(*(address as *const u32), k) };
}

/// The word is not tracked, so only the edges order its updates, against the order of adding.
fn edges_order_commands(device: &Device) -> Outcome {
    let _path = Native::on(device);
    let (queue, mut builder) = (device.queue()?, Graph::builder());
    let mut x = queue.zeroed::<u32>(1)?;
    let (address, mut later) = (x.slice_mut(..)?.as_mut_ptr() as usize, None);
    for key in (0..20).rev() {
        // SAFETY: the buffer outlives the replay, and the edges make a chain.
        let node = builder.add(device, |cmd| cmd.launch(unsafe { mix_at(address, key) }))?;
        later.replace(node).map_or(Ok(()), |later| builder.edge(node, later))?;
    }
    queue.replay(&builder.build()?)?;
    assert_eq!(queue.download(&x)?, [after(0, 0..20)]);
    Ok(())
}

fn a_cycle_is_named(device: &Device) -> Outcome {
    let (queue, mut builder) = (device.queue()?, Graph::builder());
    let mut x = queue.zeroed(1)?;
    let outside = builder.add(device, |cmd| cmd.name("outside").marker())?;
    let first = builder.add(device, |cmd| cmd.name("first").mix(1, &mut x))?;
    let second = builder.add(device, |cmd| cmd.name("second").mix(2, &mut x))?;
    fails(builder.edge(first, queue.barrier()?), ErrorKind::Usage, "two commands of its own graph");
    builder.edge(second, first).and(builder.edge(second, outside))?;
    let text = fails(builder.build(), ErrorKind::Usage, "the graph has a cycle").to_string();
    assert!(text.contains("`first` (") && text.contains("`second` (") && !text.contains("outside"));
    Ok(())
}

/// Kernels, copies, fills and host functions on overlapping ranges of three buffers.
fn random_graphs_equal_the_serial_result(device: &Device) -> Outcome {
    const LEN: usize = 3000;
    for (seed, queue) in (1..=24).zip(both_orders(device)?.iter().cycle()) {
        let mut model = [1, 2, 3].map(|value| vec![value; LEN]);
        let mut buffers = model.each_ref().map(|values| queue.upload(values).unwrap());
        let mut random = seed * 7919;
        let steps: Vec<_> = (0..40)
            .map(|_| {
                let mut pick = |below| next_random(&mut random) % below;
                let (len, to) = ([1, 500, 1000, LEN][pick(4)], pick(3));
                let mut range =
                    || Some(pick(LEN / len) * len).map(|start| start..start + len).unwrap();
                let (source, target) = (range(), range());
                (
                    pick(if seed % 3 == 0 { 9 } else { 8 }),
                    (to + 1 + pick(2)) % 3,
                    source,
                    to,
                    target,
                )
            })
            .collect();
        let graph = queue.record(|| {
            for (key, (kind, from, source, to, target)) in (0..).zip(steps.clone()) {
                let [from, to] = buffers.get_disjoint_mut([from, to]).unwrap();
                let (from, to) = (from.slice(source)?, to.slice_mut(target)?);
                match kind {
                    0 => queue.fill(key, to),
                    1 => queue.copy(from, to),
                    2..5 => queue.mix(key, to),
                    5..8 => queue.launch(crate::graphs::fusion::blend(from, to)),
                    _ => {
                        queue.host_fn(to, move |to| to.iter_mut().for_each(|x| *x = mixed(*x, key)))
                    }
                }?;
            }
            Ok(())
        })?;
        for _ in 0..2 {
            queue.replay(&graph)?;
            for (key, (kind, from, source, to, target)) in (0..).zip(steps.clone()) {
                let [from, to] = model.get_disjoint_mut([from, to]).unwrap();
                for (from, to) in from[source].iter().zip(&mut to[target]) {
                    *to = match kind {
                        0 => key,
                        1 => *from,
                        5..8 => mixed(*to, *from),
                        _ => mixed(*to, key),
                    };
                }
            }
        }
        for (buffer, values) in buffers.iter().zip(&model) {
            assert!(queue.download(buffer)? == *values, "seed {seed}");
        }
    }
    Ok(())
}

fn subgraphs_nest(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut x, mut y) = (queue.zeroed(9)?, queue.zeroed(9)?);
    let inner = queue.record(|| mixes(&queue, &mut x, [1, 2]))?;
    let middle = queue.record(|| {
        queue.replay(&inner)?;
        mixes(&queue, &mut x, [3])?;
        queue.replay(inner.replay().bind_mut(&x, &mut y)).map(drop)
    })?;
    let outer = queue.record(|| {
        queue.replay(&middle)?;
        queue.host_fn(&mut x, |x| x.iter_mut().for_each(|x| *x = mixed(*x, 4)))?;
        queue.replay(&middle).map(drop)
    })?;
    drop((inner, middle));
    queue.replay(&outer)?;
    assert_eq!(queue.download(&x)?, [after(0, [1, 2, 3, 4, 1, 2, 3]); 9]);
    assert_eq!(queue.download(&y)?, [after(0, [1, 2, 1, 2]); 9]);
    Ok(())
}

fn sizes_are_limited(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.zeroed(1)?;
    let wrap = |graph: &Graph, times| {
        queue.record(|| (0..times).try_for_each(|_| queue.replay(graph).map(drop)))
    };
    let one = queue.record(|| mixes(&queue, &mut x, [1]))?;
    let deepest = (1..MAX_DEPTH).try_fold(one.clone(), |graph, _| wrap(&graph, 1))?;
    fails(wrap(&deepest, 1), ErrorKind::Limit, "nested at most 16 deep");
    fails(
        wrap(&wrap(&one, 1000)?, 1000),
        ErrorKind::Limit,
        &format!("at most {MAX_NODES} commands"),
    );
    queue.replay(&deepest)?;
    assert_eq!(queue.download(&x)?, [1]);
    Ok(())
}

fn dot_keeps_names_as_text(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    let (mut x, mut y) = (queue.zeroed(1)?, queue.zeroed(1)?);
    let graph = queue.record(|| {
        queue.submit(|cmd| cmd.name("a\"]; n9 -> n9 [x=\"\\N&lt;\n\0").fill(1, &mut x))?;
        mixes(&queue, &mut y, [1, 2])?;
        queue.add(&x, &mut y).map(drop)
    })?;
    let dot = graph.to_dot();
    let label = format!(
        r#"n0 [label="a\"]; n9 -> n9 [x=\"\\N&amp;lt;\n{}\n{}, "#,
        '\u{fffd}',
        device.name()
    );
    assert!(
        dot.starts_with("digraph {") && dot.contains(&label) && dot.contains("n3 [label=\"add\\n"),
        "{dot}"
    );
    let mut edges: Vec<_> =
        dot.lines().filter(|line| !line.contains('[')).filter(|it| it.contains("->")).collect();
    edges.sort_unstable();
    assert_eq!(edges, ["  n0 -> n3;", "  n1 -> n2;", "  n2 -> n3;"]);
    Ok(())
}
