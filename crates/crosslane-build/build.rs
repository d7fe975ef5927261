//! This build script is also the device compiler's executable, which is the one way for a library
//! to give its users a program on stable cargo.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, io};

fn main() -> io::Result<ExitCode> {
    if let Some(code) = crosslane_compiler::main() {
        return Ok(code);
    }
    let out =
        PathBuf::from(env::var_os("OUT_DIR").ok_or(io::Error::other("only cargo runs this"))?);
    let (this, compiler) = (env::current_exe()?, out.join("crosslane-compiler"));
    if compiler.exists() {
        fs::remove_file(&compiler)?;
    }
    fs::hard_link(&this, &compiler).or_else(|_| fs::copy(&this, &compiler).map(drop))?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(ExitCode::SUCCESS)
}
