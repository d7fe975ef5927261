//! Builds the README's first program as its readers would, in a folder outside the checkout.
//!
//! Each compiler has one profile and one target folder, so it builds the dependencies only once.
//! Every path has a space in it.

mod program;
mod readme;
mod sources;
mod user;
mod workspace;

use anyhow::{Result, ensure};
use program::Program;
use readme::FirstProgram;
use sources::{Package, Registry};
use std::fs;
use std::path::Path;
use toml::{Table, toml};
use user::User;

/// How the first program's output ends.
const FIRST_RESULT: &str = ": [2.0, 4.0, 6.0]";

pub fn test() -> Result<()> {
    let readme = FirstProgram::read()?;
    let scratch = tempfile::Builder::new().prefix("crosslane user ").tempdir()?;
    let folder = |name: &str| scratch.path().join(name);
    let home = folder("cargo home");
    let packages = Package::all(&folder("packages"))?;
    // Where `cargo vendor` would put it.
    let registry = Registry::new(&folder("workspace/vendor"), &home)?;

    let debug = User::new("1.95", &home, folder("debug target"))?;
    let mut release = User::new("1.96", &home, folder("release target"))?;
    // These flags and settings have to apply to the host without breaking the device compile.
    release.rustflags = "-Ctarget-cpu=native -Dwarnings";
    release.profile = &[("LTO", "true"), ("DEBUG", "line-tables-only"), ("PANIC", "abort")];
    // Cargo makes the other target folder itself.
    fs::create_dir(&debug.target)?;
    let first_program = |name: &str, source: Table, user, profile| {
        let files = [("src/main.rs", &*readme.main), ("build.rs", &readme.build_script)];
        write_crate(&folder(name), name, readme.manifest(&source), &files)?;
        run_first(user, &folder(name), name, profile)
    };

    // While the registry lacks our crates, nothing can take them from there by mistake.
    let url = sources::repository(&folder("repository"))?;
    first_program("cloned", toml!(git = url), &debug, "debug")?;

    for package in &packages {
        package.unpack(&registry.add(&package.name)?)?;
    }
    let version = env!("CARGO_PKG_VERSION");
    first_program("packaged", toml!(version = version), &release, "release")?;
    workspace::test(&debug, &readme, &registry, &folder("workspace"))?;
    check_extras(&debug, &packages, &folder("extras"))
}

fn run_first(user: &User<'_>, folder: &Path, name: &str, profile: &str) -> Result<()> {
    let arguments: &[_] = if profile == "release" { &["run", "--release"] } else { &["run"] };
    let out = user.cargo(folder, arguments)?.out;
    ensure!(out.trim_end().ends_with(FIRST_RESULT), "the first program printed {out}");
    let program = Program::read(user.target.join(profile).join(name))?;
    ensure!(program.has_cuda()?, "the default features lack the CUDA back end");
    program.expect_kernel(name, "saxpy", "src/main.rs").map(drop)
}

/// Checks that the packages have the files for their optional features and their programs.
fn check_extras(user: &User<'_>, packages: &[Package], folder: &Path) -> Result<()> {
    for package in packages.iter().filter(|it| it.has_extras) {
        package.unpack(&folder.join("crates").join(&package.name))?;
    }
    let manifest = toml! { workspace = { resolver = "3", members = ["crates/*"] } };
    write(folder, &[("Cargo.toml", &manifest.to_string())])?;
    user.cargo(folder, &["check", "--all-features"]).map(drop)
}

fn write_crate(
    folder: &Path,
    name: &str,
    mut manifest: Table,
    files: &[(&str, &str)],
) -> Result<()> {
    manifest.extend(toml! { package = { name = name, version = "1.0.0", edition = "2024" } });
    write(folder, &[("Cargo.toml", &manifest.to_string())])?;
    write(folder, files)
}

fn write(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}
