//! Plain loops of a map and a library call on its result, in ns for each turn. The call can be fused with the map.

#![forbid(unsafe_code)]

use crate::library::mix;
use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;
use crosslane_algorithms::prelude::*;

struct Loop<'a> {
    bench: &'a Bench,
    queue: Queue,
    len: usize,
    /// The bits that the map's results can have.
    mask: u32,
}

impl<'a> Loop<'a> {
    fn new(bench: &'a Bench, bits: u32) -> Result<Self> {
        Ok(Self { bench, queue: bench.device.queue()?, len: 1 << bits, mask: u32::MAX })
    }

    /// The results of the map.
    fn mapped(&self) -> impl Iterator<Item = u32> {
        (0..self.len).map(|index| !mix(index) & self.mask)
    }

    /// Returns the time of a turn, what the last `call` returned, and the buffer that it was given.
    fn time<R>(
        &self,
        mut call: impl FnMut(&mut Buffer<u32>) -> crosslane::Result<R>,
    ) -> Result<(f64, R, Buffer<u32>)> {
        let &Self { bench, ref queue, len, mask } = self;
        let turns = if len > 1 << 20 { bench.pick(4, 200) } else { bench.pick(100, 1000) };
        let (mut x, mut y) = (queue.zeroed::<u32>(len)?, queue.zeroed(len)?);
        queue.generate(&mut x, move |index| mix(index) | !mask)?;
        let mut last = call(&mut y)?;
        let time = bench.warm_median(|| {
            timed(|| {
                for _ in 0..turns {
                    queue.map(&x, &mut y, |x| !x)?;
                    last = call(&mut y)?;
                }
                queue.wait()
            })
        })?;
        Ok((time / f64::from(turns), last, y))
    }
}

pub(crate) fn sum(bench: &Bench, bits: u32) -> Result<f64> {
    let it = Loop::new(bench, bits)?;
    let (time, total, _) = it.time(|y| it.queue.reduce(&*y, 0, u32::wrapping_add))?;
    ensure!(total.read(&it.queue)? == it.mapped().fold(0, u32::wrapping_add), "the sum is wrong");
    Ok(time)
}

pub(crate) fn scan(bench: &Bench, bits: u32) -> Result<f64> {
    let it = Loop::new(bench, bits)?;
    let mut out = it.queue.zeroed(it.len)?;
    let (time, ..) = it.time(|y| it.queue.exclusive_scan(&*y, &mut out, 0, u32::wrapping_add))?;
    let expected = it.mapped().scan(0, |sum, x| Some(std::mem::replace(sum, x.wrapping_add(*sum))));
    ensure!(expected.eq(it.queue.download(&out)?), "the scan is wrong");
    Ok(time)
}

pub(crate) fn filter(bench: &Bench, bits: u32) -> Result<f64> {
    let (it, keep) = (Loop::new(bench, bits)?, |x: u32| x & 1 == 0);
    let mut out = it.queue.zeroed(it.len)?;
    let (time, count, _) = it.time(|y| it.queue.filter(&*y, &mut out, keep))?;
    let kept = it.queue.download(out.slice(..count.read(&it.queue)?)?)?;
    ensure!(it.mapped().filter(|x| keep(*x)).eq(kept), "the selection is wrong");
    Ok(time)
}

pub(crate) fn histogram(bench: &Bench, bits: u32) -> Result<f64> {
    let (it, bin) = (Loop::new(bench, bits)?, |x: u32| x as usize % 256);
    let (mut bins, mut expected) = (it.queue.zeroed(256)?, [0; 256]);
    let (time, ..) = it.time(|y| it.queue.histogram(&*y, &mut bins, bin))?;
    it.mapped().for_each(|x| expected[bin(x)] += 1);
    ensure!(it.queue.download(&bins)? == expected, "the histogram is wrong");
    Ok(time)
}

/// The map's results are the indices into a table of 4,096 elements.
pub(crate) fn gather(bench: &Bench, bits: u32) -> Result<f64> {
    let it = Loop { mask: 4095, ..Loop::new(bench, bits)? };
    let table = it.queue.upload(&Vec::from_iter((0..4096).map(mix)))?;
    let mut out = it.queue.zeroed(it.len)?;
    let (time, ..) = it.time(|y| it.queue.gather(&table, &*y, &mut out))?;
    let expected = it.mapped().map(|index| mix(index as usize));
    ensure!(expected.eq(it.queue.download(&out)?), "the gathered elements are wrong");
    Ok(time)
}

pub(crate) fn sort(bench: &Bench, bits: u32, by_comparison: bool) -> Result<f64> {
    let it = Loop::new(bench, bits)?;
    let sort = |y: &mut Buffer<u32>| match by_comparison {
        true => it.queue.sort_by(y, |a, b| a.cmp(&b)),
        false => it.queue.sort(y),
    };
    let ((time, _, sorted), mut expected) = (it.time(sort)?, Vec::from_iter(it.mapped()));
    expected.sort_unstable();
    ensure!(it.queue.download(&sorted)? == expected, "the order is wrong");
    Ok(time)
}
