//! Packs the tests, examples and benchmarks into `dist/`, with a script that runs them.

use crate::tools;
use crate::{build, python, root};
use anyhow::Result;
use cargo_metadata::Artifact;
use std::fs;

/// Builds what the bundle has.
pub fn build_release() -> Result<Vec<Artifact>> {
    let mut cargo = tools::cargo(&[
        "build",
        "--release",
        "--bins",
        "--lib",
        "--examples",
        "--test=conformance",
        "--test=model",
        "--test=programs",
        "--test=corpus",
        "--test=algorithms",
        "--test=replies",
    ]);
    cargo.args(
        [
            "conformance",
            "corpus",
            "algorithms",
            "port",
            "examples",
            "bench",
            "cli",
            "chat",
            "python-example",
        ]
        .map(|name| format!("--package=crosslane-{name}")),
    );
    build(&mut cargo)
}

pub fn pack() -> Result<()> {
    let (built, dist) = (build_release()?, root().join("dist"));
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    let copy = |from: &std::path::Path, folder: &str, name: &str| {
        fs::create_dir_all(dist.join(folder))?;
        fs::copy(from, dist.join(folder).join(name))
    };
    for artifact in &built {
        if let Some(path) = &artifact.executable {
            let name = &artifact.target.name;
            let folder = if artifact.target.is_example() { "examples" } else { "bin" };
            copy(path.as_ref(), folder, name)?;
            // Without `strip` the bundle is only larger.
            let _ = std::process::Command::new("strip").arg(dist.join(folder).join(name)).status();
        }
    }
    for name in [
        "run.sh",
        "cuda.cu",
        "solve.cu",
        "solve.py",
        "kernels.cu",
        "kernels.py",
        "library.cu",
        "chains.cu",
        "decode.py",
        "opencl_kernels.c",
        "kernels.cl",
        "bench.h",
    ] {
        copy(&root().join("bench/peers").join(name), "peers", name)?;
    }
    python::install_extension(&built, &dist.join("python"))?;
    copy(&root().join("examples/python/test_lanes.py"), "python", "test_lanes.py")?;
    copy(&root().join("xtask/run.sh"), "", "run.sh")?;
    Ok(())
}
