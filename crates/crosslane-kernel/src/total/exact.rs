//! An exact sum of floats, as one long fixed-point number.
//!
//! The first word has a flag for each kind of term that is not finite. The others are *limbs*: signed
//! integers, of which limb `i` counts units of 2³²ⁱ times the least subnormal. A term is added to the
//! limbs that its exponent selects, and carries are put off until the sum is read. Only a limb that
//! overflows passes its carry on at once, to the limb two places up.

use super::Word;
use crate::atomic::Ordering::Relaxed;

const POSITIVE_INFINITY: u64 = 1;
const NEGATIVE_INFINITY: u64 = 2;

/// The widths of a float's fields.
#[derive(Clone, Copy)]
pub struct Format {
    exponent: u32,
    fraction: u32,
}

impl Format {
    pub const SINGLE: Self = Self { exponent: 8, fraction: 23 };
    pub const DOUBLE: Self = Self { exponent: 11, fraction: 52 };

    /// The flags, a limb for each 32 exponents, one for the top of a term, and two for carries.
    pub const fn words(self) -> usize {
        (1 << self.exponent) / 32 + 4
    }

    /// Adds the float with these bits.
    #[inline(always)]
    pub fn add(self, words: &[Word], bits: u64) {
        let (top, one) = ((1 << self.exponent) - 1, 1 << self.fraction);
        let (exponent, fraction) = (bits >> self.fraction & top, bits & (one - 1));
        let is_negative = bits >> (self.exponent + self.fraction) != 0;
        if exponent == top {
            let infinity = if is_negative { NEGATIVE_INFINITY } else { POSITIVE_INFINITY };
            // A NaN counts as both infinities.
            let flags =
                if fraction == 0 { infinity } else { POSITIVE_INFINITY | NEGATIVE_INFINITY };
            words[0].fetch_or(flags, Relaxed);
            return;
        }
        let (shift, significand) =
            if exponent == 0 { (0, fraction) } else { (exponent - 1, one | fraction) };
        let (limb, size) = (1 + shift as usize / 32, u128::from(significand) << (shift % 32));
        let signed = |size: u128| if is_negative { -(size as i64) } else { size as i64 };
        if self.fraction < 31 {
            add_to_limb(words, limb, signed(size));
        } else {
            add_to_limb(words, limb, signed(size & 0xffff_ffff));
            add_to_limb(words, limb + 1, signed(size >> 32));
        }
    }

    /// The sum. `round` gives the nearest float of this format to an integer.
    #[inline]
    pub fn read(self, words: &[u64], round: impl Fn(u128) -> f64) -> f64 {
        match words[0] {
            0 => {}
            POSITIVE_INFINITY => return f64::INFINITY,
            NEGATIVE_INFINITY => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        let limbs = || words[1..].iter().chain(&[0; 2]).map(|limb| i128::from(*limb as i64));
        let sign = if limbs().fold(0, |carry, limb| (carry + limb) >> 32) < 0 { -1 } else { 1 };
        // `recent` has the latest three digits of 32 bits, above a bit that is set if any earlier
        // digit was not zero, which is all that rounding needs to know of those.
        let (mut carry, mut recent, mut leading) = (0, 0_u128, (0, 0));
        for (place, limb) in (0..).zip(limbs()) {
            carry += sign * limb;
            let (digit, is_inexact) = (carry as u32, recent & 0x1_ffff_ffff != 0);
            recent = (u128::from(digit) << 64 | recent >> 33) << 1 | u128::from(is_inexact);
            if digit != 0 {
                leading = (recent, place);
            }
            carry >>= 32;
        }
        let least_subnormal = 2 - (1 << (self.exponent - 1)) - self.fraction as i32;
        // A sum that is subnormal has no bits to lose, so the scaling does not round again.
        libm::scalbn(round(leading.0), 32 * leading.1 - 65 + least_subnormal) * sign as f64
    }
}

#[inline(always)]
fn add_to_limb(words: &[Word], mut limb: usize, mut amount: i64) {
    while let Some(word) = words.get(limb).filter(|_| amount != 0) {
        let before = word.fetch_add(amount as u64, Relaxed) as i64;
        amount = if before.checked_add(amount).is_none() { amount.signum() } else { 0 };
        limb += 2;
    }
}
