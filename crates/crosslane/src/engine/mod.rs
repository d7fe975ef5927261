//! Runs commands: orders them, puts them on lanes, starts them, and notices that they have
//! finished.
//!
//! [`QueueCore::enqueue`] is the one path that every command takes. The module `lane` describes
//! what happens to it next.

pub(crate) mod diagnosis;
pub(crate) mod exit;
mod host_replay;
mod lane;
mod queue;
mod wait;

pub(crate) use lane::{Label, Lane, Monitor, Stage};
pub(crate) use queue::{Handler, Options, QueueCore, QueueShared, Reach, Recording, Request};
pub(crate) use wait::LAST_LOOK;
