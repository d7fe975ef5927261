use crosslane::prelude::*;

#[kernel]
fn everyone_writes_everything(item: Item, all: &mut [f32]) {}

#[kernel]
fn keeps_its_argument(x: &'static f32) {}

#[kernel]
fn returns(x: &f32) -> f32 {}

#[kernel]
fn has_no_range(all: &[f32]) {}

#[kernel]
fn safe_with_a_pointer(item: Item, out: *mut f32) {}

#[kernel(gpu)]
fn safe_gpu() {}

#[kernel]
fn atomics_between_phases(group: &mut Group<32>, counts: &[Atomic<u32>]) {}

#[kernel]
fn no_group(sum: PerGroup<f32>, x: &f32) {}

fn main() {}
