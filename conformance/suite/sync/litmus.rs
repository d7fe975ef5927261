//! Message passing at each scope: plain writes, then a signal; the signal, then plain reads.
//!
//! The reader has the old values in its cache from the round before, so a missing acquire shows.

use super::amount;
use crate::support::*;
use crosslane::atomic::scope::{self, Scope, System, Wide};
use crosslane::sync::{Channel, ChannelRef, Semaphore, SemaphoreRef};

cases! {
    Each: within_a_group;
    Each if has_primitives: between_a_group_and_the_host;
    Each if has_room: between_groups;
}

const CELLS: usize = 64;

/// # Safety
/// Nobody else is using the cell.
unsafe fn advance(cells: usize, index: usize, step: u32) {
    // SAFETY: passed on from the caller.
    let cell = unsafe { &mut *(cells as *mut u32).add(index * 40) };
    assert!(*cell == step, "the signal came before the message");
    *cell = step + 1;
}

/// Whichever item pops the one token owns the cells, until it pushes the next.
#[kernel]
unsafe fn pass_token(group: &mut Group<256>, cells: *mut u32, phases: u32, steps: PerGroup<u32>) {
    let (memory, cells) = (group.channel::<u32, 2>(), cells as usize);
    let channel = memory.get();
    assert!(channel.try_push(group, 0).is_ok());
    for _ in 0..phases {
        group.phase((), |item, ()| {
            for _ in 0..8 {
                // SAFETY: the token gives the cells to one item.
                unsafe { use_token(channel.view(item), cells) };
            }
        });
    }
    let total = channel.try_pop(group).unwrap_or(0);
    group.once(steps, |_, steps| *steps = total);
}

/// # Safety
/// Only the token's holder uses the cells.
#[inline(always)]
unsafe fn use_token<S: Scope>(channel: crosslane::sync::ItemChannel<u32, S>, cells: usize) {
    if let Ok(step) = channel.try_pop() {
        // SAFETY: passed on from the caller.
        (0..4).for_each(|index| unsafe { advance(cells, index, step) });
        assert!(channel.try_push(step + 1).is_ok());
    }
}

fn within_a_group(device: &Device) -> Outcome {
    let (queue, phases) = (device.queue()?, amount(device, 20, 5000));
    let (mut cells, mut steps) = (queue.zeroed(CELLS * 40)?, queue.zeroed(1)?);
    // SAFETY: the buffer holds the cells.
    queue.launch(unsafe { pass_token(&mut cells, phases, &mut steps) })?;
    let steps = queue.download(&steps)?[0];
    assert!(steps >= phases && queue.download(&cells)?[0] == steps);
    Ok(())
}

/// One of two parties, which signal by channels, and then by a semaphore.
#[kernel(instances(<System>, <scope::Device>))]
unsafe fn converse<S: Wide>(
    group: &mut Group<CELLS>,
    inbox: ChannelRef<u32, S>,
    outbox: ChannelRef<u32, S>,
    mut turn: SemaphoreRef<S>,
    cells: *const u32,
    [first, steps]: [u32; 2],
) {
    let cells = cells as usize;
    for step in (first..2 * steps).step_by(2) {
        if step >= steps {
            turn.wait(group, step);
        } else if step > 0 {
            assert!(inbox.pop(group) == Ok(step));
        }
        // SAFETY: the signal gives the cells to this group.
        group.phase((), |item, ()| unsafe { advance(cells, item.local(), step) });
        if step + 1 >= steps {
            turn.release(group, step + 1);
        } else {
            assert!(outbox.push(group, step + 1).is_ok());
        }
    }
}

fn between_groups(device: &Device) -> Outcome {
    let (queue, steps) = (unordered(device)?, amount(device, 2000, 200_000));
    let (a, b, turn) =
        (Channel::new(device, 1)?, Channel::new(device, 1)?, Semaphore::new(device)?);
    let cells = queue.zeroed::<u32>(CELLS * 40)?;
    for (inbox, outbox, first) in [(&a, &b, 0), (&b, &a, 1)] {
        // SAFETY: only the launches use the cells until they end. Taking them as read-only lets them overlap.
        let launch =
            unsafe { converse::<scope::Device>(inbox, outbox, &turn, &cells, [first, steps]) };
        queue.launch(launch.groups(1))?;
    }
    queue.wait()?;
    assert_eq!(queue.download(&cells)?[0], 2 * steps);
    Ok(())
}

fn between_a_group_and_the_host(device: &Device) -> Outcome {
    use crosslane::sync::Side;
    let (queue, steps) = (device.queue()?, amount(device, 2000, 200_000));
    let ends = |from, to| Channel::builder(device, 1).producers(from).consumers(to).build();
    let (mut there, mut back) = (ends(Side::Host, Side::Device)?, ends(Side::Device, Side::Host)?);
    let (mut turn, mut cells) =
        (Semaphore::new(device)?, queue.zeroed_in::<u32>(Memory::Pinned, CELLS * 40)?);
    let address = cells.on_host_mut()?.as_mut_ptr() as usize;
    // SAFETY: the signals give the cells to the kernel and to this thread in turn.
    let launch = unsafe { converse::<System>(&there, &back, &turn, &cells, [0, steps]) };
    let kernel = queue.launch_persistent(launch.groups(1))?;
    for step in (1..2 * steps).step_by(2) {
        if step >= steps {
            turn.wait(step)?
        } else {
            assert_eq!(back.pop()?, step)
        }
        // SAFETY: the signal gives the cells to this thread.
        (0..CELLS).for_each(|index| unsafe { advance(address, index, step) });
        if step + 1 >= steps { turn.release(step + 1)? } else { there.push(step + 1)? }
    }
    kernel.wait()?;
    assert_eq!(cells.on_host()?[0], 2 * steps);
    Ok(())
}
