//! Sine, cosine and tangent, for any angle: whole quarter turns are removed first.

use super::{ROUND, ROUND_WIDE, polynomial};
use core::f32::consts::{FRAC_2_PI, FRAC_PI_2};

/// The sine, within 2 ulps.
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    if_fast!(sin(x));
    let (quarters, rest) = reduce(x);
    if x == 0.0 { x } else { sine(quarters, rest) }
}

/// The cosine, within 2 ulps.
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    if_fast!(cos(x));
    let (quarters, rest) = reduce(x);
    sine(quarters.wrapping_add(1), rest)
}

/// The tangent, within 4 ulps.
#[inline(always)]
pub fn tan(x: f32) -> f32 {
    sin(x) / cos(x)
}

#[inline(always)]
fn sine(quarters: u32, rest: f32) -> f32 {
    let square = rest * rest;
    let odd = polynomial(square, [-0.16666654, 0.008332098, -1.9506023e-4]);
    let even = polynomial(square, [1.0, -0.5, 0.041666646, -0.0013887291, 2.4428646e-5]);
    let size = if quarters & 1 == 0 { (odd * square).mul_add(rest, rest) } else { even };
    f32::from_bits(size.to_bits() ^ (quarters & 2) << 30)
}

/// The nearest number of quarter turns, of which only the low bits are right, and the rest of `x`.
#[inline(always)]
fn reduce(x: f32) -> (u32, f32) {
    // A GPU branches here, since most are slow at `f64`. A CPU computes both and selects.
    if x.abs() > 65_536.0 {
        return reduce_large(x);
    }
    let shifted = x.mul_add(FRAC_2_PI, ROUND);
    let quarters = ROUND - shifted;
    // The three factors add up to π/2.
    let rest = quarters.mul_add(-4.371139e-8, quarters.mul_add(FRAC_PI_2, x));
    (shifted.to_bits(), quarters.mul_add(-1.7151245e-15, rest))
}

/// A float from `2ⁿ⁺²³` up is a multiple of `2ⁿ`, so the bits of 2/π that are worth `2²⁻ⁿ` or more
/// add only whole turns. Each factor here is 2/π without those bits, as a sum of two `f64`s.
#[inline(always)]
fn reduce_large(x: f32) -> (u32, f32) {
    let from = |power: u32, factor: (f64, f64), below: (f64, f64)| {
        if x.abs() >= f32::from_bits((127 + power) << 23) { factor } else { below }
    };
    let factor = (0.6366197723675814, -3.935735335036497e-17);
    let factor = from(45, (2.0449648759307553e-7, 6.074026489649846e-24), factor);
    let factor = from(66, (2.418782397124712e-13, 2.471138875912043e-29), factor);
    let factor = from(87, (1.0760572810738749e-19, -1.690193447800753e-36), factor);
    let (high, low) = from(108, (7.696704864039572e-26, 4.420676015940119e-42), factor);
    let x = f64::from(x);
    let shifted = x.mul_add(high, ROUND_WIDE);
    let rest = x.mul_add(low, x.mul_add(high, ROUND_WIDE - shifted));
    (shifted.to_bits() as u32, (rest * core::f64::consts::FRAC_PI_2) as f32)
}
