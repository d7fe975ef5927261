//! The command `crosslane`.

mod bench;
mod devices;
mod doctor;
mod inspect;
mod kernels;

use clap::Parser;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// Lists, checks and times the devices that Crosslane can use.
#[derive(Parser)]
#[command(name = "crosslane", version)]
enum Action {
    /// Lists this machine's devices.
    Devices {
        /// As a JSON array, with all that is known of each.
        #[arg(long)]
        json: bool,
    },
    /// Says what is missing, and how to get it. It fails if something that is there does not work.
    Doctor,
    /// Lists the GPU kernels in a program or a shared library, with their targets and effects, and
    /// with their registers and spills if `ptxas` is on the PATH or there is a GPU.
    Inspect {
        program: PathBuf,
        /// Prints this kernel's PTX instead.
        #[arg(long, value_name = "KERNEL")]
        ptx: Option<String>,
        /// Prints this kernel's OpenCL C instead.
        #[arg(long, value_name = "KERNEL", conflicts_with = "ptx")]
        opencl: Option<String>,
        /// The compute capability times ten. The default is the GPU's, or else 90.
        #[arg(long)]
        sm: Option<u32>,
    },
    /// Times small commands, a streaming kernel and copies.
    Bench {
        /// A device's name. The default is each of this machine's.
        #[arg(long)]
        device: Vec<String>,
    },
}

fn main() -> ExitCode {
    let out: &mut dyn Write = &mut std::io::stdout();
    let result = match Action::parse() {
        Action::Devices { json } => devices::list(out, json),
        Action::Doctor => doctor::check(out),
        Action::Inspect { program, ptx, opencl, sm } => {
            inspect::run(out, &program, (ptx.as_deref(), opencl.as_deref()), sm)
        }
        Action::Bench { device } => bench::run(out, device),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<std::io::Error>().is_none_or(|it| it.kind() != ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}
