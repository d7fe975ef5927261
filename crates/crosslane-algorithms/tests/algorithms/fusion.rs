//! Algorithms that join the element kernels before them.

use crate::{is_gpu, queues};
use crosslane::event::UserEvent;
use crosslane::graph::Graph;
use crosslane::trace::{CommandRecord, Subscriber, subscribe};
use crosslane::{Result, bf16, prelude::*};
use crosslane_algorithms::{Sparse, prelude::*};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

fn value(index: usize) -> u32 {
    (index as u32).wrapping_mul(2_654_435_761) >> 18
}

/// Replays and checks a graph until it has that many fused `runs`, which a driver compiles meanwhile. A recording,
/// unlike a queue, is sure to have all of a run's launches at hand.
fn until_fused(
    queue: &Queue,
    graph: &Graph,
    runs: usize,
    mut check: impl FnMut() -> Result<()>,
) -> Result<()> {
    struct Runs(u64, AtomicUsize);

    impl Subscriber for Runs {
        fn command(&self, record: &CommandRecord<'_>) {
            if record.queue == self.0 && record.name == "graph" {
                self.1.store(record.fused_runs.len(), Ordering::Relaxed);
            }
        }
    }
    let seen = Arc::new(Runs(queue.id(), 0.into()));
    let (_subscription, start) = (subscribe(seen.clone()), Instant::now());
    while seen.1.load(Ordering::Relaxed) < runs {
        assert!(start.elapsed().as_secs() < 300, "{} has fused {:?} runs", queue.device(), seen.1);
        queue.replay(graph)?.wait()?;
        check()?;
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

#[test]
fn reductions_and_searches_are_fused_with_the_map_before_them() -> Result<()> {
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
        let (sum, finds) = results.unwrap();
        let expected =
            [all().min_by_key(|it| it.1), all().max_by_key(|it| it.1), all().find(|it| it.1 == 77)];
        until_fused(&queue, &graph, 4, || {
            assert_eq!(sum.read(&queue)?, all().map(|it| it.1).sum::<u32>());
            for (found, expected) in finds.iter().zip(expected) {
                assert_eq!(found.read(&queue)?.get(), expected);
            }
            queue.fill(0, &mut x).map(drop)
        })?;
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

#[test]
fn scans_selections_histograms_and_sorts_are_fused_with_the_map_before_them() -> Result<()> {
    for queue in queues() {
        // Enough portions to fill the device.
        let len = if is_gpu(&queue) {
            2_100_001
        } else {
            (queue.device().info().units.min(64) << 16) + 77
        };
        let all = || (0..len).map(value);
        let sums = all().scan(0, |sum, x| Some(std::mem::replace(sum, x.wrapping_add(*sum))));
        let (sums, odd) = (Vec::from_iter(sums), Vec::from_iter(all().filter(|x| x % 2 == 1)));
        let (mut counts, mut sorted) = ([0; 100], Vec::from_iter(all()));
        all().for_each(|x| counts[x as usize % 100] += 1);
        sorted.sort_by_key(|x| *x as u8);

        let (mut x, mut bins, mut count) = (queue.zeroed(len)?, queue.zeroed(100)?, None);
        let (mut scanned, mut kept) = (queue.zeroed(len)?, queue.zeroed(len)?);
        let graph = queue.record(|| {
            queue.generate(&mut x, value)?;
            queue.exclusive_scan(&x, &mut scanned, 0, u32::wrapping_add)?;
            queue.generate(&mut x, value)?;
            count = Some(queue.filter(&x, &mut kept, |x| x % 2 == 1)?);
            queue.generate(&mut x, value)?;
            queue.histogram(&x, &mut bins, |x| x as usize % 100)?;
            queue.generate(&mut x, value)?;
            queue.sort_by_key(&mut x, |x| x as u8).map(drop)
        })?;

        until_fused(&queue, &graph, 4, || {
            let count = count.as_ref().unwrap().read(&queue)?;
            assert!(
                queue.download(&scanned)? == sums && queue.download(kept.slice(..count)?)? == odd
            );
            assert!(queue.download(&bins)? == counts && queue.download(&x)? == sorted);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn gathers_scatters_and_reversals_are_fused_with_the_map_before_them() -> Result<()> {
    const LEN: usize = 1 << 14;
    // Each index has a place of its own.
    let place = |index: usize| (index as u32).wrapping_mul(77) % LEN as u32;
    let (table, mut scattered) = (Vec::from_iter((0..LEN as u32).map(|it| !it)), vec![0; LEN]);
    (0..LEN).for_each(|index| scattered[place(index) as usize] = table[index]);
    for queue in queues() {
        let (from, mut x) = (queue.upload(&table)?, queue.zeroed(LEN)?);
        let (mut gathered, mut spread) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?);
        let graphs = [
            queue.record(|| {
                queue
                    .generate(&mut x, value)
                    .and_then(|_| queue.gather(&from, &x, &mut gathered))
                    .map(drop)
            })?,
            queue.record(|| {
                queue
                    .generate(&mut x, place)
                    .and_then(|_| queue.scatter(&from, &x, &mut spread))
                    .map(drop)
            })?,
            queue.record(|| {
                queue.generate(&mut x, value).and_then(|_| queue.reverse(&mut x)).map(drop)
            })?,
        ];
        let expected = [
            (&gathered, Vec::from_iter((0..LEN).map(|index| !value(index)))),
            (&spread, scattered.clone()),
            (&x, Vec::from_iter((0..LEN).rev().map(value))),
        ];
        for (graph, (buffer, expected)) in graphs.iter().zip(expected) {
            until_fused(&queue, graph, 1, || {
                queue.download(buffer).map(|it| assert!(it == expected))
            })?;
        }
    }
    Ok(())
}

#[test]
fn merge_sorts_searches_and_products_are_fused_with_the_map_before_them() -> Result<()> {
    const ROWS: usize = 300;
    const COLUMNS: usize = 128;
    let all = Vec::from_iter((0..ROWS * COLUMNS).map(value));
    let (borders, mut sorted) = (Vec::from_iter((0..100).map(|it| 160 * it)), all.clone());
    sorted.sort_by_key(|x| *x as u8);
    let places = Vec::from_iter(all.iter().map(|x| borders.partition_point(|it| it < x)));
    let sums = Vec::from_iter(all.chunks(COLUMNS).map(|row| 3 * row.iter().sum::<u32>()));
    for queue in queues() {
        let (borders, threes) = (queue.upload(&borders)?, queue.upload(&[3; COLUMNS])?);
        let (mut x, mut found, mut products) =
            (queue.zeroed(all.len())?, queue.zeroed(all.len())?, queue.zeroed(ROWS)?);
        let graph = queue.record(|| {
            queue.generate(&mut x, value)?;
            queue.search_sorted(&borders, &x, &mut found)?;
            queue.generate(&mut x, value)?;
            queue.matvec(x.shaped([COLUMNS, ROWS])?, &threes, &mut products)?;
            queue.generate(&mut x, value)?;
            queue.sort_segments(&mut x, &borders)?;
            queue.generate(&mut x, value)?;
            queue.sort_by(&mut x, |a, b| (a as u8).cmp(&(b as u8))).map(drop)
        })?;
        until_fused(&queue, &graph, 4, || {
            assert!(queue.download(&found)? == places && queue.download(&products)? == sums);
            queue.download(&x).map(|it| assert!(it == sorted))
        })?;
    }
    Ok(())
}

#[test]
fn transposes_segments_and_merges_are_fused_with_the_map_before_them() -> Result<()> {
    const LEN: usize = 3 << 17;
    let all = Vec::from_iter((0..LEN).map(value));
    let turned = Vec::from_iter((0..3).flat_map(|x| all[x..].iter().step_by(3).copied()));
    let offsets = [5, 100_000, LEN];
    let sums = Vec::from_iter(offsets.windows(2).map(|it| all[it[0]..it[1]].iter().sum::<u32>()));
    for queue in queues() {
        let (offsets, one, columns) =
            (queue.upload(&offsets)?, queue.upload(&[1])?, queue.zeroed(LEN)?);
        let (mut x, mut to, mut merged) =
            (queue.zeroed(LEN)?, queue.zeroed(LEN)?, queue.zeroed(6 * LEN)?);
        let (mut reduced, mut products, mut other) =
            (queue.zeroed(2)?, queue.zeroed(2)?, queue.zeroed(5 * LEN)?);
        queue.generate(&mut other, |index| (index + index / 5 + 1) as u32)?;
        let graph = queue.record(|| {
            queue.generate(&mut x, value)?;
            queue.transpose(x.shaped([3, LEN / 3])?, to.shaped_mut([LEN / 3, 3])?)?;
            queue.generate(&mut x, value)?;
            queue.reduce_segments(&x, &offsets, &mut reduced, 0, u32::wrapping_add)?;
            queue.generate(&mut x, value)?;
            queue.sparse_matvec(Sparse::new(&offsets, &columns, &x), &one, &mut products)?;
            queue.generate(&mut x, |index| (index as u32).wrapping_mul(6))?;
            queue.merge(&other, &x, &mut merged, |a, b| a.cmp(&b)).map(drop)
        })?;
        until_fused(&queue, &graph, 4, || {
            assert!(queue.download(&to)? == turned);
            assert!(queue.download(&reduced)? == sums && queue.download(&products)? == sums);
            queue.download(&merged).map(|it| assert!(it.into_iter().eq(0..6 * LEN as u32)))
        })?;
    }
    Ok(())
}

/// Each call needs more than its own portion of the map's results. Those have one group on CUDA, which has no other
/// barrier in a graph. On a CPU only PoCL has any, and only for kernels with groups.
#[test]
fn small_calls_join_the_map_before_them_behind_a_barrier() -> Result<()> {
    let small = |index: usize| value(index) % 8;
    for queue in queues() {
        let is_pocl = queue.device().opencl().is_ok_and(|it| it.platform.starts_with("Portable"))
            && std::env::var_os("CROSSLANE_TEST_BARRIERS").is_none();
        let has_primitives = queue.device().info().capabilities.device_primitives;
        let (side, rows) = if queue.device().cuda().is_ok() { (32, 1) } else { (96, 30) };
        let runs = match () {
            () if has_primitives && is_gpu(&queue) => 9,
            () if has_primitives && is_pocl => 6,
            () => 0,
        };
        let (len, outs) = (side * side, 2 * side + 50);
        let all = Vec::from_iter((0..len).map(small));
        let floats = Vec::from_iter(all.iter().map(|it| *it as f32));
        let indices = Vec::from_iter((0..outs).map(|it| it * 37 % len));
        let (matrix, of_floats) = (queue.upload(&all)?, queue.upload(&floats)?);
        let places = queue.upload(&indices)?;
        let offsets = queue.upload(&Vec::from_iter((0..=outs).map(|it| 3 * it)))?;
        let (mut x, mut short, mut y) =
            (queue.zeroed(len)?, queue.zeroed(side)?, queue.zeroed(len)?);
        let mut product = queue.zeroed::<f32>(len)?;
        let lens = [len, rows, outs, outs, len, len, 2 * side];
        let mut results = lens.map(|it| queue.zeroed::<u32>(it).unwrap());
        let (mut found, mut kept) = (queue.zeroed(outs)?, None);
        let graph = queue.record(|| {
            let [turned, sums, gathered, segments, scanned, odd, merged] = &mut results;
            let square = [side, side];
            queue.generate(&mut y, move |index| small(index) as f32)?;
            let (a, b) = (y.shaped(square)?, of_floats.shaped(square)?);
            queue.matmul(a, b, product.shaped_mut(square)?, |_, sum, c| *c = sum)?;
            queue.generate(&mut x, small)?;
            queue.transpose(x.shaped(square)?, turned.shaped_mut(square)?)?;
            queue.generate(&mut short, small)?;
            queue.matvec(matrix.slice(..side * rows)?.shaped([side, rows])?, &short, sums)?;
            queue.generate(&mut x, small)?;
            queue.gather(&x, &places, gathered)?;
            queue.generate(&mut x, small)?;
            queue.reduce_segments(&x, &offsets, segments, 0, u32::wrapping_add)?;
            queue.generate(&mut x, small)?;
            queue.inclusive_scan(&x, scanned, 0, u32::wrapping_add)?;
            queue.generate(&mut x, small)?;
            kept = Some(queue.filter(&x, odd, |x| x % 2 == 1)?);
            queue.generate(&mut short, |index| index as u32 / 8)?;
            queue.merge(&short, &short, merged, |a, b| a.cmp(&b))?;
            queue.generate(&mut x, |index| index as u32 / 2)?;
            queue.search_sorted(&x, matrix.slice(..outs)?, &mut found).map(drop)
        })?;

        let dot = |row: usize, column: usize, step: usize| {
            (0..side).map(|k| all[row * side + k] * all[column + k * step]).sum::<u32>()
        };
        let mut odd = Vec::from_iter(all.iter().copied().filter(|x| x % 2 == 1));
        let count = odd.len();
        odd.resize(len, 0);
        let expected: [Vec<u32>; 7] = [
            (0..len).map(|at| all[at % side * side + at / side]).collect(),
            (0..rows).map(|row| dot(row, 0, 1)).collect(),
            indices.iter().map(|it| all[*it]).collect(),
            all.chunks(3).take(outs).map(|it| it.iter().sum()).collect(),
            all.iter().scan(0, |sum, x| Some(*sum + x).inspect(|it| *sum = *it)).collect(),
            odd,
            (0..2 * side as u32).map(|it| it / 16).collect(),
        ];
        let products = Vec::from_iter((0..len).map(|at| dot(at / side, at % side, side) as f32));
        let mut check = || {
            for (number, (buffer, expected)) in results.iter().zip(&expected).enumerate() {
                assert!(queue.download(buffer)? == *expected, "{number} on {}", queue.device());
            }
            assert!(queue.download(&product)? == products);
            assert!(
                queue
                    .download(&found)?
                    .into_iter()
                    .eq(all[..outs].iter().map(|it| 2 * *it as usize))
            );
            assert_eq!(kept.as_ref().unwrap().read(&queue)?, count);
            queue
                .fill(9.0, &mut y)
                .and(queue.fill(9, &mut x))
                .and(queue.fill(9, &mut short))
                .map(drop)
        };
        queue.replay(&graph).and_then(|_| check())?;
        until_fused(&queue, &graph, runs, check)?;
    }
    Ok(())
}

/// On CUDA the product has several groups, and copies its tiles through tensor maps where it can. Each turn has other
/// factors, so a stale tile would show in the total.
#[test]
fn a_product_joins_in_a_loop_that_waits() -> Result<()> {
    const SIDE: usize = 256;
    struct Joins(u64, AtomicUsize);

    impl Subscriber for Joins {
        fn command(&self, record: &CommandRecord<'_>) {
            let is_joined = record.queue == self.0 && record.name == "matmul" && record.fused == 2;
            self.1.fetch_add(is_joined.into(), Ordering::Relaxed);
        }
    }
    let entry = |index: usize, turn: usize| (value(index + turn % 3) % 4) as f32;
    for queue in queues() {
        let (is_cuda, square) = (queue.device().cuda().is_ok(), [SIDE; 2]);
        let joins = Arc::new(Joins(queue.id(), 0.into()));
        let (_subscription, start) = (subscribe(joins.clone()), Instant::now());
        let (ones, mut other) = (queue.upload(&vec![bf16::ONE; SIDE * SIDE])?, queue.zeroed(5)?);
        let mut a = queue.zeroed(SIDE * SIDE)?;
        let turns = if is_cuda { 300 } else { 3 };
        let row = |y| (0..3 * SIDE).map(|at| entry(y * SIDE + at / 3, at)).sum::<f32>();
        let expected = Vec::from_iter((0..SIDE).flat_map(|y| [row(y) * (turns / 3) as f32; SIDE]));
        loop {
            let mut total = queue.zeroed::<f32>(SIDE * SIDE)?;
            for turn in 0..turns {
                // These make the burst worth holding.
                (0..5).try_for_each(|_| {
                    queue.for_each(&mut other, |_, x: &mut u32| *x ^= 1).map(drop)
                })?;
                queue.generate(&mut a, move |index| bf16::from_f32(entry(index, turn)))?;
                let (a, b, c) =
                    (a.shaped(square)?, ones.shaped(square)?, total.shaped_mut(square)?);
                queue.matmul(a, b, c, |_, sum, c| *c += sum)?.wait()?;
            }
            assert!(queue.download(&total)? == expected, "on {}", queue.device());
            if !is_cuda || joins.1.load(Ordering::Relaxed) > 1000 {
                break;
            }
            assert!(start.elapsed().as_secs() < 300, "only {:?} products have joined", joins.1);
        }
    }
    Ok(())
}
