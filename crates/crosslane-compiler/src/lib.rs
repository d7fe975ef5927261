//! Crosslane's device compiler. Programs get it through `crosslane-build`.
//!
//! A GPU gets the program that the host's compiler saw. `#[kernel]` passes the device compiler the
//! command line of the rustc that is compiling a crate. The device compiler runs that command again
//! for unoptimised bitcode, keeps the code that each kernel reaches, and retargets that code with the
//! LLVM that rustc itself uses.
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | 1 | `base` | files, hashes and symbol names |
//! | 2 | `llvm` | LLVM's C API, loaded at run time |
//! | 3 | `rust` | bitcode for the crate, for its dependencies and for `core` |
//! | 4 | `passes` | from the host's bitcode to a kernel that any GPU can run, or to the reason why not |
//! | 5 | `nvptx`, `opencl` | entry points and device operations, as PTX and as OpenCL C |
//! | 6 | `driver` | the crate's kernels, the cache, errors, and the image |
//!
//! `CROSSLANE_DUMP`, at build time, names a folder that gets each compiled kernel's IR, PTX and OpenCL C.

mod base;
mod driver;
mod llvm;
mod nvptx;
mod opencl;
mod passes;
mod rust;

use std::process::ExitCode;

/// Runs the compiler, or one of its helpers, if that is what this process was started as.
pub fn main() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match rust::dry_run::impersonate(&arguments) {
        Some(result) => result,
        None if arguments == ["compile"] => driver::main().map(|()| ExitCode::SUCCESS),
        None => return None,
    };
    Some(result.unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    }))
}
