//! The kernels that many cases use, as methods of queues and commands.

use crate::support::{add, add_slowly, explode, mix};
use crosslane::queue::Command;
use crosslane::{Event, IntoSlice, IntoSliceMut, Queue, Result};

pub trait In<'a>: IntoSlice<'a, Element = u32> {}
impl<'a, T: IntoSlice<'a, Element = u32>> In<'a> for T {}
pub trait Out<'a>: IntoSliceMut<'a, Element = u32> {}
impl<'a, T: IntoSliceMut<'a, Element = u32>> Out<'a> for T {}

/// Each launches the kernel of its name.
pub trait Launches: Sized {
    fn with(self, action: impl FnOnce(Command<'_>) -> Result<Event>) -> Result<Event>;

    #[track_caller]
    fn mix<'a>(self, k: u32, x: impl Out<'a>) -> Result<Event> {
        self.with(|cmd| cmd.launch(mix(k, x)))
    }

    #[track_caller]
    fn add<'a>(self, x: impl In<'a>, y: impl Out<'a>) -> Result<Event> {
        self.with(|cmd| cmd.launch(add(x, y)))
    }

    #[track_caller]
    fn add_slowly<'a>(self, x: impl In<'a>, y: impl Out<'a>) -> Result<Event> {
        self.with(|cmd| cmd.launch(add_slowly(x, y)))
    }

    #[track_caller]
    fn explode<'a>(self, x: impl Out<'a>) -> Result<Event> {
        self.with(|cmd| cmd.launch(explode(x)))
    }
}

impl Launches for Command<'_> {
    fn with(self, action: impl FnOnce(Command<'_>) -> Result<Event>) -> Result<Event> {
        action(self)
    }
}

impl Launches for &Queue {
    #[track_caller]
    fn with(self, action: impl FnOnce(Command<'_>) -> Result<Event>) -> Result<Event> {
        self.submit(action)
    }
}
