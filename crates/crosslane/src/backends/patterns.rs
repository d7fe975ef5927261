//! Counts how often each pattern of launches comes, and compiles the frequent ones off the submit path.

use crate::base::exit;
use crate::hal::is_eager;
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};

/// A pattern is compiled once it has come this often, and has had this many launches in all.
const MIN_SIGHTINGS: u32 = 4;
const MIN_LAUNCHES: u32 = 128;
/// Programs are never released, so only this many are made.
const MAX_PROGRAMS: usize = 256;
/// The counts start again when they are this many.
const MAX_COUNTS: usize = 1024;

/// One thread that runs a device's long driver calls in turn. It ends whenever it has nothing to do.
#[derive(Default)]
pub struct Background(Mutex<(VecDeque<Job>, bool)>);

type Job = Box<dyn FnOnce() + Send>;

impl Background {
    /// Runs `job` later, unless the process ends first or no thread can be started.
    pub fn run(&'static self, job: impl FnOnce() + Send + 'static) {
        let next = || {
            let (jobs, is_running) = &mut *self.0.lock();
            *is_running = !jobs.is_empty();
            jobs.pop_front()
        };
        let work = move || std::iter::from_fn(next).for_each(|job| _ = exit::delaying(job));
        let (jobs, is_running) = &mut *self.0.lock();
        jobs.push_back(Box::new(job));
        if !*is_running {
            // Some drivers' compilers recurse deeply.
            let thread =
                std::thread::Builder::new().name("crosslane-fuse".into()).stack_size(16 << 20);
            *is_running = thread.spawn(work).is_ok();
        }
    }

    #[cfg(feature = "cuda")]
    pub fn is_idle(&self) -> bool {
        !self.0.lock().1
    }
}

pub enum Compiled<P> {
    Program(P),
    Refused,
    /// The driver cannot be called now, so the pattern has to become frequent again.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Postponed,
}

impl<P> From<Option<P>> for Compiled<P> {
    fn from(program: Option<P>) -> Self {
        program.map_or(Self::Refused, Self::Program)
    }
}

/// The programs of type `P` for a device's patterns. What a pattern's words mean is up to the back end.
pub struct Patterns<P: 'static>(Mutex<Tables<P>>);

struct Tables<P: 'static> {
    counts: HashMap<Box<[u32]>, u32>,
    /// `None` while the program is being compiled, and if the driver has refused it.
    programs: HashMap<Box<[u32]>, Option<&'static P>>,
}

impl<P> Default for Patterns<P> {
    fn default() -> Self {
        Self(Mutex::new(Tables { counts: HashMap::new(), programs: HashMap::new() }))
    }
}

impl<P: Send + Sync> Patterns<P> {
    /// The pattern's program if it is ready. Otherwise counts `sightings` of the pattern, which has that many
    /// `launches`, and may have `background` compile it.
    pub fn find(
        &'static self,
        pattern: &[u32],
        [launches, sightings]: [u32; 2],
        background: &'static Background,
        compile: impl FnOnce(&[u32]) -> Compiled<P> + Send + 'static,
    ) -> Option<&'static P> {
        let Tables { counts, programs } = &mut *self.0.lock();
        if let Some(program) = programs.get(pattern) {
            return *program;
        } else if counts.len() == MAX_COUNTS {
            counts.clear();
        }
        let count = match counts.get_mut(pattern) {
            Some(count) => count,
            None => counts.entry(pattern.into()).or_default(),
        };
        *count = count.saturating_add(sightings);
        let is_due = *count >= MIN_SIGHTINGS && count.saturating_mul(launches) >= MIN_LAUNCHES;
        if (is_due || is_eager()) && programs.len() < MAX_PROGRAMS {
            let (pattern, _) = counts.remove_entry(pattern)?;
            programs.insert(pattern.clone(), None);
            background.run(move || {
                let (compiled, programs) = (compile(&pattern), &mut self.0.lock().programs);
                match compiled {
                    Compiled::Program(it) => {
                        programs.insert(pattern, Some(Box::leak(Box::new(it))))
                    }
                    Compiled::Refused => None,
                    Compiled::Postponed => programs.remove(&pattern),
                };
            });
        }
        None
    }
}
