//! One kernel for every kind of device.

use crosslane::foreign::{Foreign, Language, Reads, Source, Writes};
use crosslane::prelude::*;

#[kernel]
fn accumulate(x: &u32, sum: &mut u32) {
    *sum = sum.wrapping_add(*x);
}

const IN_C: &str = "kernel void accumulate(global const uint *x, global uint *sum) {
    sum[get_global_id(0)] += x[get_global_id(0)];
}";

/// Adds one buffer to another of its length.
pub struct Adder(Option<Foreign<(Reads<u32>, Writes<u32>)>>);

impl Adder {
    pub fn new(device: &Device) -> crosslane::Result<Self> {
        // SAFETY: these are the kernel's parameters, and `launch` keeps it within its buffers.
        let compile =
            || unsafe { device.foreign(Source::new(Language::OpenClC, IN_C), "accumulate") };
        (!device.info().capabilities.rust_kernels).then(compile).transpose().map(Self)
    }

    #[inline]
    pub fn launch(
        &self,
        queue: &Queue,
        x: &Buffer<u32>,
        sum: &mut Buffer<u32>,
    ) -> crosslane::Result<Event> {
        match (self.0, x.len().min(sum.len())) {
            (Some(kernel), len) => queue.launch(kernel.call((x, sum)).over([len])),
            (None, _) => queue.launch(accumulate(x, sum)),
        }
    }
}
