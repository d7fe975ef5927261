//! The program that `cargo xtask` starts. It runs the demo itself and passes every other command to
//! the package `xtask`, so a newcomer's first command builds none of that package's dependencies.

use std::env;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1).peekable();
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args([
        "run",
        "--manifest-path",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.toml"),
    ]);
    match arguments.next_if_eq("demo") {
        Some(_) => cargo.args(["--profile=demo", "--package=crosslane-demo"]),
        None => cargo.args(["--quiet", "--package=xtask"]),
    };
    match cargo.arg("--").args(arguments).status() {
        Ok(status) => status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)),
        Err(error) => {
            eprintln!("error: cannot run cargo: {error}");
            ExitCode::FAILURE
        }
    }
}
