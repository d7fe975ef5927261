//! Compares each function with its `f64` counterpart. `CROSSLANE_MATH_STEP=1` tries every `f32`.

use super::*;

const EDGES: [f32; 12] = [
    0.0,
    1e-45,
    f32::MIN_POSITIVE,
    0.5,
    1.0,
    2.0,
    3.0,
    4.5,
    1e10,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

fn inputs(usual_step: usize) -> impl Iterator<Item = f32> {
    let step = std::env::var("CROSSLANE_MATH_STEP").map_or(usual_step, |it| it.parse().unwrap());
    (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(edges())
}

fn edges() -> impl Iterator<Item = f32> {
    EDGES.into_iter().flat_map(|x| [x, -x])
}

/// The distance from the true value. A wrong sign, infinity or NaN is infinitely far.
fn ulps(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if found.to_bits() == rounded.to_bits() || found.is_nan() && exact.is_nan() {
        return 0.0;
    } else if found.is_nan() || exact.is_nan() || found.signum() != rounded.signum() {
        return f64::INFINITY;
    }
    let binade =
        f32::from_bits(rounded.abs().clamp(f32::MIN_POSITIVE, f32::MAX).to_bits() & 0xff << 23);
    (f64::from(found) - exact).abs() / (f64::from(binade) * f64::from(f32::EPSILON))
}

macro_rules! bounds {
    ($($name:ident: $bound:literal from $reference:expr;)*) => {$(
        #[test]
        fn $name() {
            let errors = inputs(10_007).map(|x| (ulps(super::$name(x), $reference(f64::from(x))), x));
            let (error, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            assert!(error <= $bound, "{error} ulps at {x:e}");
        }
    )*};
}

bounds! {
    exp: 1.0 from f64::exp;
    exp2: 1.0 from f64::exp2;
    ln: 1.0 from f64::ln;
    log2: 2.0 from f64::log2;
    log10: 3.0 from f64::log10;
    sin: 2.0 from f64::sin;
    cos: 2.0 from f64::cos;
    tan: 4.0 from f64::tan;
    tanh: 2.0 from f64::tanh;
    erf: 2.0 from libm::erf;
    rsqrt: 2.0 from |x: f64| 1.0 / x.sqrt();
}

#[test]
fn powers_are_within_an_ulp() {
    let check = |x: f32, y: f32| {
        let error = ulps(powf(x, y), f64::from(x).powf(f64::from(y)));
        assert!(error <= 1.0, "{error} ulps at {x:e}, {y:e}");
    };
    for x in inputs(400_009) {
        // These exponents take the result to the ends of the range, where the error is largest.
        let extremes = [-148.3, -125.1, 60.7, 127.9].map(|it| it / x.abs().log2());
        edges().chain(extremes).for_each(|y| check(x, y));
    }
}

#[test]
fn powers_of_two_are_exact() {
    for power in -149..128 {
        let x = 2_f64.powi(power) as f32;
        assert_eq!((super::exp2(power as f32), super::log2(x)), (x, power as f32));
    }
}
