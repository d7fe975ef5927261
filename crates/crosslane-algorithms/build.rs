//! Turns on the device compiler, also for the crates that use this one.

fn main() {
    crosslane_build::kernels();
}
