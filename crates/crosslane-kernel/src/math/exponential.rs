//! Exponentials: `2ⁿ` times a polynomial of the remainder.

use super::{ROUND, polynomial};
use core::f32::consts::{LN_2, LOG2_E};

/// What `LN_2` lacks of the true value.
const LN_2_REST: f32 = -1.904_654_2e-9;

/// `eˣ`, within 1 ulp.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    if_fast!(exp2(x * LOG2_E));
    let x = x.clamp(-104.0, 89.0);
    let shifted = x.mul_add(LOG2_E, ROUND);
    let power = shifted - ROUND;
    let rest = power.mul_add(-LN_2_REST, power.mul_add(-LN_2, x));
    let series = [1.0, 1.0, 0.49999994, 0.16666521, 0.04166828, 0.0083686905, 0.0013819512];
    scale(polynomial(rest, series), shifted)
}

/// `2ˣ`, within 1 ulp.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    if_fast!(exp2(x));
    let x = x.clamp(-151.0, 129.0);
    scale(fraction_power(x), x + ROUND)
}

/// Like [`exp2`], for `x` between -126 and 127.
#[inline(always)]
pub(super) fn moderate_exp2(x: f32) -> f32 {
    if_fast!(exp2(x));
    f32::from_bits(fraction_power(x).to_bits().wrapping_add((x + ROUND).to_bits() << 23))
}

/// 2 to the power of the difference between `x` and its nearest integer.
#[inline(always)]
fn fraction_power(x: f32) -> f32 {
    let series = [1.0, 0.6931472, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 1.532931e-4];
    polynomial(x - ((x + ROUND) - ROUND), series)
}

/// Multiplies by `2ⁿ`, given `n + ROUND`. It takes two steps, since `2ⁿ` itself may be out of range.
#[inline(always)]
fn scale(x: f32, shifted: f32) -> f32 {
    let power = shifted.to_bits().wrapping_sub(ROUND.to_bits()) as i32;
    let factor = |power: i32| f32::from_bits((power.wrapping_add(127) as u32) << 23);
    x * factor(power >> 1) * factor(power.wrapping_sub(power >> 1))
}
