//! Scoped atomics.

use crate::support::*;
use crosslane::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crosslane::atomic::{fence, scope};

cases! {
    Each: integers, floats, subnormal_sums;
    Once: ptx_keeps_orderings_and_scopes;
}

#[kernel]
fn tally(item: Item, words: &[Atomic<u32>], signed: &[Atomic<i64, scope::System>]) {
    let i = item.index() as u32;
    words[0].fetch_add(2, AcqRel);
    words[1].fetch_or(1 << (i % 20), Release);
    words[2].fetch_and(!(1 << (i % 5)), Acquire);
    words[3].fetch_xor(i, Relaxed);
    words[4].fetch_max(i | 1 << 31, SeqCst);
    words[5].fetch_add(words[6].swap(i + 1, Relaxed), Relaxed);
    if words[7].compare_exchange(0, 1, Release, Acquire).is_ok() {
        words[8].store(words[8].load(Acquire) + 1, Release);
    }
    fence::<scope::System>(SeqCst);
    signed[0].fetch_min(5 - i64::from(i), Relaxed);
    signed[1].fetch_sub(1 << 33, AcqRel);
    signed[2].fetch_max(-1 - i64::from(i), Relaxed);
}

fn integers(device: &Device) -> Outcome {
    let (queue, n) = (device.queue()?, 10_001);
    let mut words = queue.upload(&[0, 0, 255, 0, 7, 0, 0, 0, 0])?;
    let mut signed = queue.upload(&[0, 0, i64::MIN])?;
    queue.launch(tally(&mut words, &mut signed).over([n as usize]))?;
    let words = queue.download(&words)?;
    let xor = (0..n).fold(0, |a, b| a ^ b);
    assert_eq!(words[..5], [2 * n, (1 << 20) - 1, 224, xor, (n - 1) | 1 << 31]);
    assert_eq!((words[5] + words[6], &words[7..]), (n * (n + 1) / 2, &[1, 1][..]));
    assert_eq!(queue.download(&signed)?, [6 - i64::from(n), -i64::from(n) << 33, -1]);
    Ok(())
}

#[kernel]
fn extremes(x: &f32, sum: &Atomic<f32>, bounds: &[Atomic<f64>]) {
    sum.fetch_add(*x, Relaxed);
    bounds[0].fetch_min(f64::from(*x), Relaxed);
    bounds[1].fetch_max(f64::from(*x), Relaxed);
    bounds[2].fetch_sub(0.5, Relaxed);
}

fn floats(device: &Device) -> Outcome {
    let (queue, xs): (_, Vec<f32>) =
        (device.queue()?, (0..5000).map(|i| (i % 101 - 30) as f32).collect());
    let (mut sum, mut bounds) = (queue.zeroed(1)?, queue.upload(&[f64::NAN, f64::NAN, 0.0])?);
    queue.launch(extremes(&queue.upload(&xs)?, &mut sum, &mut bounds))?;
    assert_eq!(queue.download(&sum)?, [xs.iter().sum::<f32>()]);
    assert_eq!(queue.download(&bounds)?, [-30.0, 70.0, -2500.0]);
    Ok(())
}

fn ptx_keeps_orderings_and_scopes() -> Outcome {
    let expect = |kernel: &str, instructions: &[&str]| {
        let entry = ptx_of(kernel);
        for instruction in instructions {
            assert!(entry.contains(instruction), "{kernel} lacks {instruction}");
        }
    };
    let orderings = [
        "atom.acq_rel.gpu.global.add.u32",
        "atom.release.gpu.global.or.b32",
        "atom.acquire.gpu.global.and.b32",
        "atom.relaxed.gpu.global.xor.b32",
        "fence.sc.gpu",
        "atom.acq_rel.gpu.global.cas.b32",
        "ld.acquire.gpu.global.b32",
        "st.release.gpu.global.b32",
        "fence.sc.sys",
        "atom.relaxed.sys.global.min.s64",
        "atom.acq_rel.sys.global.add.u64",
    ];
    expect("tally", &orderings);
    expect("extremes", &["atom.relaxed.gpu.global.add.f32"]);
    expect("count_bytes", &["atom.relaxed.cta.shared.add.u32"]);
    expect("block_sum", &["ld.global.nc", "st.shared", "ld.shared"]);
    expect("float_sums", &["shfl.sync.down", "shfl.sync.up"]);
    Ok(())
}

#[kernel]
fn add_each(item: Item, addend: &f32, found: &mut f32, sums: &[Atomic<f32>]) {
    *found = sums[item.index()].fetch_add(*addend, Relaxed);
}

fn subnormal_sums(device: &Device) -> Outcome {
    // Zero, subnormals, the least normals, around 2^-100, and 1.
    let edges = [
        0,
        1,
        0x7f_ffff,
        0x80_0000,
        0x80_0001,
        (27 << 23) - 1,
        27 << 23,
        (27 << 23) + 1,
        127 << 23,
    ];
    let edges = edges.map(f32::from_bits).into_iter().flat_map(|x| [x, -x]);
    let (old, addends): (Vec<f32>, Vec<f32>) =
        edges.clone().flat_map(|a| edges.clone().map(move |b| (a, b))).unzip();
    let queue = device.queue()?;
    let (mut sums, mut found) = (queue.upload(&old)?, queue.zeroed(old.len())?);
    queue.launch(add_each(&queue.upload(&addends)?, &mut found, &mut sums))?;
    let bits = |xs: Vec<f32>| xs.into_iter().map(f32::to_bits).collect::<Vec<_>>();
    let expected = old.iter().zip(&addends).map(|(a, b)| a + b).collect();
    assert_eq!(bits(queue.download(&sums)?), bits(expected));
    assert_eq!(bits(queue.download(&found)?), bits(old));
    Ok(())
}
