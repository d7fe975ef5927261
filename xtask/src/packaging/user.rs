//! Cargo as a user runs it: with one compiler, one target folder, and nothing of our environment.

use crate::{steps, tools};
use anyhow::{Context, Result, ensure};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct User<'a> {
    /// The `bin` folder of the toolchain, if it is not the one that builds the workspace.
    toolchain: Option<PathBuf>,
    release: &'a str,
    home: &'a Path,
    pub target: PathBuf,
    pub rustflags: &'a str,
    /// Settings of the release profile, as the ends of the names of cargo's variables.
    pub profile: &'a [(&'a str, &'a str)],
}

pub struct Printed {
    pub out: String,
    pub log: String,
}

impl<'a> User<'a> {
    /// Installs Rust `release`, such as `1.95`, unless that builds the workspace.
    pub fn new(release: &'a str, home: &'a Path, target: PathBuf) -> Result<Self> {
        let ours = Command::new("rustc").arg("--version").output().context("cannot run rustc")?;
        let is_ours = ours.stdout.starts_with(format!("rustc {release}.").as_bytes());
        let toolchain = (!is_ours).then(|| install(release)).transpose()?;
        Ok(Self { toolchain, release, home, target, rustflags: "", profile: &[] })
    }

    /// Runs cargo in `folder`. A warning is a failure.
    pub fn cargo(&self, folder: &Path, arguments: &[&str]) -> Result<Printed> {
        let name = folder.file_name().unwrap_or_default().display();
        steps::note(&format!("{name}, Rust {}$ cargo {}", self.release, arguments.join(" ")));
        let output = self.command()?.current_dir(folder).args(arguments).output()?;
        let [out, log] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        ensure!(output.status.success(), "that command ended with {}:\n{out}{log}", output.status);
        let warns = log.lines().any(|line| line.starts_with("warning"));
        ensure!(!warns, "that command gave a warning:\n{log}");
        Ok(Printed { out, log })
    }

    fn command(&self) -> Result<Command> {
        let mut cargo = match &self.toolchain {
            None => tools::cargo(&[]),
            Some(bin) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let path =
                    env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&path)));
                let mut cargo = Command::new(bin.join("cargo"));
                cargo.env("PATH", path?);
                cargo
            }
        };
        let is_ours = |name: &OsString| {
            let prefixes = ["CARGO", "RUSTC", "RUSTDOC", "CROSSLANE_DEVICE"];
            prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
        };
        for name in env::vars_os().map(|(name, _)| name).filter(is_ours) {
            cargo.env_remove(name);
        }
        cargo
            .env("CARGO_HOME", self.home)
            .env("CARGO_TARGET_DIR", &self.target)
            .env("CARGO_INCREMENTAL", "0")
            .env("RUSTFLAGS", self.rustflags);
        cargo.envs(
            self.profile.iter().map(|(key, value)| (format!("CARGO_PROFILE_RELEASE_{key}"), value)),
        );
        Ok(cargo)
    }
}

/// Returns the toolchain's `bin` folder.
fn install(release: &str) -> Result<PathBuf> {
    let library = format!("rust-std-{}-unknown-linux-gnu", env::consts::ARCH);
    let packages = ["rust", &library].map(|name| format!("{name}={release}.0"));
    // The other dependencies of these packages are a C toolchain, which the machine has.
    tools::conda(&packages.each_ref().map(String::as_str), &["--no-deps"], "bin")
        .with_context(|| format!("cannot install Rust {release}"))
}
