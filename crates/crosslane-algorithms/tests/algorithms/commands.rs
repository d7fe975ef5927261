//! How the algorithms behave as commands: counts on the device, graphs, errors and very long inputs.

use crate::{fails, queues};
use crosslane::event::UserEvent;
use crosslane::trace::{CommandRecord, Subscriber, subscribe};
use crosslane::{ErrorKind, Result, prelude::*};
use crosslane_algorithms::{Random, prelude::*};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

#[test]
fn a_graph_passes_counts_on_as_lengths() -> Result<()> {
    for queue in queues() {
        let (mut x, mut kept, mut total) =
            (queue.zeroed::<u32>(20_000)?, queue.zeroed(20_000)?, queue.zeroed(1)?);
        let graph = queue.record(|| {
            queue.sort(&mut x)?;
            let count = queue.filter(&x, &mut kept, |x| x % 3 == 0)?;
            let count = queue.dedup(count.first_of(&kept), &mut x)?;
            queue.copy(&*queue.sum(count.first_of(&x))?, &mut total).map(drop)
        })?;
        for bound in [9000, 100] {
            queue.write(&Vec::from_iter((0..20_000).map(|index| index * 7 % bound)), &mut x)?;
            queue.replay(&graph)?;
            assert_eq!(queue.download(&total)?, [(0..bound).step_by(3).sum::<u32>()]);
        }
    }
    Ok(())
}

#[test]
fn mistakes_are_errors_at_the_callers_line() -> Result<()> {
    for queue in queues() {
        let (x, mut short) = (queue.upload(&[1_u32, 2, 3])?, queue.zeroed::<u32>(2)?);
        let refused = queue.inclusive_scan(&x, &mut short, 0, u32::wrapping_add);
        assert_eq!(
            refused.as_ref().err().and_then(|it| it.site()).map(|it| it.file()),
            Some(file!())
        );
        fails(
            refused,
            ErrorKind::Length,
            "`inclusive_scan` writes 3 elements, but its output has 2",
        );
        fails(queue.dot(&x, &short), ErrorKind::Length, "equal lengths, but has 3 and 2");
        fails(
            queue.top_k(&short, &mut queue.zeroed(3)?),
            ErrorKind::Length,
            "cannot take 3 elements from 2",
        );

        let count = queue.filter(&x, &mut short, |_| true)?;
        fails(count.read(&queue), ErrorKind::Panic, "an output is too short: it has 2 elements");
        fails(queue.download(&short), ErrorKind::Panic, file!());
        let (add, mut sums) = (|a, b| a + b, queue.zeroed(3)?);
        let no_identity = "the identity changes a value";
        fails(queue.reduce(&x, 10, add)?.read(&queue), ErrorKind::Panic, no_identity);
        fails(queue.exclusive_scan(&x, &mut sums, 10, add)?.wait(), ErrorKind::Panic, no_identity);
        let floats = queue.upload(&[2.0, 1.0])?;
        assert_eq!(queue.reduce(&floats, -f32::NAN, f32::max)?.read(&queue)?, 2.0);
        let mut bins = queue.zeroed(3)?;
        fails(
            queue.histogram(&x, &mut bins, |x| x as usize)?.wait(),
            ErrorKind::Panic,
            "in bin 3, but the histogram has 3",
        );
        let found = queue.count(&x, |x| 6 / (x - 1) > 1)?;
        fails(found.read(&queue), ErrorKind::Panic, "divide by zero");
    }
    Ok(())
}

#[test]
fn floats_have_the_same_bits_on_every_device() -> Result<()> {
    let results = |queue: Queue| -> Result<_> {
        let (mut x, mut sums, random) =
            (queue.zeroed(40_000)?, queue.zeroed(40_000)?, Random::new(3));
        queue.generate(&mut x, move |index| random.normal(index))?;
        queue.inclusive_scan(&x, &mut sums, 0.0, |a, b| a + b)?;
        Ok((queue.sum(&x)?.read(&queue)?, queue.download(&sums)?))
    };
    let expected = results(Device::open("cpu:threads=3")?.queue()?)?;
    for queue in queues() {
        assert!(results(queue)? == expected);
    }
    Ok(())
}

/// A GPU's groups then run at the same time, and look back over several windows of tiles.
#[test]
fn thousands_of_tiles_agree_with_the_cpu() -> Result<()> {
    let results = |queue: Queue, len: usize| -> Result<_> {
        let (mut x, mut sums, mut kept) =
            (queue.zeroed(len)?, queue.zeroed(len)?, queue.zeroed(len)?);
        queue.generate(&mut x, |index| Random::new(4).normal(index))?;
        queue.exclusive_scan(&x, &mut sums, 0.0, |a, b| a + b)?;
        let count = queue.partition(&x, &mut kept, |x| x > 0.5)?.read(&queue)?;
        let (place, unsorted) = (queue.max(&x)?.read(&queue)?.get(), queue.download(&sums)?);
        queue.sort_pairs(&mut x, &mut sums)?;
        Ok((
            count,
            place,
            unsorted,
            queue.download(&kept)?,
            queue.download(&x)?,
            queue.download(&sums)?,
        ))
    };
    let cpu = || Device::open("cpu:threads=3")?.queue();
    for queue in queues() {
        // Other devices run the groups one after another, and slowly in a debug build.
        let len = if queue.device().cuda().is_ok() || !cfg!(debug_assertions) {
            9_000_001
        } else {
            50_001
        };
        assert!(results(queue, len)? == results(cpu()?, len)?);
    }
    Ok(())
}

#[test]
fn a_panic_in_one_tile_ends_the_tiles_that_wait_for_it() -> Result<()> {
    for queue in queues() {
        let (mut x, mut out) =
            (queue.upload(&Vec::from_iter(0..100_000_u32))?, queue.zeroed(100_000)?);
        let checked = |x: u32| {
            assert!(x != 20_000, "an unlucky element");
            x
        };
        let kept = queue.filter(&x, &mut out, move |x| checked(x) % 2 == 0)?;
        fails(kept.read(&queue), ErrorKind::Panic, "unlucky");
        let scanned = queue
            .inclusive_scan(&x, &mut queue.zeroed(100_000)?, 0, move |a, b| checked(b).max(a))?;
        fails(scanned.wait(), ErrorKind::Panic, "unlucky");
        fails(queue.sort_by_key(&mut x, checked)?.wait(), ErrorKind::Panic, "unlucky");
    }
    Ok(())
}

#[test]
#[ignore = "takes over 4 GiB, and needs a release build"]
fn over_four_billion_elements() -> Result<()> {
    for queue in queues() {
        let (len, mut bins, mut kept) = ((1 << 32) + 5, queue.zeroed(3)?, queue.zeroed(2)?);
        let mut x = queue.zeroed::<u8>(len)?;
        queue.write(&[2, 0, 1], x.slice_mut(len - 3..)?)?;
        assert_eq!(queue.count(&x, |x| x == 0)?.read(&queue)?, len - 2);
        assert_eq!(queue.filter(&x, &mut kept, |x| x > 0)?.read(&queue)?, 2);
        queue.histogram(&x, &mut bins, usize::from)?;
        assert_eq!(
            (queue.download(&kept)?, queue.download(&bins)?),
            (vec![2, 1], vec![len as u64 - 2, 1, 1])
        );
    }
    Ok(())
}

#[test]
fn a_reduction_is_fused_with_the_map_before_it() -> Result<()> {
    struct SeesFusedSum(AtomicBool);

    impl Subscriber for SeesFusedSum {
        fn command(&self, record: &CommandRecord<'_>) {
            self.0.fetch_or(record.name == "sum" && record.fused == 2, Ordering::Relaxed);
        }
    }
    let (queue, gate) = (Device::open("cpu")?.queue()?, UserEvent::new());
    let mut x = queue.zeroed::<f32>(70_001)?;
    let mut sum =
        || queue.generate(&mut x, |index| 1.0 / (index as f32 + 1.0)).and_then(|_| queue.sum(&x));
    let (expected, seen) = (sum()?.read(&queue)?, Arc::new(SeesFusedSum(false.into())));
    let _subscription = subscribe(seen.clone());
    queue.depend_on(gate.event());
    let fused = queue.barrier().and_then(|_| sum());
    gate.complete();
    assert!(fused?.read(&queue)? == expected && seen.0.load(Ordering::Relaxed));
    Ok(())
}

/// A recording, unlike a queue, is sure to have both launches at hand.
#[test]
fn reductions_and_searches_are_fused_with_the_map_before_them() -> Result<()> {
    struct Runs(u64, AtomicUsize);

    impl Subscriber for Runs {
        fn command(&self, record: &CommandRecord<'_>) {
            if record.queue == self.0 && record.name == "graph" {
                self.1.store(record.fused_runs.len(), Ordering::Relaxed);
            }
        }
    }
    let value = |index: usize| (index as u32).wrapping_mul(2_654_435_761) >> 18;
    let all = || (0..70_001).map(|index| (index, value(index)));
    for queue in queues() {
        let (mut x, mut results) = (queue.zeroed(70_001)?, None);
        let graph = queue.record(|| {
            let sum = queue.generate(&mut x, value).and_then(|_| queue.sum(&x))?;
            let min = queue.generate(&mut x, value).and_then(|_| queue.min(&x))?;
            let max = queue.generate(&mut x, value).and_then(|_| queue.max(&x))?;
            let found = queue.generate(&mut x, value).and_then(|_| queue.find(&x, |x| x == 77))?;
            results = Some((sum, [min, max, found]));
            Ok(())
        })?;
        let ((sum, finds), runs) = (results.unwrap(), Arc::new(Runs(queue.id(), 0.into())));
        let (_subscription, start) = (subscribe(runs.clone()), Instant::now());
        let expected =
            [all().min_by_key(|it| it.1), all().max_by_key(|it| it.1), all().find(|it| it.1 == 77)];
        // A driver compiles the fused kernels meanwhile.
        while runs.1.load(Ordering::Relaxed) < 4 {
            assert!(start.elapsed().as_secs() < 300, "{} has not fused all four", queue.device());
            queue.fill(0, &mut x).and(queue.replay(&graph))?.wait()?;
            assert_eq!(sum.read(&queue)?, all().map(|it| it.1).sum::<u32>());
            for (found, expected) in finds.iter().zip(expected) {
                assert_eq!(found.read(&queue)?.get(), expected);
            }
        }
    }
    Ok(())
}

/// The sum's temporary buffers are made during the recording.
#[test]
fn a_recorded_reduction_gives_the_same_bits() -> Result<()> {
    for queue in queues() {
        let (mut x, mut total) = (queue.zeroed::<f32>(70_001)?, queue.zeroed(1)?);
        let mut work = || {
            queue.generate(&mut x, |index| 1.0 / (index as f32 + 1.0))?;
            queue.copy(&*queue.sum(&x)?, &mut total).map(drop)
        };
        let graph = work().and_then(|()| queue.record(work))?;
        let expected = queue.download(&total)?;
        // A GPU compiles the fused kernel meanwhile.
        for _ in 0..if queue.device().cuda().is_ok() { 5000 } else { 2 } {
            queue.fill(0.0, &mut x).and(queue.replay(&graph))?;
            assert_eq!(queue.download(&total)?, expected);
        }
    }
    Ok(())
}
