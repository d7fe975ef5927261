//! A device's threads, and the two kinds of parallel loop that run on them.

mod crew;
mod pool;
mod team;

pub(crate) use pool::{Job, Workers};
pub(crate) use team::Team;
