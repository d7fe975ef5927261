//! A kernel gets GPU code wherever Rust allows a function.

use crate::{Outcome, Test};
use crosslane::{Device, kernel as renamed};

/// Checks that a launch adds `$step` to each element.
macro_rules! adds {
    ($device:expr, $kernel:path, $step:expr) => {{
        let queue = $device.queue()?;
        let mut x = queue.upload(&[10_u32, 20])?;
        queue.launch($kernel(&mut x))?;
        assert_eq!(queue.download(&x)?, [10 + $step, 20 + $step]);
        Ok(())
    }};
}

macro_rules! declare {
    ($($name:ident $step:expr),*) => {$(
        #[crosslane::kernel]
        fn $name(x: &mut u32) {
            *x += $step;
        }
    )*};
}
declare!(first_of_a_macro 1, second_of_a_macro 2);

include!("placement_included.in");

#[cfg(test)]
mod only_in_tests {
    #[cfg_attr(unix, crosslane::kernel)]
    pub fn step(x: &mut u32) {
        *x += 4;
    }
}

fn in_a_function(device: &Device) -> Outcome {
    #[renamed]
    fn step(x: &mut u32) {
        *x += 5;
    }
    adds!(device, step, 5)
}

#[renamed]
fn step_by<const STEP: u32>(x: &mut u32) {
    *x += STEP;
}

/// More instances than the runtime finds without a lock.
fn unlisted_instances(device: &Device) -> Outcome {
    fn one<const STEP: u32>(device: &Device) -> Outcome {
        let queue = device.queue()?;
        let mut x = queue.zeroed(1)?;
        queue.launch(step_by::<STEP>(&mut x))?;
        assert_eq!(queue.download(&x)?, [STEP]);
        Ok(())
    }
    [one::<1>, one::<2>, one::<3>, one::<4>, one::<5>, one::<6>, one::<5>]
        .iter()
        .try_for_each(|it| it(device))
}

pub const TESTS: &[(&str, Test)] = &[
    ("first_of_a_macro", |device| adds!(device, first_of_a_macro, 1)),
    ("second_of_a_macro", |device| adds!(device, second_of_a_macro, 2)),
    ("included", |device| adds!(device, included, 3)),
    ("only_in_tests", |device| adds!(device, only_in_tests::step, 4)),
    ("in_a_function", in_a_function),
    ("unlisted_instances", unlisted_instances),
];
