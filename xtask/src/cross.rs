//! Compiles the benchmarks' OpenCL C for AMD and Intel GPUs, which needs no such GPU, and lists what spills.

use crate::assemble::images;
use crate::{build, root, steps, tools};
use anyhow::{Context, Result, ensure};
use crosslane_abi::opencl::Flavour;
use std::path::Path;
use std::process::Command;

const AMD: [&str; 2] = ["gfx90a", "gfx1100"];
const INTEL: &str = "dg2";
const GROUP_MEMORY: usize = 64 << 10;
/// What the runtime passes for such a GPU.
const OPTIONS: &str = "-cl-std=CL2.0 -DSCOPED_FENCES -DWIDE_ATOMICS -DEXACT_DIVISION -cl-fp32-correctly-rounded-divide-sqrt -w";

pub fn compile() -> Result<()> {
    let clang = tools::conda(&["rocm-device-libs=6.4.3", "clang=19"], &[], "bin/clang")?;
    let built = build(&mut tools::cargo(&["build", "--release", "--package=crosslane-bench"]))?;
    let program =
        built.iter().find_map(|it| it.executable.as_ref()).context("nothing was built")?;
    let (bytes, folder, mut jobs) =
        (std::fs::read(program)?, root().join("target/cross"), Vec::new());
    std::fs::create_dir_all(&folder)?;
    for image in images(&bytes) {
        for kernel in &image.manifest.kernels {
            // Those GPUs have no primitives, and the runtime refuses a kernel with more group memory than they have.
            let Some(portable) = kernel
                .portable
                .as_ref()
                .ok()
                .filter(|it| !it.needs.groups_at_once && it.group_memory <= GROUP_MEMORY)
            else {
                continue;
            };
            let file = folder.join(format!("{}.cl", jobs.len()));
            std::fs::write(
                &file,
                portable.program(&kernel.entry, &kernel.signature, image.code, Flavour::Gpu),
            )?;
            jobs.push((
                kernel.signature.name.clone(),
                file,
                portable.needs.doubles,
                portable.large_registers(&kernel.signature),
            ));
        }
    }
    let count = jobs.len();
    ensure!(count > 0, "{program} has no OpenCL C");
    let results = steps::in_parallel(jobs, |(name, file, has_doubles, option)| {
        let failure = || format!("cannot compile `{name}`, in {}", file.display());
        for target in AMD {
            let spills = for_amd(&clang, &file, target).with_context(failure)?;
            (spills > 0).then(|| println!("`{name}` spills {spills} registers on {target}"));
        }
        // That GPU has no `f64`.
        if !has_doubles && spills_on_intel(&file, option).with_context(failure)? {
            println!("`{name}` spills on {INTEL}");
        }
        Ok(())
    });
    results.into_iter().collect::<Result<()>>()?;
    println!("{count} kernels have compiled");
    Ok(())
}

/// The standard output and error of a compiler that has to succeed.
fn text(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{text}");
    Ok(text)
}

/// The vector registers that the kernel spills to memory.
fn for_amd(clang: &Path, file: &Path, target: &str) -> Result<usize> {
    let libraries = clang.with_file_name("../lib/amdgcn/bitcode");
    let mut command = Command::new(clang);
    command
        .args(["--no-default-config", "--target=amdgcn-amd-amdhsa", "-O3", "-S", "-o-"])
        .args(OPTIONS.split(' '));
    command
        .arg(format!("-mcpu={target}"))
        .arg(format!("--rocm-device-lib-path={}", libraries.display()));
    let assembly = text(command.arg(file))?;
    let field = |name: &str| -> Result<usize> {
        let value = assembly.lines().find_map(|it| it.trim().strip_prefix(name));
        Ok(value.with_context(|| format!("clang's output has no `{name}`"))?.trim().parse()?)
    };
    // On gfx90a the count includes moves to its second file of registers.
    if field(".private_segment_fixed_size:")? == 0 { Ok(0) } else { field(".vgpr_spill_count:") }
}

fn spills_on_intel(file: &Path, option: Option<&str>) -> Result<bool> {
    let mut command = Command::new("timeout");
    command.args(["120", "ocloc"]);
    // `-w` would hide the warning that this looks for.
    let options = format!("{} {}", OPTIONS.trim_end_matches(" -w"), option.unwrap_or_default());
    command.args(["compile", "-device", INTEL, "-options", &options, "-file"]).arg(file);
    let log = text(command.arg("-out_dir").arg(file.with_extension("")));
    Ok(log
        .context("`ocloc` failed or took two minutes; Debian 12 has it in `intel-opencl-icd`")?
        .contains("spill"))
}
