//! Group kernels.

use crate::support::*;

cases! {

    Each: tree_reduction, neighbours_in_group_memory, phases_in_nested_loops, collectives,
        float_collectives_match_the_cpu, tiled_product, histogram, closures_may_own_group_memory;
    Each if has_portable_memory: group_memory_runs_out;
}

#[kernel]
fn block_sum(group: &mut Group<256>, x: &[f32], sum: PerGroup<f32>) {
    let mut tile = group.local(|item| x.get(item.global()).copied().unwrap_or(0.0));
    let mut half = 128;
    while half > 0 {
        let (low, high) = tile.split_at(half);
        group.phase(low, |item, mine| *mine += high[item]);
        half /= 2;
    }
    group.once(sum, |item, sum| *sum = tile[item]);
}

/// A GPU gets enough groups for the wide entry point, which runs several in each block, and whose prefetches
/// pass the buffer's end.
fn tree_reduction(device: &Device) -> Outcome {
    let ptx = ptx_of("block_sum");
    // With overflow checks the kernel can panic, and has no such entry point.
    assert!(
        cfg!(debug_assertions) || ptx.contains("prefetch.L2") && ptx.contains("pmevent"),
        "{ptx}"
    );
    let len = if device.cuda().is_ok() { (256 << 18) + 1000 } else { 100_000 };
    let (queue, xs): (_, Vec<f32>) = (device.queue()?, (0..len).map(|i| (i % 7) as f32).collect());
    let mut sums = queue.zeroed(xs.len().div_ceil(256))?;
    queue.launch(block_sum(&queue.upload(&xs)?, &mut sums))?;
    assert!(queue.download(&sums)?.into_iter().eq(xs.chunks(256).map(|it| it.iter().sum::<f32>())));
    Ok(())
}

#[kernel]
fn own_id(group: &mut Group<96>, out: PerItem<[u32; 2]>) {
    let (id, count) = (group.index() as u32, group.count() as u32);
    let ids = group.local(|_| id);
    group.phase(out, |item, out| *out = [ids.view(item)[(item.local() + 41) % 96], count]);
}

/// cubecl 1575. The buffer ends within the last group.
fn neighbours_in_group_memory(device: &Device) -> Outcome {
    let (queue, len) = (device.queue()?, 96 * 3000 - 5);
    let mut out = queue.zeroed(len + 1)?;
    queue.launch(own_id(out.slice_mut(..len)?))?;
    let expected = (0..len as u32).map(|i| [i / 96, 3000]).chain([[0, 0]]);
    assert!(queue.download(&out)?.into_iter().eq(expected));
    Ok(())
}

#[kernel]
fn stir(group: &mut Group<64>, rounds: u32, out: PerItem<u32>) {
    let mut values = group.local(|item| item.global() as u32);
    let mut kept = group.private(|_| 0_u32);
    for round in 0..rounds + group.index() as u32 {
        for step in 1..=round as usize % 4 {
            if (round + step as u32).is_multiple_of(3) {
                continue;
            }
            group.phase(&mut kept, |item, kept| {
                *kept ^= values.view(item)[(item.local() + step) % 64]
            });
            group.phase((&mut values, &mut kept), |_, (value, kept)| *value = mixed(*value, *kept));
        }
    }
    group.phase(out, |item, out| *out = values[item] ^ kept[item]);
}

/// pocl 553.
fn phases_in_nested_loops(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut out = queue.zeroed(64 * 9)?;
    queue.launch(stir(7, &mut out))?;
    for (group, got) in (0..).zip(queue.download(&out)?.chunks(64)) {
        let (mut values, mut kept): (Vec<u32>, _) =
            ((group * 64..group * 64 + 64).collect(), [0; 64]);
        let steps = (0..7 + group).flat_map(|round| (1..=round % 4).map(move |step| (round, step)));
        for (_, step) in steps.filter(|(round, step)| (round + step) % 3 != 0) {
            (0..64).for_each(|i| kept[i] ^= values[(i + step as usize) % 64]);
            (0..64).for_each(|i| values[i] = mixed(values[i], kept[i]));
        }
        assert!((0..64).all(|i| got[i] == values[i] ^ kept[i]), "group {group}");
    }
    Ok(())
}

/// Composes affine maps, which is associative and does not commute.
fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

#[kernel(instances(<1>, <20>, <32>, <100>, <1024>))]
fn combine<const N: usize>(group: &mut Group<N>, x: &[u32], out: PerItem<[u32; 8]>) {
    let sum = group.reduce(|item| u64::from(x[item.global()]), |a, b| a + b);
    let least = group.reduce(|item| x[item.global()] as u8, u8::min);
    let last = group.broadcast(N - 1, |item| x[item.global()]);
    let mut maps = group.private(|item| [3, x[item.global()]]);
    let total = group.inclusive_scan(&mut maps, compose);
    let mut before = group.private(|item| x[item.global()]);
    group.exclusive_scan(&mut before, 0, u32::wrapping_add);
    group.phase(out, |item, out| {
        let [a, b] = maps[item];
        *out = [sum as u32, (sum >> 32) as u32, least.into(), last, a, b, total[1], before[item]];
    });
}

fn collectives(device: &Device) -> Outcome {
    fn check<const N: usize>(queue: &Queue) -> Outcome
    where
        combine<N>: crosslane::Listed,
    {
        let xs: Vec<u32> = (1..=5 * N as u32).map(|i| i.wrapping_mul(2_654_435_761)).collect();
        let mut out = queue.zeroed(xs.len())?;
        queue.launch(combine::<N>(&queue.upload(&xs)?, &mut out))?;
        for (xs, got) in xs.chunks(N).zip(queue.download(&out)?.chunks(N)) {
            let sum: u64 = xs.iter().map(|&x| u64::from(x)).sum();
            let least = xs.iter().map(|&x| x & 255).min().unwrap();
            let map = |xs: &[u32]| xs.iter().map(|&x| [3, x]).reduce(compose).unwrap();
            for (i, got) in got.iter().enumerate() {
                let ([a, b], before) =
                    (map(&xs[..=i]), xs[..i].iter().fold(0, |a: u32, b| a.wrapping_add(*b)));
                let want =
                    [sum as u32, (sum >> 32) as u32, least, xs[N - 1], a, b, map(xs)[1], before];
                assert_eq!(*got, want, "item {i} of {N}");
            }
        }
        Ok(())
    }
    let queue = device.queue()?;
    [check::<1>, check::<20>, check::<32>, check::<100>, check::<1024>]
        .iter()
        .try_for_each(|it| it(&queue))
}

#[kernel]
fn float_sums(group: &mut Group<200>, out: PerItem<[f32; 2]>) {
    let mut values = group.private(|item| 1.0 / (item.global() as f32 + 3.0));
    let sum = group.reduce(|item| values[item], |a, b| a + b);
    group.inclusive_scan(&mut values, |a, b| a + b);
    group.phase(out, |item, out| *out = [sum, values[item]]);
}

fn float_collectives_match_the_cpu(device: &Device) -> Outcome {
    let sums = |queue: Queue| {
        let mut out = queue.zeroed(2000)?;
        queue.launch(float_sums(&mut out))?;
        queue.download(&out)
    };
    assert_eq!(sums(device.queue()?)?, sums(Device::open("cpu:9")?.queue()?)?);
    Ok(())
}

/// Two arrays from one call site, taken anew in each round.
#[kernel]
fn product(group: &mut Group<64>, n: usize, a: &[u32], b: &[u32], tiles: PerItem<u32>) {
    let (row, column) = (group.index() / (n / 8) * 8, group.index() % (n / 8) * 8);
    let mut sums = group.private(|_| 0);
    for k in (0..n).step_by(8) {
        let [left, right] = [(a, row, k), (b, k, column)].map(|(matrix, row, column)| {
            group.local(|item| matrix[(row + item.local() / 8) * n + column + item.local() % 8])
        });
        group.phase(&mut sums, |item, sum| {
            let (y, x) = (item.local() / 8, item.local() % 8);
            *sum += (0..8)
                .map(|k| left.view(item)[y * 8 + k] * right.view(item)[k * 8 + x])
                .sum::<u32>();
        });
    }
    group.phase(tiles, |item, out| *out = sums[item]);
}

fn tiled_product(device: &Device) -> Outcome {
    // More rounds than there would be memory for, if it were not given back.
    let (queue, n) = (device.queue()?, 1024);
    let [a, b] =
        [13, 7].map(|modulus| (0..n * n).map(|i| (i % modulus) as u32).collect::<Vec<_>>());
    let mut tiles = queue.zeroed(64 * 3)?;
    queue.launch(product(n, &queue.upload(&a)?, &queue.upload(&b)?, &mut tiles))?;
    for (i, got) in queue.download(&tiles)?.into_iter().enumerate() {
        let (y, x) = (i % 64 / 8, i / 64 * 8 + i % 8);
        assert_eq!(got, (0..n).map(|k| a[y * n + k] * b[k * n + x]).sum::<u32>());
    }
    Ok(())
}

#[kernel]
fn count_bytes(group: &mut Group<128>, bytes: &[u8], totals: Atomics<u32>) {
    let counts = group.atomics::<u32, 256>();
    let stride = group.count() * 128;
    group.phase((), |item, ()| {
        for &byte in bytes.iter().skip(item.global()).step_by(stride) {
            counts.view(item)[usize::from(byte)].fetch_add(1, Ordering::Relaxed);
        }
    });
    group.phase((), |item, ()| {
        for bin in [item.local(), item.local() + 128] {
            let count = counts.view(item)[bin].load(Ordering::Relaxed);
            totals.view(item)[bin].fetch_add(count, Ordering::Relaxed);
        }
    });
}

fn histogram(device: &Device) -> Outcome {
    let (queue, bytes): (_, Vec<u8>) =
        (device.queue()?, (0..200_000_u64).map(|i| (i * i / 7) as u8).collect());
    let (mut totals, mut expected) = (queue.zeroed(256)?, [0; 256]);
    queue.launch(count_bytes(&queue.upload(&bytes)?, &mut totals).groups(13))?;
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    assert_eq!(queue.download(&totals)?, expected);
    Ok(())
}

#[kernel]
fn hoard(group: &mut Group<256>, arrays: u32, out: PerGroup<u32>) {
    for _ in 0..arrays {
        core::mem::forget(group.local(|_| [0_u32; 4]));
    }
    let last = group.local(|item| item.local() as u32);
    group.once(out, |item, out| *out = last.view(item)[255]);
}

fn has_portable_memory(device: &Device) -> bool {
    device.info().limits.group_memory >= 48 * 1024
}

fn group_memory_runs_out(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut out = queue.zeroed(2)?;
    queue.launch(hoard(11, &mut out))?;
    assert_eq!(queue.download(&out)?, [255; 2]);
    fails(queue.launch(hoard(12, &mut out))?.wait(), ErrorKind::Panic, "out of group memory");
    Ok(())
}

#[kernel]
fn consume(group: &mut Group<256>, out: PerItem<[u32; 3]>) {
    let first = group.local(|item| item.local() as u32);
    let sum = group.reduce(move |item| first[item], |a, b| a + b);
    let second = group.local(|item| 2 * item.local() as u32);
    let third = group.broadcast(0, move |item| second.view(item)[3]);
    let last = group.local(|item| item.local() as u32 + 1);
    group.phase(out, |item, out| *out = [sum, third, last.view(item)[255 - item.local()]]);
}

fn closures_may_own_group_memory(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut out = queue.zeroed(256 * 1000)?;
    queue.launch(consume(&mut out))?;
    let expected = (0..256 * 1000).map(|i| [255 * 128, 6, 256 - i % 256]);
    assert!(queue.download(&out)?.into_iter().eq(expected));
    Ok(())
}
