//! Runs random programs over several queues, threads and devices, and compares their buffers and
//! errors with a serial interpreter's.
//!
//! | Variable | Sets |
//! |---|---|
//! | `CROSSLANE_MODEL_PROGRAMS` | how many programs run |
//! | `CROSSLANE_MODEL_SEED` | which ones |
//! | `CROSSLANE_MODEL_DEVICES` | their devices, with commas; else some CPU devices and all others |

mod execute;
mod holds;
mod interpreter;
mod judge;
mod kernels;
mod program;
mod resolve;
mod search;
mod sketch;
mod slots;
mod views;

use crosslane::__private::counts::{FUSED_RUNS, REPLAYED_RUNS};
use crosslane::Device;
use interpreter::{Expected, interpret};
use libtest_mimic::{Arguments, Failed, Trial};
use program::{Action, Command, Program, Step};
use search::Search;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Instant;

const PROGRAMS: usize = 1500;
const SEED: u64 = 1;

fn setting<T: FromStr>(name: &str, default: T) -> Result<T, Failed> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    Ok(text.trim().parse().map_err(|_| format!("{name} is `{text}`, which is not a number"))?)
}

fn devices() -> crosslane::Result<Vec<Device>> {
    if let Ok(names) = std::env::var("CROSSLANE_MODEL_DEVICES") {
        return names.split(',').map(Device::open).collect();
    }
    let present = Device::names();
    let more = ["cpu:1:threads=1", "cpu:2:threads=3", "cpu:inline"].map(String::from);
    present.iter().chain(&more).map(|name| Device::open(name)).collect()
}

fn programs_agree_with_the_interpreter() -> Result<(), Failed> {
    let programs = setting("CROSSLANE_MODEL_PROGRAMS", PROGRAMS)?;
    let (seed, start) = (setting("CROSSLANE_MODEL_SEED", SEED)?, Instant::now());
    let search = Search { devices: devices()?, programs, seed, interpret };
    let tally = search.run().map_err(|failure| format!("with seed {seed}: {failure}"))?;
    let (time, fused, replayed) = (start.elapsed(), FUSED_RUNS.get(), REPLAYED_RUNS.get());
    println!(
        "{programs} programs of seed {seed} in {time:.1?}, with {fused} fused runs and {replayed} replayed batches; by device: {tally:?}"
    );
    Ok(())
}

/// An interpreter that takes a copy for an update.
fn blends_for_copies(program: &Program) -> Expected {
    let mut program = program.clone();
    for step in &mut program.steps {
        if let Step::Submit(Command { action, .. }) = step
            && let Action::Copy { from, to } = action.clone()
        {
            *action = Action::Blend { from, to };
        }
    }
    interpret(&program)
}

/// An interpreter in whose graphs nothing fails.
fn spares_graphs(program: &Program) -> Expected {
    let mut program = program.clone();
    for step in &mut program.steps {
        if let Step::Record { commands, .. } = step {
            commands.retain(|command| !matches!(command.action, Action::Panic { .. }));
        }
    }
    interpret(&program)
}

fn a_wrong_interpreter_gives_a_tiny_program() -> Result<(), Failed> {
    for interpret in [blends_for_copies, spares_graphs] {
        let devices = vec![Device::open("cpu:inline")?];
        let search = Search { devices, programs: PROGRAMS, seed: SEED, interpret };
        let failure = search.run().err().ok_or("no program showed the mistake")?;
        // A queue, and two buffers and a copy, or a buffer, a graph and its replay.
        assert!(failure.program.steps.len() <= 4 && failure.why.contains("should"), "{failure}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let trials = vec![
        Trial::test("programs_agree_with_the_interpreter", programs_agree_with_the_interpreter),
        Trial::test(
            "a_wrong_interpreter_gives_a_tiny_program",
            a_wrong_interpreter_gives_a_tiny_program,
        ),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
