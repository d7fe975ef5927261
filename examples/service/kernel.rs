//! The server: a kernel that takes integer square roots for as long as it is asked.

use bytemuck::{Pod, Zeroable};
use crosslane::prelude::*;
use crosslane::sync::ChannelRef;

/// The most requests that are served at once.
pub const BATCH: usize = 32;

/// A request, or the reply to it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Message {
    pub client: u32,
    /// Counts a client's requests.
    pub number: u32,
    pub value: u32,
}

/// Ends once `requests` is closed and empty, and closes `replies`. The kernel takes one group: more would
/// only queue for the ends of the channels.
#[kernel]
pub fn serve(
    group: &mut Group<BATCH>,
    requests: ChannelRef<Message>,
    replies: ChannelRef<Message>,
) {
    let mut batch = group.private(|_| Message::default());
    while let Ok(count) = requests.pop_batch(group, &mut batch, BATCH) {
        group.phase(&mut batch, |item, message| {
            if item.local() < count {
                // Exact: an `f64` has more than twice the bits of the root.
                message.value = f64::from(message.value).sqrt() as u32;
            }
        });
        assert!(replies.push_batch(group, &batch, count) == Ok(count), "`replies` was closed");
    }
    replies.close(group);
}
