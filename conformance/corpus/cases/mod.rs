//! Small kernels that use the language, `core` and popular crates widely.

use crate::inputs::{self, Bits};
use crate::{Outcome, Test};
use crosslane::Scalar;
use crosslane::prelude::*;

/// Defines `TESTS`, in which `$check` tries each function of two numbers.
macro_rules! cases {
    ($check:path; $($name:ident($a:pat, $b:pat) $body:block)*) => {
        $(fn $name($a: u64, $b: u64) -> impl crate::inputs::Bits $body)*
        pub const TESTS: &[(&str, crate::Test)] = &[$((stringify!($name), |device| $check(device, $name))),*];
    };
}

mod arguments;
mod crates;
mod language;
mod library;
mod numbers;
mod panics;
mod placement;
mod statics;
mod transcendental;

pub const ALL: &[(&str, &[(&str, Test)])] = &[
    ("arguments", arguments::TESTS),
    ("crates", crates::TESTS),
    ("language", language::TESTS),
    ("library", library::TESTS),
    ("numbers", numbers::TESTS),
    ("panics", panics::TESTS),
    ("panics", panics::OF_THE_STACK),
    ("placement", placement::TESTS),
    ("statics", statics::TESTS),
    ("transcendental", transcendental::TESTS),
];

#[kernel]
fn apply<R: Bits, F: Fn(u64, u64) -> R + Scalar>(function: F, input: &[u64; 2], result: &mut u64) {
    *result = function(input[0], input[1]).bits();
}

/// Fails unless the device computes what a plain call does.
fn compare<R: Bits + 'static>(
    device: &Device,
    function: impl Fn(u64, u64) -> R + Scalar,
) -> Outcome {
    let (queue, inputs) = (device.queue()?, inputs::pairs(2048));
    let mut results = queue.zeroed(inputs.len())?;
    queue.launch(apply(function, &queue.upload(&inputs)?, &mut results))?;
    for ([a, b], result) in inputs.into_iter().zip(queue.download(&results)?) {
        assert_eq!(result, function(a, b).bits(), "for {a:#x} and {b:#x}");
    }
    Ok(())
}
