//! Maps, reductions, scans, selections and histograms.

use crate::{Odd, fails, for_inputs, queues};
use crosslane::{ErrorKind, Queue, Result};
use crosslane_algorithms::prelude::*;

#[test]
fn maps() {
    for_inputs(|queue, x| {
        let (input, mut a, mut b) =
            (Odd::new(queue, x)?, Odd::zeroed(queue, x.len())?, Odd::zeroed(queue, x.len())?);
        let (len, mut places) = (x.len(), queue.zeroed(x.len())?);
        queue.map(input.get(), a.get_mut(), |x| x / 2)?;
        queue.for_each(a.get_mut(), |index, x| *x += index as u32)?;
        queue.zip_map(a.get(), input.get(), b.get_mut(), |a, x| a ^ x)?;
        queue.reverse(b.get_mut())?;
        let mut expected: Vec<_> =
            x.iter().zip(0..).map(|(x, index)| (x / 2 + index) ^ x).collect();
        expected.reverse();
        assert_eq!(queue.download(b.get())?, expected);
        queue.generate(&mut places, move |index| (index + 1) % len)?;
        queue.gather(b.get(), &places, a.get_mut())?;
        queue.scatter(a.get(), &places, b.get_mut())?;
        assert_eq!(queue.download(b.get())?, expected);
        expected.rotate_left(len.min(1));
        assert_eq!(queue.download(a.get())?, expected);
        Ok(())
    });
}

#[test]
fn reductions() {
    for_inputs(|queue, x| {
        let (input, is_odd) = (Odd::new(queue, x)?, |x: u32| x % 2 == 1);
        let (on, each) = (input.get(), || x.iter().copied());
        assert_eq!(
            queue.reduce(on, 0, u32::wrapping_add)?.read(queue)?,
            each().fold(0, u32::wrapping_add)
        );
        assert_eq!(
            queue.map_reduce(on, 0, u64::from, |a, b| a + b)?.read(queue)?,
            each().map(u64::from).sum::<u64>()
        );
        assert_eq!(queue.count(on, is_odd)?.read(queue)?, each().filter(|x| is_odd(*x)).count());
        assert_eq!(queue.any(on, is_odd)?.read(queue)?.get(), each().any(is_odd));
        assert_eq!(queue.all(on, is_odd)?.read(queue)?.get(), each().all(is_odd));
        let small: Vec<_> = each().map(|x| (x % 16) as f32).collect();
        let floats = Odd::new(queue, &small)?;
        assert_eq!(queue.sum(floats.get())?.read(queue)?, small.iter().sum::<f32>());
        assert_eq!(
            queue.dot(floats.get(), floats.get())?.read(queue)?,
            small.iter().map(|x| x * x).sum::<f32>()
        );
        Ok(())
    });
}

#[test]
fn searches() {
    for_inputs(|queue, x| {
        let input = Odd::new(queue, x)?;
        let (on, each) = (input.get(), || x.iter().copied().enumerate());
        assert_eq!(
            queue.find(on, |x| x % 1000 == 2)?.read(queue)?.get(),
            each().find(|it| it.1 % 1000 == 2)
        );
        assert_eq!(queue.min(on)?.read(queue)?.get(), each().min_by_key(|it| it.1));
        assert_eq!(queue.max(on)?.read(queue)?.get(), each().max_by_key(|it| it.1));
        assert_eq!(
            queue.min_by_key(on, |x| x as i8)?.read(queue)?.get(),
            each().min_by_key(|it| it.1 as i8)
        );
        assert_eq!(
            queue.max_by_key(on, |x| x as i8)?.read(queue)?.get(),
            each().max_by_key(|it| it.1 as i8)
        );
        Ok(())
    });
}

/// Composes two maps `x -> a x + b`, which is not commutative.
fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

fn running(values: &[[u32; 2]]) -> impl Iterator<Item = [u32; 2]> {
    values.iter().scan([1, 0], |sum, value| {
        *sum = compose(*sum, *value);
        Some(*sum)
    })
}

#[test]
fn scans() {
    for_inputs(|queue, keys| {
        let values: Vec<_> = keys.iter().zip(0..).map(|(key, index)| [key | 1, index]).collect();
        let (on, by, mut out) =
            (Odd::new(queue, &values)?, Odd::new(queue, keys)?, Odd::zeroed(queue, keys.len())?);
        queue.inclusive_scan(on.get(), out.get_mut(), [1, 0], compose)?;
        assert!(queue.download(out.get())?.into_iter().eq(running(&values)));
        queue.exclusive_scan(on.get(), out.get_mut(), [1, 0], compose)?;
        assert!(
            queue
                .download(out.get())?
                .into_iter()
                .eq([[1, 0]].into_iter().chain(running(&values)).take(keys.len()))
        );

        let runs = || values.chunk_by(|a, b| keys[a[1] as usize] == keys[b[1] as usize]);
        queue.scan_by_key(by.get(), on.get(), out.get_mut(), [1, 0], compose)?;
        assert!(queue.download(out.get())?.into_iter().eq(runs().flat_map(running)));
        let mut out_keys = Odd::zeroed(queue, keys.len())?;
        let count = queue.reduce_by_key(
            by.get(),
            on.get(),
            (out_keys.get_mut(), out.get_mut()),
            [1, 0],
            compose,
        )?;
        let found = queue.download(out_keys.get())?.into_iter().zip(queue.download(out.get())?);
        let expected = runs().map(|run| (keys[run[0][1] as usize], running(run).last().unwrap()));
        assert!(found.take(count.read(queue)?).eq(expected));
        Ok(())
    });
}

#[test]
fn segments() {
    for_inputs(|queue, x| {
        for step in [3, 700] {
            let offsets: Vec<_> =
                [0].into_iter().chain((0..x.len()).step_by(step)).chain([x.len()]).collect();
            let (input, mut out) = (Odd::new(queue, x)?, queue.zeroed(offsets.len() - 1)?);
            queue.reduce_segments(
                input.get(),
                &queue.upload(&offsets)?,
                &mut out,
                0,
                u32::wrapping_add,
            )?;
            let expected = offsets
                .windows(2)
                .map(|it| x[it[0]..it[1]].iter().copied().fold(0, u32::wrapping_add));
            assert!(queue.download(&out)?.into_iter().eq(expected));
        }
        Ok(())
    });
}

/// Among them are empty and short segments, and the elements at both ends belong to none.
const FEW_OFFSETS: [usize; 12] =
    [19, 19, 21, 40, 64, 64, 4095, 4096, 4097, 50_000, 50_001, 199_007];

#[test]
fn a_few_long_segments_combine_only_their_own_elements() -> Result<()> {
    // An element is its segment's number, and a count.
    let number = |index: usize| FEW_OFFSETS.partition_point(|it| *it <= index) as u32;
    let combine = |a: [u32; 2], b: [u32; 2]| {
        assert!(a[1] == 0 || b[1] == 0 || a[0] == b[0], "two segments are combined");
        assert!(
            a[0].max(b[0]) < 12 && (b[0] > 0 || b[1] == 0),
            "an element of no segment is combined"
        );
        [a[0].max(b[0]), a[1] + b[1]]
    };
    let x = Vec::from_iter((0..199_100).map(|index| [number(index), 1 + index as u32 % 7]));
    let expected =
        FEW_OFFSETS.windows(2).map(|it| x[it[0]..it[1]].iter().copied().fold([0; 2], combine));
    for queue in queues() {
        let (input, mut out) = (Odd::new(&queue, &x)?, queue.zeroed(11)?);
        queue.reduce_segments(
            input.get(),
            &queue.upload(&FEW_OFFSETS)?,
            &mut out,
            [0; 2],
            combine,
        )?;
        assert!(expected.clone().eq(queue.download(&out)?));

        for bad in [[0_usize, 9000, 5000, 199_100], [0, 5000, 9000, 199_101]] {
            let (queue, mut out) = (queue.device().queue()?, queue.zeroed(3)?);
            let add = |a: [u32; 2], b: [u32; 2]| [0, a[1].wrapping_add(b[1])];
            let event =
                queue.reduce_segments(input.get(), &queue.upload(&bad)?, &mut out, [0; 2], add)?;
            fails(
                event.wait(),
                ErrorKind::Panic,
                "offsets have to ascend within the 199100 elements",
            );
        }
    }
    Ok(())
}

#[test]
fn a_few_long_segments_have_the_same_sums_on_every_device() -> Result<()> {
    let x = Vec::from_iter((0..199_100).map(|index| 1.0 / (index as f32 + 1.0)));
    let sums = |queue: &Queue| {
        let (x, offsets, mut out) =
            (queue.upload(&x)?, queue.upload(&FEW_OFFSETS)?, queue.zeroed(11)?);
        queue.reduce_segments(&x, &offsets, &mut out, 0.0, |a, b| a + b)?;
        queue.download(&out)
    };
    let all = queues().iter().map(sums).collect::<Result<Vec<_>>>()?;
    for (range, sum) in FEW_OFFSETS.windows(2).zip(&all[0]) {
        let exact: f64 = x[range[0]..range[1]].iter().copied().map(f64::from).sum();
        assert!((f64::from(*sum) - exact).abs() <= 1e-6 * exact);
    }
    assert!(all.iter().all(|it| *it == all[0]));
    Ok(())
}

#[test]
fn selections() {
    for_inputs(|queue, x| {
        let (input, mut out, mut lengths) =
            (Odd::new(queue, x)?, Odd::zeroed(queue, x.len())?, queue.zeroed(x.len())?);
        let start =
            |out: &Odd<u32>, count| -> Result<_> { queue.download(out.get().slice(..count)?) };
        let (odd, even): (Vec<u32>, Vec<_>) = x.iter().partition(|x| *x % 2 == 1);
        let kept = queue.filter(input.get(), out.get_mut(), |x| x % 2 == 1)?.read(queue)?;
        assert_eq!(start(&out, kept)?, odd);
        let first = queue.partition(input.get(), out.get_mut(), |x| x % 2 == 0)?.read(queue)?;
        assert_eq!((first, start(&out, x.len())?), (even.len(), [even, odd].concat()));

        let (heads, sizes): (Vec<_>, Vec<_>) =
            x.chunk_by(u32::eq).map(|run| (run[0], run.len())).unzip();
        let runs = queue.dedup(input.get(), out.get_mut())?.read(queue)?;
        assert_eq!(start(&out, runs)?, heads);
        queue.fill(0, out.get_mut())?;
        let runs = queue.run_lengths(input.get(), (out.get_mut(), &mut lengths))?.read(queue)?;
        assert_eq!((start(&out, runs)?, queue.download(lengths.slice(..runs)?)?), (heads, sizes));
        Ok(())
    });
}

#[test]
fn histograms() {
    for_inputs(|queue, x| {
        for len in [7, 300, 5000, 9000] {
            let (mut bins, mut expected) = (queue.upload(&vec![9; len])?, vec![0; len]);
            queue.histogram(Odd::new(queue, x)?.get(), &mut bins, move |x| x as usize % len)?;
            x.iter().for_each(|x| expected[*x as usize % len] += 1);
            assert_eq!(queue.download(&bins)?, expected);
        }
        Ok(())
    });
}
