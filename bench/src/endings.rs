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
    /// Whether the map's results ascend.
    is_sorted: bool,
}

impl<'a> Loop<'a> {
    fn new(bench: &'a Bench, bits: u32) -> Result<Self> {
        Ok(Self {
            bench,
            queue: bench.device.queue()?,
            len: 1 << bits,
            mask: u32::MAX,
            is_sorted: false,
        })
    }

    /// The results of the map, before any sort.
    fn mapped(&self) -> impl Iterator<Item = u32> {
        (0..self.len).map(|index| !mix(index) & self.mask)
    }

    /// Returns the time of a turn, what the last `call` returned, and the buffer that it was given.
    fn time<R>(
        &self,
        mut call: impl FnMut(&mut Buffer<u32>) -> crosslane::Result<R>,
    ) -> Result<(f64, R, Buffer<u32>)> {
        let &Self { bench, ref queue, len, mask, is_sorted } = self;
        let turns = if len > 1 << 20 { bench.pick(4, 200) } else { bench.pick(100, 1000) };
        let (mut x, mut y) = (queue.zeroed::<u32>(len)?, queue.zeroed(len)?);
        queue.generate(&mut x, move |index| mix(index) | !mask)?;
        if is_sorted {
            queue.sort(&mut x).and_then(|_| queue.reverse(&mut x))?;
        }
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

/// The map's results are a matrix of that many `columns`, which divides their number.
pub(crate) fn transpose(bench: &Bench, bits: u32, columns: usize) -> Result<f64> {
    let it = Loop::new(bench, bits)?;
    let (rows, mut out) = (it.len / columns, it.queue.zeroed(it.len)?);
    let (time, ..) = it.time(|y| {
        it.queue.transpose(y.shaped([columns, rows])?, out.shaped_mut([rows, columns])?)
    })?;
    let expected = (0..it.len).map(|index| !mix(index % rows * columns + index / rows));
    ensure!(expected.eq(it.queue.download(&out)?), "the transpose is wrong");
    Ok(time)
}

/// The map's results are `count` segments of equal length.
pub(crate) fn segments(bench: &Bench, bits: u32, count: usize) -> Result<f64> {
    let it = Loop::new(bench, bits)?;
    let offsets = it.queue.upload(&Vec::from_iter((0..=it.len).step_by(it.len / count)))?;
    let (mut sums, mut expected) = (it.queue.zeroed(count)?, vec![0_u32; count]);
    let (time, ..) =
        it.time(|y| it.queue.reduce_segments(&*y, &offsets, &mut sums, 0, u32::wrapping_add))?;
    for (index, x) in it.mapped().enumerate() {
        let sum = &mut expected[index / (it.len / count)];
        *sum = sum.wrapping_add(x);
    }
    ensure!(it.queue.download(&sums)? == expected, "the sums are wrong");
    Ok(time)
}

/// The map's results are sorted, and are merged with as many others.
pub(crate) fn merge(bench: &Bench, bits: u32) -> Result<f64> {
    let it = Loop { is_sorted: true, ..Loop::new(bench, bits)? };
    let mut expected = Vec::from_iter((it.len..2 * it.len).map(mix));
    expected.sort_unstable();
    let (others, mut out) = (it.queue.upload(&expected)?, it.queue.zeroed(2 * it.len)?);
    let (time, ..) = it.time(|y| it.queue.merge(&*y, &others, &mut out, |a, b| a.cmp(&b)))?;
    expected.extend(it.mapped());
    expected.sort_unstable();
    ensure!(it.queue.download(&out)? == expected, "the order is wrong");
    Ok(time)
}

/// The map's results are the vector that a square matrix multiplies.
pub(crate) fn matvec(bench: &Bench, bits: u32) -> Result<f64> {
    let it = Loop { mask: 255, ..Loop::new(bench, bits)? };
    let entries = Vec::from_iter((0..it.len * it.len).map(|index| mix(index) % 256));
    let (matrix, mut out) = (it.queue.upload(&entries)?, it.queue.zeroed(it.len)?);
    let (time, ..) = it.time(|y| it.queue.matvec(matrix.shaped([it.len; 2])?, &*y, &mut out))?;
    let dot = |row: &[u32]| it.mapped().zip(row).map(|(x, entry)| x * entry).sum::<u32>();
    ensure!(entries.chunks(it.len).map(dot).eq(it.queue.download(&out)?), "the product is wrong");
    Ok(time)
}

/// The map's results are the bits of a square matrix of zeros and twos, which is squared.
pub(crate) fn matmul(bench: &Bench, bits: u32) -> Result<f64> {
    let it = Loop { mask: 2_f32.to_bits(), ..Loop::new(bench, bits)? };
    let (side, mut out) = (it.len.isqrt(), it.queue.zeroed::<f32>(it.len)?);
    let (time, ..) = it.time(|y| {
        let a = y.cast::<f32>()?.shaped([side; 2])?;
        it.queue.matmul(a, a, out.shaped_mut([side; 2])?, |_, sum, c| *c = sum)
    })?;
    let a = Vec::from_iter(it.mapped().map(f32::from_bits));
    let dot = |at: usize| {
        (0..side).map(|k| a[at / side * side + k] * a[k * side + at % side]).sum::<f32>()
    };
    ensure!((0..it.len).map(dot).eq(it.queue.download(&out)?), "the product is wrong");
    Ok(time)
}
