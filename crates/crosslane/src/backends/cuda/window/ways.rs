//! Finds the fastest way to run a sequence of kernels, by timing each way now and then.
//!
//! No way is always best. The shortest kernels gain most if each lets the next start at once, but longer ones
//! can lose a quarter of their speed to the blocks that then wait beside them.

use crosslane_abi::LaunchFlags;

/// The longest that a replayed sequence's kernels may take on average, in microseconds.
const MAX_MICROSECONDS: f32 = 25.0;
/// What a launch costs the host, which a timing misses while the GPU has a backlog.
const LAUNCH_MICROSECONDS: f32 = 4.0;
/// Once every way has been timed twice, one timing in this many tries another way than the best.
const TRIAL_PERIOD: usize = 8;

/// Plain launches, or a replay in which each kernel lets the next one start at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Launches,
    NextAtOnce,
    NextAfterWait,
    NextAtEnd,
}

const ALL: [Way; 4] = [Way::Launches, Way::NextAtOnce, Way::NextAfterWait, Way::NextAtEnd];

impl Way {
    pub fn flag(self) -> LaunchFlags {
        match self {
            Self::NextAtOnce => LaunchFlags::LET_NEXT_START,
            Self::NextAfterWait => LaunchFlags::LET_NEXT_FOLLOW,
            Self::Launches | Self::NextAtEnd => LaunchFlags::empty(),
        }
    }
}

/// What the timings of one sequence have shown.
#[derive(Default)]
pub struct Timings {
    /// For each way, the microseconds for a kernel.
    times: [Option<f32>; ALL.len()],
    count: usize,
    /// Whether the latest timing found the kernels short enough to be replayed.
    pub is_short: bool,
}

impl Timings {
    pub fn best(&self) -> Way {
        // The first replays are not held back for their timing.
        let time = |way: Way| {
            self.times[way as usize].unwrap_or(if way == Way::NextAtOnce { 0.0 } else { f32::MAX })
        };
        let best = ALL.into_iter().min_by(|a, b| time(*a).total_cmp(&time(*b)));
        best.filter(|_| self.is_short).unwrap_or(Way::Launches)
    }

    /// The way that the next timing should be of.
    pub fn due(&self) -> Way {
        match self.count {
            _ if !self.is_short => Way::Launches,
            count if count < 2 * ALL.len() => ALL[count % ALL.len()],
            count if count.is_multiple_of(TRIAL_PERIOD) => ALL[count / TRIAL_PERIOD % ALL.len()],
            _ => self.best(),
        }
    }

    /// Noise only lengthens a time, so a way's time falls at once and rises by steps.
    pub fn note(&mut self, way: Way, microseconds: f32) {
        self.count += usize::from(way == self.due() && self.is_short);
        // A slow trial of another way says nothing about the best one.
        if way == Way::Launches || way == self.best() {
            self.is_short = microseconds <= MAX_MICROSECONDS;
        }
        let time =
            if way == Way::Launches { microseconds.max(LAUNCH_MICROSECONDS) } else { microseconds };
        let known = &mut self.times[way as usize];
        *known = Some(known.map_or(time, |it| time.min(1.25 * it)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_way_is_found_and_followed() {
        let mut timings = Timings::default();
        let cases = [
            ([1.5, 0.9, 1.1, 1.4], Way::NextAtOnce),
            ([6.0, 8.5, 7.0, 6.5], Way::Launches),
            ([6.0, 8.5, 4.0, 6.5], Way::NextAfterWait),
            ([90.0, 80.0, 80.0, 80.0], Way::Launches),
        ];
        for (times, best) in cases {
            for _ in 0..60 {
                timings.note(timings.due(), times[timings.due() as usize]);
            }
            assert_eq!(timings.best(), best, "{times:?}");
        }
    }
}
