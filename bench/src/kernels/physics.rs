//! A stencil, an n-body step, and option pricing.

use super::{Noise, check, time};
use crate::Bench;
use anyhow::Result;
use core::f32::consts::FRAC_1_SQRT_2;
use crosslane::{math, prelude::*, unroll};

#[kernel]
fn smooth(item: Item<3>, u: View<f32, 3>, out: &mut f32) {
    *out = match u.around::<1>(item.position()) {
        Some(u) => {
            let around = u[[-1, 0, 0]]
                + u[[1, 0, 0]]
                + u[[0, -1, 0]]
                + u[[0, 1, 0]]
                + u[[0, 0, -1]]
                + u[[0, 0, 1]];
            0.4 * u[[0, 0, 0]] + 0.1 * around
        }
        None => u.get(item.position()).copied().unwrap_or(0.0),
    };
}

pub(crate) fn stencil(bench: &Bench) -> Result<f64> {
    let (queue, n, noise) = (bench.device.queue()?, 512, Noise::new(1, 0.0, 1.0));
    let (u, mut out) = (noise.buffer(&queue, n * n * n)?, queue.zeroed(n * n * n)?);
    let time =
        time(bench, &queue, 10, || queue.launch(smooth(u.shaped([n; 3])?, &mut out).over([n; 3])))?;
    let expected =
        |i: usize| match [i % n, i / n % n, i / n / n].iter().all(|it| (1..n - 1).contains(it)) {
            true => {
                0.4 * noise.at(i)
                    + 0.1
                        * [1, n, n * n]
                            .iter()
                            .map(|it| noise.at(i - it) + noise.at(i + it))
                            .sum::<f64>()
            }
            false => noise.at(i),
        };
    check(&queue, (&out, 1 << 16), [1e-5, 0.0], expected).map(|()| time)
}

const SOFTENING: f32 = 0.01;

#[kernel(fast_math, max_registers = 64)]
fn forces(group: &mut Group<64>, bodies: &[Vector<f32>], out: PerItem<Vector<f32>>) {
    let me = group.private(|item| bodies[item.global()]);
    let mut sum = group.private(|_| [0.0; 4]);
    for part in bodies.as_chunks::<64>().0 {
        let tile = group.local(|item| part[item.local()]);
        group.phase(&mut sum, |item, sum| {
            unroll::<64>(0..64, |j| {
                let (other, me) = (tile.view(item)[j], me[item]);
                let [x, y, z] = [other[0] - me[0], other[1] - me[1], other[2] - me[2]];
                let r = math::rsqrt(SOFTENING + x * x + y * y + z * z);
                let pull = other[3] * r * r * r;
                *sum = [sum[0] + x * pull, sum[1] + y * pull, sum[2] + z * pull, 0.0];
            });
        });
    }
    group.phase(out, |item, out| *out = sum[item].into());
}

pub(crate) fn nbody(bench: &Bench) -> Result<f64> {
    let (queue, n, noise) =
        (bench.device.queue()?, bench.pick(8192, 32_768), Noise::new(2, 0.0, 1.0));
    let (bodies, mut out) = (noise.buffer(&queue, 4 * n)?, queue.zeroed(4 * n)?);
    let time = time(bench, &queue, 3, || queue.launch(forces(bodies.cast()?, out.cast_mut()?)))?;
    let expected = |i: usize| {
        let pull = |j: usize| {
            let d = [0, 1, 2].map(|axis| noise.at(4 * j + axis) - noise.at(i / 4 * 4 + axis));
            let square = d.iter().fold(f64::from(SOFTENING), |sum, it| sum + it * it);
            d.get(i % 4).map_or(0.0, |d| d * noise.at(4 * j + 3) / (square * square.sqrt()))
        };
        (0..n).map(pull).sum()
    };
    check(&queue, (&out, 64), [1e-5 * n as f64, 1e-3], expected).map(|()| time)
}

const RATE: f32 = 0.02;
const VOLATILITY: f32 = 0.3;

#[inline(always)]
fn call_and_put(s: f32, k: f32, t: f32) -> (f32, f32) {
    let (spread, strike) = (VOLATILITY * t.sqrt(), k * math::exp(-RATE * t));
    let d1 = (math::ln(s / k) + (RATE + 0.5 * VOLATILITY * VOLATILITY) * t) / spread;
    let call = s * normal_cdf(d1) - strike * normal_cdf(d1 - spread);
    (call, call - s + strike)
}

#[inline(always)]
fn normal_cdf(x: f32) -> f32 {
    0.5 + 0.5 * math::erf(x * FRAC_1_SQRT_2)
}

#[kernel]
fn price(s: &f32, k: &f32, t: &f32, call: &mut f32, put: &mut f32) {
    (*call, *put) = call_and_put(*s, *k, *t);
}

#[kernel(fast_math)]
fn price_fast(s: &f32, k: &f32, t: &f32, call: &mut f32, put: &mut f32) {
    (*call, *put) = call_and_put(*s, *k, *t);
}

pub(crate) fn black_scholes(bench: &Bench, is_fast: bool) -> Result<f64> {
    let (queue, n) = (bench.device.queue()?, 1 << 24);
    let noises = [Noise::new(3, 5.0, 30.0), Noise::new(4, 1.0, 100.0), Noise::new(5, 0.25, 10.0)];
    let [s, k, t] = noises.map(|it| it.buffer(&queue, n));
    let (s, k, t, mut call, mut put) = (s?, k?, t?, queue.zeroed(n)?, queue.zeroed(n)?);
    let time = time(bench, &queue, 10, || match is_fast {
        true => queue.launch(price_fast(&s, &k, &t, &mut call, &mut put)),
        false => queue.launch(price(&s, &k, &t, &mut call, &mut put)),
    })?;
    // The put's price is the call's with the signs reversed.
    for (found, sign) in [(&call, 1.0), (&put, -1.0)] {
        check(&queue, (found, 1 << 14), [2e-4, 1e-4], |i| {
            let ([s, k, t], [r, v]) =
                (noises.map(|it| it.at(i)), [RATE, VOLATILITY].map(f64::from));
            let cdf = |x: f64| 0.5 + 0.5 * libm::erf(sign * x / 2_f64.sqrt());
            let d1 = ((s / k).ln() + (r + 0.5 * v * v) * t) / (v * t.sqrt());
            sign * (s * cdf(d1) - k * (-r * t).exp() * cdf(d1 - v * t.sqrt()))
        })?;
    }
    Ok(time)
}
