//! The x86 intrinsics that crates use without asking the CPU first: those of SSE2, which every
//! x86-64 has, and those that `-C target-cpu` turns on in `glam`, `half` and `sha2`.
//!
//! Most of `core::arch` is plain vector arithmetic, which needs no stand-in. The approximate
//! instructions have none, since their results differ from one CPU to the next.

use core::arch::x86_64::{__m128, __m128d, __m128i, __m256i};
use core::array::from_fn;

/// Reinterprets a vector as an array of its lanes, or the reverse.
#[inline(always)]
fn cast<A: Copy, B: Copy>(value: A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: the sizes are equal, and this module casts only vectors and arrays of numbers, for
    // which every bit pattern is valid.
    unsafe { core::mem::transmute_copy(&value) }
}

/// Applies `operation` to the first `count` pairs of lanes. The other lanes are those of `a`.
#[inline(always)]
fn lanewise<V: Copy, T: Copy, const N: usize>(
    [a, b]: [V; 2],
    count: usize,
    operation: impl Fn(T, T) -> T,
) -> V {
    let [a, b]: [[T; N]; 2] = [cast(a), cast(b)];
    cast::<[T; N], V>(from_fn(|i| if i < count { operation(a[i], b[i]) } else { a[i] }))
}

/// Unlike `f32::min`, the instruction gives `b` if either is a NaN or both are zeros.
#[inline(always)]
fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// Evaluates a `cmpps` predicate. Its bit 4 only chooses which NaNs signal, and is ignored.
#[inline(always)]
fn holds<T: PartialOrd>(predicate: u8, a: T, b: T) -> bool {
    let is_unordered = a.partial_cmp(&b).is_none();
    let relation = [a == b, a < b, a <= b, is_unordered][usize::from(predicate & 3)];
    (relation ^ (predicate & 4 != 0)) ^ (is_unordered && predicate & 8 != 0)
}

#[inline(always)]
fn compare32(predicate: u8) -> impl Fn(f32, f32) -> f32 {
    move |a, b| f32::from_bits(if holds(predicate, a, b) { u32::MAX } else { 0 })
}

#[inline(always)]
fn compare64(predicate: u8) -> impl Fn(f64, f64) -> f64 {
    move |a, b| f64::from_bits(if holds(predicate, a, b) { u64::MAX } else { 0 })
}

/// Converts each lane. As on x86, a NaN or a value out of range becomes `i32::MIN`.
#[inline(always)]
fn to_integers(floats: __m128, round: impl Fn(f32) -> f32) -> __m128i {
    let convert = |x: f32| if x.abs() < 2_147_483_648.0 { round(x) as i32 } else { i32::MIN };
    cast(cast::<_, [f32; 4]>(floats).map(convert))
}

#[inline(always)]
fn shuffle_bytes<const N: usize>(bytes: [u8; N], from: [u8; N]) -> [u8; N] {
    from_fn(|i| if from[i] < 0x80 { bytes[i / 16 * 16 + usize::from(from[i] % 16)] } else { 0 })
}

/// The bits of the nearest `f16`, with ties to even.
#[inline(always)]
fn to_half(x: f32) -> u16 {
    let (sign, bits) = ((x.to_bits() >> 16) & 0x8000, x.abs().to_bits());
    let magnitude = match bits {
        0x7f80_0001.. => 0x7e00 | (bits >> 13) & 0x3ff,
        0x4780_0000.. => 0x7c00,
        0x3880_0000.. => (bits - 0x3800_0000 + 0xfff + (bits >> 13 & 1)) >> 13,
        // A subnormal result. The last bit of a sum with 0.5 is worth the least subnormal `f16`, so
        // the addition does the rounding.
        _ => (x.abs() + 0.5).to_bits() - 0.5_f32.to_bits(),
    };
    (sign | magnitude) as u16
}

/// One of SHA-256's mixing functions: two rotations, and a third that may be a shift.
#[inline(always)]
fn sigma(x: u32, [first, second, third]: [u32; 3], shifts: bool) -> u32 {
    let last = if shifts { x >> third } else { x.rotate_right(third) };
    x.rotate_right(first) ^ x.rotate_right(second) ^ last
}

stand_ins! {
    "llvm.x86.sse.min.ps" => fn min_ps(a: __m128, b: __m128) -> __m128 {
        lanewise::<_, f32, 4>([a, b], 4, lesser)
    }
    "llvm.x86.sse.min.ss" => fn min_ss(a: __m128, b: __m128) -> __m128 {
        lanewise::<_, f32, 4>([a, b], 1, lesser)
    }
    "llvm.x86.sse.max.ps" => fn max_ps(a: __m128, b: __m128) -> __m128 {
        lanewise::<_, f32, 4>([a, b], 4, greater)
    }
    "llvm.x86.sse.max.ss" => fn max_ss(a: __m128, b: __m128) -> __m128 {
        lanewise::<_, f32, 4>([a, b], 1, greater)
    }
    "llvm.x86.sse2.min.pd" => fn min_pd(a: __m128d, b: __m128d) -> __m128d {
        lanewise::<_, f64, 2>([a, b], 2, lesser)
    }
    "llvm.x86.sse2.max.pd" => fn max_pd(a: __m128d, b: __m128d) -> __m128d {
        lanewise::<_, f64, 2>([a, b], 2, greater)
    }
    "llvm.x86.sse.cmp.ps" => fn cmp_ps(a: __m128, b: __m128, predicate: u8) -> __m128 {
        lanewise::<_, f32, 4>([a, b], 4, compare32(predicate))
    }
    "llvm.x86.sse.cmp.ss" => fn cmp_ss(a: __m128, b: __m128, predicate: u8) -> __m128 {
        lanewise::<_, f32, 4>([a, b], 1, compare32(predicate))
    }
    "llvm.x86.sse2.cmp.pd" => fn cmp_pd(a: __m128d, b: __m128d, predicate: u8) -> __m128d {
        lanewise::<_, f64, 2>([a, b], 2, compare64(predicate))
    }
    "llvm.x86.sse2.cvttps2dq" => fn truncate_ps(a: __m128) -> __m128i { to_integers(a, |x| x) }
    "llvm.x86.sse2.cvtps2dq" => fn round_ps(a: __m128) -> __m128i {
        to_integers(a, f32::round_ties_even)
    }
    "llvm.x86.sse2.pause" => fn pause() {}
    "llvm.x86.sse2.psad.bw" => fn sum_differences(a: __m128i, b: __m128i) -> __m128i {
        let [a, b]: [[[u8; 8]; 2]; 2] = [cast(a), cast(b)];
        let sum = |half: usize| (0..8).map(|i| u64::from(a[half][i].abs_diff(b[half][i]))).sum();
        cast::<[u64; 2], _>(from_fn(sum))
    }
    "llvm.x86.ssse3.pshuf.b.128" => fn shuffle_16(bytes: __m128i, from: __m128i) -> __m128i {
        cast(shuffle_bytes::<16>(cast(bytes), cast(from)))
    }
    "llvm.x86.vcvtps2ph.128" => fn to_halves(floats: __m128, rounding: i32) -> __m128i {
        assert!(rounding & 7 == 0 || rounding & 4 != 0, "a GPU rounds to the nearest `f16`");
        cast([cast::<_, [f32; 4]>(floats).map(to_half), [0; 4]])
    }
    "llvm.x86.sha256msg1" => fn sha256_msg1(a: __m128i, b: __m128i) -> __m128i {
        let w: [u32; 8] = cast([a, b]);
        cast::<[u32; 4], _>(from_fn(|i| w[i].wrapping_add(sigma(w[i + 1], [7, 18, 3], true))))
    }
    "llvm.x86.sha256msg2" => fn sha256_msg2(a: __m128i, b: __m128i) -> __m128i {
        let mut w: [u32; 8] = cast([b, a]);
        for i in 4..8 {
            w[i] = w[i].wrapping_add(sigma(w[i - 2], [17, 19, 10], true));
        }
        cast([w[4], w[5], w[6], w[7]])
    }
    "llvm.x86.sha256rnds2" => fn sha256_rounds(cdgh: __m128i, abef: __m128i, keys: __m128i) -> __m128i {
        let [[h, g, d, c], [f, e, b, a], keys]: [[u32; 4]; 3] = cast([cdgh, abef, keys]);
        let round = |[a, b, c, d, e, f, g, h]: [u32; 8], key: u32| {
            let t1 = [e & f ^ !e & g, sigma(e, [6, 11, 25], false), key];
            let t1 = t1.into_iter().fold(h, u32::wrapping_add);
            let t2 = sigma(a, [2, 13, 22], false).wrapping_add(a & b ^ a & c ^ b & c);
            [t1.wrapping_add(t2), a, b, c, d.wrapping_add(t1), e, f, g]
        };
        let [a, b, _, _, e, f, _, _] = round(round([a, b, c, d, e, f, g, h], keys[0]), keys[1]);
        cast([f, e, b, a])
    }
}

/// A 256-bit vector is passed by value only where AVX is on.
#[target_feature(enable = "avx")]
#[unsafe(export_name = "crosslane.instead.llvm.x86.avx2.pshuf.b")]
#[allow(improper_ctypes_definitions, reason = "vectors have to be passed by value")]
extern "C" fn shuffle_32(bytes: __m256i, from: __m256i) -> __m256i {
    cast(shuffle_bytes::<32>(cast(bytes), cast(from)))
}

#[cfg(test)]
mod tests;
