//! The stencil, n-body, Black-Scholes and the small step.
use crate::vector::*;
use core::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use crosslane::prelude::*;

#[kernel]
pub fn stencil(item: Item<3>, u: &[f32], out: &mut f32) {
    let ([x, y, z], [nx, ny, nz], i) = (item.position(), item.extent(), item.index());
    if x == 0 || y == 0 || z == 0 || x == nx - 1 || y == ny - 1 || z == nz - 1 {
        *out = u[i];
    } else {
        *out = 0.4 * u[i]
            + 0.1 * (u[i - 1] + u[i + 1] + u[i - nx] + u[i + nx] + u[i - nx * ny] + u[i + nx * ny]);
    }
}

/// Four points an item, with no branch between the loads.
#[kernel]
pub fn stencil_by4(item: Item<3>, u: &[F4], out: &mut F4) {
    let ([x, y, z], [nx, ny, nz], i) = (item.position(), item.extent(), item.index());
    let c = u[i].0;
    let at = |j: usize| u[if j < u.len() { j } else { i }];
    let (l, r) = (at(i.wrapping_sub(1)).0[3], at(i + 1).0[0]);
    let [s, n, d, t] =
        [i.wrapping_sub(nx), i + nx, i.wrapping_sub(nx * ny), i + nx * ny].map(|j| at(j).0);
    let (row, edge) =
        ([l, c[0], c[1], c[2], c[3], r], (y == 0) | (z == 0) | (y == ny - 1) | (z == nz - 1));
    *out = F4(core::array::from_fn(|k| {
        let new = 0.4 * c[k] + 0.1 * (row[k] + row[k + 2] + s[k] + n[k] + d[k] + t[k]);
        if edge | (k == 0) & (x == 0) | (k == 3) & (x == nx - 1) { c[k] } else { new }
    }));
}

pub const SOFTENING: f32 = 0.01;

#[inline(always)]
fn forces(
    group: &mut Group<128>,
    bodies: &[F4],
    out: PerItem<F4>,
    rsqrt: impl Fn(f32) -> f32 + Sync,
) {
    let me = group.private(|item| bodies[item.global()].0);
    let mut sum = group.private(|_| [0.0_f32; 3]);
    for part in bodies.as_chunks::<128>().0 {
        let tile = group.local(|item| part[item.local()]);
        group.phase(&mut sum, |item, sum| {
            // There is no `#pragma unroll`.
            for eight in tile.view(item).as_chunks::<8>().0 {
                for &F4(other) in eight {
                    let d = [0, 1, 2].map(|k| other[k] - me[item][k]);
                    let r = rsqrt(d.iter().fold(SOFTENING, |s, d| d.mul_add(*d, s)));
                    let pull = other[3] * r * r * r;
                    *sum = [0, 1, 2].map(|k| d[k].mul_add(pull, sum[k]));
                }
            }
        });
    }
    group.phase(out, |item, out| *out = F4([sum[item][0], sum[item][1], sum[item][2], 0.0]));
}

#[kernel]
pub fn nbody(group: &mut Group<128>, bodies: &[F4], out: PerItem<F4>) {
    forces(group, bodies, out, |x| 1.0 / x.sqrt());
}

#[kernel]
pub fn nbody_ptx(group: &mut Group<128>, bodies: &[F4], out: PerItem<F4>) {
    forces(group, bodies, out, rsqrt);
}

pub const RATE: f32 = 0.02;
pub const VOL: f32 = 0.3;

#[kernel]
pub fn black_scholes(s: &f32, k: &f32, t: &f32, call: &mut f32, put: &mut f32) {
    let cdf = |d: f32| 0.5 + 0.5 * libm::erff(d * FRAC_1_SQRT_2);
    let spread = VOL * t.sqrt();
    let d1 = ((s / k).ln() + (RATE + 0.5 * VOL * VOL) * t) / spread;
    let strike = k * (-RATE * t).exp();
    *call = s * cdf(d1) - strike * cdf(d1 - spread);
    *put = *call - s + strike;
}

/// What `--use_fast_math` would give, by hand; erf is Abramowitz and Stegun's 7.1.26.
#[kernel]
pub fn black_scholes_ptx(s: &f32, k: &f32, t: &f32, call: &mut f32, put: &mut f32) {
    let cdf = |d: f32| {
        let x = d.abs() * FRAC_1_SQRT_2;
        let q = rcp(x.mul_add(0.3275911, 1.0));
        let p = [-1.4531521, 1.4214138, -0.28449672, 0.2548296]
            .iter()
            .fold(1.0614054_f32, |p, c| p.mul_add(q, *c));
        (1.0 - p * q * ex2(-x * x * LOG2_E)).copysign(d).mul_add(0.5, 0.5)
    };
    let inverse = rsqrt(*t);
    let d1 = (lg2(s * rcp(*k)) * LN_2 + (RATE + 0.5 * VOL * VOL) * t) * inverse * (1.0 / VOL);
    let strike = k * ex2(-RATE * LOG2_E * t);
    *call = s * cdf(d1) - strike * cdf(d1 - VOL * t * inverse);
    *put = *call - s + strike;
}

#[kernel]
pub fn add_one(x: &mut f32) {
    *x += 1.0;
}
