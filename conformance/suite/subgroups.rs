//! Operations within subgroups.

use crate::support::*;
use crosslane::atomic::Ordering::Relaxed;

cases! {
    Each: every_operation_at_every_width, float_results_match_the_cpu;
}

/// Composes the maps `x -> a x + b`, which is associative and not commutative.
fn then([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

#[kernel]
fn all_of<const N: usize, const W: usize>(group: &mut Group<N>, x: &[u32], out: PerItem<[u32; 8]>) {
    let values = group.private(|item| x[item.global()]);
    let [mut sums, mut next, mut picked] = [(); 3].map(|()| group.private(|item| values[item]));
    let [mut after, mut before] = [(); 2].map(|()| group.private(|item| [3, values[item]]));
    let (counters, mut seen) = (group.atomics::<u32, N>(), group.private(|_| 0));
    let mut subgroups = group.subgroups::<W>();
    let counter = |local: usize| local / W * W;
    subgroups.phase(&mut seen, |item, _| {
        _ = counters.view(item)[counter(item.local())].fetch_add(values[item], Relaxed)
    });
    subgroups.phase(&mut seen, |item, seen| {
        *seen = counters.view(item)[counter(item.local())].load(Relaxed)
    });
    let alike = subgroups.matching(&values, |value| (value % 5 * 51) as u8);
    subgroups.reduce(&mut sums, |a, b| a + b);
    subgroups.inclusive_scan(&mut after, then);
    subgroups.exclusive_scan(&mut before, [1, 0], then);
    subgroups.shuffle(&mut next, |lane| lane + 1);
    subgroups.shuffle_from(&mut picked, &values);
    let odd = subgroups.ballot(&values, |value| value % 2 == 1);
    group.phase(out, |item, out| {
        *out = [
            sums[item],
            after[item][1],
            before[item][1],
            next[item],
            picked[item],
            odd[item],
            seen[item],
            alike[item],
        ];
    });
}

fn check<const N: usize, const W: usize>(queue: &Queue) -> Outcome {
    let x: Vec<u32> = (0..5 * N as u32).map(|i| i * i * 7 % 1013).collect();
    let mut out = queue.zeroed(x.len())?;
    queue.launch(all_of::<N, W>(&queue.upload(&x)?, &mut out))?;
    for (i, found) in queue.download(&out)?.into_iter().enumerate() {
        let (run, lane) = (&x[i / W * W..][..W], i % W);
        let scan = |len: usize| run[..len].iter().fold([1, 0], |all, it| then(all, [3, *it]))[1];
        let odd = run.iter().rfold(0, |bits, it| (bits << 1) | (it % 2));
        let expected = [
            run.iter().sum(),
            scan(lane + 1),
            scan(lane),
            run[(lane + 1) % W],
            run[x[i] as usize % W],
            odd,
            run.iter().sum(),
            run.iter().rfold(0, |bits, it| (bits << 1) | u32::from(it % 5 == run[lane] % 5)),
        ];
        assert_eq!(found, expected, "item {i} in subgroups of {W}");
    }
    Ok(())
}

/// The groups of 40 and 3 end within a warp.
fn every_operation_at_every_width(device: &Device) -> Outcome {
    let queue = device.queue()?;
    check::<96, 32>(&queue)?;
    check::<40, 8>(&queue)?;
    check::<64, 2>(&queue)?;
    check::<3, 1>(&queue)
}

#[kernel]
fn harmonic(group: &mut Group<64>, out: PerItem<[f32; 2]>) {
    let [mut sums, mut scans] =
        [(); 2].map(|()| group.private(|item| 1.0 / (1 + item.global()) as f32));
    group.subgroups::<32>().reduce(&mut sums, |a, b| a + b);
    group.subgroups::<16>().inclusive_scan(&mut scans, |a, b| a + b);
    group.phase(out, |item, out| *out = [sums[item], scans[item]]);
}

fn float_results_match_the_cpu(device: &Device) -> Outcome {
    let run = |queue: Queue| {
        let mut out = queue.zeroed(64 * 20)?;
        queue.launch(harmonic(&mut out))?;
        queue.download(&out)
    };
    let found = run(device.queue()?)?;
    assert!((found[5][0] - 4.058_495).abs() < 1e-5 && found[1][1] == 1.5);
    assert_eq!(found, run(Device::open("cpu")?.queue()?)?);
    Ok(())
}
