//! Has a crate's kernels compiled for NVIDIA GPUs, with the same `rustc` that builds the crate.
//!
//! ```no_run
//! // build.rs
//! fn main() { crosslane_build::kernels(); }
//! ```

#![allow(clippy::needless_doctest_main)]

/// Turns on the device compiler for each of the package's targets, and for the crates that depend on
/// the package.
///
/// This only tells `#[kernel]` where the compiler is. The compiler runs while rustc compiles the
/// crate, and so sees the same features, `cfg`s and dependencies.
pub fn kernels() {
    if !cfg!(target_os = "linux") {
        return println!(
            "cargo::warning=kernels will run on the CPU only: the device compiler needs Linux"
        );
    }
    println!("cargo::rustc-link-search=crate={}", env!("OUT_DIR"));
    // `sccache` leaves search paths out of its key, and would return a crate that was compiled without.
    println!("cargo::rustc-check-cfg=cfg(crosslane_compiler)");
    println!("cargo::rustc-cfg=crosslane_compiler");
    println!("cargo::rerun-if-changed={}/crosslane-compiler", env!("OUT_DIR"));
}
