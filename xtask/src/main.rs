//! The commands behind `cargo xtask`.

mod api;
mod assemble;
mod builds;
mod bundle;
mod chart;
mod layers;
mod mpi;
mod packaging;
mod python;
mod test;
mod timeline;
mod tools;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

const USAGE: &str = "usage: cargo xtask COMMAND
  demo [ARGS]                                   run the example `solve`
  test [packaging]                              run the linters and all tests, or that part alone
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
        ("demo", _) => {
            return hand_over(&["--package=crosslane-examples", "--example=solve"], rest, &[]);
        }
        ("bench", _) => {
            let mut peers = OsString::from("--peers=");
            peers.push(root().join("bench/peers"));
            let rest: Vec<_> =
                rest.iter().map(|it| if it == "--peers" { &peers } else { it }.clone()).collect();
            // The peer runs on this PoCL too.
            let has_both = rest.contains(&peers)
                && rest.iter().any(|it| it.to_string_lossy().contains("opencl"));
            let pocl = has_both.then(tools::pocl).transpose()?;
            return hand_over(
                &["--package=crosslane-bench"],
                &rest,
                pocl.as_ref().map_or(&[], |it| it),
            );
        }
        ("test", []) => test::all()?,
        ("test", [part]) if part == "packaging" => packaging::test()?,
        ("layers", []) => layers::check()?,
        ("api", []) => api::write()?,
        ("bench-builds", []) => builds::compare()?,
        ("chart", []) => chart::write()?,
        ("bundle", []) => bundle::pack()?,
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

/// Runs one of our programs in the user's folder, and ends as it does.
fn hand_over(
    target: &[&str],
    arguments: &[OsString],
    environment: &[(&str, OsString)],
) -> Result<ExitCode> {
    let mut cargo = tools::cargo(&["run", "--release"]);
    cargo
        .current_dir(std::env::current_dir()?)
        .arg("--manifest-path")
        .arg(root().join("Cargo.toml"));
    let status =
        cargo.envs(environment.iter().cloned()).args(target).arg("--").args(arguments).status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

fn run(command: &mut Command) -> Result<()> {
    eprintln!(
        "$ {} {}",
        command.get_program().display(),
        command.get_args().collect::<Vec<_>>().join(" ".as_ref()).display()
    );
    let status = command
        .status()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "that command ended with {status}");
    Ok(())
}

/// The messages of a cargo build.
fn build(cargo: &mut Command) -> Result<Vec<Value>> {
    let output =
        cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    Ok(String::from_utf8(output.stdout)?
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect())
}
