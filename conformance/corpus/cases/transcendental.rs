//! The one exception to exact results: the bound that `docs/kernels.md` states.

use super::apply;
use crate::inputs::{self, real};
use crate::{Outcome, Test};
use crosslane::Scalar;
use crosslane::prelude::*;

const MAX_ULPS: u64 = 4;

/// `function` gives the bits of a float whose sign is the bit `sign`, or `u64::MAX` for a NaN.
fn within_bound(
    device: &Device,
    sign: u64,
    function: impl Fn(u64, u64) -> u64 + Scalar,
) -> Outcome {
    let (queue, inputs) = (device.queue()?, inputs::pairs(1 << 16));
    let mut results = queue.zeroed(inputs.len())?;
    queue.launch(apply(function, &queue.upload(&inputs)?, &mut results))?;
    for ([a, b], result) in inputs.into_iter().zip(queue.download(&results)?) {
        let expected = function(a, b);
        let is_close = result.abs_diff(expected) <= MAX_ULPS && (result ^ expected) & sign == 0;
        assert!(is_close, "{result:#x} is not {expected:#x}, for {a:#x} and {b:#x}");
    }
    Ok(())
}

macro_rules! functions {
    ($($name:ident($($other:ident)?))*) => {
        pub const TESTS: &[(&str, Test)] = &[$((stringify!($name), |device| {
            within_bound(device, 1 << 31, functions!(@ f32 $name $($other)?))?;
            within_bound(device, 1 << 63, functions!(@ f64 $name $($other)?))
        })),*];
    };
    (@ $float:ident $name:ident $($other:ident)?) => {
        |a: u64, b: u64| {
            // Any float, one of ordinary size, or one near the interval from -1 to 1.
            let number = |bits: u64| match b % 3 {
                0 => inputs::tame($float::from_bits(bits as _)),
                1 => $float::from(real(bits)),
                _ => $float::from(real(bits)) / 100.0,
            };
            $(let $other = number(b);)?
            let result = number(a).$name($($other)?);
            if result.is_nan() { u64::MAX } else { result.to_bits() as _ }
        }
    };
}

functions! {
    exp() exp2() exp_m1() ln() log2() log10() ln_1p() powf(y) cbrt() hypot(y) sin() cos() tan() asin() acos() atan()
    atan2(y) sinh() cosh() tanh() asinh() acosh() atanh()
}
