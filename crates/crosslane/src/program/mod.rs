//! What is known about a kernel: its description, its manifest, and its code for each target.

#![allow(missing_docs, reason = "most of this is public only for generated code")]

mod foreign;
pub(crate) mod images;
mod kernel;
mod parameter;
mod source;

pub use foreign::ParameterLayout;
pub(crate) use foreign::{Code, ForeignFunction, lay_out};
pub use kernel::{Absence, Description, Form, Instances, Kernel};
pub use parameter::{Parameter, Role};
#[cfg(any(feature = "cuda", feature = "opencl"))]
pub(crate) use source::c_string;
pub use source::{Language, Source};
