//! Graphs: commands that are recorded once and replayed as one.
//!
//! ```
//! use crosslane::prelude::*;
//!
//! #[kernel]
//! fn double(x: &mut u32) {
//!     *x *= 2;
//! }
//!
//! let queue = Device::open("auto")?.queue()?;
//! let mut x = queue.upload(&[1])?;
//! let graph = queue.record(|| (0..3).try_for_each(|_| queue.launch(double(&mut x)).map(drop)))?;
//! queue.replay(&graph)?;
//! queue.replay(&graph)?;
//! assert_eq!(queue.download(&x)?, [64]);
//! # Ok::<(), crosslane::Error>(())
//! ```

mod builder;
mod dot;
mod replay;

pub use crate::planner::{MAX_DEPTH, MAX_NODES};
pub use builder::GraphBuilder;
pub use replay::Replay;

use crate::command::{Body, Node, Usage};
use crate::timeline::Event;
use std::fmt;
use std::sync::Arc;

/// Commands and their order, to [`replay`](crate::Queue::replay). Clones are the same graph.
///
/// A graph keeps alive the buffers and primitives that its commands use, so the program may drop
/// them.
#[derive(Clone)]
pub struct Graph(Arc<Inner>);

struct Inner {
    /// The commands in the order of recording, each with the indices of the commands that it
    /// follows.
    nodes: Vec<(Arc<Node>, Vec<usize>)>,
    /// The event just before the first command's, from which a command's index is counted.
    origin: Event,
    body: Arc<Body>,
    /// What a replay does to buffers, as a whole.
    uses: Vec<Usage>,
    /// For each storage that the graph uses, by address, whether the graph writes it.
    written: std::collections::HashMap<usize, bool>,
    /// Events from outside, which every replay follows.
    externals: Vec<Event>,
}

impl Graph {
    /// Starts a graph that is recorded from several queues, or one that is built command by
    /// command. [`Queue::record`](crate::Queue::record) is the short way for one queue.
    #[track_caller]
    pub fn builder() -> GraphBuilder {
        GraphBuilder::new()
    }

    /// Describes a replay, in which buffers and scalars can be changed, or the graph run as a loop.
    pub fn replay(&self) -> Replay<'_> {
        self.into()
    }

    /// The number of commands, with a subgraph as one.
    pub fn len(&self) -> usize {
        self.0.nodes.len()
    }

    /// Whether the graph has no commands.
    pub fn is_empty(&self) -> bool {
        self.0.nodes.is_empty()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} commands)", self.len())
    }
}
