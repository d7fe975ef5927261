//! What a kernel names. Programs use it through the `crosslane` crate, which re-exports it.
//!
//! The crate is compiled twice: for the host, and without `std` for the GPU, where
//! `crosslane-build` allows the unstable features below.

#![no_std]
#![cfg_attr(
    target_os = "cuda",
    allow(internal_features),
    feature(
        abi_ptx,
        asm_experimental_arch,
        const_eval_select,
        core_intrinsics,
        link_llvm_intrinsics,
        rustc_attrs
    )
)]

#[cfg(not(target_os = "cuda"))]
extern crate std;

#[doc(hidden)]
pub mod abi;
pub mod atomic;
#[cfg(target_os = "cuda")]
#[doc(hidden)]
pub mod device;
pub mod gpu;
pub mod group;
#[cfg(not(target_os = "cuda"))]
#[doc(hidden)]
pub mod host;
mod item;
#[doc(hidden)]
pub mod resident;
pub mod sync;
#[doc(hidden)]
pub mod view;

pub use item::Item;
#[cfg(not(target_os = "cuda"))]
pub use std::{print, println};

mod sealed {
    pub trait Sealed {}
}
