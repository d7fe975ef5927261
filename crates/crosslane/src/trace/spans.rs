//! The bridge to the `tracing` crate.
//!
//! A command's times on a device are known only after it has finished. So each span is created at
//! that point, and carries the times as fields.

use super::{CommandRecord, Subscriber, WaitRecord};

pub(super) struct Spans;

impl Subscriber for Spans {
    fn command(&self, record: &CommandRecord<'_>) {
        let times = record.times;
        let span = tracing::debug_span!(
            target: "crosslane",
            "command",
            name = record.name,
            device = record.device.name(),
            queue = record.queue,
            bytes = record.bytes,
            site = %record.site,
            queued = ?(times.started - times.submitted),
            ran = ?(times.ended - times.started),
        );
        if let Some(error) = record.error {
            tracing::error!(target: "crosslane", parent: &span, %error);
        }
    }

    fn wait(&self, record: &WaitRecord) {
        let blocked = record.ended - record.started;
        let _span =
            tracing::debug_span!(target: "crosslane", "wait", site = %record.site, ?blocked);
    }
}
