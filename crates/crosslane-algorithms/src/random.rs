//! Counter-based random numbers: Philox4x32-10, of Salmon, Moraes, Dror and Shaw (SC 2011).

use core::f32::consts::TAU;
use crosslane::math;

/// A sequence of random numbers of which any can be computed by itself, with the same bits on the host
/// and on every device. It is not fit for cryptography.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane_algorithms::{Random, prelude::*};
///
/// let (queue, random) = (Device::open("cpu")?.queue()?, Random::new(42));
/// let mut x = queue.zeroed(100)?;
/// queue.generate(&mut x, move |index| random.uniform(index))?;
/// assert_eq!(queue.download(&x)?[99], random.uniform(99));
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Random {
    seed: u64,
    stream: u64,
}

#[inline(always)]
fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

/// A multiple of 2⁻²⁴ below 1.
#[inline(always)]
fn fraction(word: u32) -> f32 {
    (word >> 8) as f32 / (1 << 24) as f32
}

impl Random {
    /// Stream 0 of a seed.
    pub const fn new(seed: u64) -> Self {
        Self { seed, stream: 0 }
    }

    /// Another of the seed's independent sequences, such as one for each time step.
    #[must_use]
    #[inline(always)]
    pub const fn stream(self, stream: u64) -> Self {
        Self { stream, ..self }
    }

    /// The 128 random bits at `index`. The other methods are made from these, so use one method for
    /// each index.
    #[inline(always)]
    pub fn words(self, index: usize) -> [u32; 4] {
        let ([mut a, mut b], [mut c, mut d]) = (halves(index as u64), halves(self.stream));
        let mut key = halves(self.seed);
        for _ in 0..10 {
            let (first, second) =
                (halves(0xd251_1f53 * u64::from(a)), halves(0xcd9e_8d57 * u64::from(c)));
            [a, b, c, d] = [second[1] ^ b ^ key[0], second[0], first[1] ^ d ^ key[1], first[0]];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        [a, b, c, d]
    }

    /// A uniform number from 0 up to, but without, 1.
    #[inline(always)]
    pub fn uniform(self, index: usize) -> f32 {
        fraction(self.words(index)[0])
    }

    /// A normal number with mean 0 and variance 1.
    #[inline(always)]
    pub fn normal(self, index: usize) -> f32 {
        let [radius, angle, ..] = self.words(index);
        (-2.0 * math::ln(1.0 - fraction(radius))).sqrt() * math::cos(TAU * fraction(angle))
    }
}

#[cfg(test)]
mod tests {
    use super::Random;

    /// The known answers that the generator's authors publish with Random123.
    #[test]
    fn the_words_are_philoxs() {
        assert_eq!(Random::new(0).words(0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        let ones = Random::new(u64::MAX).stream(u64::MAX).words(usize::MAX);
        assert_eq!(ones, [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }

    #[test]
    fn normal_numbers_have_their_mean_and_variance() {
        let moment =
            |power| (0..20_000).map(|i| Random::new(1).normal(i).powi(power)).sum::<f32>() / 2e4;
        assert!(moment(1).abs() < 0.03 && (moment(2) - 1.0).abs() < 0.03);
    }
}
