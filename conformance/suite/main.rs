//! One suite for every device.
//!
//! A case runs on each device, or pair of devices, that it applies to. Cases for a device that
//! the machine lacks are reported as ignored, unless `CROSSLANE_REQUIRE` lists its back end.

mod atomics;
mod crossing;
mod devices;
mod elements;
mod endings;
mod events;
mod failures;
mod fragments;
mod fusion;
mod gpu_level;
mod graphs;
mod group_arrays;
mod groups;
mod handlers;
mod hangs;
mod harness;
mod host_tasks;
mod interop;
mod joins;
mod large;
mod launches;
mod lifetimes;
mod limits;
mod math;
mod matrices;
mod memory;
mod panics;
mod pasting;
mod paths;
mod portions;
mod printing;
mod process;
mod queues;
mod resources;
mod round_trips;
mod stacks;
mod subgroups;
mod support;
mod sync;
mod totals;
mod tracing;
mod vectors;
mod views;
mod windows;

fn main() -> std::process::ExitCode {
    harness::main()
}
