//! Destructors that run while a CPU kernel unwinds out of a wait, and so has no right to any data.

use crate::support::*;
use crosslane::group::Part;
use crosslane::sync::{Grid, Shares, Turn, Turnstile};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

cases! {
    Once: a_destructor_gets_no_tile_out_of_turn, a_destructor_cannot_write_what_others_read;
}

const CPU: &str = "cpu:2:threads=3";

/// Runs its closure when dropped.
struct Guard<F: FnMut()>(F);

impl<F: FnMut()> Drop for Guard<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Waits for the turn, and again if that wait unwinds.
struct WaitsAgain<'a, 'g, 't>(&'a mut Group<'g, 1>, &'a mut Turn<'t, u32>);

static SLOTS_OUT_OF_TURN: AtomicUsize = AtomicUsize::new(usize::MAX);
static IS_WAITING: AtomicBool = AtomicBool::new(false);

impl Drop for WaitsAgain<'_, '_, '_> {
    fn drop(&mut self) {
        SLOTS_OUT_OF_TURN.store(self.1.wait(self.0).len(), SeqCst);
    }
}

#[kernel(cpu)]
fn wait_in_a_destructor(group: &mut Group<1>, turn: &mut Turn<u32>) {
    if turn.number() == 0 {
        while !IS_WAITING.load(SeqCst) {
            std::thread::yield_now();
        }
        panic!("turn 0 never passes the tile on");
    }
    let guard = WaitsAgain(group, turn);
    IS_WAITING.store(true, SeqCst);
    guard.1.wait(guard.0);
}

fn a_destructor_gets_no_tile_out_of_turn() -> Outcome {
    let queue = Device::open(CPU)?.queue()?;
    let mut turnstile = Turnstile::new(queue.zeroed(1)?, 1)?;
    fails(
        queue.launch(wait_in_a_destructor(&mut turnstile).groups(2))?.wait(),
        ErrorKind::Panic,
        "turn 0",
    );
    assert_eq!(SLOTS_OUT_OF_TURN.load(SeqCst), 0);
    Ok(())
}

struct WritesLater<'a, 'g, 'p>(&'a mut Group<'g, 1>, Part<'p, u32>);

static WRITES: AtomicUsize = AtomicUsize::new(0);
static DROPS: AtomicUsize = AtomicUsize::new(0);

impl Drop for WritesLater<'_, '_, '_> {
    fn drop(&mut self) {
        self.0.phase(&mut self.1, |_, _| _ = WRITES.fetch_add(1, SeqCst));
        self.0.once(&mut self.1, |_, _| _ = WRITES.fetch_add(1, SeqCst));
    }
}

/// Group 1 holds its tile across a barrier at which group 0 is lent the whole buffer.
#[kernel(cpu)]
fn disagree_and_write(group: &mut Group<1>, grid: &mut Grid, mut shares: Shares<u32, 1>) {
    if group.index() == 0 {
        grid.sync(group, &shares);
    } else {
        let _counted = Guard(|| _ = DROPS.fetch_add(1, SeqCst));
        let guard = WritesLater(group, shares.tile(grid.tiles(2).next().unwrap()));
        grid.sync(guard.0, ());
    }
}

fn a_destructor_cannot_write_what_others_read() -> Outcome {
    let queue = Device::open(CPU)?.queue()?;
    let launch = queue.launch(disagree_and_write(&mut queue.zeroed(2)?).groups(2))?;
    fails(launch.wait(), ErrorKind::Panic, "disagree");
    assert_eq!((DROPS.load(SeqCst), WRITES.load(SeqCst)), (1, 0));
    Ok(())
}
