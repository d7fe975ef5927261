//! Arithmetic that back ends have got wrong, or that the generator does not write.

use crate::inputs::real;
use crosslane::{bf16, f16};
use std::hint::black_box;

fn wide(a: u64, b: u64) -> u128 {
    u128::from(a) << (b % 65) ^ u128::from(b)
}

cases! {
    super::compare;
    negated_i16(a, b) { (0_i16.saturating_sub(a as i16), (a as i16).wrapping_neg() < b as i16, i64::from((a as i16).wrapping_abs())) }
    checked_negation_of_i16(a, b) { (0_i16.checked_sub(a as i16), 0_i16.overflowing_sub(b as i16), (a as i16).checked_mul(-1)) }
    negated_i8(a, b) { (0_i8.saturating_sub(a as i8), (a as i8).wrapping_neg() < b as i8, i64::from((a as i8).wrapping_abs())) }
    magnitude_of_the_least(a, b) { ((a as i32).wrapping_abs().signum(), (b as i32).wrapping_abs() as f32, (a as i64).wrapping_abs() < 0) }
    negated_magnitude(a, b) { (-i128::from((a as i64).wrapping_abs()), i128::from(b) - i128::from((a as i64).wrapping_abs())) }
    subtracted_distance(a, b) { (-i128::from(i64::from(a as i32).abs_diff(i64::from(b as i32))), u128::from(b).checked_sub(i128::from(a as i64).unsigned_abs())) }
    compared_narrow_extremes(a, b) {
        let (x, y, z) = (i16::from(a as i8).min(0), (a as u16).max(b as u16), (a as i8).saturating_add(b as i8));
        ((x, (x as i8).trailing_zeros()), (y, y == a as u16), (z, z == i8::MAX, (a as u8).saturating_sub(b as u8) == 0))
    }
    remainders(a, b) { (a as f32 % 0.1, f64::from_bits(a) % f64::from_bits(b), real(a).rem_euclid(real(b))) }
    wide_to_float(a, b) { (wide(a, b) as f32, wide(a, b) as i128 as f64, (!wide(b, a)) as f32) }
    float_to_wide(a, b) { (f64::from_bits(a) as u128, f32::from_bits(b as u32) as i128, f64::from_bits(b) as i128) }
    wide_division(a, b) { (wide(a, b).checked_div(b.into()), (wide(b, a) as i128).checked_rem(a as i64 as i128)) }
    wide_products(a, b) { ((wide(a, b) as i128).checked_mul(-i128::from(a)), wide(a, b).overflowing_mul(wide(b, a)), a.carrying_mul(b, a)) }
    saturating_casts(a, b) { (f32::from_bits(a as u32) as i8, f64::from_bits(b) as u16, f32::from_bits(b as u32) as u64) }
    roots_and_logarithms(a, b) { (a.isqrt(), wide(a, b).isqrt(), (a.checked_ilog10(), b.checked_ilog(7))) }
    powers(a, b) { (a.checked_pow(b as u32 % 9), a.checked_next_power_of_two(), b.checked_next_multiple_of(a)) }
    integer_powers_of_floats(a, b) { (real(a).powi(b as i8 as i32), f64::from(real(b)).powi(a as i32 % 40)) }
    no_contraction(a, b) { (real(a) * 0.1 + real(b), f64::from(real(a)) * 0.1 - f64::from(real(b)) * 0.3) }
    subnormals(a, b) {
        let [x, y] = [a, b].map(|it| f32::from_bits(it as u32 & 0x80ff_ffff));
        [x + y, x * 0.5, x / 3.0, x.sqrt(), x.mul_add(0.25, y), f64::from(x) as f32, x.ceil()]
    }
    signs_of_nans(a, b) {
        let (x, y) = (f32::from_bits(a as u32 | 0x7f80_0001), f64::from_bits(b | 0x7ff0_0000_0000_0001));
        ([-x, x.abs(), x.copysign(real(b))].map(f32::to_bits), [-y, y.abs(), black_box(y)].map(f64::to_bits))
    }
    low_bits_of_floats(a, b) {
        let (x, y) = (f64::from(a as u32) * 0.1, f32::from(b as u16) * 0.1);
        (black_box(x.to_bits() as u32), black_box(y.to_bits() as u16), black_box((x + 1.0).to_bits() as u8))
    }
    halves(a, b) {
        let (x, y) = (f16::from_bits(a as u16), bf16::from_f32(f32::from_bits(b as u32)));
        ((x * f16::from_f32(real(b))).to_f32(), y.to_f32(), f16::from_f64(real(a).into()).to_bits())
    }
    wrappers(a, b) {
        use std::num::{Saturating, Wrapping};
        ((Wrapping(a as i32) * Wrapping(b as i32)).0, (Saturating(a as u8) + Saturating(b as u8)).0)
    }
    bytes(a, b) { (u32::from_be_bytes((a as u32).to_le_bytes()), wide(a, b).to_be_bytes(), i16::from_le(b as i16)) }
    constant_divisors(a, _) { [a / 7, a % 1_000_003, (a as i64 / -9) as u64, (a as i16 % 10) as u64, (a as u8 / 3).into()] }
}
