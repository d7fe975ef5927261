//! The public modules. They validate the program's calls, and pass commands to the engine.

pub mod device;
pub mod dlpack;
pub mod event;
pub mod foreign;
pub mod graph;
pub mod launch;
pub mod memory;
pub mod native;
pub mod queue;
pub mod runtime;
pub mod sync;
