//! Installs what the machine lacks: by rustup where it can, else from conda-forge into a cache.

use crate::{root, run};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// The cargo that runs this, in the workspace's root.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root()).args(arguments);
    cargo
}

fn works(program: &str, arguments: &[&str]) -> bool {
    let status =
        Command::new(program).args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

fn add_component(name: &str) -> bool {
    run(Command::new("rustup").args(["component", "add", name])).is_ok()
}

/// Adds rustfmt and clippy. A failure is reported later, when the missing linter is run.
pub fn install_linters() {
    for (command, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !works("cargo", &[command, "--version"]) {
            add_component(component);
        }
    }
}

pub fn ptxas() -> Result<PathBuf> {
    if works("ptxas", &["--version"]) {
        return Ok("ptxas".into());
    }
    conda(&["cuda-nvcc-tools=13.0"], &[], "bin/ptxas")
        .context("cannot install `ptxas`; the CUDA toolkit also has it")
}

/// The path `wanted` within conda-forge packages.
pub fn conda(packages: &[&str], flags: &[&str], wanted: &str) -> Result<PathBuf> {
    let home = std::env::home_dir().map(|home| home.join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or(home)
        .unwrap_or(root().join("target"));
    let package = packages[0];
    let prefix = cache.join("crosslane").join(package.replace('=', "-"));
    if !prefix.join(wanted).exists() {
        let manager =
            ["micromamba", "mamba", "conda"].into_iter().find(|it| works(it, &["--version"]));
        let mut create =
            Command::new(manager.context("none of micromamba, mamba and conda is on the PATH")?);
        create.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
        ]);
        run(create.arg(&prefix).args(flags).args(packages))?;
    }
    ensure!(prefix.join(wanted).exists(), "{package} has no {wanted}");
    Ok(prefix.join(wanted))
}
