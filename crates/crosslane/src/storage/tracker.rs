//! Dependency tracking for one buffer. For each range of bytes, the tracker records the last write,
//! and the last read on each lane since that write.
//!
//! Poison needs no record of its own. A range is poisoned when its last write failed, because any
//! command that reads the range inherits that write's failure. Overwriting the range replaces the
//! write, and so clears the poison.

use super::RangeMap;
use crate::timeline::{Dependency, Event};
use smallvec::SmallVec;
use std::ops::Range;

/// Fewer segments or reads than this are not worth tidying.
const FEW: usize = 16;
/// A range of more segments than this gets a [`Summary`] if it is read twice in a row.
const MANY: usize = 64;

type Reads = SmallVec<[Event; 2]>;

/// How a command uses a range of a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    /// Reads and writes.
    Update,
    /// Writes every byte without reading any.
    Overwrite,
}

pub(crate) struct Tracker {
    segments: RangeMap<Segment>,
    /// The number of segments above which `tidy` runs next.
    tidy_at: usize,
    /// The range of the latest read of more than `MANY` segments, unless a write has followed that
    /// read.
    wide_read: Option<Range<usize>>,
    summary: Option<Box<Summary>>,
    /// A dropped buffer's last use of the memory, if even a read has to wait for it.
    predecessor: Option<Event>,
    /// How many borrows of the buffer the host has: shared ones at index 0, and mutable ones at
    /// index 1.
    pub loans: [usize; 2],
}

#[derive(Clone, PartialEq)]
struct Segment {
    write: Option<Event>,
    reads: Reads,
}

/// Lets each read of one range depend on one event, however many writes made that range.
struct Summary {
    range: Range<usize>,
    /// Markers that inherit from the last write of each segment in the range, with the ids of their
    /// queues. A marker also waits for the commands before it, so until it has finished it serves only
    /// its own queue.
    markers: SmallVec<[(u64, Event); 2]>,
    /// The reads of exactly `range` since the marker. The segments do not list these reads.
    reads: Reads,
}

impl Tracker {
    /// `earlier` lists the unfinished uses of the same memory by a dropped buffer. The first write
    /// has to wait for them.
    pub fn new(bytes: usize, earlier: Reads) -> Self {
        Self {
            segments: RangeMap::new(bytes, Segment { write: None, reads: earlier }),
            tidy_at: FEW,
            wide_read: None,
            summary: None,
            predecessor: None,
            loans: [0; 2],
        }
    }

    /// Lets a new buffer be read before it is written. Its unfinished earlier uses are all on one lane.
    pub fn allow_reads(&mut self) {
        let earlier = self.segments.only().into_iter().flat_map(|it| &it.reads).copied();
        self.predecessor = earlier.filter(|it| !it.is_finished()).max_by_key(|it| it.value);
    }

    /// Makes `failed` the last write of the whole buffer, and keeps the recorded reads.
    pub fn poison(&mut self, failed: Event) {
        self.end_summary();
        self.segments.values_mut().for_each(|segment| segment.write = Some(failed));
    }

    /// Calls `add` with each event that a command has to wait for before it uses `range` as `how`
    /// says. `queue` is the id of the command's queue, if it has one.
    #[inline]
    pub fn dependencies(
        &self,
        range: &Range<usize>,
        how: Use,
        queue: Option<u64>,
        mut add: impl FnMut(Dependency),
    ) {
        if range.is_empty() {
            return;
        } else if let Some(event) = self.predecessor {
            add(Dependency { event, inherits: false });
        }
        if let (Some(only), None) = (self.segments.only(), &self.summary) {
            return only.dependencies(how, &mut add);
        }
        match &self.summary {
            Some(summary) if how == Use::Read && summary.range == *range => {
                if let Some(event) = summary.marker_for(queue) {
                    return add(Dependency { event, inherits: true });
                }
            }
            Some(summary) if how != Use::Read && summary.overlaps(range) => {
                summary.reads.iter().for_each(|&event| add(Dependency { event, inherits: false }));
            }
            _ => {}
        }
        self.segments
            .overlapping(range)
            .for_each(|(_, segment)| segment.dependencies(how, &mut add));
    }

    /// Records a use by the command `event`, which must wait for what [`Self::dependencies`] gave.
    #[inline]
    pub fn record(&mut self, range: &Range<usize>, how: Use, event: Event) {
        if let (Some(only), None) = (self.segments.only_mut(range), &self.summary) {
            only.record(how, event);
        } else if !range.is_empty() {
            self.record_part(range, how, event);
        }
    }

    fn record_part(&mut self, range: &Range<usize>, how: Use, event: Event) {
        match &mut self.summary {
            Some(summary) if how == Use::Read && summary.range == *range => {
                return note_read(&mut summary.reads, event);
            }
            Some(summary) if how != Use::Read && summary.overlaps(range) => self.end_summary(),
            _ => {}
        }
        // Tidying visits every segment, so it waits until as much other work has been done.
        let (count, all) = (self.segments.overlapping(range).count(), self.segments.segments());
        if all > self.tidy_at || count > FEW.max(all / 4) {
            self.tidy();
        }
        if how != Use::Read {
            self.segments.merge(range, drop).record(how, event);
            self.wide_read = None;
        } else if self.segments.update(range, |it| it.record(how, event)) > MANY {
            self.wide_read = Some(range.clone());
        }
    }

    /// Whether a read of `range` should first get a marker, for [`Self::summarise`].
    #[inline]
    pub fn wants_summary(&self, range: &Range<usize>, queue: u64) -> bool {
        match &self.summary {
            Some(summary) if summary.range == *range => summary.marker_for(Some(queue)).is_none(),
            _ => self.wide_read.as_ref() == Some(range),
        }
    }

    /// Makes later reads of exactly `range` depend on `marker` alone. `marker` must have the
    /// dependencies of a read of `range`, and no others whose failure it could inherit.
    pub fn summarise(&mut self, range: Range<usize>, queue: u64, marker: Event) {
        if self.summary.as_ref().is_some_and(|it| it.range != range) {
            self.end_summary();
        }
        let new = || Box::new(Summary { range, markers: SmallVec::new(), reads: Reads::new() });
        let markers = &mut self.summary.get_or_insert_with(new).markers;
        markers.truncate(FEW);
        markers.insert(0, (queue, marker));
        self.wide_read = None;
    }

    /// Removes the summary, and moves its unfinished reads into the segments.
    fn end_summary(&mut self) {
        let Some(summary) = self.summary.take() else { return };
        for &read in summary.reads.iter().filter(|it| !it.is_finished()) {
            self.record_part(&summary.range, Use::Read, read);
        }
    }

    /// Forgets finished reads and successful writes, and joins adjacent segments that are then
    /// equal.
    fn tidy(&mut self) {
        for segment in self.segments.values_mut() {
            segment.write = segment.write.filter(|it| !it.is_finished() || it.failure().is_some());
            segment.reads.retain(|read| !read.is_finished());
        }
        self.segments.coalesce();
        self.tidy_at = 2 * self.segments.segments() + FEW;
    }

    /// The last unfinished use on each lane.
    pub fn unfinished(&self) -> Reads {
        let (mut latest, segments) = (Reads::new(), self.segments.values());
        let uses = segments.flat_map(|it| it.write.iter().chain(&it.reads));
        let uses = uses.chain(self.summary.iter().flat_map(|it| &it.reads));
        uses.filter(|event| !event.is_finished())
            .for_each(|&event| keep_latest(&mut latest, event));
        latest
    }
}

impl Summary {
    fn marker_for(&self, queue: Option<u64>) -> Option<Event> {
        self.markers.iter().find(|it| Some(it.0) == queue || it.1.is_finished()).map(|it| it.1)
    }

    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }
}

impl Segment {
    #[inline(always)]
    fn dependencies(&self, how: Use, add: &mut impl FnMut(Dependency)) {
        if let Some(event) = self.write {
            add(Dependency { event, inherits: how != Use::Overwrite });
        }
        if how != Use::Read {
            self.reads.iter().for_each(|&event| add(Dependency { event, inherits: false }));
        }
    }

    #[inline(always)]
    fn record(&mut self, how: Use, event: Event) {
        if how == Use::Read {
            return note_read(&mut self.reads, event);
        }
        self.write = Some(event);
        self.reads.clear();
    }
}

#[inline(always)]
fn note_read(reads: &mut Reads, event: Event) {
    if reads.len() >= FEW && reads.len() == reads.capacity() {
        reads.retain(|read| !read.is_finished());
    }
    keep_latest(reads, event);
}

/// Adds `event` to `events`, or merges it into the entry for the same timeline. Only the latest
/// entries are searched, so that the cost stays constant with very many lanes.
#[inline]
fn keep_latest(events: &mut Reads, event: Event) {
    match events.iter_mut().rev().take(4 * FEW).find(|it| it.is_on(event.timeline)) {
        Some(known) => known.value = known.value.max(event.value),
        None => events.push(event),
    }
}
