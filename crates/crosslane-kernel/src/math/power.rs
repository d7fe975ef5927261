//! Powers and the reciprocal square root.

use super::ROUND_WIDE;

/// `1 / √x`, within 2 ulps.
#[inline(always)]
pub fn rsqrt(x: f32) -> f32 {
    if_fast!(rsqrt(x));
    1.0 / x.sqrt()
}

/// `x` to the power `y`, within 1 ulp.
#[inline(always)]
pub fn powf(x: f32, y: f32) -> f32 {
    let (is_integer, half) = (y.trunc() == y, 0.5 * y);
    let is_odd = is_integer & (half.trunc() != half);
    let size = positive_power(x.abs(), y);
    let signed = if is_odd { size.copysign(x) } else { size };
    let is_undefined = !is_integer & (x < 0.0) & x.is_finite();
    let is_one = (y == 0.0) | (x == 1.0) | (x == -1.0) & y.is_infinite();
    let other = if is_undefined | x.is_nan() { f32::NAN } else { signed };
    if is_one { 1.0 } else { other }
}

/// An error in the logarithm is multiplied by up to 150, so this works in `f64`.
#[inline(always)]
fn positive_power(x: f32, y: f32) -> f32 {
    if_fast!(exp2(y * log2(x)));
    let bits = f64::from(x).to_bits();
    let exponent = bits.wrapping_sub(core::f64::consts::FRAC_1_SQRT_2.to_bits()) & 0xfff << 52;
    let significand = f64::from_bits(bits.wrapping_sub(exponent));
    let ratio = (significand - 1.0) / (significand + 1.0);
    let series = [
        2.88539008179016,
        0.9617966732577471,
        0.5770835998517624,
        0.411671876862916,
        0.34074497060459985,
    ];
    let exponent = f64::from((exponent >> 32) as i32 >> 20);
    let log = polynomial(ratio * ratio, series).mul_add(ratio, exponent);
    let limit = if x == 0.0 { f64::NEG_INFINITY } else { f64::INFINITY };
    let log = if (x == 0.0) | x.is_infinite() { limit } else { log };

    let power = (log * f64::from(y)).clamp(-200.0, 200.0);
    let shifted = power + ROUND_WIDE;
    let series = [
        0.9999999999616823,
        0.6931471807284536,
        0.2402265119815576,
        0.05550410353427013,
        0.009618027253843194,
        0.0013333922580439203,
        1.5469291097388932e-4,
        1.520191770768864e-5,
    ];
    let factor = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (polynomial(power - (shifted - ROUND_WIDE), series) * factor) as f32
}

#[inline(always)]
fn polynomial<const LEN: usize>(x: f64, coefficients: [f64; LEN]) -> f64 {
    coefficients[..LEN - 1].iter().rfold(coefficients[LEN - 1], |sum, next| sum.mul_add(x, *next))
}
