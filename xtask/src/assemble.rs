//! Checks the PTX in built programs with `ptxas`, which needs no GPU.

use crate::tools;
use anyhow::{Context, Result, ensure};
use crosslane_abi::manifest::{Image, Kernel};
use serde_json::Value;
use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// None of this crate's kernels may lose the address space of an access.
const SPECIFIC: &str = "port";

/// Assembles each kernel of a build for an H100, each linkable body, and each dispatcher.
pub fn all(messages: &[Value]) -> Result<()> {
    let (mut seen, mut jobs, mut specific) = (HashSet::new(), Vec::new(), 0);
    for program in messages.iter().filter_map(|message| message["executable"].as_str()) {
        let bytes = std::fs::read(program)?;
        for image in Image::find_all(&bytes).flatten() {
            let mut add = |name: &str, extent, options: &'static [&'static str]| {
                let ptx = image.code(extent).to_vec();
                jobs.extend(seen.insert(ptx.clone()).then(|| (name.to_owned(), ptx, options)));
            };
            for kernel @ Kernel { signature, body, .. } in &image.manifest.kernels {
                let module = kernel.module_for(90).context("a kernel has no code for an H100")?;
                // A test of the runtime's depends on this one's typo.
                if !signature.name.contains("misspelt") {
                    add(&signature.name, &module.code, &[]);
                }
                body.iter()
                    .for_each(|body| add(&body.function, &body.code, &["--compile-only", "-O0"]));
                if image.manifest.crate_name == SPECIFIC {
                    let ptx = String::from_utf8_lossy(image.code(&module.code));
                    let generic = ptx.lines().find(|line| is_generic_access(line));
                    ensure!(
                        generic.is_none(),
                        "`{}` has a generic access: {generic:?}",
                        signature.name
                    );
                    specific += 1;
                }
            }
            image.manifest.dispatcher.iter().for_each(|it| add(&it.entry, &it.code, &[]));
        }
    }
    ensure!(specific > 0, "the build made no PTX of `{SPECIFIC}`");
    eprintln!("assembling {} modules", jobs.len());
    let (ptxas, threads) = (&tools::ptxas()?, std::thread::available_parallelism()?.get());
    let share = |first| {
        let mut jobs = jobs.iter().skip(first).step_by(threads);
        jobs.try_for_each(|(name, ptx, options)| {
            one(ptxas, ptx, options).with_context(|| format!("in `{name}`"))
        })
    };
    std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares.into_iter().try_for_each(|it| it.join().expect("it does not panic"))
    })
}

/// `ptx` ends in a zero byte.
pub fn one(ptxas: &Path, ptx: &[u8], options: &[&str]) -> Result<()> {
    let mut command = Command::new(ptxas);
    command.args(["-arch=sm_90a", "--output-file=/dev/null"]).args(options).arg("-");
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("it has no input")?.write_all(&ptx[..ptx.len() - 1])?;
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
