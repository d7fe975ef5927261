//! Gets unoptimised bitcode for the crate that is being compiled, and for everything that it calls.
//!
//! The crate's own command line is at hand. Those of its dependencies come from a dry run of the
//! cargo command that is building it, and are needed only when something has to be compiled:
//!
//! - `crosslane-kernel` is compiled again with `cfg(crosslane_device)`, and so every crate that
//!   depends on it has to be compiled again too.
//! - Any other dependency keeps the host's metadata, from which rustc instantiates its generic and
//!   inline functions. It is compiled again only if a kernel calls one of its other functions.
//! - `core` comes from the bitcode that is embedded in the toolchain's libraries.

mod cargo;
mod command;
mod dep_info;
pub mod dry_run;
mod expansion;
mod graph;
mod library;
mod process;
mod program;
mod toolchain;

pub use command::Rustc;
pub use library::Library;
pub use program::Program;

/// Why a crate gets no GPU code, in a build whose product nobody will run on a GPU. Any other error
/// fails the build.
#[derive(Debug)]
pub struct Unsupported {
    pub reason: String,
    /// Another cargo command could compile the same unit for a GPU, so it must not reuse this one's.
    pub is_temporary: bool,
}

impl Unsupported {
    pub fn always(reason: &str) -> Self {
        Self { reason: reason.into(), is_temporary: false }
    }
}

impl std::fmt::Display for Unsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Unsupported {}

/// The device compile's rustc rejected the crate itself, with these messages.
#[derive(Debug)]
pub struct Rejected(pub String);

impl std::fmt::Display for Rejected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rustc cannot compile this crate for the GPU:\n{}", self.0)
    }
}

impl std::error::Error for Rejected {}
