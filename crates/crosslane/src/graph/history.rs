//! What the recorded commands have done to each range of a buffer: from that come their edges,
//! and what a replay does to the buffer as a whole.

use super::node::Usage;
use crate::memory::{Storage, Use};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const MANY_PIECES: usize = 64;

pub(super) struct History {
    storage: Arc<Storage>,
    /// By its start. Each reaches to the next.
    pieces: BTreeMap<usize, Piece>,
}

#[derive(Clone, Default)]
struct Piece {
    whole: Option<Use>,
    write: Option<usize>,
    reads: Vec<usize>,
}

impl History {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, pieces: BTreeMap::from([(0, Piece::default())]) }
    }

    /// Notes a use by the command `node`, and adds the commands that it has to follow.
    pub fn note(&mut self, node: usize, usage: &Usage, after: &mut Vec<usize>) {
        if usage.range.is_empty() {
            return;
        }
        for at in [usage.range.start, usage.range.end] {
            if let Some((_, piece)) = self.pieces.range(..=at).next_back().filter(|it| *it.0 < at) {
                self.pieces.insert(at, piece.clone());
            }
        }
        for (_, piece) in self.pieces.range_mut(usage.range.clone()) {
            after.extend(piece.write);
            if usage.writes() {
                after.append(&mut piece.reads);
                piece.write = Some(node);
            } else {
                piece.reads.push(node);
            }
            piece.whole = Some(match (piece.whole, usage.how) {
                (None, how) | (Some(how), Use::Read) => how,
                (Some(Use::Overwrite), _) => Use::Overwrite,
                _ => Use::Update,
            });
        }
    }

    /// If a read would follow many writes, has it follow the marker `node` in their place, so that
    /// many such reads take few edges. Returns the commands that the marker has to follow.
    pub fn join(&mut self, node: usize, range: &Range<usize>) -> Option<Vec<usize>> {
        // The last piece that starts in the range may reach past it.
        let mut inner: Vec<_> =
            self.pieces.range(range.clone()).map(|(start, it)| (*start, it.whole)).collect();
        inner.pop();
        let runs = || inner.chunk_by(|a, b| a.1 == b.1);
        if inner.len() < MANY_PIECES || 2 * runs().count() > inner.len() {
            return None;
        }
        let mut writes = Vec::new();
        for run in runs() {
            let mut joined = Piece { whole: run[0].1, write: Some(node), reads: Vec::new() };
            for mut piece in run.iter().filter_map(|(start, _)| self.pieces.remove(start)) {
                writes.extend(piece.write);
                joined.reads.append(&mut piece.reads);
            }
            joined.reads.sort_unstable();
            joined.reads.dedup();
            self.pieces.insert(run[0].0, joined);
        }
        Some(writes)
    }

    /// In order, and disjoint.
    pub fn summary(self) -> Vec<Usage> {
        let mut uses: Vec<Usage> = Vec::new();
        let ends = self.pieces.keys().skip(1);
        for ((&start, piece), &end) in self.pieces.iter().zip(ends) {
            match (uses.last_mut(), piece.whole) {
                (_, None) => {}
                (Some(last), Some(how)) if last.range.end == start && last.how == how => {
                    last.range.end = end
                }
                (_, Some(how)) => {
                    uses.push(Usage { storage: self.storage.clone(), range: start..end, how })
                }
            }
        }
        uses
    }
}
