//! Conversions between 128-bit integers and floats, which LLVM leaves to a run-time library.

/// `x` as a 64-bit number times a power of two. The number's lowest bit is set if any bit was
/// shifted out, so rounding it to a float gives what rounding `x` would.
#[inline(always)]
fn narrow(x: u128) -> (u64, u32) {
    let shift = 64_u32.saturating_sub(x.leading_zeros());
    let is_inexact = x & ((1 << shift) - 1) != 0;
    ((x >> shift) as u64 | u64::from(is_inexact), shift)
}

/// Saturates, and gives 0 for a NaN, as `as` does. Every `f32` is exactly an `f64`.
#[inline(always)]
fn to_unsigned(x: f64) -> u128 {
    let (bits, bias) = (x.to_bits(), 1023 + 52);
    let (mantissa, exponent) = (bits & ((1 << 52) - 1) | 1 << 52, (bits >> 52) as u32);
    if x.is_nan() || x < 1.0 {
        0
    } else if exponent < bias {
        (mantissa >> (bias - exponent)).into()
    } else if exponent < 1023 + 128 {
        u128::from(mantissa) << (exponent - bias)
    } else {
        u128::MAX
    }
}

#[inline(always)]
fn to_signed(x: f64) -> i128 {
    let magnitude = to_unsigned(x.abs());
    match x < 0.0 {
        true => 0_i128.saturating_sub_unsigned(magnitude),
        false => 0_i128.saturating_add_unsigned(magnitude),
    }
}

stand_ins! {
    "uitofp.f32.i128" => fn unsigned_to_f32(x: u128) -> f32 {
        let (number, shift) = narrow(x);
        number as f32 * f32::from_bits((127 + shift) << 23)
    }
    "uitofp.f64.i128" => fn unsigned_to_f64(x: u128) -> f64 {
        let (number, shift) = narrow(x);
        number as f64 * f64::from_bits(u64::from(1023 + shift) << 52)
    }
    "sitofp.f32.i128" => fn signed_to_f32(x: i128) -> f32 {
        unsigned_to_f32(x.unsigned_abs()) * if x < 0 { -1.0 } else { 1.0 }
    }
    "sitofp.f64.i128" => fn signed_to_f64(x: i128) -> f64 {
        unsigned_to_f64(x.unsigned_abs()) * if x < 0 { -1.0 } else { 1.0 }
    }
    "fptoui.i128.f32" => fn f32_to_unsigned(x: f32) -> u128 { to_unsigned(x.into()) }
    "fptoui.i128.f64" => fn f64_to_unsigned(x: f64) -> u128 { to_unsigned(x) }
    "fptosi.i128.f32" => fn f32_to_signed(x: f32) -> i128 { to_signed(x.into()) }
    "fptosi.i128.f64" => fn f64_to_signed(x: f64) -> i128 { to_signed(x) }
    "llvm.fptoui.sat.i128.f32" => fn saturate_f32_unsigned(x: f32) -> u128 { to_unsigned(x.into()) }
    "llvm.fptoui.sat.i128.f64" => fn saturate_f64_unsigned(x: f64) -> u128 { to_unsigned(x) }
    "llvm.fptosi.sat.i128.f32" => fn saturate_f32_signed(x: f32) -> i128 { to_signed(x.into()) }
    "llvm.fptosi.sat.i128.f64" => fn saturate_f64_signed(x: f64) -> i128 { to_signed(x) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Around each power of two, and around the ties of both float widths above it.
    fn edges() -> impl Iterator<Item = u128> {
        (0..128_u32).flat_map(|power| {
            let ties = [24, 53].map(|bits| 1_u128 << power.saturating_sub(bits));
            let offsets = [0, ties[0], 3 * ties[0], ties[1], 3 * ties[1]];
            let near = move |offset| (1_u128 << power).wrapping_add(offset);
            offsets.map(near).into_iter().flat_map(|x| [x - 1, x, x + 1, !x])
        })
    }

    #[test]
    fn integers_round_as_the_host_rounds() {
        for x in edges() {
            assert_eq!((unsigned_to_f32(x), unsigned_to_f64(x)), (x as f32, x as f64), "{x}");
            let x = x as i128;
            assert_eq!((signed_to_f32(x), signed_to_f64(x)), (x as f32, x as f64), "{x}");
        }
    }

    #[test]
    fn floats_saturate_as_the_host_saturates() {
        let special = [f64::NAN, f64::INFINITY, f64::MAX, 0.5, 1.5, 5e-324];
        for x in edges().map(|x| x as f64).chain(special).flat_map(|x| [x, -x]) {
            assert_eq!((to_unsigned(x), to_signed(x)), (x as u128, x as i128), "{x}");
        }
    }
}
