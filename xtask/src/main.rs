//! The commands behind `cargo xtask`, except `demo`, which `xtask/launcher` runs itself.

mod api;
mod assemble;
mod builds;
mod bundle;
mod chart;
mod cross;
mod drivers;
mod layers;
mod mpi;
mod packaging;
mod python;
mod sanitizer;
mod steps;
mod test;
mod timeline;
mod tools;

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Artifact, Message};
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

const USAGE: &str = "usage: cargo xtask COMMAND
  demo [ARGS]                                   run the example `solve`
  test                                          run the linters and all tests
  test quick                                    run a subset that takes a few minutes at most
  test packaging                                build the README's program as a user would
  test sanitizer                                run the CPU suites under ThreadSanitizer
  test opencl DRIVER [FILTER]                   run the OpenCL cases on another driver
  test cross                                    compile the OpenCL C for AMD and Intel GPUs
  report                                        test and time opencl:0, and write a report
  layers                                        check that modules name only lower layers
  api                                           rewrite the listing of the public API
  bench [--device D] [--peers] [WORKLOAD...]    run the benchmarks
  bench-builds                                  time builds with and without the device compiler
  bundle                                        pack them all into dist/, for a machine without Rust
  chart                                         redraw the chart of docs/performance.md
  timeline TRACE.json OUT.svg [FROM_MS TO_MS]   draw a trace";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    dispatch(&arguments).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch(arguments: &[OsString]) -> Result<ExitCode> {
    let (name, rest) = arguments.split_first().context(USAGE)?;
    match (name.to_str().unwrap_or_default(), rest) {
        ("bench", _) => {
            let mut peers = OsString::from("--peers=");
            peers.push(root().join("bench/peers"));
            let rest: Vec<_> =
                rest.iter().map(|it| if it == "--peers" { &peers } else { it }.clone()).collect();
            return bench(&rest);
        }
        ("test", []) => test::all()?,
        ("test", [part]) if part == "quick" => test::quick()?,
        ("test", [part]) if part == "packaging" => packaging::test()?,
        ("test", [part]) if part == "sanitizer" => sanitizer::test()?,
        ("test", [part, driver, filter @ ..]) if part == "opencl" && filter.len() < 2 => {
            test::opencl(&driver.to_string_lossy(), filter.first())?;
        }
        ("test", [part]) if part == "cross" => cross::compile()?,
        ("report", []) => {
            bundle::pack()?;
            run(Command::new(root().join("dist/run.sh")).arg("report"))?;
        }
        ("layers", []) => layers::check()?,
        ("api", []) => api::write()?,
        ("bench-builds", []) => builds::compare()?,
        ("chart", []) => chart::write()?,
        ("bundle", []) => {
            bundle::pack()?;
            println!("copy {} to the machine, and run its run.sh", root().join("dist").display());
        }
        ("timeline", [trace, out]) => timeline::draw(trace.as_ref(), out.as_ref(), None)?,
        ("timeline", [trace, out, from, to]) => {
            let window = [from.to_string_lossy().parse()?, to.to_string_lossy().parse()?];
            timeline::draw(trace.as_ref(), out.as_ref(), Some(window))?;
        }
        _ => bail!(USAGE),
    }
    Ok(ExitCode::SUCCESS)
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// Runs the benchmarks in the user's folder, and returns their exit code.
fn bench(arguments: &[OsString]) -> Result<ExitCode> {
    let mut cargo = tools::cargo(&["run", "--release", "--package=crosslane-bench"]);
    cargo
        .current_dir(std::env::current_dir()?)
        .arg("--manifest-path")
        .arg(root().join("Cargo.toml"));
    let status = cargo.arg("--").args(arguments).status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Runs a command that has to succeed, with its output in the current step's log.
fn run(command: &mut Command) -> Result<()> {
    capture(command.stdout(steps::output()?)).map(drop)
}

/// Runs a command that has to succeed, and returns its standard output unless that is redirected.
fn capture(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let arguments = command.get_args().collect::<Vec<_>>().join(" ".as_ref());
    steps::note(&format!("$ {program} {}", arguments.display()));
    let output = command.stderr(steps::output()?).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} ended with {}", output.status);
    Ok(output.stdout)
}

/// Runs a cargo build, and returns what it has built or found up to date.
fn build(cargo: &mut Command) -> Result<Vec<Artifact>> {
    let messages = capture(cargo.arg("--message-format=json-render-diagnostics"))?;
    let mut artifacts = Vec::new();
    for message in Message::parse_stream(&messages[..]) {
        if let Message::CompilerArtifact(artifact) = message? {
            artifacts.push(artifact);
        }
    }
    Ok(artifacts)
}
