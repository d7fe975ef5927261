//! Where a user gets the crates from: a git repository, or a registry of their packages.

use super::write;
use crate::tools;
use crate::{capture, root, run};
use anyhow::{Context, Result, ensure};
use cargo_metadata::MetadataCommand;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use toml::toml;

/// Commits the working tree to a new repository at `folder`, and returns its URL.
pub fn repository(folder: &Path) -> Result<String> {
    fs::create_dir_all(folder)?;
    let commit = ["-c", "user.name=test", "-c", "user.email=", "commit", "--quiet", "-m", "Test"];
    for arguments in [&["init", "--quiet"][..], &["add", "--all"], &commit] {
        let mut git = Command::new("git");
        // Neither the developer's settings nor a running hook's variables may reach it.
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", folder).env("GIT_WORK_TREE", root()).current_dir(root());
        run(git.args(arguments))?;
    }
    let mut url = String::from("file://");
    for &byte in folder.as_os_str().as_encoded_bytes() {
        match byte {
            b'/' | b'.' | b'-' | b'_' => url.push(byte.into()),
            _ if byte.is_ascii_alphanumeric() => url.push(byte.into()),
            _ => write!(url, "%{byte:02X}")?,
        }
    }
    Ok(url)
}

/// A folder of crates that stands in for the default registry.
pub struct Registry(PathBuf);

impl Registry {
    /// Fills `folder` with the workspace's dependencies, for a cargo whose home is `home`.
    pub fn new(folder: &Path, home: &Path) -> Result<Self> {
        let mut vendor =
            tools::cargo(&["vendor", "--quiet", "--locked", "--respect-source-config"]);
        capture(vendor.arg(folder))?;
        let directory = folder.display().to_string();
        let config = toml! {
            [source]
            crates-io.replace-with = "local"
            local.directory = directory
        };
        write(home, &[("config.toml", &config.to_string())])?;
        Ok(Self(folder.into()))
    }

    /// Returns the folder for a new crate's files.
    pub fn add(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        write(&folder, &[(".cargo-checksum.json", r#"{"files": {}}"#)])?;
        Ok(folder)
    }
}

/// A crate as `cargo publish` would upload it.
pub struct Package {
    pub name: String,
    /// True if the package has features or programs, which a dependent crate may leave uncompiled.
    pub has_extras: bool,
    archive: PathBuf,
}

impl Package {
    /// Packages every crate of the workspace that can be published, in the folder `target`.
    pub fn all(target: &Path) -> Result<Vec<Self>> {
        let metadata = MetadataCommand::new().current_dir(root()).no_deps().exec();
        let members = metadata.context("cargo metadata failed")?.packages;
        let public =
            members.iter().filter(|it| it.publish.as_ref().is_none_or(|to| !to.is_empty()));
        let packages: Vec<_> = public.map(|it| Self::read(it, target)).collect::<Result<_>>()?;

        // The builds that follow verify the packages.
        let mut cargo = tools::cargo(&["package", "--quiet", "--allow-dirty", "--no-verify"]);
        cargo.args(packages.iter().map(|it| format!("--package={}", it.name)));
        run(cargo.arg("--target-dir").arg(target))?;
        Ok(packages)
    }

    fn read(member: &cargo_metadata::Package, target: &Path) -> Result<Self> {
        let (name, version) = (&member.name, &member.version);
        for (key, is_present) in [
            ("description", member.description.is_some()),
            ("license", member.license.is_some()),
            ("readme", member.readme.is_some()),
            ("rust-version", member.rust_version.is_some()),
        ] {
            ensure!(is_present, "the Cargo.toml of `{name}` lacks `{key}`");
        }
        Ok(Self {
            name: name.to_string(),
            has_extras: !member.features.is_empty() || member.targets.iter().any(|it| it.is_bin()),
            archive: target.join(format!("package/{name}-{version}.crate")),
        })
    }

    /// Unpacks the archive into `folder`. Fails if the package lacks a licence.
    pub fn unpack(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let mut tar = Command::new("tar");
        run(tar.arg("-xzf").arg(&self.archive).arg("--strip-components=1").current_dir(folder))?;
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            ensure!(
                fs::read(folder.join(licence)).ok() == Some(fs::read(root().join(licence))?),
                "the package `{}` lacks {licence}; link to the workspace's from its folder",
                self.name
            );
        }
        Ok(())
    }
}
