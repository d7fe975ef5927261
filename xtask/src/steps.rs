//! Runs the steps of `cargo xtask test` side by side, each with a log file of its own.

use crate::root;
use anyhow::{Error, Result, ensure};
use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Stdio;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

const LOGS: &str = "target/logs";

thread_local! {
    /// The log of the step that this thread is running.
    static LOG: RefCell<Option<File>> = const { RefCell::new(None) };
}

/// Writes a line to this thread's log, or to standard error outside a step.
pub fn note(line: &str) {
    LOG.with_borrow_mut(|log| match log {
        Some(log) => _ = writeln!(log, "{line}"),
        None => eprintln!("{line}"),
    });
}

/// Where a child process's output goes: to this thread's log, or to ours outside a step.
pub fn output() -> io::Result<Stdio> {
    LOG.with_borrow(|log| {
        log.as_ref().map_or(Ok(Stdio::inherit()), |it| Ok(it.try_clone()?.into()))
    })
}

pub struct Step<'a> {
    pub name: String,
    work: Box<dyn FnOnce() -> Result<()> + Send + 'a>,
}

impl<'a> Step<'a> {
    pub fn new(name: impl Into<String>, work: impl FnOnce() -> Result<()> + Send + 'a) -> Self {
        Self { name: name.into(), work: Box::new(work) }
    }

    pub fn renamed(self, rename: impl FnOnce(&str) -> String) -> Self {
        Self { name: rename(&self.name), ..self }
    }
}

/// The steps of one run. A failure does not stop the other steps.
pub struct Report {
    start: Instant,
    failed: Mutex<Vec<String>>,
}

impl Report {
    pub fn new() -> Result<Self> {
        fs::create_dir_all(root().join(LOGS))?;
        Ok(Self { start: Instant::now(), failed: Mutex::default() })
    }

    /// Runs `work` on this thread, and prints one line, or the whole log if it fails.
    pub fn step<T>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let file = name.replace(|it: char| !it.is_alphanumeric(), "-") + ".log";
        let (path, start) = (root().join(LOGS).join(file), Instant::now());
        let result = File::create(&path).map_err(Error::from).and_then(|log| {
            LOG.set(Some(log));
            work()
        });
        LOG.take();
        let log = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let line = format!("{:>6.1} s  {name}", start.elapsed().as_secs_f64());
        match &result {
            Ok(_) => eprintln!("ok     {line}{}", counts(&log)),
            Err(error) => {
                eprintln!("\nThe log of `{name}`:\n{log}error: {error:#}\n\nFAILED {line}");
                self.failed.lock().expect("no holder panics").push(name.into());
            }
        }
        result.ok()
    }

    /// Starts the steps in order, as many at a time as the machine has cores.
    pub fn side_by_side(&self, steps: Vec<Step<'_>>) {
        in_parallel(steps, |step| self.step(&step.name, step.work));
    }

    pub fn finish(self) -> Result<()> {
        eprintln!("took {:.0?}; the logs are in {LOGS}", self.start.elapsed());
        let failed = self.failed.into_inner().expect("no holder panics");
        ensure!(failed.is_empty(), "these steps failed: {}", failed.join(", "));
        Ok(())
    }
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Starts the jobs in order on one thread for each core. The results are in no order.
pub fn in_parallel<J: Send, R: Send>(jobs: Vec<J>, run: impl Fn(J) -> R + Sync) -> Vec<R> {
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().expect("no holder panics").next();
    let work = || std::iter::from_fn(next).map(&run).collect::<Vec<_>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|it| it.join().expect("no job panics")).collect()
    })
}

/// Sums the `test result` lines of a log. Empty if the log has none.
fn counts(log: &str) -> String {
    let results = || log.lines().filter_map(|line| line.strip_prefix("test result: ok."));
    let total = |word| -> u32 {
        let parts = results().flat_map(|it| it.split(';'));
        parts.filter_map(|it| it.strip_suffix(word)?.trim().parse::<u32>().ok()).sum()
    };
    let text = |_| format!(": {} passed, {} ignored", total("passed"), total("ignored"));
    results().next().map(text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_counts_of_several_suites_are_added() {
        let log = "test result: ok. 2 passed; 0 failed; 1 ignored; 0 measured\n".repeat(2);
        assert_eq!([super::counts(&log), super::counts("")], [": 4 passed, 2 ignored", ""]);
    }
}
