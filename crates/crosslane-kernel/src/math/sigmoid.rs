//! The odd functions that level off at one: a polynomial near zero, and an exponential elsewhere.

use super::exponential::moderate_exp2;
use super::polynomial;
use core::f32::consts::LOG2_E;

/// The error function, within 2 ulps.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let series =
        [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -7.997853e-4, 7.806903e-5];
    let near = polynomial(x * x, series).mul_add(x, x);
    // The logarithm of `1 - erf`, divided by `size`.
    let series =
        [-1.6283658, -0.9160513, -0.15371765, 0.03466132, -0.005431187, 5.082922e-4, -2.0389372e-5];
    let size = x.abs().min(4.0);
    let far = 1.0 - moderate_exp2(polynomial(size, series) * size);
    if x.abs() >= 1.0 { far.copysign(x) } else { near }
}

/// The hyperbolic tangent, within 2 ulps.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let series = [-0.33333284, 0.13331486, -0.053743172, 0.020649709, -0.005716203];
    let (square, size) = (x * x, x.abs());
    let near = (polynomial(square, series) * square).mul_add(size, size);
    let far = 1.0 - 2.0 / (moderate_exp2(size.min(10.0) * (2.0 * LOG2_E)) + 1.0);
    (if size >= 0.625 { far } else { near }).copysign(x)
}
