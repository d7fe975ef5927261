//! The device compiler's rule, as tests: a kernel computes what the same Rust computes on the host.
//!
//! A device that this machine lacks is skipped, unless `CROSSLANE_REQUIRE` names its back end.

mod cases;
mod generated;
mod inputs;

use crosslane::Device;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::ExitCode;
use std::time::{Duration, Instant};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;
type Test = fn(&Device) -> Outcome;

const DEVICES: [&str; 3] = ["cpu", "cuda:0", "opencl:0"];
/// A case that takes longer than this prints its duration.
const SLOW: Duration = Duration::from_secs(1);
/// In the refusal of a kernel for which a device lacks a capability. The case is then reported as ignored.
const LACKING: &str = "cannot run on this OpenCL device: it needs";

fn main() -> ExitCode {
    let required = std::env::var("CROSSLANE_REQUIRE").unwrap_or_default();
    let written = cases::ALL.iter().flat_map(|(module, tests)| {
        tests.iter().map(move |(name, test)| (format!("{module}::{name}"), *test))
    });
    let generated =
        generated::BATCHES.iter().map(|(first, test)| (format!("generated::from_{first}"), *test));
    let mut trials = Vec::new();
    for (name, test) in written.chain(generated) {
        for device in DEVICES {
            let is_required =
                required.split(',').any(|it| !it.is_empty() && device.starts_with(it));
            let is_here = Device::names().iter().any(|it| device.starts_with(it));
            let name = format!("{name} [{device}]");
            let trial = Trial::ignorable_test(name.clone(), move || {
                let start = Instant::now();
                let outcome = test(&Device::open(device)?);
                if start.elapsed() > SLOW {
                    println!("{name} took {:.1?}", start.elapsed());
                }
                match outcome {
                    Err(error) if error.to_string().contains(LACKING) => {
                        Ok(Completion::ignored_with(error))
                    }
                    other => Ok(other.map(|()| Completion::Completed)?),
                }
            });
            trials.push(trial.with_ignored_flag(!is_here && !is_required));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
