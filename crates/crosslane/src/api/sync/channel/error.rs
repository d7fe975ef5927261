//! The errors of a host thread's pushes and pops.

use crate::base::{Error, ErrorKind};
use crate::sync::Refusal;
use std::fmt;

/// Why a host thread's push or pop moved no item. `?` turns it into an [`Error`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ChannelError {
    /// The channel has no room, and the time to wait for room is over.
    Full,
    /// The channel has no item, and the time to wait for one is over.
    Empty,
    /// The channel is closed and, for a pop, empty. A call that would wait for ever, because the
    /// channel has no other clone, graph or launch, gets this too.
    Closed,
    /// The channel is broken and, for a pop, empty; or the host may not use that end.
    Failed(Error),
}

impl ChannelError {
    pub(super) fn refused(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => Self::Full,
            Refusal::Empty => Self::Empty,
            _ => Self::Closed,
        }
    }
}

impl fmt::Display for ChannelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the channel is full"),
            Self::Empty => f.write_str("the channel is empty"),
            Self::Closed => f.write_str("the channel is closed"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ChannelError {}

impl From<ChannelError> for Error {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::Failed(error) => error,
            ChannelError::Closed => Self::new(ErrorKind::Closed, error.to_string()),
            _ => Self::new(ErrorKind::Timeout, error.to_string()),
        }
    }
}
