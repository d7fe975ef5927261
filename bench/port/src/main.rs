//! `port DEVICE [small] [NAME...]`: common kernels, checked and timed. They are the input
//! of the benchmark of builds, and of the check for generic loads.
mod dense;
mod physics;
mod scan;
mod sort;
mod vector;

use crosslane::bytemuck::{Pod, cast_slice, pod_collect_to_vec as retype};
use crosslane::{bf16, prelude::*};
use std::time::Instant;
use vector::F4;

type Outcome = crosslane::Result<(bool, f64)>;
type Case = fn(&Bench, u8) -> Outcome;

struct Bench {
    q: Queue,
    small: bool,
}

impl Bench {
    fn size(&self, full: usize, small: usize) -> usize {
        if self.small { small } else { full }
    }

    /// Median microseconds of one call, over 7 runs of `calls` calls and a wait. A CPU gets one run.
    fn time<T>(
        &self,
        calls: usize,
        mut work: impl FnMut() -> crosslane::Result<T>,
    ) -> crosslane::Result<f64> {
        let ((calls, runs), mut times) =
            (if self.q.device().cpu().is_ok() { (1, 3) } else { (calls, 9) }, vec![]);
        for _ in 0..runs {
            self.q.wait()?;
            let start = Instant::now();
            for _ in 0..calls {
                work()?;
            }
            self.q.wait()?;
            times.push(start.elapsed().as_secs_f64() * 1e6 / calls as f64);
        }
        let times = &mut times[2..];
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }

    /// A buffer cannot change its element type, so the host's copy does.
    fn upload_as<T: Element>(&self, x: &[impl Pod]) -> crosslane::Result<Buffer<T>> {
        self.q.upload(&retype(x))
    }
}

fn words(n: usize, seed: u64) -> Vec<u32> {
    let mix = |z: u64| (z ^ z >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (0..n as u64)
        .map(|i| (mix(mix((i + (seed << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15))) >> 32) as u32)
        .collect()
}

fn floats(n: usize, seed: u64, low: f32, high: f32) -> Vec<f32> {
    words(n, seed)
        .into_iter()
        .map(|w| low + (high - low) * (w >> 8) as f32 / 16_777_216.0)
        .collect()
}

fn sample(n: usize, count: usize) -> impl Iterator<Item = usize> {
    words(count, 99).into_iter().map(move |w| w as usize % n).chain([0, n - 1])
}

fn near(got: f32, want: f64, absolute: f64, relative: f64) -> bool {
    (got as f64 - want).abs() <= absolute + relative * want.abs()
}

fn scan_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(1 << 26, 1 << 21));
    let (host, tiles) = (words(n, 1), n / scan::TILE);
    let (x, mut out) = (q.upload(&host)?, q.zeroed(n / 16)?);
    let (mut sums, mut starts, mut state) =
        (q.zeroed(tiles)?, q.zeroed(tiles + 1)?, q.zeroed(tiles)?);
    let time = b.time(10, || {
        if variant == 1 {
            q.fill(0, &mut state)?;
            return q.launch(scan::scan_lookback(&x, &mut state, &mut out));
        }
        q.launch(scan::tile_sums(&x, &mut sums))?;
        q.launch(scan::scan_sums(&sums, &mut starts).groups(1))?;
        q.launch(scan::scan_tiles(&x, &starts, &mut out))
    })?;
    let want = host.iter().scan(0_u32, |sum, v| {
        *sum = sum.wrapping_add(*v);
        Some(*sum)
    });
    Ok((want.eq(cast_slice::<_, u32>(&q.download(&out)?).iter().copied()), time))
}

fn compact_case(b: &Bench, _: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(1 << 26, 1 << 18));
    let (mut host, tiles) = (words(n, 2), n / scan::TILE);
    let (x, mut out, mut counts, mut starts) =
        (q.upload(&host)?, q.zeroed(n)?, q.zeroed(tiles)?, q.zeroed(tiles + 1)?);
    let time = b.time(10, || {
        q.launch(scan::tile_counts(&x, &mut counts))?;
        q.launch(scan::scan_sums(&counts, &mut starts).groups(1))?;
        q.launch(scan::compact(&x, &starts, &mut out).groups(tiles))
    })?;
    host.retain(|&v| scan::keep(v));
    let len = q.download(&starts)?[tiles] as usize;
    Ok((q.download(out.slice(..len)?)? == host, time))
}

fn sort_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(1 << 24, 1 << 17));
    let (mut host, tiles) = (words(n, 3), n / scan::TILE);
    let (x, mut from, mut to) = (q.upload(&host)?, q.zeroed(n)?, q.zeroed(n)?);
    let (mut counts, mut starts, mut totals) =
        (q.zeroed(tiles * 256)?, q.zeroed(tiles * 256)?, q.zeroed(256)?);
    let time = b.time(10, || {
        for shift in [0, 8, 16, 24] {
            let keys = if shift == 0 { &x } else { &from };
            q.launch(sort::count_digits(keys, shift, &mut counts))?;
            q.launch(sort::scan_digits(&counts, &mut starts, &mut totals))?;
            if variant == 0 {
                q.launch(
                    sort::scatter(keys, shift, &counts, &starts, &totals, &mut to).groups(tiles),
                )?;
            } else {
                // SAFETY: whole tiles, and the counts are those of these keys.
                let launch = unsafe { sort::scatter_warps(keys, shift, &starts, &totals, &mut to) };
                q.launch(launch.grid([tiles as u32, 1, 1], [256, 1, 1], sort::SCATTER_BYTES))?;
            }
            std::mem::swap(&mut from, &mut to);
        }
        Ok(())
    })?;
    host.sort_unstable();
    Ok((q.download(&from)? == host, time))
}

fn histogram_case(b: &Bench, _: u8) -> Outcome {
    let (q, host) = (&b.q, words(b.size(1 << 24, 1 << 18), 4));
    let (x, mut bins) = (q.upload(cast_slice::<_, u8>(&host))?, q.zeroed(256)?);
    let groups = 8 * q.device().info().units;
    let time = b.time(10, || {
        q.fill(0, &mut bins)?;
        q.launch(sort::histogram(&x, &mut bins).groups(groups))
    })?;
    let mut want = [0; 256];
    cast_slice::<_, u8>(&host).iter().for_each(|&v| want[v as usize] += 1);
    Ok((q.download(&bins)? == want, time))
}

fn transpose_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(8192, 512));
    let host = floats(n * n, 5, -1.0, 1.0);
    let (x, mut out, tiles) = (q.upload(&host)?, q.zeroed(n * n)?, n * n / 4096);
    let time = b.time(10, || match variant {
        0 => q.launch(dense::transpose(&x, n as u32, &mut out).groups(tiles)),
        1 => q.launch(dense::transpose_naive(&x, &mut out).over([n, n])),
        // SAFETY: both are `n` by `n`, in whole tiles.
        _ => q.launch(unsafe { dense::transpose_raw(&x, n as u32, &mut out) }.groups(tiles)),
    })?;
    let got = q.download(&out)?;
    Ok((sample(n * n, 1 << 20).all(|i| got[i] == host[i % n * n + i / n]), time))
}

fn gemm_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(4096, 256));
    let (left, right) = (floats(n * n, 6, -1.0, 1.0), floats(n * n, 7, -1.0, 1.0));
    let (x, y, mut c) = (q.upload(&left)?, b.upload_as(&right)?, q.zeroed(n * n)?);
    let time = b.time(3, || match variant {
        0 => q.launch(dense::gemm(&x, &y, n as u32, &mut c).groups(n * n / 16384)),
        _ => q.launch(dense::gemm_double(&x, &y, n as u32, &mut c).groups(n * n / 16384)),
    })?;
    let got = q.download(&c)?;
    let want =
        |i: usize| (0..n).map(|k| left[i / n * n + k] as f64 * right[k * n + i % n] as f64).sum();
    Ok((sample(n * n, 2000).all(|i| near(got[i], want(i), 2e-3, 1e-4)), time))
}

fn rows_case(b: &Bench, variant: u8) -> Outcome {
    let (q, rows, n) = (&b.q, b.size(8192, 64), dense::WIDTH);
    let (host, weight) = (floats(rows * n, 8, -4.0, 4.0), floats(n, 9, 0.5, 1.5));
    let (x, w, mut out) = (b.upload_as(&host)?, b.upload_as(&weight)?, q.zeroed(rows * n / 8)?);
    let time = b.time(10, || match variant {
        0 => q.launch(dense::softmax(&x, &mut out)),
        1 => q.launch(dense::softmax_ptx(&x, &mut out)),
        _ => q.launch(dense::rmsnorm(&x, &w, &mut out)),
    })?;
    let got: Vec<f32> = retype(&q.download(&out)?);
    let ok = sample(rows, 100).all(|r| {
        let row = || host[r * n..][..n].iter().map(|&v| v as f64);
        let (sum, squares) = (row().map(f64::exp).sum::<f64>(), row().map(|v| v * v).sum::<f64>());
        let rms = (squares / n as f64 + 1e-6).sqrt();
        let want =
            |k: usize, v: f64| if variant < 2 { v.exp() / sum } else { v / rms * weight[k] as f64 };
        row().enumerate().all(|(k, v)| near(got[r * n + k], want(k, v), 1e-12, 1e-4))
    });
    Ok((ok, time))
}

fn matvec_case(b: &Bench, variant: u8) -> Outcome {
    let (q, rows, n) = (&b.q, b.size(8192, 256), 2048);
    let halves = |len, seed| {
        floats(len, seed, -1.0, 1.0).into_iter().map(bf16::from_f32).collect::<Vec<_>>()
    };
    let (matrix, vector) = (halves(rows * n, 10), halves(n, 11));
    let (w, x, mut y) = (q.upload(&matrix)?, q.upload(&vector)?, q.zeroed(rows)?);
    let time = b.time(100, || match variant {
        0 => q.launch(dense::matvec(&w, &x, &mut y)),
        _ => q.launch(dense::matvec_plain(&w, &x, &mut y)),
    })?;
    let got = q.download(&y)?;
    let want = |r: usize| (0..n).map(|k| matrix[r * n + k].to_f64() * vector[k].to_f64()).sum();
    Ok(((0..rows).all(|r| near(got[r].to_f32(), want(r), 1e-3, 5e-3)), time))
}

fn stencil_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(512, 64));
    let u = floats(n * n * n, 12, 0.0, 1.0);
    let (time, got): (_, Vec<f32>) = if variant == 0 {
        let (x, mut out) = (q.upload(&u)?, q.zeroed(u.len())?);
        (
            b.time(10, || q.launch(physics::stencil(&x, &mut out).over([n, n, n])))?,
            q.download(&out)?,
        )
    } else {
        let (x, mut out) = (b.upload_as(&u)?, q.zeroed(u.len() / 4)?);
        let time =
            b.time(10, || q.launch(physics::stencil_by4(&x, &mut out).over([n / 4, n, n])))?;
        (time, retype(&q.download(&out)?))
    };
    let want = |i: usize| match [i % n, i / n % n, i / n / n].iter().any(|&p| p == 0 || p == n - 1)
    {
        true => u[i],
        false => 0.4 * u[i] + 0.1 * [1, n, n * n].iter().map(|d| u[i - d] + u[i + d]).sum::<f32>(),
    };
    Ok((sample(u.len(), 1 << 19).all(|i| near(got[i], want(i) as f64, 1e-5, 0.0)), time))
}

fn nbody_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(32768, 1024));
    let host: Vec<F4> = retype(&floats(4 * n, 13, 0.0, 1.0));
    let (x, mut out) = (q.upload(&host)?, q.zeroed(n)?);
    let time = b.time(3, || match variant {
        0 => q.launch(physics::nbody(&x, &mut out)),
        _ => q.launch(physics::nbody_ptx(&x, &mut out)),
    })?;
    let got = q.download(&out)?;
    let want = |i: usize, axis: usize| {
        let pull = |other: &F4| {
            let d = [0, 1, 2].map(|k| (other.0[k] - host[i].0[k]) as f64);
            let r2 = d.iter().map(|d| d * d).sum::<f64>() + physics::SOFTENING as f64;
            d[axis] * other.0[3] as f64 / (r2 * r2.sqrt())
        };
        host.iter().map(pull).sum()
    };
    Ok((
        sample(n, 64).all(|i| (0..3).all(|k| near(got[i].0[k], want(i, k), 1e-5 * n as f64, 1e-3))),
        time,
    ))
}

fn options_case(b: &Bench, variant: u8) -> Outcome {
    let (q, n) = (&b.q, b.size(1 << 24, 1 << 16));
    let host = [floats(n, 14, 5.0, 30.0), floats(n, 15, 1.0, 100.0), floats(n, 16, 0.25, 10.0)];
    let (s, k, t) = (q.upload(&host[0])?, q.upload(&host[1])?, q.upload(&host[2])?);
    let (mut call, mut put) = (q.zeroed(n)?, q.zeroed(n)?);
    let time = b.time(10, || match variant {
        0 => q.launch(physics::black_scholes(&s, &k, &t, &mut call, &mut put)),
        _ => q.launch(physics::black_scholes_ptx(&s, &k, &t, &mut call, &mut put)),
    })?;
    let (call, put) = (q.download(&call)?, q.download(&put)?);
    let ok = sample(n, 1 << 16).all(|i| {
        let ([s, k, t], r, v) =
            ([0, 1, 2].map(|j| host[j][i] as f64), physics::RATE as f64, physics::VOL as f64);
        let cdf = |d: f64| 0.5 + 0.5 * libm::erf(d / 2_f64.sqrt());
        let (d1, strike) =
            (((s / k).ln() + (r + 0.5 * v * v) * t) / (v * t.sqrt()), k * (-r * t).exp());
        let d2 = d1 - v * t.sqrt();
        near(call[i], s * cdf(d1) - strike * cdf(d2), 2e-4, 1e-4)
            && near(put[i], strike * cdf(-d2) - s * cdf(-d1), 2e-4, 1e-4)
    });
    Ok((ok, time))
}

/// The time is for all 1,000.
fn chain_case(b: &Bench, _: u8) -> Outcome {
    let (mut x, mut steps) = (b.q.zeroed(4096)?, 0.0);
    let time = b.time(1, || {
        steps += 1000.0;
        (0..1000).try_for_each(|_| b.q.launch(physics::add_one(&mut x)).map(drop))
    })?;
    Ok((b.q.download(&x)?.iter().all(|&v| v == steps), time))
}

/// The unsafe kernels come last, since a fault in one would end the context.
const CASES: &[(&str, Case, u8)] = &[
    ("scan", scan_case, 0),
    ("compact", compact_case, 0),
    ("sort", sort_case, 0),
    ("histogram", histogram_case, 0),
    ("transpose", transpose_case, 0),
    ("transpose_naive", transpose_case, 1),
    ("gemm", gemm_case, 0),
    ("gemm_double", gemm_case, 1),
    ("softmax", rows_case, 0),
    ("softmax_ptx", rows_case, 1),
    ("rmsnorm", rows_case, 2),
    ("matvec", matvec_case, 0),
    ("matvec_plain", matvec_case, 1),
    ("stencil", stencil_case, 0),
    ("stencil_by4", stencil_case, 1),
    ("nbody", nbody_case, 0),
    ("nbody_ptx", nbody_case, 1),
    ("black_scholes", options_case, 0),
    ("black_scholes_ptx", options_case, 1),
    ("chain_1000", chain_case, 0),
    ("scan_lookback", scan_case, 1),
    ("transpose_raw", transpose_case, 2),
    ("sort_warps", sort_case, 1),
];

fn main() -> crosslane::Result<()> {
    let mut args: Vec<String> = std::env::args().skip(1).collect();
    if args.is_empty() {
        eprintln!("usage: port DEVICE [small] [NAME...]");
        std::process::exit(2);
    }
    let device = Device::open(&args.remove(0))?;
    let small = args.iter().any(|a| a == "small");
    args.retain(|a| a != "small");
    for &(name, case, variant) in
        CASES.iter().filter(|c| args.is_empty() || args.iter().any(|a| a == c.0))
    {
        let run = || case(&Bench { q: device.queue()?, small }, variant);
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)) {
            Ok(Ok((ok, time))) => {
                println!("{name:<18} {:<5} {time:>10.1} us", if ok { "ok" } else { "WRONG" })
            }
            Ok(Err(error)) => println!("{name:<18} error {}", error.to_string().replace('\n', " ")),
            Err(_) => println!("{name:<18} error the host panicked"),
        }
    }
    Ok(())
}
