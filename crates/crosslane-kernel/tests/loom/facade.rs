//! Loom's atomics as the protocols' words, and the threads that use them.

use crosslane_kernel::atomic::Ordering::{self, Relaxed, SeqCst};
use crosslane_kernel::sync::protocol::tally::{Relay, Tally};
use crosslane_kernel::sync::protocol::{GPU, HOST, Seat, Word};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

/// An execution that takes more steps has hung.
const MAX_BRANCHES: usize = 3000;

loom::thread_local! {
    /// The side of the current thread. `None` in the thread that sets a model up.
    static SIDE: Cell<Option<usize>> = Cell::new(None);
}

std::thread_local! {
    /// How many more pauses of this execution loom explores; after those it only runs the execution
    /// to its end. The bound on preemptions does not count pauses, so two threads that spin would
    /// otherwise never run out of schedules. A model's threads all run on its test's OS thread, so
    /// they share this counter.
    static PAUSES: Cell<isize> = const { Cell::new(0) };
}

/// A word that fails the test if one side updates it and the other writes it in any way.
#[derive(Default)]
pub struct Checked {
    value: AtomicU64,
    is_written: [Cell<bool>; 2],
    is_updated: Cell<bool>,
}

impl Checked {
    fn note_write(&self, is_update: bool) {
        let Some(side) = SIDE.with(Cell::get) else { return };
        self.is_written[side].set(true);
        self.is_updated.set(self.is_updated.get() || is_update);
        let is_lossy = self.is_updated.get() && self.is_written[1 - side].get();
        assert!(!is_lossy, "one side updates a word that the other writes");
    }
}

impl Word for Checked {
    fn get(&self, order: Ordering) -> u64 {
        self.value.load(order)
    }

    fn set(&self, value: u64, order: Ordering) {
        self.note_write(false);
        // Loom leaves a store unordered against a concurrent update, and then lets two swaps read
        // the same value. No machine does that. A relaxed store stays one, to end a release sequence.
        if self.is_updated.get() && order != Relaxed {
            self.value.swap(value, order);
        } else {
            self.value.store(value, order);
        }
    }

    fn add(&self, value: u64, order: Ordering) -> u64 {
        self.note_write(true);
        self.value.fetch_add(value, order)
    }

    fn replace(&self, value: u64, order: Ordering) -> u64 {
        self.note_write(true);
        self.value.swap(value, order)
    }

    fn exchange(&self, current: u64, new: u64, order: Ordering) -> Result<u64, u64> {
        self.note_write(true);
        self.value.compare_exchange(current, new, order, Relaxed)
    }

    fn relax() -> bool {
        pause()
    }

    fn fence() {
        fence(SeqCst);
    }
}

/// Sets up a tally as if `side` had added `start`, and the GPU had synchronised many times.
pub fn start(tally: &Tally<Checked>, relay: &Relay<Checked>, side: usize, start: u64) {
    tally.0[side].set(start, Relaxed);
    relay.sequence.set(start & !1, Relaxed);
    if side == GPU {
        [&relay.counts[GPU], &relay.stored].iter().for_each(|word| word.set(start, Relaxed));
    }
}

/// Plain memory: an access that no protocol orders fails the test.
#[derive(Default)]
pub struct Data<T>(UnsafeCell<T>);

impl<T: Copy> Data<T> {
    pub fn get(&self) -> T {
        // SAFETY: loom runs one thread at a time.
        self.0.with(|it| unsafe { *it })
    }

    pub fn replace(&self, value: T) -> T {
        // SAFETY: loom runs one thread at a time.
        self.0.with_mut(|it| unsafe { it.replace(value) })
    }
}

/// A protocol's `pause` that never gives up.
pub fn pause() -> bool {
    if PAUSES.replace(PAUSES.get() - 1) == 0 {
        loom::skip_branch();
    }
    loom::thread::yield_now();
    true
}

pub fn until(mut is_ready: impl FnMut() -> bool) {
    while !is_ready() {
        pause();
    }
}

/// The seat of the thread `me`, among threads on `sides`.
pub fn seat(sides: &[usize], me: usize) -> Seat {
    Seat { side: sides[me], crosses: sides.contains(&HOST) && sides.contains(&GPU) }
}

/// Runs `thread` once on each of `sides`, with its number, and then `end` with their results.
pub fn check<S: 'static, R: 'static, const N: usize>(
    preemptions: usize,
    sides: [usize; N],
    new: impl Fn() -> S + Send + Sync + 'static,
    thread: impl Fn(&S, usize) -> R + Send + Sync + 'static,
    end: impl Fn(&S, [R; N]) + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = MAX_BRANCHES;
    let (thread, ends) = (Arc::new(thread), Arc::new((new, end)));
    // Loom remembers only the latest load of a word, so it misses some races with a thread that
    // started earlier. Hence both orders.
    for is_reversed in [false, true] {
        let (thread, ends) = (thread.clone(), ends.clone());
        builder.check(move || {
            PAUSES.set(if N > 2 { 2 } else { 8 });
            let (new, end) = &*ends;
            let state = Rc::new(new());
            let mut threads = std::array::from_fn::<_, N, _>(|place| {
                let me = if is_reversed { N - 1 - place } else { place };
                let (state, thread) = (state.clone(), thread.clone());
                loom::thread::spawn(move || {
                    SIDE.with(|side| side.set(Some(sides[me])));
                    thread(&state, me)
                })
            });
            if is_reversed {
                threads.reverse();
            }
            end(&state, threads.map(|it| it.join().unwrap()));
        });
    }
}

#[test]
#[should_panic = "one side updates a word that the other writes"]
fn refuses_an_update_against_the_other_sides_store() {
    let write = |word: &Checked, me| match me {
        0 => word.set(1, Relaxed),
        _ => _ = word.add(1, Relaxed),
    };
    check(0, [HOST, GPU], Checked::default, write, |_, _| {});
}

#[test]
#[should_panic = "Causality violation"]
fn refuses_data_behind_a_relaxed_flag() {
    let pass = |(flag, data): &(Checked, Data<u8>), me| {
        until(|| flag.get(Relaxed) == me as u64);
        data.replace(1);
        flag.set(1, Relaxed);
    };
    check(0, [HOST, GPU], Default::default, pass, |_, _| {});
}
