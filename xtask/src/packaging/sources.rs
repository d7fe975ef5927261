//! Where a user gets the crates from: a git repository, or a registry of their packages.

use super::write;
use crate::tools;
use crate::{root, run};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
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
        run(vendor.arg(folder).stdout(Stdio::null()))?;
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
    /// It has features or programs, so a crate that depends on it may not compile all of it.
    pub has_extras: bool,
    archive: PathBuf,
}

impl Package {
    /// Packages every crate of the workspace that can be published, in the folder `target`.
    pub fn all(target: &Path) -> Result<Vec<Self>> {
        let mut metadata = tools::cargo(&["metadata", "--no-deps", "--format-version=1"]);
        let metadata = metadata.stderr(Stdio::inherit()).output()?.stdout;
        let metadata: Value = serde_json::from_slice(&metadata).context("cargo metadata failed")?;
        let members = metadata["packages"].as_array().into_iter().flatten();
        let public = members.filter(|it| it["publish"].as_array().is_none_or(|to| !to.is_empty()));
        let packages: Vec<_> = public.map(|it| Self::read(it, target)).collect::<Result<_>>()?;

        // The builds that follow verify them.
        let mut cargo = tools::cargo(&["package", "--quiet", "--allow-dirty", "--no-verify"]);
        cargo.args(packages.iter().map(|it| format!("--package={}", it.name)));
        run(cargo.arg("--target-dir").arg(target))?;
        Ok(packages)
    }

    fn read(member: &Value, target: &Path) -> Result<Self> {
        let [name, version] = ["name", "version"].map(|it| member[it].as_str().unwrap_or_default());
        for key in ["description", "license", "readme", "rust_version"] {
            let spelt = key.replace('_', "-");
            ensure!(member[key].is_string(), "the Cargo.toml of `{name}` lacks `{spelt}`");
        }
        let mut targets = member["targets"].as_array().into_iter().flatten();
        let has_features = member["features"].as_object().is_some_and(|it| !it.is_empty());
        Ok(Self {
            name: name.into(),
            has_extras: has_features || targets.any(|it| it["kind"][0] == "bin"),
            archive: target.join(format!("package/{name}-{version}.crate")),
        })
    }

    /// Unpacks it into `folder`. Fails if it lacks a licence.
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
