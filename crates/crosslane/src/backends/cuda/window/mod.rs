//! Holds a stream's launches until it has a window of them, and starts those with few driver calls.
//!
//! A window is first divided into *units*, each a fused run or a single launch. If the same units have come
//! before, one native graph replays them all (`replay.rs`). The tickets of a fused run or a replay finish
//! together, but each has its own report.
//!
//! The first window of a burst is short, so that the GPU starts soon, and each further one is twice as long. So
//! a burst that repeats is cut in the same places, and finds its graphs with most of their arguments unchanged.

mod replay;
mod ways;

use super::Gpu;
use super::call::Target;
use super::fused::{Fuser, MAX_LAUNCHES, RULES, RULES_FOR_LAUNCHES, Word};
use super::module::Function;
use super::progress::StreamState;
use crate::base::counts::FUSED_RUNS;
use crate::hal::{FusionRules, Joined, Launch, Obstacle, Work, explain};
use replay::Sequences;
use std::mem::MaybeUninit;
use std::ops::Range;

const FIRST_WINDOW: usize = 16;
/// Handing a burst to another thread costs more than a launch. So it gains nothing if its windows are all shorter than this,
/// unless fusion saves that many launches in one of them.
const MIN_WINDOW: usize = 4;
const MIN_SAVED: usize = 2;

/// A stream's held launches, and what it has learnt from earlier ones.
#[derive(Default)]
pub struct Held {
    launches: Units,
    is_timed: bool,
    /// How many full windows the burst has had.
    windows: u32,
    /// Whether the burst has gained from being held, if it has had a window yet.
    has_gained: Option<bool>,
    fuser: Fuser,
    units: Units,
    /// The launches at which the units' runs have stopped, and why.
    stops: Vec<(Launch, Obstacle)>,
    pub sequences: Sequences,
}

/// Units, with their arguments in one array.
#[derive(Clone, Default)]
struct Units {
    list: Vec<Unit>,
    words: Vec<Word>,
}

#[derive(Clone)]
struct Unit {
    function: &'static Function,
    launch: Launch,
    /// The unit's arguments in `Units::words`, in bytes.
    args: Range<usize>,
    /// How many launches the unit runs.
    count: usize,
}

impl Units {
    #[inline]
    fn push(&mut self, Target { function, launch, args }: Target<'_>, count: usize) {
        let start = 8 * self.words.len();
        self.words.resize(self.words.len() + args.len().div_ceil(8), Word::ZERO);
        Word::bytes_mut(&mut self.words)[start..][..args.len()].copy_from_slice(args);
        self.list.push(Unit { function, launch: *launch, args: start..start + args.len(), count });
    }

    #[inline]
    fn target<'a>(&'a self, unit: &'a Unit) -> Target<'a> {
        let args: &[MaybeUninit<u8>] = &Word::bytes(&self.words)[unit.args.clone()];
        Target { function: unit.function, launch: &unit.launch, args }
    }

    fn clear(&mut self) {
        self.list.clear();
        self.words.clear();
    }
}

impl Held {
    pub fn len(&self) -> usize {
        self.launches.list.len()
    }

    /// Adds `work` to the window, unless it is of a kind that has to start by itself.
    #[inline]
    pub fn add(&mut self, gpu: &Gpu, work: Work<'_>, timed: bool) -> bool {
        let Work::Launch(launch, args) = work else { return false };
        let Ok(function) = gpu.function(launch.kernel) else { return false };
        // An `unsafe` kernel may wait for a thread that first waits for an earlier launch.
        let suits = !(launch.waits || launch.kernel.is_unsafe || function.prints);
        if suits {
            self.launches.push(Target { function, launch, args }, 1);
            self.is_timed |= timed;
        }
        suits
    }

    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= MAX_LAUNCHES.min(FIRST_WINDOW << self.windows)
    }

    /// Ends a burst, and returns false if it has gained nothing.
    pub fn end_burst(&mut self) -> bool {
        self.windows = 0;
        self.has_gained.take().unwrap_or(true)
    }

    /// Starts the held launches as the stream's next tickets. Those up to `retired` are retired.
    pub fn start(
        &mut self,
        gpu: &'static Gpu,
        state: &mut StreamState,
        retired: u64,
        finished: impl Fn() -> u64,
    ) {
        if retired > state.last {
            // After an error the lane has retired these launches, and has let go of their memory.
            state.last += self.len() as u64;
            return self.launches.clear();
        }
        self.windows = if self.is_full() { (self.windows + 1).min(8) } else { 0 };
        self.fuse(gpu, RULES);
        let may_join = |it: &Unit| it.count == 1 && it.launch.kernel.joins;
        let may_replay = self.units.may_be_replayed(gpu);
        if !may_replay && self.units.list.iter().any(may_join) {
            self.fuse(gpu, RULES_FOR_LAUNCHES);
        }
        self.stops.iter().for_each(|(launch, obstacle)| explain(launch, obstacle));
        let (units, timed) = (&self.units, std::mem::take(&mut self.is_timed));
        let has_gained = self.len() >= MIN_WINDOW || units.list.len() + MIN_SAVED <= self.len();
        self.has_gained = Some(has_gained || self.has_gained == Some(true));
        let first = state.last + 1;
        let plainly = |state: &mut StreamState| {
            for unit in &units.list {
                // SAFETY: whoever had the launches held has vouched for them, and a `Fusion` for each run.
                let started = unsafe {
                    state.run_target(gpu, units.target(unit), (unit.count, timed), &finished)
                };
                started.unwrap_or_else(|error| state.refuse(gpu, unit.count, &error, &finished));
            }
        };
        let is_replayed = if may_replay {
            self.sequences.run(gpu, (state, retired, &finished), (units, timed), plainly)
        } else {
            plainly(state);
            false
        };
        let (mut ticket, replayed) =
            (first, if is_replayed { self.launches.list.len() as u16 } else { 0 });
        for &Unit { count, .. } in &units.list {
            let joined = Joined { fused: if count > 1 { count as u16 } else { 0 }, replayed };
            (0..u16::from(count > 1)).for_each(|_| FUSED_RUNS.add_one());
            let last = if is_replayed { state.last } else { ticket + count as u64 - 1 };
            (ticket..ticket + count as u64).for_each(|it| state.slot(it).joined = (last, joined));
            ticket += count as u64;
        }
        self.launches.clear();
    }

    /// Divides the launches into units.
    fn fuse(&mut self, gpu: &'static Gpu, rules: FusionRules) {
        let (all, mut rest) = (&self.launches, &self.launches.list[..]);
        self.units.clear();
        self.stops.clear();
        while !rest.is_empty() {
            let launches = rest.iter().map(|it| (&it.launch, all.target(it).args));
            let run = self.fuser.first_run((gpu, rules), launches, 1);
            self.stops.extend(run.stop.map(|(launch, obstacle)| (*launch, obstacle)));
            let members = rest.split_off(..run.len).expect("a run is some of the launches");
            if let Some(target) = run.fused {
                let writes_host = members.iter().any(|it| it.launch.writes_host);
                let launch = &Launch { writes_host, ..*target.launch };
                self.units.push(Target { launch, ..target }, run.len);
            } else {
                members.iter().for_each(|it| self.units.push(all.target(it), 1));
            }
        }
    }
}
