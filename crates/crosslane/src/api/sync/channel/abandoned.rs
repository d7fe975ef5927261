//! Closes a channel whose kernels would wait for ever, once the host has dropped all its handles.
//!
//! A launch may both push and pop, so the loss of the last handle does not by itself close a
//! channel. It puts the channel on a list, which one thread checks every `PERIOD` until it is empty.

use super::closing::close;
use crate::facade::spawn;
use crate::primitive::State;
use crate::sync::handle::Handle;
use crosslane_kernel::sync::anchor::Anchor;
use crosslane_kernel::sync::protocol::{POP, PUSH};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(50);

/// The abandoned channels that the thread has yet to take over. `None` while no thread runs.
static NEW: Mutex<Option<Vec<Abandoned>>> = Mutex::new(None);

/// Shared by the clones of a channel's handle, and so dropped with the last of them.
pub(super) struct Owners(pub Weak<State>);

impl Drop for Owners {
    fn drop(&mut self) {
        // The handle itself is already dropped, so what is left belongs to launches and graphs.
        if self.0.strong_count() == 0 {
            return;
        }
        let mut new = NEW.lock();
        // If the thread cannot be started, the channel goes unwatched.
        if new.is_some() || spawn(1, watch).is_ok() {
            new.get_or_insert_default().push(Abandoned { state: self.0.clone(), stalled: None });
        }
    }
}

struct Abandoned {
    state: Weak<State>,
    /// The positions of the channel's ends, if all groups were waiting at the last check.
    stalled: Option<[u64; 2]>,
}

fn watch() {
    let mut channels = Vec::new();
    loop {
        std::thread::sleep(PERIOD);
        let mut new = NEW.lock();
        channels.extend(new.replace(Vec::new()).unwrap_or_default());
        if channels.is_empty() {
            *new = None;
            return;
        }
        drop(new);
        channels.retain_mut(|channel| {
            let Some(state) = channel.state.upgrade() else { return false };
            if !channel.is_stuck(&state) {
                return !state.is_broken();
            }
            // Closing fails only if the channel is broken, which also ends its waits.
            let _ = close(&Handle::of(state).bystander());
            false
        });
    }
}

impl Abandoned {
    /// Whether nobody is left who could end a wait in the channel.
    fn is_stuck(&mut self, state: &Arc<State>) -> bool {
        let (earlier, mut launches) = (self.stalled.take(), state.launches());
        // Any other reference is a graph's, whose next replay may push or pop. The count is read while
        // each of the launches still has its reference.
        let has_graph = Arc::strong_count(state) > 1 + launches.len();
        if has_graph || launches.is_empty() || launches.iter().any(|it| it.is_over()) {
            return false;
        }
        launches.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let Ok(positions) = state.positions() else { return false };
        let may_use = |end: usize| {
            let anchors = launches.iter().filter_map(|it| state.anchor_on(it.device()).ok());
            anchors.into_iter().any(|anchor| anchor.has(Anchor::MAY_USE << end))
        };
        let is_full = || positions[PUSH].wrapping_sub(positions[POP]) == state.spec.size as u64;
        if !may_use(PUSH) || !may_use(POP) && is_full() {
            return true;
        }
        // The marks of waiting groups do not tell launches apart.
        let [launch] = &launches[..] else { return false };
        let all_wait = launch.groups().is_some_and(|groups| {
            State::waiting_groups(std::slice::from_ref(state))[0].len() >= groups
        });
        self.stalled = all_wait.then_some(positions);
        // Each group has now failed to move an item twice, and none has moved one in between.
        all_wait && earlier == Some(positions) && state.positions().ok() == earlier
    }
}
