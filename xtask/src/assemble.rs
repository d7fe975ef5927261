//! Checks the PTX in built programs with `ptxas`, which needs no GPU.

use crate::{capture, root, steps, tools};
use anyhow::{Context, Result, ensure};
use cargo_metadata::Artifact;
use crosslane_abi::manifest::{Body, Image, Kernel, Manifest};
use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// The crate whose kernels may have no generic load, store or atomic.
const SPECIFIC: &str = "port";
/// Has an empty file for each module that `ptxas` has accepted, so a later run skips that module.
const ACCEPTED: &str = "target/assembled";

/// Assembles each kernel of a build for an H100, and an entry point with each body.
pub fn all(built: &[Artifact]) -> Result<()> {
    let (mut seen, mut jobs, mut specific) = (HashSet::new(), Vec::new(), 0);
    let libraries = built.iter().filter(|it| it.target.is_cdylib()).flat_map(|it| &it.filenames);
    for program in built.iter().filter_map(|it| it.executable.as_ref()).chain(libraries) {
        let bytes = std::fs::read(program)?;
        for image in images(&bytes) {
            let mut add = |name: &str, ptx: &[u8], options: &'static [&'static str]| {
                let ptx = ptx.to_vec();
                jobs.extend(seen.insert(ptx.clone()).then(|| (name.to_owned(), ptx, options)));
            };
            for kernel @ Kernel { signature, body, .. } in &image.manifest.kernels {
                let module = kernel.module_for(90).context("a kernel has no code for an H100")?;
                // That kernel has a deliberate typo, for a test of the runtime.
                if !signature.name.contains("misspelt") {
                    add(&signature.name, image.code(&module.code), &[]);
                }
                kernel
                    .mapped_module_for(90)
                    .iter()
                    .for_each(|it| add(&signature.name, image.code(&it.code), &[]));
                // Matrix tiles have other instructions for older GPUs.
                let older = kernel.module_for(80).filter(|it| it.target.capability == 80);
                if let Some(older) = older.filter(|_| !kernel.effects.has_assembly) {
                    add(&signature.name, image.code(&older.code), &["-O0"]);
                }
                body.iter().for_each(|body| add(&signature.name, &pasted(&image, body), &["-O0"]));
                let ptx = String::from_utf8_lossy(image.code(&module.code));
                ensure!(!loads_too_early(&ptx), "`{}` loads before its wait", signature.name);
                if image.manifest.crate_name == SPECIFIC {
                    let generic = ptx.lines().find(|line| is_generic_access(line));
                    ensure!(
                        generic.is_none(),
                        "`{}` has a generic access: {generic:?}",
                        signature.name
                    );
                    specific += 1;
                }
            }
        }
    }
    ensure!(specific > 0, "the build made no PTX of `{SPECIFIC}`");
    steps::note(&format!("assembling {} modules", jobs.len()));
    let (ptxas, accepted) = (&tools::ptxas()?, root().join(ACCEPTED));
    let version = capture(Command::new(ptxas).arg("--version"))?;
    std::fs::create_dir_all(&accepted)?;
    let results = steps::in_parallel(jobs, |(name, ptx, options)| {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&version, &ptx, options));
        let marker = accepted.join(format!("{key:016x}"));
        if !marker.exists() {
            one(ptxas, &ptx, options).with_context(|| format!("in `{name}`"))?;
            std::fs::write(marker, "")?;
        }
        Ok(())
    });
    results.into_iter().collect()
}

/// A module whose entry point has two copies of a body.
fn pasted(image: &Image<'_>, body: &Body) -> Vec<u8> {
    let [declarations, block] = [&body.declarations, &body.block].map(|it| image.code(it));
    let (start, entry) =
        (b".version 8.0\n.target sm_70\n.address_size 64\n", b".visible .entry both() {\n");
    [start, declarations, entry, Body::variables(body.frame).as_bytes(), block, block, b"}\n\0"]
        .concat()
}

/// The images in a program's file. `Image::find_all` tests each byte, which is slow in a debug build.
pub fn images(program: &[u8]) -> Vec<Image<'_>> {
    // Every image starts with the same mark, which is longer than this.
    let start = &Image { manifest: Manifest::default(), code: &[] }.encode()[..8];
    let starts = memchr::memmem::find_iter(program, start);
    starts.filter_map(|at| Image::decode(&program[at..])).collect()
}

/// `ptx` ends in a zero byte.
pub fn one(ptxas: &Path, ptx: &[u8], options: &[&str]) -> Result<()> {
    let mut command = Command::new(ptxas);
    command.args(["-arch=sm_90a", "--output-file=/dev/null"]).args(options).arg("-");
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("ptxas has no input")?.write_all(&ptx[..ptx.len() - 1])?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn is_generic_access(line: &str) -> bool {
    let instructions =
        line.split(';').filter_map(|it| it.split_whitespace().find(|it| !it.starts_with('@')));
    instructions.map(|it| it.split('.').collect::<Vec<_>>()).any(|parts| {
        let has_space =
            parts.iter().any(|it| ["global", "shared", "local", "param", "const"].contains(it));
        ["ld", "st", "atom", "red"].contains(&parts[0]) && !has_space
    })
}

/// Whether a basic block has a load from global memory before its wait for the previous kernel. LLVM is free
/// to move a read-only load there.
fn loads_too_early(ptx: &str) -> bool {
    ptx.match_indices("griddepcontrol.wait").any(|(at, _)| {
        let mut block = ptx[..at]
            .lines()
            .rev()
            .take_while(|it| !it.starts_with(['$', '{']) && !it.contains("bra"));
        block.any(|it| it.contains("ld.global"))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_access_without_a_space_is_generic() {
        let lines = [
            "\tld.b32 %r1, [%rd1];",
            "fence.sc.gpu; atom.acq_rel.gpu.add.u32 %r1, [%rd1], 1;",
            "\tld.global.nc.b32 %r1, [%rd1];",
            "@%p1 bra L;",
        ];
        assert_eq!(lines.map(super::is_generic_access), [true, true, false, false]);
    }
}
