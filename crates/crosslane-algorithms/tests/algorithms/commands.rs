//! How the algorithms behave as commands: counts on the device, graphs, errors and very long inputs.

use crate::{fails, is_gpu, queues};
use crosslane::{ErrorKind, Result, prelude::*};
use crosslane_algorithms::{Random, prelude::*};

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
        let beyond = queue.histogram(&x, &mut queue.zeroed(3)?, |x| x as usize * 9000)?;
        fails(beyond.wait(), ErrorKind::Panic, "in bin 9000, but the histogram has 3");
        let found = queue.count(&x, |x| 6 / (x - 1) > 1)?;
        fails(found.read(&queue), ErrorKind::Panic, "divide by zero");
        let reversed = queue.merge(&x, &x, &mut queue.zeroed(6)?, |a, b| b.cmp(&a))?;
        fails(reversed.wait(), ErrorKind::Panic, file!());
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
        let is_fast = is_gpu(&queue) || !cfg!(debug_assertions);
        for &len in if is_fast { &[3_000_001, 9_000_001][..] } else { &[50_001] } {
            assert!(results(queue.clone(), len)? == results(cpu()?, len)?);
        }
    }
    Ok(())
}

#[test]
fn a_panic_in_one_tile_ends_the_tiles_that_wait_for_it() -> Result<()> {
    let queues = queues();
    // Only a GPU's tiles wait for each other's totals. The long input has more of them than run at once.
    let gpus = queues.iter().filter(|it| is_gpu(it)).map(|it| (it, 5_000_000));
    for (queue, len) in queues.iter().map(|it| (it, 100_000)).chain(gpus) {
        let (mut x, mut out) = (queue.upload(&Vec::from_iter(0..len as u32))?, queue.zeroed(len)?);
        let checked = |x: u32| {
            assert!(x != 20_000, "an unlucky element");
            x
        };
        let kept = queue.filter(&x, &mut out, move |x| checked(x) % 2 == 0)?;
        fails(kept.read(queue), ErrorKind::Panic, "unlucky");
        let scanned =
            queue.inclusive_scan(&x, &mut queue.zeroed(len)?, 0, move |a, b| checked(b).max(a))?;
        fails(scanned.wait(), ErrorKind::Panic, "unlucky");
        let counted =
            queue.histogram(&x, &mut queue.zeroed(2)?, move |x| checked(x) as usize % 2)?;
        fails(counted.wait(), ErrorKind::Panic, "unlucky");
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
