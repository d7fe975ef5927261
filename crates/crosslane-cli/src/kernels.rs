//! The kernel with which the commands try a device.

use crosslane::prelude::*;

#[kernel]
pub fn accumulate(x: &u32, sum: &mut u32) {
    *sum = sum.wrapping_add(*x);
}
