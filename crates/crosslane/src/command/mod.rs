//! Validated commands: what each does, and how a lane or a graph stores it.

mod action;
mod batch;
mod body;
mod node;
mod payload;
mod transfer;

pub(crate) use action::{Action, HostTask};
pub(crate) use batch::{Batch, Command, Receipt, Rest};
pub(crate) use body::{Body, Layout, Repeat};
pub(crate) use node::{Node, Usage, next_version};
pub(crate) use payload::Payload;
pub(crate) use transfer::Transfer;
