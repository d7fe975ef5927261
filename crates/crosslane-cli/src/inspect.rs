//! `crosslane inspect`.

use anyhow::{Context, Result, bail, ensure};
use crosslane_abi::manifest::{Effects, Form, Image, Kernel, Kind, Module, Parameter};
use crosslane_abi::opencl::Flavour;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// The compute capability that kernels are assembled for when the machine has no GPU.
const DEFAULT_CAPABILITY: u32 = 90;

/// Lists the program's kernels, or prints the PTX or the OpenCL C of the one that is named.
pub fn run(
    out: &mut dyn Write,
    program: &Path,
    (ptx, opencl): (Option<&str>, Option<&str>),
    capability: Option<u32>,
) -> Result<()> {
    let bytes =
        std::fs::read(program).with_context(|| format!("cannot read {}", program.display()))?;
    let images = match Image::find_all(&bytes).collect::<Result<Vec<_>, _>>() {
        Ok(images) => images,
        Err(version) => {
            bail!("it was built with Crosslane {version}, and this is {}", crosslane_abi::VERSION)
        }
    };
    let kernels: Vec<_> = images
        .iter()
        .flat_map(|image| image.manifest.kernels.iter().map(move |it| (image, it)))
        .collect();
    ensure!(
        !kernels.is_empty(),
        "{} has no GPU code of Crosslane's; its package needs `crosslane_build::kernels()` in build.rs, \
         and `crosslane::instances!();` if it only launches a library's generic kernels",
        program.display()
    );
    let gpu = crosslane::__private::cuda::capability();
    let capability = capability.or(gpu).unwrap_or(DEFAULT_CAPABILITY);
    let module_of = |kernel: &'_ Kernel| {
        let module =
            kernel.mapped_module_for(capability).or(kernel.module_for(capability)).cloned();
        module.with_context(|| {
            format!("kernel `{}` has no code for sm_{capability}", kernel.signature.name)
        })
    };

    if let Some(name) = ptx.or(opencl) {
        let is_named = |kernel: &Kernel| {
            [&kernel.signature.name, kernel.signature.name.split('<').next().unwrap_or_default()]
                .contains(&name)
        };
        let named: Vec<_> = kernels.iter().filter(|(_, kernel)| is_named(kernel)).collect();
        ensure!(!named.is_empty(), "{} has no kernel `{name}` with GPU code", program.display());
        for (image, kernel) in named {
            writeln!(out, "// {} at {}", kernel.signature.name, kernel.signature.origin)?;
            match &kernel.portable {
                _ if ptx.is_some() => out.write_all(text(image, &module_of(kernel)?))?,
                Ok(it) => write!(
                    out,
                    "{}",
                    it.program(&kernel.entry, &kernel.signature, image.code, Flavour::Gpu)
                )?,
                Err(why) => bail!("kernel `{name}` has no OpenCL C: {why}"),
            }
        }
        return Ok(());
    }
    for (image, kernel) in kernels {
        describe(out, &image.manifest.crate_name, kernel)?;
        let module = module_of(kernel)?;
        let measured =
            by_ptxas(text(image, &module), &kernel.entry, capability, module.target.is_exact);
        let by_driver = || by_driver(image.code(&module.code), &kernel.entry);
        match measured.or_else(|| (gpu == Some(capability)).then(by_driver)) {
            Some(Ok(resources)) => writeln!(out, "  on sm_{capability}:   {resources}")?,
            Some(Err(error)) => {
                writeln!(out, "  on sm_{capability}:   does not assemble: {error:#}")?
            }
            None => {}
        }
    }
    Ok(())
}

/// The PTX without its final zero byte.
fn text<'a>(image: &Image<'a>, module: &Module) -> &'a [u8] {
    image.code(&module.code).split_last().map_or(&[], |(_, text)| text)
}

fn describe(out: &mut dyn Write, crate_name: &str, kernel: &Kernel) -> Result<()> {
    let Kernel { signature, group_memory, .. } = kernel;
    let form = match signature.form {
        Form::Elements { .. } => "elements".into(),
        Form::Groups { size } => {
            format!("groups of {size}, with {group_memory} bytes of group memory")
        }
        Form::Task => "task".into(),
        Form::Gpu => "CUDA grid".into(),
    };
    let Effects { panics, prints, recurses, calls_pointers, waits, has_assembly, .. } =
        kernel.effects;
    let effects = [
        (panics, "panics"),
        (prints, "prints"),
        (recurses, "recurses"),
        (calls_pointers, "calls pointers"),
        (waits, "waits"),
        (has_assembly, "inline PTX"),
    ];
    let list = |parts: Vec<String>| if parts.is_empty() { "none".into() } else { parts.join(", ") };
    let parameters = signature.parameters.iter().map(
        |Parameter { name, type_name, kind, writes, .. }| match kind {
            Kind::Scalar | Kind::Primitive => format!("{name} ({type_name})"),
            _ => format!(
                "{name} ({} a buffer of {type_name})",
                if *writes { "writes" } else { "reads" }
            ),
        },
    );
    writeln!(out, "{} in {crate_name}, at {}", signature.name, signature.origin)?;
    writeln!(out, "  form:       {form}")?;
    writeln!(out, "  arguments:  {}", list(parameters.collect()))?;
    let target =
        |it: &Module| format!("{}{}", it.target, if it.maps.is_empty() { "" } else { " with TMA" });
    writeln!(out, "  targets:    {}", list(kernel.modules.iter().map(target).collect()))?;
    Ok(writeln!(
        out,
        "  effects:    {}",
        list(effects.iter().filter(|it| it.0).map(|it| it.1.into()).collect())
    )?)
}

/// `None` if there is no `ptxas` on the `PATH`.
fn by_ptxas(ptx: &[u8], entry: &str, capability: u32, is_exact: bool) -> Option<Result<String>> {
    let mut ptxas = Command::new("ptxas");
    ptxas.arg(format!("-arch=sm_{capability}{}", if is_exact { "a" } else { "" }));
    ptxas.args(["--verbose", "--entry", entry, "--output-file", "/dev/null", "-"]);
    let mut child =
        ptxas.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().ok()?;
    let report = || {
        child.stdin.take().context("it has no input")?.write_all(ptx)?;
        let output = child.wait_with_output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", log.lines().next().unwrap_or_default());
        let own = log
            .split_once(&format!("properties for {entry}"))
            .context("`ptxas` did not report on it")?
            .1;
        let before = |unit| {
            own.split_once(unit)
                .and_then(|(start, _)| start.split_whitespace().next_back())
                .unwrap_or("?")
        };
        let [registers, stack, spilled] =
            [" registers", " bytes stack frame", " bytes spill stores"].map(before);
        Ok(format!("{registers} registers, {spilled} bytes spilled, {stack} bytes of stack"))
    };
    Some(report())
}

/// The driver does not tell spills from the rest of the stack.
fn by_driver(ptx: &[u8], entry: &str) -> Result<String> {
    let [registers, stack] = crosslane::__private::cuda::resources(ptx, entry)?;
    Ok(format!("{registers} registers, {stack} bytes of stack and spills"))
}
