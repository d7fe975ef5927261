//! The model's kernels.

use crosslane::memory::SliceMut;
use crosslane::queue::Command;
use crosslane::{Event, Result, kernel};

/// Updates with different `k` do not commute.
pub fn mixed(x: u32, k: u32) -> u32 {
    x.wrapping_mul(31).wrapping_add(k)
}

#[kernel]
pub fn mix_scalar(k: u32, x: &mut u32) {
    *x = mixed(*x, k);
}

#[kernel(joins)]
pub fn mix_element(k: &u32, x: &mut u32) {
    *x = mixed(*x, *k);
}

#[kernel(joins)]
pub fn explode(tag: u32, x: &mut u32) {
    *x = !*x;
    panic!("cause #{tag}#");
}

/// Like `explode`, as a host task.
pub fn fail_on_host(cmd: Command<'_>, tag: u32, to: SliceMut<'_, u32>) -> Result<Event> {
    cmd.host_fn(to, move |to| {
        to[0] = !to[0];
        panic!("cause #{tag}#")
    })
}
