//! What Crosslane's device compiler, its kernels and its runtime agree on.
//!
//! This crate is an implementation detail. All three parties are built from one version of it, and
//! nothing here is stable from one version to the next.

#![no_std]
#![allow(missing_docs, reason = "the fields' names say what most of them are")]

extern crate alloc;

pub mod descriptor;
mod launch;
pub mod manifest;
pub mod opencl;
pub mod operation;

pub use launch::*;

/// The version that the compiler, the kernels and the runtime have to share.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
