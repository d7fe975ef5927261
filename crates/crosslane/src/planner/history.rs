//! What the recorded commands have done to each range of a buffer: from that come their edges,
//! and what a replay does to the buffer as a whole.

use crate::command::Usage;
use crate::storage::{RangeMap, Storage, Use};
use std::ops::Range;
use std::sync::Arc;

const MANY_PIECES: usize = 64;

pub(crate) struct History {
    storage: Arc<Storage>,
    pieces: RangeMap<Piece>,
}

#[derive(Clone, Default)]
struct Piece {
    /// What all the commands so far do to these bytes, as one use.
    whole: Option<Use>,
    /// The node that wrote them last, and the nodes that have read them since.
    write: Option<usize>,
    reads: Vec<usize>,
}

impl History {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, pieces: RangeMap::new(usize::MAX, Piece::default()) }
    }

    /// Notes a use by the command `node`, and adds the commands that it has to follow.
    pub fn note(&mut self, node: usize, usage: &Usage, after: &mut Vec<usize>) {
        if usage.range.is_empty() {
            return;
        }
        self.pieces.update(&usage.range, |piece| {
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
        });
    }

    /// If a read would follow many writes, has it follow the marker `node` in their place, so that
    /// many such reads take few edges. Returns the commands that the marker has to follow.
    pub fn join(&mut self, node: usize, range: &Range<usize>) -> Option<Vec<usize>> {
        let overlapping = (!range.is_empty()).then(|| self.pieces.overlapping(range))?;
        let inner: Vec<_> = overlapping.map(|(part, it)| (part, it.whole)).collect();
        let runs = || inner.chunk_by(|a, b| a.1 == b.1);
        if inner.len() < MANY_PIECES || 2 * runs().count() > inner.len() {
            return None;
        }
        let mut writes = Vec::new();
        for run in runs() {
            let (all, mut reads) = (run[0].0.start..run[run.len() - 1].0.end, Vec::new());
            let mut absorb = |mut piece: Piece| {
                writes.extend(piece.write);
                reads.append(&mut piece.reads);
            };
            let joined = self.pieces.merge(&all, &mut absorb);
            absorb(std::mem::take(joined));
            reads.sort_unstable();
            reads.dedup();
            *joined = Piece { whole: run[0].1, write: Some(node), reads };
        }
        Some(writes)
    }

    /// In order, and disjoint.
    pub fn summary(self) -> Vec<Usage> {
        let mut uses: Vec<Usage> = Vec::new();
        for (Range { start, end }, piece) in self.pieces.overlapping(&(0..usize::MAX)) {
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
