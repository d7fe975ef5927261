//! Which of a timeline's commands have failed, and why.
//!
//! An event keeps its outcome for ever, so something has to be kept of each failure. The latest ones
//! keep their causes, as do those that the program has not seen. Older ones keep only their kinds, in
//! 4 bytes for each change between success and a kind of failure.

use super::Reporter;
use crate::base::{Error, ErrorKind};
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Weak;

/// How many of the latest failures keep their causes.
const CAUSES_KEPT: usize = 64;
/// The low bits of a change, which hold its outcome. The others hold its offset in its block.
const OUTCOME_BITS: u32 = 4;

/// The cause of a failure, and the queue that reports it.
pub(crate) type Reported = (Error, Option<Weak<dyn Reporter>>);

#[derive(Default)]
pub(super) struct FailureLog {
    /// Each list is sorted by value. Consecutive commands with one cause share an entry.
    latest: VecDeque<Failure>,
    /// Older failures that the program had not seen at the last sweep. `changes` has them too.
    unseen: Vec<Failure>,
    /// Blocks of the values at which the outcome changes, each with the value that its offsets count
    /// from. An outcome is 0 for success, or 1 more than an index in `kinds`.
    changes: Vec<(u64, Vec<u32>)>,
    kinds: Vec<ErrorKind>,
}

struct Failure {
    values: RangeInclusive<u64>,
    cause: Error,
    reporter: Option<Weak<dyn Reporter>>,
}

impl Failure {
    fn is_unseen(&self) -> bool {
        !self.cause.has_been_seen()
            && self.reporter.as_ref().is_some_and(|it| it.strong_count() > 0)
    }
}

impl FailureLog {
    /// `value` is greater than every earlier one.
    pub fn push(&mut self, value: u64, (cause, reporter): Reported) {
        let address = |it: &Option<Weak<dyn Reporter>>| it.as_ref().map(|it| it.as_ptr().addr());
        if let Some(last) = self.latest.back_mut()
            && *last.values.end() + 1 == value
            && last.cause.is(&cause)
            && address(&last.reporter) == address(&reporter)
        {
            last.values = *last.values.start()..=value;
            return;
        }
        self.latest.push_back(Failure { values: value..=value, cause, reporter });
        if let Some(oldest) =
            (self.latest.len() > CAUSES_KEPT).then(|| self.latest.pop_front()).flatten()
        {
            self.abridge(oldest);
        }
    }

    fn abridge(&mut self, failure: Failure) {
        let kind = failure.cause.kind();
        let index = self.kinds.iter().position(|it| *it == kind).unwrap_or_else(|| {
            self.kinds.push(kind);
            self.kinds.len() - 1
        });
        assert!(index + 1 < 1 << OUTCOME_BITS, "there are fewer kinds of error");
        self.change(*failure.values.start(), index as u32 + 1);
        self.change(*failure.values.end() + 1, 0);
        if failure.is_unseen() {
            if self.unseen.len() == self.unseen.capacity() {
                self.unseen.retain(Failure::is_unseen);
                self.unseen.shrink_to(2 * self.unseen.len());
                self.unseen.reserve(self.unseen.len());
            }
            self.unseen.push(failure);
        }
    }

    /// Gives the commands from `value` on that outcome.
    fn change(&mut self, value: u64, outcome: u32) {
        if let Some((base, changes)) = self.changes.last_mut() {
            changes.pop_if(|it| *base + u64::from(*it >> OUTCOME_BITS) == value);
            if changes.last().is_some_and(|it| it % (1 << OUTCOME_BITS) == outcome) {
                return;
            } else if (value - *base) >> (u32::BITS - OUTCOME_BITS) == 0 {
                return changes.push(((value - *base) as u32) << OUTCOME_BITS | outcome);
            }
        }
        self.changes.push((value, vec![outcome]));
    }

    pub fn get(&self, value: u64) -> Option<Reported> {
        let is_earlier = |it: &Failure| *it.values.end() < value;
        let whole = [
            self.latest.get(self.latest.partition_point(is_earlier)),
            self.unseen.get(self.unseen.partition_point(is_earlier)),
        ];
        if let Some(failure) = whole.into_iter().flatten().find(|it| it.values.contains(&value)) {
            return Some((failure.cause.clone(), failure.reporter.clone()));
        }
        let (base, changes) =
            self.changes[..self.changes.partition_point(|it| it.0 <= value)].last()?;
        let change = changes
            [..changes.partition_point(|it| u64::from(it >> OUTCOME_BITS) <= value - base)]
            .last()?;
        let index = (change % (1 << OUTCOME_BITS)).checked_sub(1)?;
        Some((Error::abridged(self.kinds[index as usize]), None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn every_outcome_is_kept(
            steps in prop::collection::vec((prop::sample::select(&[1_u64, 1, 2, 5, 1 << 27, 1 << 28][..]), any::<bool>()), 300),
        ) {
            let (mut log, mut kinds, mut value) = (FailureLog::default(), BTreeMap::new(), 0);
            for (gap, is_panic) in steps {
                let kind = if is_panic { ErrorKind::Panic } else { ErrorKind::Usage };
                value += gap;
                log.push(value, (Error::new(kind, ""), None));
                kinds.insert(value, kind);
            }
            for value in kinds.keys().flat_map(|it| it - 1..=it + 1) {
                prop_assert_eq!(log.get(value).map(|it| it.0.kind()), kinds.get(&value).copied());
            }
        }
    }
}
