//! Runs a model's threads until all have ended or sleep, which is when a lost wake-up shows.
//!
//! All threads of a model run on that of its test, so this bookkeeping is in plain memory, and
//! orders nothing that the shipped code does not.

use loom::sync::mpsc::{Sender, channel};
use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;

/// In words.
const STACK: usize = 1 << 15;

#[derive(Default)]
struct Execution {
    awake: usize,
    /// Tells the model that nobody is.
    quiet: Option<Sender<()>>,
    /// With the address of what each sleeps on. It is told whether it was woken or timed out.
    asleep: Vec<(usize, Sender<bool>)>,
    /// How many more timed waits end at once.
    timeouts: usize,
    panic: Option<Box<dyn Any + Send>>,
}

thread_local! {
    static EXECUTION: RefCell<Execution> = RefCell::default();
}

pub fn spawn(work: impl FnOnce() + 'static) {
    EXECUTION.with_borrow_mut(|it| it.awake += 1);
    let work = Local(Box::new(work));
    let thread = move || {
        defer_panic(|| work.run());
        rest();
    };
    loom::thread::Builder::new().stack_size(STACK).spawn(thread).unwrap();
}

struct Local(Box<dyn FnOnce()>);

// SAFETY: loom's threads all run on the thread that made it.
unsafe impl Send for Local {}

impl Local {
    fn run(self) {
        self.0();
    }
}

/// Loom aborts the process on a panic in the midst of an execution, so it is kept for the end.
fn defer_panic(work: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
        EXECUTION.with_borrow_mut(|it| it.panic = Some(panic));
    }
}

fn resume_panic() {
    if let Some(panic) = EXECUTION.take().panic {
        resume_unwind(panic);
    }
}

fn rest() {
    let quiet = EXECUTION.with_borrow_mut(|it| {
        it.awake -= 1;
        it.quiet.take_if(|_| it.awake == 0)
    });
    quiet.into_iter().for_each(|quiet| quiet.send(()).unwrap());
}

/// Has the next `count` timed waits time out, before anything can wake them.
pub fn time_out(count: usize) {
    EXECUTION.with_borrow_mut(|it| it.timeouts = count);
}

pub fn takes_timeout() -> bool {
    EXECUTION
        .with_borrow_mut(|it| it.timeouts.checked_sub(1).map(|left| it.timeouts = left).is_some())
}

/// Threads that sleep on one thing. It has a size, so that its address is its own.
#[derive(Default)]
pub struct Sleepers {
    _place: u8,
}

impl Sleepers {
    /// Returns whether it was woken before the model's end.
    pub fn sleep(&self) -> bool {
        let (sender, receiver) = channel();
        EXECUTION.with_borrow_mut(|it| it.asleep.push((std::ptr::from_ref(self).addr(), sender)));
        rest();
        receiver.recv().unwrap()
    }

    pub fn wake_one(&self) {
        let sleeper = EXECUTION.with_borrow_mut(|it| {
            let place = it.asleep.iter().position(|it| it.0 == std::ptr::from_ref(self).addr())?;
            it.awake += 1;
            Some(it.asleep.remove(place).1)
        });
        sleeper.into_iter().for_each(|sleeper| sleeper.send(true).unwrap());
    }
}

/// What has happened, in order.
pub struct Log<T>(Arc<std::sync::Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Runs each of `threads` on a state from `new`, and then `end` while any others still sleep.
pub fn check<S: 'static, const N: usize>(
    preemptions: usize,
    new: impl Fn() -> S + Send + Sync + 'static,
    threads: [fn(&S); N],
    end: impl Fn(&S) + Send + Sync + 'static,
) {
    check_with_ticks(preemptions, new, threads, |_| false, end);
}

/// As [`check`], with a timer: whenever all threads have ended or sleep, `tick` runs, until it says
/// that it had nothing to do.
pub fn check_with_ticks<S: 'static, const N: usize>(
    preemptions: usize,
    new: impl Fn() -> S + Send + Sync + 'static,
    threads: [fn(&S); N],
    tick: fn(&S) -> bool,
    end: impl Fn(&S) + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 10_000;
    builder.preemption_bound.get_or_insert(preemptions);
    let ends = Arc::new((new, end));
    // Loom remembers only the latest load of a word, so it misses some races with a thread that
    // started earlier. Hence each thread gets to be the first.
    for first in 0..N {
        let ends = ends.clone();
        builder.check(move || {
            resume_panic();
            let ((new, end), (quiet, is_quiet)) = (&*ends, channel());
            EXECUTION.set(Execution {
                awake: 1,
                quiet: Some(quiet.clone()),
                ..Execution::default()
            });
            let await_quiet = || {
                is_quiet.recv().unwrap();
                // Only the last thread sends. This pairs with the others' fence in `Timeline::notify`.
                loom::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            };
            let state = Rc::new(new());
            for &thread in threads.iter().cycle().skip(first).take(N) {
                let state = state.clone();
                spawn(move || thread(&state));
            }
            rest();
            await_quiet();

            // The timer's own races are those of a thread in `threads` that does the same.
            loom::skip_branch();
            let mut is_busy = true;
            while std::mem::take(&mut is_busy) {
                EXECUTION.with_borrow_mut(|it| (it.awake, it.quiet) = (1, Some(quiet.clone())));
                defer_panic(|| is_busy = tick(&state));
                rest();
                await_quiet();
            }
            defer_panic(|| end(&state));
            time_out(usize::MAX);
            for (_, sleeper) in EXECUTION.with_borrow_mut(|it| std::mem::take(&mut it.asleep)) {
                EXECUTION.with_borrow_mut(|it| it.awake += 1);
                sleeper.send(false).unwrap();
            }
        });
    }
    resume_panic();
}
