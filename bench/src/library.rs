//! The library of algorithms, in ns for each call. `peers/library.cu` defines the workloads.

#![forbid(unsafe_code)]

use crate::kernels::time_calls;
use crate::{Bench, solve, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;
use crosslane_algorithms::{Multiply, Sparse, prelude::*};

pub(crate) fn mix(index: usize) -> u32 {
    let step = |x: u32, shift: u32, factor: u32| (x ^ x >> shift).wrapping_mul(factor);
    step(step(step(index as u32, 16, 0x7feb_352d), 15, 0x846c_a68b), 16, 1)
}

fn unmix(key: u32) -> u32 {
    let step = |x: u32, inverse: u32| x.wrapping_mul(inverse);
    let x = step(key ^ key >> 16, 0x4302_1123);
    let x = step(x ^ x >> 15 ^ x >> 30, 0x1d69_e2a5);
    x ^ x >> 16
}

/// Any GPU runs `calls` before each wait, as CUB does.
fn time<R>(
    bench: &Bench,
    queue: &Queue,
    calls: usize,
    work: impl FnMut() -> crosslane::Result<R>,
) -> Result<f64> {
    let is_gpu = bench.device.opencl().map_or(!bench.is_cpu(), |it| it.is_gpu);
    time_calls(bench, queue, if is_gpu { calls } else { 1 }, work)
}

/// A queue, the input on the host and on the device, and an output of the same length.
fn start(bench: &Bench, bits: u32) -> Result<(Queue, Vec<u32>, [Buffer<u32>; 2])> {
    let (queue, input): (_, Vec<_>) = (bench.device.queue()?, (0..1 << bits).map(mix).collect());
    let buffers = [queue.upload(&input)?, queue.zeroed(input.len())?];
    Ok((queue, input, buffers))
}

pub(crate) fn scan(bench: &Bench, bits: u32) -> Result<f64> {
    let (queue, input, [x, mut y]) = start(bench, bits)?;
    let time = time(bench, &queue, 10, || queue.inclusive_scan(&x, &mut y, 0, u32::wrapping_add))?;
    let found = queue.download(&y)?;
    let steps =
        found.iter().scan(0, |last, sum| Some(sum.wrapping_sub(std::mem::replace(last, *sum))));
    ensure!(steps.eq(input), "the scan is wrong");
    Ok(time)
}

pub(crate) fn select(bench: &Bench, bits: u32) -> Result<f64> {
    let ((queue, mut input, [x, mut y]), mut count) = (start(bench, bits)?, None);
    let time = time(bench, &queue, 10, || {
        queue.filter(&x, &mut y, |x| x % 2 == 1).map(|it| count = Some(it))
    })?;
    input.retain(|x| x % 2 == 1);
    let count = count.map_or(Ok(0), |it| it.read(&queue))?;
    ensure!(queue.download(y.slice(..count)?)? == input, "the selection is wrong");
    Ok(time)
}

pub(crate) fn histogram(bench: &Bench, bits: u32) -> Result<f64> {
    let (queue, input, [x, _]) = start(bench, bits)?;
    let (mut bins, mut expected) = (queue.zeroed(256)?, [0; 256]);
    let time =
        time(bench, &queue, 10, || queue.histogram(x.cast::<u8>()?, &mut bins, usize::from))?;
    input.iter().flat_map(|it| it.to_le_bytes()).for_each(|byte| expected[usize::from(byte)] += 1);
    ensure!(queue.download(&bins)? == expected, "the histogram is wrong");
    Ok(time)
}

/// Our sorts work in place. The CPU's peers start each call with a copy of the input, and so does this. CUB
/// sorts from one buffer into another, so on a GPU the copies for all calls are made before the clock starts.
pub(crate) fn sort(bench: &Bench, bits: u32, has_values: bool) -> Result<f64> {
    let (queue, input, [x, _]) = start(bench, bits)?;
    let pair =
        |_| Ok((queue.zeroed(x.len())?, queue.zeroed(if has_values { x.len() } else { 0 })?));
    let mut pairs =
        (0..if bench.is_cpu() { 1 } else { 10 }).map(pair).collect::<Result<Vec<_>>>()?;
    let restore = |(keys, values): &mut (Buffer<u32>, Buffer<u32>)| {
        queue.copy(x.slice(..values.len())?, values).and(queue.copy(&x, keys)).map(drop)
    };
    let sort = |pair: &mut _| {
        bench.is_cpu().then(|| restore(pair)).transpose()?;
        let (keys, values) = pair;
        if has_values { queue.sort_pairs(keys, values) } else { queue.sort(keys) }.map(drop)
    };
    let time = bench.median(|| {
        pairs.iter_mut().filter(|_| !bench.is_cpu()).try_for_each(restore)?;
        queue.wait()?;
        timed(|| pairs.iter_mut().try_for_each(sort).and_then(|()| queue.wait()))
    })? / pairs.len() as f64;
    let (keys, values) = &pairs[0];
    // `mix` is a permutation, so rising keys that each undo to an index of the input are all its keys.
    let found = queue.download(keys)?;
    let is_input = |key: &u32| (unmix(*key) as usize) < input.len();
    ensure!(found.is_sorted_by(|a, b| a < b) && found.iter().all(is_input), "the keys are wrong");
    ensure!(!has_values || queue.download(values)? == found, "the values are wrong");
    Ok(time)
}

pub(crate) fn gemm<T: Multiply<Sum = f32>>(
    bench: &Bench,
    n: usize,
    narrow: fn(f32) -> T,
) -> Result<f64> {
    let (queue, entry) = (bench.device.queue()?, |index| (mix(index) % 17) as f32 - 8.0);
    let upload =
        |first| queue.upload(&Vec::from_iter((first..first + n * n).map(entry).map(narrow)));
    let (a, b, mut c) = (upload(0)?, upload(n * n)?, queue.zeroed(n * n)?);
    let (a, b) = (a.shaped([n, n])?, b.shaped([n, n])?);
    let time = time(bench, &queue, 10, || {
        queue.matmul(a, b, c.shaped_mut([n, n])?, |_, sum, c| *c = sum)
    })?;
    for (at, found) in queue.download(&c)?.into_iter().enumerate().step_by(65_537) {
        let terms = (0..n).map(|k| entry(at / n * n + k) * entry(n * n + k * n + at % n));
        ensure!(found == terms.sum::<f32>(), "element {at} is wrong");
    }
    Ok(time)
}

pub(crate) fn sparse(bench: &Bench, problem: &str) -> Result<f64> {
    let (queue, a) = (bench.device.queue()?, solve::matrix(problem)?);
    let (offsets, columns, values) =
        (queue.upload(&a.starts)?, queue.upload(&a.columns)?, queue.upload(&a.values)?);
    let (x, mut y) = (queue.upload(&vec![1.0; a.rows()])?, queue.zeroed(a.rows())?);
    let time = time(bench, &queue, 10, || {
        queue.sparse_matvec(Sparse::new(&offsets, &columns, &values), &x, &mut y)
    })?;
    for (row, found) in queue.download(&y)?.into_iter().enumerate() {
        let [sum, size] =
            a.row(row).fold([0.0; 2], |[sum, size], (_, it)| [sum + it, size + it.abs()]);
        ensure!((found - sum).abs() <= 1e-12 * size, "row {row} is wrong");
    }
    Ok(time)
}
