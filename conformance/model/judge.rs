//! Compares what the runtime gives with what the interpreter expects.

use crate::interpreter::{Causes, Cell, values};
use crosslane::{Buffer, Error, ErrorKind, Queue, Result};
use std::fmt::Arguments;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many failures may follow one on its lane before it loses its cause, as the manual says.
const CAUSES_KEPT: usize = 64;

/// Keeps the first difference, and lets the program run to its end.
pub struct Judge {
    /// The program has so many commands that an old failure may keep only its kind.
    may_lose_causes: bool,
    difference: OnceLock<String>,
    /// The causes that a wait has returned. Relaxed: read after the threads have been joined.
    seen: AtomicU64,
}

/// The bit of the error's tag, or zero if the program did not cause it.
pub fn cause(error: &Error) -> Causes {
    let is_ours = matches!(error.kind(), ErrorKind::Panic | ErrorKind::Cancelled);
    let tag = error.to_string().split('#').nth(1).and_then(|tag| tag.parse::<u32>().ok());
    tag.filter(|_| is_ours).map_or(0, |tag| 1 << tag)
}

fn tags(causes: Causes) -> Vec<u32> {
    (0..Causes::BITS).filter(|tag| causes >> tag & 1 == 1).collect()
}

impl Judge {
    pub fn new(commands: usize) -> Self {
        Self {
            may_lose_causes: commands > CAUSES_KEPT,
            difference: OnceLock::new(),
            seen: 0.into(),
        }
    }

    pub fn object(&self, difference: Arguments<'_>) {
        self.difference.get_or_init(|| difference.to_string());
    }

    pub fn verdict(self) -> Result<(), String> {
        self.difference.into_inner().map_or(Ok(()), Err)
    }

    pub fn has_lost_cause(&self, error: &Error) -> bool {
        self.may_lose_causes && error.to_string().contains("no longer kept")
    }

    pub fn outcome(&self, what: Arguments<'_>, found: Option<&Error>, expected: Causes) {
        let causes = |error| if self.has_lost_cause(error) { Causes::MAX } else { cause(error) };
        if found.map_or(expected != 0, |error| causes(error) & expected == 0) {
            let tags = tags(expected);
            self.object(format_args!("{what} should have a cause in {tags:?}, and has {found:?}"));
        }
    }

    /// The outcome of a wait, which the command's queue then need not report.
    pub fn wait(&self, what: Arguments<'_>, found: Option<&Error>, expected: Causes) {
        self.seen.fetch_or(found.map_or(0, cause), Relaxed);
        self.outcome(what, found, expected);
    }

    pub fn read(
        &self,
        what: Arguments<'_>,
        found: Result<Vec<u32>>,
        expected: &Result<Vec<u32>, Causes>,
    ) {
        self.wait(what, found.as_ref().err(), *expected.as_ref().err().unwrap_or(&0));
        if let (Ok(found), Ok(expected)) = (found, expected)
            && let Some(at) = found.iter().zip(expected).position(|(a, b)| a != b)
        {
            let (found, expected) = (found[at], expected[at]);
            self.object(format_args!(
                "element {at} of {what} should be {expected}, and is {found}"
            ));
        }
    }

    /// Reads each stretch without poison, and both ends of each with.
    pub fn contents(
        &self,
        queue: &Queue,
        (number, buffer): (usize, &Buffer<u32>),
        cells: &[Cell],
    ) -> Result<()> {
        let mut end = 0;
        for stretch in cells.chunk_by(|a, b| a.err() == b.err()) {
            let start = end;
            end += stretch.len();
            let (whole, ends) = ([start..end; 1], [start..start + 1, end - 1..end]);
            for range in if stretch[0].is_ok() { &whole[..] } else { &ends } {
                let found = queue.download(buffer.slice(range.clone())?);
                let expected = values(&cells[range.clone()]);
                self.read(format_args!("buffer {number}[{range:?}]"), found, &expected);
            }
        }
        Ok(())
    }

    /// A queue reports the causes that its commands `failed` with, unless a wait has. It may also report those that
    /// its old failures can have `lost` since.
    pub fn reports(&self, queue: usize, reported: Causes, [failed, lost]: [Causes; 2]) {
        if reported & !(failed | lost) != 0 || failed & !reported & !self.seen.load(Relaxed) != 0 {
            let (reported, failed) = (tags(reported), tags(failed));
            self.object(format_args!(
                "queue {queue} reported {reported:?} of the causes {failed:?}"
            ));
        }
    }
}
