//! How the recorded commands have used each range of one buffer. The history gives the edges
//! between those commands, and the uses of a whole replay.

use crate::command::Usage;
use crate::storage::{RangeMap, Storage, Use};
use std::ops::Range;
use std::sync::Arc;

/// A range of fewer pieces than this is not worth merging.
const MANY_PIECES: usize = 64;

pub(crate) struct History {
    storage: Arc<Storage>,
    pieces: RangeMap<Piece>,
}

#[derive(Clone, Default)]
struct Piece {
    /// The combined effect of all the commands so far on these bytes, as one use.
    whole: Option<Use>,
    /// The node that last wrote these bytes.
    write: Option<usize>,
    /// The nodes that have read these bytes since that write.
    reads: Vec<usize>,
}

impl History {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, pieces: RangeMap::new(usize::MAX, Piece::default()) }
    }

    /// Records a use by the command `node`, and appends to `after` the commands that `node` has to
    /// follow.
    pub fn note(&mut self, node: usize, usage: &Usage, after: &mut Vec<usize>) {
        if usage.range.is_empty() {
            return;
        }
        let count = self.pieces.update(&usage.range, |piece| {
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
        if usage.writes() && count >= MANY_PIECES {
            // `node` is now the last write of every piece, so merging them changes no edge, and
            // saves each later use from visiting them all.
            self.join(node, &usage.range);
        }
    }

    /// If `range` has many pieces that can be merged, merges them and makes `node` their last
    /// write. Returns the writes that `node` replaces, which it has to follow.
    ///
    /// With a marker as `node`, each later read of the range needs one edge, not one for each
    /// write.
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

    /// The uses of this buffer by the graph as a whole, as disjoint ranges in ascending order.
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
