//! `cargo xtask test`: the linters and all tests, or a quick subset.
//!
//! One cargo command builds the workspace, so each dependency has one set of features. The suites
//! then run side by side, since many of their cases only wait.

use crate::drivers::{self, Environment};
use crate::steps::{self, Report, Step};
use crate::{api, assemble, build, bundle, chart, layers, mpi, packaging, python, run, tools};
use anyhow::Result;
use cargo_metadata::Artifact;
use std::ffi::OsString;
use std::process::Command;

/// xtask is already built with its own features, and the demo is the example `solve` again.
const WORKSPACE: [&str; 4] =
    ["--workspace", "--all-features", "--exclude=xtask", "--exclude=crosslane-demo"];

/// The slow steps start first, so that no core idles at the end.
const SLOWEST_FIRST: [&str; 8] =
    ["lint", "user_crates", "conformance ", "ptxas", "misuse", "loom", "documentation", "programs"];

/// Leaves out the cases that do not use OpenCL, by the devices that end their names.
const ONLY_OPENCL: [&str; 5] =
    ["--skip=[cpu]", "--skip=[cpu:", "--skip=[cpu > c", "--skip=[cuda", "--skip=[host"];

pub fn all() -> Result<()> {
    let (report, environment) = (Report::new()?, environment("pocl")?);
    // PoCL usually gets the serial form of group kernels, and other drivers get barriers. And it usually has
    // too few threads for the cases in which many groups wait.
    let variants = [("pocl-barriers", "group"), ("pocl-wide", "sync::")]
        .map(|(driver, filter)| self::environment(driver).map(|it| (driver, filter, it)));
    let variants = variants.into_iter().collect::<Result<Vec<_>>>()?;
    let cargo = |arguments: &[&str]| cargo(&environment, arguments);
    // Two steps use `ptxas`, and must not both install it.
    tools::ptxas()?;
    check_sources(&report);
    std::thread::scope(|scope| {
        // Packaging has target folders of its own, and so needs nothing from the build.
        scope.spawn(|| report.step("packaging", packaging::test));
        let targets = ["build", "--lib", "--bins", "--tests", "--examples"];
        let Some(built) =
            report.step("build", || build(cargo(&targets).args(WORKSPACE).envs(POISON_FREED)))
        else {
            return;
        };
        let mut steps = vec![
            Step::new("lint", || lint(cargo).and_then(|()| api::check())),
            Step::new("ptxas", || assemble::all(&built)),
            Step::new("documentation", || run(cargo(&["test", "--doc"]).args(WORKSPACE))),
            Step::new("python", || python::test(&built)),
            Step::new("xtask", || run(&mut cargo(&["test", "--package=xtask"]))),
        ];
        steps.extend(suites(&built, &environment, |_, _| true));
        for (driver, filter, environment) in &variants {
            let narrow = |name: &str, command: &mut Command| {
                command.args(ONLY_OPENCL).arg(filter);
                name == "conformance"
            };
            let again = suites(&built, environment, narrow).into_iter();
            steps.extend(again.map(|step| step.renamed(|name| format!("{driver}, {name}"))));
        }
        run_steps(&report, steps);
    });
    report.finish()
}

/// Has glibc overwrite freed memory, so that the device compiler fails every time that it uses an erased LLVM value.
const POISON_FREED: [(&str, &str); 2] = [
    ("MALLOC_PERTURB_", "165"),
    ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"),
];

/// Clippy, the unit tests, the model, and the conformance suite on the device `cpu`.
pub fn quick() -> Result<()> {
    let (report, mut environment) = (Report::new()?, environment("pocl")?);
    environment.push(("CROSSLANE_STRESS", "light".into()));
    environment.push(("CROSSLANE_MODEL_PROGRAMS", "300".into()));
    let cargo = |arguments: &[&str]| cargo(&environment, arguments);
    check_sources(&report);
    let targets = ["test", "--no-run", "--lib", "--test=conformance", "--test=model"];
    if let Some(built) = report.step("build", || build(cargo(&targets).args(WORKSPACE))) {
        let mut steps = vec![Step::new("lint", || clippy(cargo, &EVERYTHING))];
        steps.extend(suites(&built, &environment, |name, command| {
            command.args((name == "conformance").then_some("[cpu]"));
            true
        }));
        run_steps(&report, steps);
    }
    report.finish()
}

/// The cases that use `opencl:0`, on one of the [`drivers`]. `filter` keeps those whose names contain it.
pub fn opencl(driver: &str, filter: Option<&OsString>) -> Result<()> {
    let (report, mut environment) = (Report::new()?, environment(driver)?);
    environment.push(("CROSSLANE_STRESS", "light".into()));
    environment.push(("CROSSLANE_MODEL_DEVICES", "cpu,opencl:0".into()));
    let mut cargo = cargo(&environment, &["build", "--lib", "--bins", "--tests", "--examples"]);
    // The other drivers take minutes over some kernels that have a debug build's checks.
    let make = || {
        if driver.starts_with("pocl") {
            build(cargo.args(WORKSPACE))
        } else {
            bundle::build_release()
        }
    };
    if let Some(built) = report.step("build", make) {
        let narrow = |name: &str, command: &mut Command| {
            command.args(filter);
            match name {
                "conformance" | "corpus" | "programs" | "replies" => {
                    command.args(ONLY_OPENCL);
                    true
                }
                _ => ["model", "algorithms"].contains(&name),
            }
        };
        run_steps(&report, suites(&built, &environment, narrow));
    }
    report.finish()
}

/// Installs MPICH and an OpenCL driver, and returns the variables for the build and the suites.
fn environment(driver: &str) -> Result<Environment> {
    let required = std::env::var("CROSSLANE_REQUIRE").unwrap_or_default() + ",opencl";
    let mut environment = mpi::install()?;
    environment.extend(drivers::select(driver)?);
    environment.push(("CROSSLANE_REQUIRE", required.into()));
    // The extension uses Python's stable interface, so its build needs no interpreter.
    environment.push(("PYO3_NO_PYTHON", "1".into()));
    Ok(environment)
}

fn cargo(environment: &Environment, arguments: &[&str]) -> Command {
    let mut cargo = tools::cargo(arguments);
    cargo.envs(environment.clone());
    cargo
}

fn run_steps(report: &Report, mut steps: Vec<Step<'_>>) {
    let rank = |name: &str| SLOWEST_FIRST.iter().position(|it| name.contains(it));
    steps.sort_by_key(|step| rank(&step.name).unwrap_or(usize::MAX));
    report.side_by_side(steps);
}

/// A step for each test executable, which runs in its package's folder as under `cargo test`. The
/// conformance suite runs one case at a time, so it is split into shards. `narrow` gets each suite's name
/// and adjusts its command, or returns false to leave it out.
fn suites(
    built: &[Artifact],
    environment: &Environment,
    narrow: impl Fn(&str, &mut Command) -> bool,
) -> Vec<Step<'static>> {
    let mut steps = Vec::new();
    for suite in built.iter().filter(|it| it.profile.test) {
        let (Some(program), Some(folder)) = (&suite.executable, suite.manifest_path.parent())
        else {
            continue;
        };
        let command = || {
            let mut command = Command::new(program);
            command.current_dir(folder).envs(environment.clone());
            command
                .env("CARGO_MANIFEST_DIR", folder)
                .env("CARGO_MANIFEST_PATH", &suite.manifest_path);
            narrow(&suite.target.name, &mut command).then_some(command)
        };
        let package = folder.strip_prefix(crate::root()).unwrap_or(folder);
        if suite.target.name == "conformance" {
            // Processes take turns on a GPU, which slows the cases that talk to a running kernel.
            let shards = if has_gpu() { 1 } else { steps::cores().clamp(2, 8) };
            for shard in (1..=shards).map(|shard| format!("{shard}/{shards}")) {
                let Some(mut command) = command() else { break };
                command.env("CROSSLANE_SHARD", &shard);
                steps.push(Step::new(format!("conformance {shard}"), move || run(&mut command)));
            }
        } else if let Some(mut command) = command() {
            let name = if suite.target.is_test() { &suite.target.name } else { "unit tests" };
            steps.push(Step::new(format!("{package}, {name}"), move || run(&mut command)));
        }
    }
    steps
}

fn has_gpu() -> bool {
    std::path::Path::new("/dev/nvidiactl").exists()
}

/// The checks that compile nothing.
fn check_sources(report: &Report) {
    report.step("layers", layers::check);
    report.step("chart", chart::check);
    report.step("rustfmt", || {
        tools::install_linters();
        run(&mut tools::cargo(&["fmt", "--all", "--check"]))?;
        ["rust", "cubecl"].into_iter().try_for_each(|peer| {
            let manifest = format!("--manifest-path=bench/peers/{peer}/Cargo.toml");
            run(&mut tools::cargo(&["fmt", "--check", &manifest]))
        })
    });
}

const EVERYTHING: [&str; 3] = ["--workspace", "--all-targets", "--all-features"];

fn clippy(cargo: impl Fn(&[&str]) -> Command, arguments: &[&str]) -> Result<()> {
    run(cargo(&["clippy"]).args(arguments).args(["--", "-Dwarnings"]))
}

fn lint(cargo: impl Fn(&[&str]) -> Command) -> Result<()> {
    clippy(&cargo, &EVERYTHING)?;
    for feature in ["", "cuda", "opencl"] {
        clippy(&cargo, &["--package=crosslane", "--no-default-features", "--features", feature])?;
    }
    // The kernel crate as the device compiler builds it.
    let device = ["--cfg=crosslane_device", "--cfg=crosslane_known_fmt", "-Dwarnings"];
    let kernel = ["clippy", "--package=crosslane-kernel", "--target-dir=target/device", "--"];
    run(cargo(&kernel).args(device).env("RUSTC_BOOTSTRAP", "1"))?;
    // The CubeCL peer is left out: its dependencies take longer to check than all the rest.
    clippy(&cargo, &["--manifest-path=bench/peers/rust/Cargo.toml", "--target-dir=target/peer"])?;
    let packages =
        ["--package=crosslane", "--package=crosslane-algorithms", "--package=crosslane-build"];
    run(cargo(&["doc", "--no-deps", "--all-features"])
        .args(packages)
        .env("RUSTDOCFLAGS", "-Dwarnings"))
}
