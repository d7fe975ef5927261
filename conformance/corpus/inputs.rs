//! The values that kernels are tried on, and the digest of what they compute.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// Bit patterns at the edges of every integer and float type.
fn edges() -> Vec<u128> {
    let powers =
        [0, 1, 3, 7, 8, 15, 16, 23, 24, 31, 32, 52, 53, 63, 64, 127].map(|it| 1_u128 << it);
    let integers = powers.into_iter().flat_map(|it| [it - 1, it, it + 1, it.wrapping_neg(), !it]);
    let floats = [
        0.0,
        0.1,
        0.5,
        0.499_999_999_999_999_94,
        1.0,
        1.5,
        2.5,
        255.5,
        32767.9,
        8_388_607.5,
        2_147_483_648.0,
        4_503_599_627_370_495.5,
        9.3e18,
        1.8e19,
        1.8e38,
        3.4e38,
        1e-40,
        1e-310,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    let both = |x: f64| [x.to_bits().into(), (x as f32).to_bits().into()];
    integers.chain(floats.into_iter().flat_map(|x| [x, -x]).flat_map(both)).collect()
}

pub fn triples(count: usize) -> Vec<[u128; 3]> {
    let (edges, mut random) = (edges(), SplitMix64::seed_from_u64(1));
    let mut value = || {
        let (word, other) = (random.next_u64(), random.next_u64());
        let moderate = (other as i32) as f64 / 65536.0;
        match word % 8 {
            0 => u128::from(word) << 64 | u128::from(other),
            1 => (other >> (word >> 58)).into(),
            2 => moderate.to_bits().into(),
            3 => (moderate as f32).to_bits().into(),
            _ => edges[other as usize % edges.len()],
        }
    };
    (0..count).map(|_| [value(), value(), value()]).collect()
}

pub fn pairs(count: usize) -> Vec<[u64; 2]> {
    triples(count).into_iter().map(|[a, b, _]| [a as u64, b as u64]).collect()
}

/// Makes every NaN the same one. If LLVM saw the constant, it would take `tame(x.sqrt())` for `x.sqrt()` on the
/// host, where that NaN is negative.
pub fn tame<F: PartialOrd + From<f32>>(x: F) -> F {
    if x.partial_cmp(&x).is_none() { std::hint::black_box(f32::NAN.into()) } else { x }
}

/// A float of ordinary size, from any bits.
pub fn real(bits: u64) -> f32 {
    f32::from((bits ^ bits >> 23 ^ bits >> 48) as i16) / 256.0
}

pub struct Digest(pub u64);

impl Digest {
    pub fn with(self, value: impl Bits) -> Self {
        Self((self.0.rotate_left(7) ^ value.bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

/// A value as 64 bits, of which any difference in the value is likely to change some.
pub trait Bits {
    fn bits(self) -> u64;
}

macro_rules! bits {
    ($($($type:ty),+ => |$value:ident| $bits:expr;)*) => {$($(
        impl Bits for $type {
            #[allow(clippy::unnecessary_cast)]
            fn bits(self) -> u64 {
                let $value = self;
                $bits
            }
        }
    )+)*};
}

bits! {
    i8, u8, i16, u16, i32, u32, i64, u64, isize, usize, bool, char, std::cmp::Ordering => |it| it as u64;
    i128, u128 => |it| it as u64 ^ ((it >> 64) as u64).rotate_left(29).wrapping_mul(3);
    f32 => |it| if it.is_nan() { 1 << 40 } else { it.to_bits().into() };
    f64 => |it| if it.is_nan() { 1 << 40 } else { it.to_bits() };
    &str => |it| all(it.bytes());
}

pub fn all(values: impl IntoIterator<Item: Bits>) -> u64 {
    values.into_iter().fold(Digest(1), Digest::with).0
}

impl<T: Bits> Bits for Option<T> {
    fn bits(self) -> u64 {
        all(self)
    }
}

impl<T: Bits, const N: usize> Bits for [T; N] {
    fn bits(self) -> u64 {
        all(self)
    }
}

impl<A: Bits, B: Bits> Bits for (A, B) {
    fn bits(self) -> u64 {
        Digest(2).with(self.0).with(self.1).0
    }
}

impl<A: Bits, B: Bits, C: Bits> Bits for (A, B, C) {
    fn bits(self) -> u64 {
        Digest(3).with(self.0).with(self.1).with(self.2).0
    }
}

/// `N` numbers from two.
pub fn spread<const N: usize>(a: u64, b: u64) -> [u32; N] {
    std::array::from_fn(|i| (Digest(a).with(b).with(i).0 >> 32) as u32 >> (b % 31))
}
