//! What the recorded commands have done to each range of a buffer: from that come their edges,
//! and what a replay does to the buffer as a whole.

use super::node::Usage;
use crate::memory::{Storage, Use};
use std::collections::BTreeMap;
use std::sync::Arc;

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
