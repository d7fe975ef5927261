//! `cargo xtask test sanitizer`: the suites that run on a CPU, under ThreadSanitizer.
//!
//! The standard library is rebuilt with the sanitizer, which otherwise cannot see its locks.

use crate::{capture, run, tools};
use anyhow::{Context, Result};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

pub fn test() -> Result<()> {
    let version = String::from_utf8(capture(Command::new("rustc").arg("--version"))?)?;
    let version = version.split(' ').nth(1).context("rustc has not printed its version")?;
    let package = format!("rust-src={version}");
    let library = tools::conda(&[&package], &["--no-deps"], "lib/rustlib/src/rust/library")?;
    let mut cargo = tools::cargo(&["test", "-Zbuild-std", "--target", TARGET, "--no-fail-fast"]);
    cargo.args(["--target-dir=target/sanitizer", "--package=crosslane-conformance"]).envs([
        ("RUSTC_BOOTSTRAP", "1"),
        ("RUSTFLAGS", "-Zsanitizer=thread"),
        ("CROSSLANE_STRESS", "light"),
        ("CROSSLANE_MODEL_PROGRAMS", "300"),
    ]);
    cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    // The cases that measure memory and idle time repeat one command millions of times.
    run(cargo.args(["--test=conformance", "--test=model", "--", "--skip=resources::"]))
}
