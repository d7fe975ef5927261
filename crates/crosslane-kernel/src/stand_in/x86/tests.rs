//! Compares each stand-in with the instruction.

use super::*;
use core::arch::x86_64::*;

/// Pairs of vectors whose lanes are edge values of `f32` and `f16`, or random bits.
fn pairs() -> impl Iterator<Item = (__m128i, __m128i)> {
    let edges = [0.0, 0.5, 1.5, 2.5, 65_504.0, 65_520.0, 6.1e-5, 3e-8, 2_147_483_648.0, 1e-40];
    let edges = edges.into_iter().chain([f32::INFINITY, f32::NAN]).map(f32::to_bits);
    let (edges, mut state) = (edges.collect::<Vec<_>>(), 1_u64);
    let mut lane = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (choice, bits) = ((state >> 27) as usize % 32, (state >> 32) as u32);
        edges.get(choice).map_or(bits, |edge| edge | bits & 1 << 31)
    };
    (0..20_000).map(move |_| {
        let [a, b]: [[u32; 4]; 2] = from_fn(|_| from_fn(|_| lane()));
        (cast(a), cast(b))
    })
}

macro_rules! agree {
    (|$a:ident, $b:ident| $($ours:expr, $theirs:expr;)*) => {
        for ($a, $b) in pairs() {
            $(
                // SAFETY: each test has checked that the CPU has its instructions.
                let (ours, theirs): (u128, u128) = unsafe { (cast($ours), cast($theirs)) };
                assert_eq!(ours, theirs, "{}", stringify!($ours));
            )*
        }
    };
}

#[test]
fn sse2() {
    agree! { |a, b|
        min_ps(cast(a), cast(b)), _mm_min_ps(cast(a), cast(b));
        min_ss(cast(a), cast(b)), _mm_min_ss(cast(a), cast(b));
        max_ps(cast(a), cast(b)), _mm_max_ps(cast(a), cast(b));
        max_ss(cast(a), cast(b)), _mm_max_ss(cast(a), cast(b));
        min_pd(cast(a), cast(b)), _mm_min_pd(cast(a), cast(b));
        max_pd(cast(a), cast(b)), _mm_max_pd(cast(a), cast(b));
        cmp_ps(cast(a), cast(b), 0), _mm_cmpeq_ps(cast(a), cast(b));
        cmp_ps(cast(a), cast(b), 1), _mm_cmplt_ps(cast(a), cast(b));
        cmp_ps(cast(a), cast(b), 3), _mm_cmpunord_ps(cast(a), cast(b));
        cmp_ps(cast(a), cast(b), 4), _mm_cmpneq_ps(cast(a), cast(b));
        cmp_ss(cast(a), cast(b), 6), _mm_cmpnle_ss(cast(a), cast(b));
        cmp_pd(cast(a), cast(b), 2), _mm_cmple_pd(cast(a), cast(b));
        truncate_ps(cast(a)), _mm_cvttps_epi32(cast(a));
        round_ps(cast(a)), _mm_cvtps_epi32(cast(a));
        sum_differences(a, b), _mm_sad_epu8(a, b);
    }
}

#[test]
#[cfg_attr(miri, ignore = "Miri has no such CPU")]
fn avx2_and_f16c() {
    assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c"));
    agree! { |a, b|
        cmp_ps(cast(a), cast(b), 8), _mm_cmp_ps::<_CMP_EQ_UQ>(cast(a), cast(b));
        cmp_ps(cast(a), cast(b), 29), _mm_cmp_ps::<_CMP_GE_OQ>(cast(a), cast(b));
        cmp_ps(cast(a), cast(b), 11), _mm_cmp_ps::<_CMP_FALSE_OQ>(cast(a), cast(b));
        shuffle_16(a, b), _mm_shuffle_epi8(a, b);
        _mm_shuffle_epi8(b, a), shuffle_high_half(a, b);
        to_halves(cast(a), 0), _mm_cvtps_ph::<0>(cast(a));
    }
}

#[target_feature(enable = "avx")]
fn shuffle_high_half(a: __m128i, b: __m128i) -> __m128i {
    cast::<_, [__m128i; 2]>(shuffle_32(cast([a, b]), cast([b, a])))[1]
}

/// Not every CPU has these instructions, so the answer is that of FIPS 180-4's example.
#[test]
fn sha256_of_abc() {
    let prime = |n| (2..).filter(|&p: &u32| (2..p).all(|d| p % d != 0)).nth(n).unwrap();
    let fraction = |x: f64| (x.fract() * 2_f64.powi(32)) as u32;
    let [a, b, c, d, e, f, g, h]: [u32; 8] = from_fn(|i| fraction(f64::from(prime(i)).sqrt()));
    let (mut abef, mut cdgh) = (cast([f, e, b, a]), cast([h, g, d, c]));
    let mut w = vec![0_u32; 16];
    (w[0], w[15]) = (0x6162_6380, 24);
    let four = |w: &[u32], at: usize| -> [u32; 4] { w[at..at + 4].try_into().unwrap() };
    for at in (0..48).step_by(4) {
        let first: [u32; 4] = cast(sha256_msg1(cast(four(&w, at)), cast(four(&w, at + 4))));
        let sum: [u32; 4] = from_fn(|i| first[i].wrapping_add(w[at + 9 + i]));
        w.extend(cast::<_, [u32; 4]>(sha256_msg2(cast(sum), cast(four(&w, at + 12)))));
    }
    for at in (0..64).step_by(2) {
        let key = |i: usize| w[i].wrapping_add(fraction(f64::from(prime(i)).cbrt()));
        (abef, cdgh) = (sha256_rounds(cdgh, abef, cast([key(at), key(at + 1), 0, 0])), abef);
    }
    let [_, _, second, first]: [u32; 4] = cast(abef);
    assert_eq!([first.wrapping_add(a), second.wrapping_add(b)], [0xba78_16bf, 0x8f01_cfea]);
}
