//! Turns recorded commands into what a replay runs. Nothing here waits, or calls a back end.
//!
//! [`Recorder`] takes commands and derives their edges. [`build`] sorts them, and gathers those
//! that one device can run by itself into plans. [`Changes`] gives one replay other arguments.

mod fusion;
mod history;
mod partition;
mod rebind;
mod recorder;

pub(crate) use history::History;
pub(crate) use partition::build;
pub(crate) use rebind::{Binding, Changes, Setting};
pub(crate) use recorder::{RecordedCommand, Recorder, index_of};

/// The most commands in a graph, counting those of its subgraphs.
pub const MAX_NODES: usize = 1 << 20;

/// How deep subgraphs and loops can be nested.
pub const MAX_DEPTH: usize = 16;
