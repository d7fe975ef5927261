//! Submits whose cost could grow with the square of their number, in nanoseconds for each.
//!
//! The commands wait at a gate until the time has been taken, so the runtime can forget none.

use crate::latency::increment;
use crate::{Bench, timed};
use anyhow::Result;
use crosslane::event::{Marker, UserEvent};
use crosslane::prelude::*;
use crosslane::queue::Order;
use std::pin::Pin;
use std::task::{Context, Waker};

#[kernel(task)]
fn first(all: &[u32], x: &mut u32) {
    *x = all[0];
}

/// `prepare` gives the work to time.
fn gated<W: FnOnce() -> crosslane::Result<()>>(
    bench: &Bench,
    (order, count): (Order, usize),
    prepare: impl Fn(Queue, Event) -> crosslane::Result<W>,
) -> Result<f64> {
    let total = bench.median(|| {
        let (queue, gate) = (bench.device.queue_builder().order(order).build()?, UserEvent::new());
        let work = prepare(queue.clone(), gate.event())?;
        queue.depend_on(gate.event());
        let time = timed(work)?;
        gate.complete();
        queue.wait()?;
        Ok(time)
    })?;
    Ok(total / count as f64)
}

/// Writes a buffer element by element, last first, and then reads all of it as many times.
pub(crate) fn slices(bench: &Bench, count: usize) -> Result<f64> {
    gated(bench, (Order::InOrder, 2 * count), |queue, _| {
        let (mut x, mut y) = (queue.zeroed(count)?, queue.zeroed(1)?);
        Ok(move || {
            (0..count)
                .rev()
                .try_for_each(|at| queue.launch(increment(x.slice_mut(at..=at)?)).map(drop))?;
            (0..count).try_for_each(|_| queue.launch(first(&x, &mut y)).map(drop))
        })
    })
}

pub(crate) fn markers(bench: &Bench, count: usize) -> Result<f64> {
    gated(bench, (Order::OutOfOrder, count), |queue, gate| {
        let marker = Marker::new();
        let pair = move |_| {
            queue.post(|cmd| cmd.after(gate).host_task((), |()| ()))?;
            marker.record(&queue).map(drop)
        };
        Ok(move || (0..count).try_for_each(pair))
    })
}

/// Replays a graph with every buffer replaced.
pub(crate) fn bindings(bench: &Bench, count: usize) -> Result<f64> {
    gated(bench, (Order::InOrder, count), |queue, _| {
        let buffers = || (0..count).map(|_| queue.zeroed(1)).collect::<crosslane::Result<Vec<_>>>();
        let (mut recorded, mut others) = (buffers()?, buffers()?);
        let graph = queue.record(|| {
            recorded.iter_mut().try_for_each(|x| queue.launch(increment(x)).map(drop))
        })?;
        Ok(move || {
            let pairs = recorded.iter().zip(&mut others);
            queue
                .replay(pairs.fold(graph.replay(), |replay, (x, other)| replay.bind_mut(x, other)))
                .map(drop)
        })
    })
}

/// Futures that await two commands alternately.
pub(crate) fn futures(bench: &Bench, count: usize) -> Result<f64> {
    gated(bench, (Order::InOrder, count), |queue, gate| {
        let events = [queue.submit(|cmd| cmd.after(gate).barrier())?, queue.barrier()?];
        let mut futures: Vec<_> = (0..count).map(|at| events[at % 2].into_future()).collect();
        let mut poll_all = move || {
            let mut context = Context::from_waker(Waker::noop());
            futures.iter_mut().for_each(|future| drop(Pin::new(future).poll(&mut context)));
        };
        // At first a future only asks to be polled again.
        poll_all();
        std::thread::sleep(std::time::Duration::from_millis(1));
        Ok(move || {
            poll_all();
            Ok(())
        })
    })
}
