//! Runs the shipped timeline, inbox and worker pool under loom.
//!
//! `event`, `lane` and `workers` each include one shipped file, and stand in for what it imports.
//! What this cannot show: the spin lock of the inbox, a GPU's flights, and whether a load that is
//! sequentially consistent has to be; see `facade`.

mod event;
mod facade;
mod lane;
mod queue;
mod threads;
mod workers;

mod hand_over;
mod sleep;
mod wake;

use event::Event;
use queue::device;

/// A failure's cause.
#[derive(Clone, Debug, PartialEq)]
struct Error(u32);

impl Error {
    fn has_been_seen(&self) -> bool {
        false
    }

    fn abridged(&self) -> Self {
        self.clone()
    }

    fn is(&self, other: &Self) -> bool {
        self == other
    }
}
