//! `crosslane doctor`.

use crate::kernels::accumulate;
use anyhow::{Context, Result, anyhow, ensure};
use crosslane::foreign::Language;
use crosslane::{Device, ErrorKind};
use std::io::Write;
use std::path::Path;
use std::process::Command;

struct Report<'a> {
    out: &'a mut dyn Write,
    broken: usize,
}

impl Report<'_> {
    /// A part that `is_needed` counts as broken if it fails, and another only as missing.
    fn note(
        &mut self,
        part: &str,
        result: Result<String>,
        is_needed: bool,
        fix: &str,
    ) -> Result<()> {
        let error = match result {
            Ok(state) => return Ok(writeln!(self.out, "ok       {part}: {state}")?),
            Err(error) => format!("{error:#}"),
        };
        self.broken += usize::from(is_needed);
        let (verdict, cause) =
            (if is_needed { "broken " } else { "missing" }, error.lines().next());
        Ok(writeln!(
            self.out,
            "{verdict}  {part}: {}\n         fix: {fix}",
            cause.unwrap_or_default()
        )?)
    }
}

pub fn check(out: &mut dyn Write) -> Result<()> {
    let mut report = Report { out, broken: 0 };
    report.note("rustc", compiler(), false, "rustup update stable")?;
    report.note("LLVM, for GPU kernels", llvm(), false, "use a Linux toolchain from rustup")?;

    let names = Device::names();
    for name in &names {
        let result = run_kernel(name);
        let fix = match result
            .as_ref()
            .err()
            .and_then(|it| it.downcast_ref())
            .map(crosslane::Error::kind)
        {
            Some(ErrorKind::Usage) => "correct or unset that variable",
            Some(ErrorKind::Unsupported) if name.starts_with("cuda") => {
                "install crosslane-cli again, with a Linux toolchain from rustup"
            }
            _ => "update the device's driver",
        };
        report.note(name, result, true, fix)?;
    }
    let back_ends = [
        (
            "CUDA",
            "cuda:0",
            "for an NVIDIA GPU, install a driver for CUDA 12 or later, as by `ubuntu-drivers install`",
        ),
        (
            "OpenCL",
            "opencl:0",
            "install your device's driver or, for the CPU, `apt install pocl-opencl-icd`",
        ),
    ];
    for (part, name, fix) in back_ends.into_iter().filter(|it| !names.contains(&it.1.into())) {
        report.note(
            part,
            Device::open(name).map(|it| it.to_string()).map_err(Into::into),
            false,
            fix,
        )?;
    }
    let platforms: Vec<_> = names
        .iter()
        .flat_map(|it| Device::open(it))
        .flat_map(|it| it.opencl().map(|it| it.platform.clone()))
        .collect();
    for (maker, fix) in gpus_without_driver(Path::new("/sys/class/drm"), &platforms) {
        report.note(
            &format!("OpenCL for the {maker} GPU"),
            Err(anyhow!("no driver offers it")),
            false,
            fix,
        )?;
    }
    if let Ok(gpu) = Device::open("cuda:0") {
        let nvrtc = gpu.accepts(Language::CudaCpp).map(|()| "found".into()).map_err(Into::into);
        report.note(
            "NVRTC, for CUDA C++",
            nvrtc,
            false,
            "conda install -c conda-forge cuda-nvrtc, or install the CUDA toolkit",
        )?;
    }
    let auto = Device::open("auto").map(|it| it.to_string()).map_err(Into::into);
    report.note(
        "auto",
        auto,
        true,
        "unset CROSSLANE_DEVICE, or name a device from `crosslane devices`",
    )?;
    ensure!(report.broken == 0, "{} of those are broken", report.broken);
    Ok(())
}

/// The makers of the cards in `drm` that none of the OpenCL `platforms` drives, each with its package.
fn gpus_without_driver(drm: &Path, platforms: &[String]) -> Vec<(&'static str, &'static str)> {
    let makers = [
        (
            "0x1002",
            "AMD",
            "AMD",
            "install `rocm-opencl-icd` (Debian) or `rocm-opencl` (Fedora), or else `mesa-opencl-icd`",
        ),
        (
            "0x8086",
            "Intel",
            "Graphics",
            "install `intel-opencl-icd` (Debian) or `intel-compute-runtime` (Fedora)",
        ),
    ];
    let cards = std::fs::read_dir(drm).into_iter().flatten().flatten();
    let vendors: Vec<_> =
        cards.flat_map(|it| std::fs::read_to_string(it.path().join("device/vendor"))).collect();
    let is_driven = |word| platforms.iter().any(|it| it.contains(word) || it == "rusticl");
    let lacking = makers
        .into_iter()
        .filter(|(id, _, word, _)| vendors.iter().any(|it| it.trim() == *id) && !is_driven(*word));
    lacking.map(|(_, maker, _, fix)| (maker, fix)).collect()
}

fn rustc(flag: &str) -> Result<String> {
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    let output =
        Command::new(rustc).arg(flag).output().context("cannot run it; get it from rustup.rs")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

fn compiler() -> Result<String> {
    let numbers = |text: &str| {
        text.split('.').take(2).map(|it| it.parse().unwrap_or(0)).collect::<Vec<u32>>()
    };
    let (text, least) = (rustc("--version")?, env!("CARGO_PKG_RUST_VERSION"));
    let version = text.split_whitespace().nth(1).unwrap_or_default();
    ensure!(numbers(version) >= numbers(least), "{version} is older than {least}");
    Ok(version.into())
}

/// The device compiler uses the shared LLVM library that rustc does.
fn llvm() -> Result<String> {
    let version = rustc("-vV")?;
    let version = version
        .lines()
        .find_map(|it| it.strip_prefix("LLVM version: "))
        .context("rustc names no LLVM")?;
    let folder = Path::new(&rustc("--print=sysroot")?).join("lib");
    let mut names = std::fs::read_dir(&folder)?.flatten().map(|it| it.file_name());
    ensure!(
        names.any(|it| it.to_string_lossy().starts_with("libLLVM")),
        "{} has no libLLVM",
        folder.display()
    );
    Ok(version.into())
}

fn run_kernel(name: &str) -> Result<String> {
    let queue = Device::open(name)?.queue()?;
    let (x, mut sum) = (queue.upload(&[1, 2, 3])?, queue.upload(&[10, 20, 30])?);
    queue.launch(accumulate(&x, &mut sum))?;
    ensure!(queue.download(&sum)? == [11, 22, 33], "a kernel gave a wrong result");
    Ok(format!("{} ran a kernel", queue.device().info().model))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_card_without_a_platform_gets_its_package() {
        let drm = tempfile::tempdir().unwrap();
        for (card, vendor) in [("card0", "0x1002\n"), ("card1", "0x8086\n"), ("card2", "0x10de\n")]
        {
            std::fs::create_dir_all(drm.path().join(card).join("device")).unwrap();
            std::fs::write(drm.path().join(card).join("device/vendor"), vendor).unwrap();
        }
        let lacking = |platform: &str| super::gpus_without_driver(drm.path(), &[platform.into()]);
        assert_eq!(
            lacking("Intel(R) OpenCL").iter().map(|it| it.0).collect::<Vec<_>>(),
            ["AMD", "Intel"]
        );
        assert!(
            matches!(lacking("Intel(R) OpenCL Graphics")[..], [("AMD", fix)] if fix.contains("rocm-opencl-icd"))
        );
    }
}
