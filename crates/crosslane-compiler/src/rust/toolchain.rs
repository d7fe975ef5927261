//! What the device compiler needs to know about the rustc in use.

use super::Unsupported;
use super::command::Rustc;
use super::process::Process;
use crate::base::files::{self, Scratch};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Serialize, Deserialize)]
pub struct Toolchain {
    pub version: String,
    /// The archives of `core`, `std` and their dependencies, `core` first.
    pub archives: Vec<PathBuf>,
    /// Whether `fmt::Arguments` is laid out as `passes::panics` expects. If not, kernels format their
    /// panic messages themselves, which gives the same text from more code.
    pub has_known_fmt: bool,
}

impl Toolchain {
    /// Loads the LLVM of the rustc that has started this process, and examines that rustc.
    pub fn open(root: &Rustc, cache: &Path) -> Result<Self> {
        let target = ["--target", "--sysroot"]
            .map(|option| root.value(option).map(|it| format!("{option}={it}")));
        let key = crate::base::hash((files::stamp(&root.program), &root.program, &target));
        let record = cache.join(format!("toolchain-{key:x}"));
        let toolchain = match files::load(&record) {
            Some((toolchain, _)) => toolchain,
            None => {
                let toolchain = Self::examine(
                    &root.program,
                    &target.into_iter().flatten().collect::<Vec<_>>(),
                    cache,
                )?;
                files::save(&record, &toolchain, &[]).map(|()| toolchain)?
            }
        };
        let library = Process::this().parent().and_then(|rustc| rustc.library("libLLVM"));
        let library =
            library.context("it has no shared LLVM library, as rustup's Linux toolchains have");
        library
            .and_then(|it| crate::llvm::load(&it))
            .with_context(|| format!("cannot use {}", toolchain.version))?;
        Ok(toolchain)
    }

    fn examine(rustc: &Path, target: &[String], cache: &Path) -> Result<Self> {
        let version = output(Command::new(rustc).arg("--version"))?;
        let facts = output(
            Command::new(rustc).args(target).args(["--print=target-libdir", "--print=cfg"]),
        )?;
        if !facts.contains("target_pointer_width=\"64\"")
            || !facts.contains("target_endian=\"little\"")
        {
            bail!(Unsupported::always(
                "kernels are compiled for GPUs only on 64-bit little-endian targets"
            ));
        }
        let entries = std::fs::read_dir(facts.lines().next().unwrap_or_default())?.flatten();
        let mut archives: Vec<_> = entries
            .map(|it| it.path())
            .filter(|it| it.extension() == Some("rlib".as_ref()))
            .collect();
        archives.sort_by_key(|it| (!it.to_string_lossy().contains("/libcore-"), it.clone()));

        let scratch = Scratch::new(cache.join(format!("probe-{}", std::process::id())))?;
        let (source, probe) = (scratch.0.join("probe.rs"), scratch.0.join("probe"));
        files::write(&source, include_bytes!("layout_probe.rs"))?;
        let built =
            output(Command::new(rustc).arg("--edition=2024").arg(&source).arg("-o").arg(&probe));
        built.with_context(|| format!("cannot examine {version}"))?;
        let found = String::from_utf8_lossy(&Command::new(&probe).output()?.stdout).into_owned();
        ensure!(
            found.contains("location"),
            "{version} lays out `Location` in a way that this Crosslane does not know"
        );
        Ok(Self { version, archives, has_known_fmt: found.contains("arguments") })
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.env_remove("CARGO_MAKEFLAGS").output().context("cannot run rustc")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
