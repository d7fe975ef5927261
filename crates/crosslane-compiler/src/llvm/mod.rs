//! LLVM's C API, from the shared library that the running rustc has loaded.
//!
//! rustc writes bitcode that only its own LLVM, or a later one, can read. This is the only module
//! that calls the library.
//!
//! A [`Value`], [`Type`] or [`Block`] is a bare handle into a [`Module`]'s [`Context`]. The rest of
//! the compiler keeps to LLVM's rule that a handle is not used after its object is erased, and the
//! types do not enforce that. So the compiler runs as a process of its own, whose crash the macro
//! reports as an error.

mod api;
mod builder;
mod constant;
mod context;
mod debug;
mod details;
mod machine;
mod module;
mod types;
mod value;

pub use api::{Block, Type, Value};
pub use builder::Builder;
pub use constant::Pointer;
pub use context::{Context, load, set_option, working_on};
pub use debug::Frame;
pub use machine::Machine;
pub use module::Module;
pub use value::{Linkage, Opcode, Place};
