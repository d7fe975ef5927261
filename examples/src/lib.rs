//! What the example programs share.

pub mod matrix;
pub mod matrix_market;
pub mod output;

use std::process::ExitCode;

/// Ends a program: with its error on standard error, if it has one.
pub fn finish(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
