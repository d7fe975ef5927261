//! The float functions that a GPU has no exact instruction for.

/// Defines `f32` and `f64` stand-ins that call `libm`. An `intrinsic` row has LLVM's name and then
/// `libm`'s. A `c` row has the name of the C function for `f64`, which is also `libm`'s.
macro_rules! both_widths {
    ($(intrinsic $intrinsic:literal $by:ident($($operand:ident),*);)* $(c $function:ident($($argument:ident),*);)*) => {
        both_widths!(@ f32 "f"; $($intrinsic $by($($operand),*);)* ; $($function($($argument),*);)*);
        both_widths!(@ f64 ""; $($intrinsic $by($($operand),*);)* ; $($function($($argument),*);)*);
    };
    (@ $float:ident $suffix:literal; $($intrinsic:literal $by:ident($($operand:ident),*);)* ;
     $($function:ident($($argument:ident),*);)*) => {
        const _: () = {
            stand_ins! {
                $(concat!($intrinsic, ".", stringify!($float)) => fn $by($($operand: $float),*) -> $float {
                    libm::Libm::<$float>::$by($($operand),*)
                })*
            }
        };
        const _: () = {
            stand_ins! {
                $(concat!(stringify!($function), $suffix) => fn $function($($argument: $float),*) -> $float {
                    libm::Libm::<$float>::$function($($argument),*)
                })*
            }
        };
    };
}

both_widths! {
    intrinsic "frem" fmod(x, y);
    intrinsic "llvm.exp10" exp10(x);
    intrinsic "llvm.log10" log10(x);
    intrinsic "llvm.tan" tan(x);
    intrinsic "llvm.asin" asin(x);
    intrinsic "llvm.acos" acos(x);
    intrinsic "llvm.atan" atan(x);
    intrinsic "llvm.atan2" atan2(y, x);
    intrinsic "llvm.sinh" sinh(x);
    intrinsic "llvm.cosh" cosh(x);
    c tan(x);
    c asin(x);
    c acos(x);
    c atan(x);
    c atan2(y, x);
    c sinh(x);
    c cosh(x);
    c asinh(x);
    c acosh(x);
    c atanh(x);
    c cbrt(x);
    c expm1(x);
    c log1p(x);
    c hypot(x, y);
    c fdim(x, y);
    c fmod(x, y);
    c erfc(x);
    c tgamma(x);
}

/// Defines stand-ins that call [`math`](crate::math) for `f32`, and `libm` for `f64`.
macro_rules! own_for_f32 {
    ($($single:literal $double:literal => $own:ident, $libm:ident($($operand:ident),*);)*) => {$(
        const _: () = {
            stand_ins! {
                $single => fn single($($operand: f32),*) -> f32 { crate::math::$own($($operand),*) }
                $double => fn double($($operand: f64),*) -> f64 { libm::$libm($($operand),*) }
            }
        };
    )*};
}

own_for_f32! {
    "llvm.exp.f32" "llvm.exp.f64" => exp, exp(x);
    "llvm.exp2.f32" "llvm.exp2.f64" => exp2, exp2(x);
    "llvm.log.f32" "llvm.log.f64" => ln, log(x);
    "llvm.log2.f32" "llvm.log2.f64" => log2, log2(x);
    "llvm.pow.f32" "llvm.pow.f64" => powf, pow(x, y);
    "llvm.sin.f32" "llvm.sin.f64" => sin, sin(x);
    "llvm.cos.f32" "llvm.cos.f64" => cos, cos(x);
    "llvm.tanh.f32" "llvm.tanh.f64" => tanh, tanh(x);
    "tanhf" "tanh" => tanh, tanh(x);
    "erff" "erf" => erf, erf(x);
}

/// Multiplies in the order that the host's run-time library does, and so gives the same bits.
macro_rules! powi {
    ($base:ident, $power:ident) => {{
        let (mut product, mut square, mut bits) = (1.0, $base, $power.unsigned_abs());
        while bits > 0 {
            if bits & 1 == 1 {
                product *= square;
            }
            (square, bits) = (square * square, bits / 2);
        }
        if $power < 0 { 1.0 / product } else { product }
    }};
}

stand_ins! {
    // `libm`'s own `fma` and `fmaf` would query the CPU for the instruction, and then fall back on
    // slow portable code.
    "libm::math::arch::x86::fma::fma" => fn fma64(a: f64, b: f64, c: f64) -> f64 { a.mul_add(b, c) }
    "libm::math::arch::x86::fma::fmaf" => fn fma32(a: f32, b: f32, c: f32) -> f32 { a.mul_add(b, c) }
    "llvm.powi.f32.i32" => fn powi32(base: f32, power: i32) -> f32 { powi!(base, power) }
    "llvm.powi.f64.i32" => fn powi64(base: f64, power: i32) -> f64 { powi!(base, power) }
    "llvm.ldexp.f32.i32" => fn ldexp32(x: f32, power: i32) -> f32 { libm::ldexpf(x, power) }
    "llvm.ldexp.f64.i32" => fn ldexp64(x: f64, power: i32) -> f64 { libm::ldexp(x, power) }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    #[test]
    fn powi_gives_the_hosts_bits() {
        for power in (-40..40).chain([i32::MIN, i32::MAX]) {
            for base in [0.0, -1.0, 1.000_000_1, -3.7, 0.1, 1e20] {
                let (single, power) = (black_box(base as f32), black_box(power));
                assert_eq!(super::powi32(single, power).to_bits(), single.powi(power).to_bits());
                assert_eq!(super::powi64(base, power).to_bits(), base.powi(power).to_bits());
            }
        }
    }
}
