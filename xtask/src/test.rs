//! The linters and all tests.

use crate::tools;
use crate::{api, assemble, build, chart, layers, mpi, packaging, python, run};
use anyhow::Result;
use std::process::Command;

const EVERYTHING: [&str; 3] = ["--workspace", "--all-targets", "--all-features"];

pub fn all() -> Result<()> {
    let mpi = mpi::install()?;
    let cargo = |arguments: &[&str]| {
        let mut cargo = tools::cargo(arguments);
        // The extension uses Python's stable interface, so its build needs no interpreter.
        cargo.envs(mpi.clone()).env("PYO3_NO_PYTHON", "1");
        cargo
    };
    layers::check()?;
    lint(cargo)?;
    api::check()?;
    chart::check()?;
    let messages = build(cargo(&["build"]).args(EVERYTHING))?;
    assemble::all(&messages)?;
    let required = std::env::var("CROSSLANE_REQUIRE").unwrap_or_default() + ",opencl";
    run(cargo(&["test", "--workspace", "--all-features", "--no-fail-fast"])
        .envs(tools::pocl()?)
        .env("CROSSLANE_REQUIRE", required))?;
    python::test(&messages)?;
    packaging::test()
}

fn lint(cargo: impl Fn(&[&str]) -> Command) -> Result<()> {
    tools::install_linters();
    run(&mut cargo(&["fmt", "--all", "--check"]))?;
    for peer in ["rust", "cubecl"] {
        run(&mut cargo(&[
            "fmt",
            "--check",
            &format!("--manifest-path=bench/peers/{peer}/Cargo.toml"),
        ]))?;
    }
    let clippy =
        |arguments: &[&str]| run(cargo(&["clippy"]).args(arguments).args(["--", "-Dwarnings"]));
    clippy(&EVERYTHING)?;
    for feature in ["", "cuda", "opencl"] {
        clippy(&["--package=crosslane", "--no-default-features", "--features", feature])?;
    }
    // The kernel crate as the device compiler builds it.
    let device = ["--cfg=crosslane_device", "--cfg=crosslane_known_fmt", "-Dwarnings"];
    let kernel = ["clippy", "--package=crosslane-kernel", "--target-dir=target/device", "--"];
    run(cargo(&kernel).args(device).env("RUSTC_BOOTSTRAP", "1"))?;
    // The CubeCL peer is left out: its dependencies take longer to check than all the rest.
    clippy(&["--manifest-path=bench/peers/rust/Cargo.toml", "--target-dir=target/peer"])?;
    let packages = ["--package=crosslane", "--package=crosslane-build"];
    run(cargo(&["doc", "--no-deps", "--all-features"])
        .args(packages)
        .env("RUSTDOCFLAGS", "-Dwarnings"))
}
