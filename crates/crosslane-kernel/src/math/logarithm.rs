//! Logarithms: the exponent, plus a polynomial of the significand.

use super::polynomial;
use core::f32::consts::{LN_2, LOG2_E, LOG10_2, LOG10_E};

/// The natural logarithm, within 1 ulp.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    if_fast!(log2(x) * LN_2);
    logarithm(x, |exponent, fraction| exponent.mul_add(LN_2, fraction))
}

/// The logarithm to base 2, within 2 ulps, and exact for powers of two.
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    if_fast!(log2(x));
    logarithm(x, |exponent, fraction| fraction.mul_add(LOG2_E, exponent))
}

/// The logarithm to base 10, within 3 ulps.
#[inline(always)]
pub fn log10(x: f32) -> f32 {
    if_fast!(log2(x) * LOG10_2);
    logarithm(x, |exponent, fraction| exponent.mul_add(LOG10_2, fraction * LOG10_E))
}

/// Writes `x` as `2ⁿ m`, with `m` between 2/3 and 4/3, and combines `n` with the logarithm of `m`.
#[inline(always)]
fn logarithm(x: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (normal, bias) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, -23.0) } else { (x, 0.0) };
    let exponent = normal.to_bits().wrapping_sub((2.0_f32 / 3.0).to_bits()) & 0xff80_0000;
    let near = f32::from_bits(normal.to_bits().wrapping_sub(exponent)) - 1.0;
    let series = [
        -0.5,
        0.33333215,
        -0.249998,
        0.20010446,
        -0.16680376,
        0.14005306,
        -0.12185714,
        0.13986897,
        -0.12885657,
    ];
    let fraction = (polynomial(near, series) * near).mul_add(near, near);
    let result = combine((exponent as i32 as f32).mul_add(f32::EPSILON, bias), fraction);
    let for_negative = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    let for_positive = if x < f32::INFINITY { result } else { x };
    if x > 0.0 { for_positive } else { for_negative }
}
