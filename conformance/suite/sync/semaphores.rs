//! Turnstiles, bare and safe.

use super::{amount, groups, threads};
use crate::support::*;
use crosslane::sync::{
    Semaphore, SemaphoreArray, SemaphoreArrayRef, SemaphoreRef, Turn, Turnstile,
};

cases! {
    Each if has_primitives: groups_and_threads_take_turns, fetch_and_state_read_the_value,
        tiles_go_round_however_many_groups, a_failed_turn_needs_a_reset, turnstiles_are_checked;
    Each if has_room: arrays_have_one_for_each_tile;
}

#[kernel]
unsafe fn take_turns(
    group: &mut Group<64>,
    mut turn: SemaphoreRef,
    cell: usize,
    all: u32,
    rounds: u32,
) {
    for round in 0..rounds {
        let mine = round * all + group.index() as u32;
        turn.fetch(group);
        turn.wait(group, mine);
        group.phase((), |item, ()| {
            if item.local() == 40 {
                // SAFETY: the cell is this group's during its turn.
                unsafe { *(cell as *mut u32) = mixed(*(cell as *const u32), mine) };
            }
        });
        turn.release(group, mine + 1);
    }
}

fn groups_and_threads_take_turns(device: &Device) -> Outcome {
    let (count, rounds) = (groups::<take_turns>(device, 4)? as u32, amount(device, 1000, 20_000));
    let (queue, all, turn) = (device.queue()?, count + 2, Semaphore::new(device)?);
    let mut memory = queue.zeroed_in::<u32>(Memory::Pinned, 1)?;
    let cell = memory.on_host_mut()?.as_mut_ptr() as usize;
    // SAFETY: the cell outlives the launch.
    let kernel = queue.launch_persistent(
        unsafe { take_turns(&turn, cell, all, rounds) }.groups(count as usize),
    )?;
    threads(2, &turn, |number, mut turn| {
        for mine in (0..rounds).map(|round| round * all + count + number as u32) {
            turn.wait(mine).unwrap();
            // SAFETY: the cell is this thread's during its turn.
            unsafe { *(cell as *mut u32) = mixed(*(cell as *const u32), mine) };
            turn.release(mine + 1).unwrap();
        }
    });
    kernel.wait()?;
    assert_eq!(
        (memory.on_host()?[0], turn.state()?),
        ((0..rounds * all).fold(0, mixed), rounds * all)
    );
    Ok(())
}

#[kernel]
fn observe(group: &mut Group<64>, mut turn: SemaphoreRef, seen: PerItem<[u32; 2]>) {
    turn.fetch(group);
    let fetched = turn.state(group);
    turn.fetch(group);
    turn.release(group, u32::MAX);
    let now = turn.state(group);
    group.phase(seen, |_, seen| *seen = [fetched, now]);
}

fn fetch_and_state_read_the_value(device: &Device) -> Outcome {
    let (queue, mut turn) = (device.queue()?, Semaphore::new(device)?);
    fails(turn.wait_timeout(5, MOMENT), ErrorKind::Timeout, "the semaphore made at");
    turn.release(5)?;
    let mut seen = queue.zeroed(64)?;
    queue.launch(observe(&turn, &mut seen))?;
    assert_eq!(queue.download(&seen)?, [[5, u32::MAX]; 64]);
    Ok(turn.wait(u32::MAX)?)
}

#[kernel]
fn double_each(group: &mut Group<32>, turns: SemaphoreArrayRef) {
    let (mut turn, index) = (turns.at(group.index()), group.index() as u32);
    turn.wait(group, index + 1);
    turn.release(group, 2 * (index + 1) + turns.count() as u32);
}

fn arrays_have_one_for_each_tile(device: &Device) -> Outcome {
    let (queue, mut turns) = (device.queue()?, SemaphoreArray::new(device, 50)?);
    let launch = queue.launch(double_each(&turns).groups(50))?;
    for index in 0..50 {
        assert_eq!(turns.state(index)?, 0);
        turns.release(index, index as u32 + 1)?;
        turns.wait(index, 2 * (index as u32 + 1) + 50)?;
    }
    launch.wait()?;
    fails(turns.release(50, 1), ErrorKind::Length, "has 50 semaphores, and none at 50");
    let none = SemaphoreArray::new(device, 0)?;
    fails(queue.launch(double_each(&none).groups(1))?.wait(), ErrorKind::Panic, "no semaphore");
    Ok(())
}

/// Every third turn leaves its tile alone, and turn `bad` panics.
#[kernel]
fn accumulate(group: &mut Group<64>, turn: &mut Turn<u32>, bad: usize) {
    let key = (turn.number() * 1000 + turn.tile()) as u32 + u32::from(turn.is_last());
    assert!(turn.number() != bad, "boom");
    if turn.number() % 3 != 2 {
        let tile = turn.wait(group);
        group.phase(tile, |item, x| *x = mixed(*x, key + item.local() as u32));
    }
}

fn expected(len: usize, count: usize, launches: usize) -> Vec<u32> {
    let (tiles, mut x) = (len.div_ceil(64), vec![0; len]);
    for ticket in (0..launches).flat_map(|_| 0..count).filter(|it| it / tiles % 3 != 2) {
        let key =
            (ticket / tiles * 1000 + ticket % tiles) as u32 + u32::from(ticket + tiles >= count);
        let tile = x.iter_mut().skip(ticket % tiles * 64).take(64);
        tile.zip(key..).for_each(|(x, key)| *x = mixed(*x, key));
    }
    x
}

/// cutlass 1296.
fn tiles_go_round_however_many_groups(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    for (len, count) in
        [(1, 1), (64, 3000), (1000, 7), (1000, amount(device, 5003, 100_003) as usize)]
    {
        let mut tiles = Turnstile::new(queue.zeroed(len)?, 64)?;
        for _ in 0..3 {
            queue.launch(accumulate(&mut tiles, usize::MAX).groups(count))?;
        }
        assert_eq!(tiles.tiles(), len.div_ceil(64));
        assert!(queue.download(&tiles.into_buffer())? == expected(len, count, 3));
    }
    Ok(())
}

fn a_failed_turn_needs_a_reset(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut tiles = Turnstile::new(queue.zeroed(200)?, 64)?;
    queue.launch(accumulate(&mut tiles, 4).groups(4000))?;
    // Refused or failed, by when the host learns of the panic.
    let behind = queue.launch(accumulate(&mut tiles, usize::MAX).groups(8));
    fails(behind.and_then(Event::wait), ErrorKind::Panic, "boom");
    fails(queue.download(&tiles), ErrorKind::Panic, "boom");
    tiles.reset()?;
    queue.fill(0, &mut tiles)?;
    queue.launch(accumulate(&mut tiles, usize::MAX).groups(40))?;
    assert_eq!(queue.download(&tiles)?, expected(200, 40, 1));
    Ok(())
}

fn turnstiles_are_checked(device: &Device) -> Outcome {
    let queue = device.queue()?;
    fails(Turnstile::new(queue.zeroed::<u32>(0)?, 4), ErrorKind::Length, "cannot cut 0 elements");
    fails(Turnstile::new(queue.zeroed::<u32>(4)?, 0), ErrorKind::Length, "tiles of 0");
    assert_eq!(Turnstile::new(queue.zeroed::<u32>(4)?, usize::MAX)?.tiles(), 1);
    Ok(())
}
