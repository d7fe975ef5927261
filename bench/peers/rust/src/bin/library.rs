//! The workloads of `library.cu` on a CPU: the algorithms with rayon, and the product with faer.

use faer::{linalg::matmul::matmul, Accum, MatMut, MatRef, Par};
use rayon::prelude::*;
use std::time::Instant;

fn mix(index: usize) -> u32 {
    let step = |x: u32, shift: u32, factor: u32| (x ^ x >> shift).wrapping_mul(factor);
    step(step(step(index as u32, 16, 0x7feb_352d), 15, 0x846c_a68b), 16, 1)
}

/// Prints the median of seven calls, after one to warm up.
fn time(peer: &str, name: &str, mut call: impl FnMut()) {
    let once = |_| {
        let start = Instant::now();
        call();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..8).map(once).collect();
    times[1..].sort();
    println!("{peer}\t{name}\t{}\tns", times[4].as_nanos());
}

/// Times the workload if it is wanted, and returns whether it is.
fn report(peer: &str, name: &str, size: usize, call: impl FnMut()) -> bool {
    let name = format!("{name}_{size}");
    let is_listed = |all: String| all.split(' ').any(|it| it == name);
    std::env::var("PEER_WORKLOADS")
        .map_or(true, is_listed)
        .then(|| time(peer, &name, call))
        .is_some()
}

fn is_wanted(size: impl std::fmt::Display) -> bool {
    let ending = format!("_{size}");
    std::env::var("PEER_WORKLOADS")
        .map_or(true, |all| all.split(' ').any(|it| it.ends_with(&ending)))
}

/// Rayon has no scan, so this is the usual one of two passes.
fn scan(x: &[u32], y: &mut [u32], share: usize) {
    let total = |x: &[u32]| x.iter().copied().fold(0, u32::wrapping_add);
    let totals: Vec<_> = x.par_chunks(share).map(total).collect();
    x.par_chunks(share).zip(y.par_chunks_mut(share)).enumerate().for_each(|(index, (x, y))| {
        let mut sum = total(&totals[..index]);
        for (x, y) in x.iter().zip(y) {
            sum = sum.wrapping_add(*x);
            *y = sum;
        }
    });
}

fn histogram(x: &[u32], share: usize) -> [u64; 256] {
    let count = |x: &[u32]| {
        let mut bins = [0; 256];
        x.iter().flat_map(|it| it.to_le_bytes()).for_each(|byte| bins[usize::from(byte)] += 1);
        bins
    };
    x.par_chunks(share)
        .map(count)
        .reduce(|| [0; 256], |a, b| std::array::from_fn(|it| a[it] + b[it]))
}

fn algorithms(bits: usize) {
    let x: Vec<_> = (0..1 << bits).map(mix).collect();
    let (mut y, share) = (x.clone(), x.len() / (4 * rayon::current_num_threads()));
    if report("rayon", "scan", bits, || scan(&x, &mut y, share)) {
        assert!(y.windows(2).zip(&x[1..]).all(|(y, x)| y[1].wrapping_sub(y[0]) == *x));
    }
    let mut bins = [0; 256];
    if report("rayon", "histogram", bits, || bins = histogram(&x, share)) {
        assert_eq!(bins, histogram(&x, x.len()));
    }
    let sort = || {
        y.par_chunks_mut(share).zip(x.par_chunks(share)).for_each(|(y, x)| y.copy_from_slice(x));
        y.par_sort_unstable();
    };
    if report("rayon", "sort", bits, sort) {
        assert!(y.is_sorted());
    }
    let select = || {
        y.clear();
        y.par_extend(x.par_iter().filter(|x| *x % 2 == 1));
    };
    if report("rayon", "select", bits, select) {
        assert!(y.iter().eq(x.iter().filter(|x| *x % 2 == 1)));
    }
    let mut pairs = Vec::new();
    let sort_pairs = || {
        x.par_iter().map(|x| (*x, *x)).collect_into_vec(&mut pairs);
        pairs.par_sort_unstable_by_key(|pair| pair.0);
    };
    if report("rayon", "sort_pairs", bits, sort_pairs) {
        assert!(pairs.is_sorted());
    }
}

fn product(n: usize) {
    let entries: Vec<_> = (0..2 * n * n).map(|index| (mix(index) % 17) as f32 - 8.0).collect();
    let ((a, b), mut c) = (entries.split_at(n * n), vec![0.0; n * n]);
    let call = || {
        let [a, b] = [a, b].map(|it| MatRef::from_row_major_slice(it, n, n));
        let c = MatMut::from_row_major_slice_mut(&mut c, n, n);
        matmul(c, Accum::Replace, a, b, 1.0, Par::rayon(0));
    };
    if report("faer", "gemm_f32", n, call) {
        for at in (0..n * n).step_by(65_537) {
            assert_eq!(c[at], (0..n).map(|k| a[at / n * n + k] * b[k * n + at % n]).sum::<f32>());
        }
    }
}

/// The time to read the weights of `decode_135m` once.
fn read_weights() {
    let (words, mut sum) = (vec![1_u32; 134_515_008 / 2], 0);
    let read = || sum = words.par_chunks(1 << 16).map(|it| it.iter().sum::<u32>()).sum();
    time("rayon", "read_135m", read);
    assert_eq!(sum as usize, words.len());
}

fn main() {
    if is_wanted("135m") {
        read_weights();
    }
    [16, 20, 24, 28].into_iter().filter(|it| is_wanted(*it)).for_each(algorithms);
    [1024, 4096, 4097, 8192].into_iter().filter(|it| is_wanted(*it)).for_each(product);
}
