//! Functions of `f32` that are made for kernels.
//!
//! The methods of `f32`, such as `f32::exp`, call the host's C library on a CPU, one item at a time.
//! These functions are inlined and need no branch, so a CPU computes them for a vector of items at
//! once. They use only operations that IEEE 754 defines, so every device gives the same bits.
//!
//! Each states its largest error in units in the last place (ulps) of the true result. Infinities,
//! NaN, zeros and subnormals give what the method of the same name gives.
//!
//! In a `#[kernel(fast_math)]`, a GPU uses its approximate instructions instead.
//!
//! ```
//! use crosslane::{math, prelude::*};
//!
//! #[kernel]
//! fn sigmoid(x: &mut f32) {
//!     *x = 1.0 / (1.0 + math::exp(-*x));
//! }
//!
//! let queue = Device::open("cpu")?.queue()?;
//! let mut x = queue.upload(&[0.0, 200.0, -200.0])?;
//! queue.launch(sigmoid(&mut x))?;
//! assert_eq!(queue.download(&x)?, [0.5, 1.0, 0.0]);
//! # Ok::<(), crosslane::Error>(())
//! ```

#![allow(
    clippy::approx_constant,
    clippy::excessive_precision,
    reason = "a fitted coefficient can be near a well-known constant"
)]

/// Returns `$approximation` if this is a GPU's code for a `#[kernel(fast_math)]`.
macro_rules! if_fast {
    ($approximation:expr) => {
        #[cfg(crosslane_device)]
        if crate::arch::is_fast_math() {
            use crate::arch::approximate::*;
            return $approximation;
        }
    };
}

mod exponential;
mod logarithm;
mod power;
mod sigmoid;
#[cfg(test)]
mod tests;
mod trigonometric;

pub use exponential::{exp, exp2};
pub use logarithm::{ln, log2, log10};
pub use power::{powf, rsqrt};
pub use sigmoid::{erf, tanh};
pub use trigonometric::{cos, sin, tan};

/// Adding this to a float below 2²² rounds it to an integer, which the sum's low bits then hold.
const ROUND: f32 = 12_582_912.0;
/// Like [`ROUND`], for an `f64` below 2⁵¹.
const ROUND_WIDE: f64 = 6_755_399_441_055_744.0;

/// Evaluates a polynomial whose coefficients start with the constant term. All those of this module
/// are minimax fits for the relative error of the function's result.
#[inline(always)]
fn polynomial<const LEN: usize>(x: f32, coefficients: [f32; LEN]) -> f32 {
    let (mut sum, mut degree) = (coefficients[LEN - 1], LEN - 1);
    while degree > 0 {
        degree -= 1;
        sum = sum.mul_add(x, coefficients[degree]);
    }
    sum
}
