//! Barriers among host threads, groups, and both.

use super::{amount, groups, threads};
use crate::support::*;
use crosslane::atomic::scope;
use crosslane::sync::{Barrier, BarrierRef};

cases! {
    Each if has_primitives: sizes_are_checked, the_groups_of_a_launch_meet, threads_and_groups_keep_in_step,
        arriving_and_waiting_are_separate, other_devices_are_refused;
    Each if has_room: two_launches_meet;
}

fn sizes_are_checked(device: &Device) -> Outcome {
    fails(<Barrier>::new(device, 0), ErrorKind::Usage, "at least one participant");
    fails(<Barrier>::new(device, 1 << 32), ErrorKind::Limit, "at most 4294967295");
    let mut alone = Barrier::new(device, 1)?;
    (0..3).try_for_each(|_| alone.wait())?;
    assert_eq!(alone.participants(), 1);
    let launch = device.queue()?.launch(pass(&alone, 1).groups(2));
    fails(launch, ErrorKind::Usage, "has 1 participants");
    Ok(())
}

/// Each participant has two plain cells, for odd and even rounds. After a round's barrier, its
/// neighbour's has to show exactly that round.
#[kernel]
unsafe fn keep_step(
    group: &mut Group<64>,
    barrier: BarrierRef,
    cells: usize,
    all: usize,
    rounds: u32,
) {
    let me = group.index();
    let cell = move |who: usize, round: u32| {
        (cells as *mut u32).wrapping_add(who % all * 64 + round as usize % 2 * 32)
    };
    for round in 1..=rounds {
        // SAFETY: the barrier separates the write from the neighbour's read, and from the next.
        group.phase((), |item, ()| unsafe {
            if item.local() == 63 {
                cell(me, round).write(round);
            }
        });
        barrier.wait(group);
        group.phase((), |_, ()| {
            // SAFETY: as above.
            assert!(unsafe { cell(me + 1, round).read() } == round, "out of step")
        });
    }
}

fn threads_and_groups_keep_in_step(device: &Device) -> Outcome {
    let (count, rounds) = (groups::<keep_step>(device, 3)?, amount(device, 3000, 1_000_000));
    let (queue, all) = (device.queue()?, count + 2);
    let mut memory = queue.zeroed_in::<u32>(Memory::Pinned, all * 64)?;
    let (cells, barrier) =
        (memory.on_host_mut()?.as_mut_ptr() as usize, Barrier::new(device, all)?);
    // SAFETY: the cells outlive the launch.
    let kernel = queue
        .launch_persistent(unsafe { keep_step(&barrier, cells, all, rounds) }.groups(count))?;
    let results = threads(2, &barrier, |number, mut barrier| {
        let cell = |who: usize, round: u32| {
            (cells as *mut u32).wrapping_add(who % all * 64 + round as usize % 2 * 32)
        };
        (1..=rounds).try_for_each(|round| {
            // SAFETY: as in the kernel.
            unsafe {
                cell(count + number, round).write(round);
                barrier.wait()?;
                assert_eq!(cell(count + number + 1, round).read(), round);
            }
            crosslane::Result::<_>::Ok(())
        })
    });
    kernel.wait()?;
    Ok(results.into_iter().collect::<Result<_, _>>()?)
}

/// Counts arrivals, and checks the count between two barriers, one of them split.
#[kernel]
unsafe fn meet(
    group: &mut Group<32>,
    barrier: BarrierRef<scope::Device>,
    count: *const u32,
    all: u32,
    rounds: u32,
) {
    // SAFETY: the word outlives the launch, and only this device uses it meanwhile.
    let count = unsafe { Atomic::<u32>::from_ptr(count.cast_mut()) };
    for round in 1..=rounds {
        // Relaxed: the barriers order these.
        group.once((), |_, ()| _ = count.fetch_add(1, Ordering::Relaxed));
        let arrival = barrier.arrive(group);
        barrier.wait_for(group, arrival);
        group.phase((), |_, ()| assert!(count.load(Ordering::Relaxed) == round * all, "early"));
        barrier.wait(group);
    }
}

fn the_groups_of_a_launch_meet(device: &Device) -> Outcome {
    let (all, rounds) =
        (groups::<meet>(device, amount(device, 8, 132) as usize)?, amount(device, 100, 2000));
    let (queue, barrier) = (device.queue()?, Barrier::new(device, all)?);
    let count = queue.zeroed::<u32>(1)?;
    // SAFETY: only the launch uses the count until it ends.
    queue.launch(unsafe { meet(&barrier, &count, all as u32, rounds) }.groups(all))?.wait()?;
    assert_eq!(queue.download(&count)?, [rounds * all as u32]);
    Ok(())
}

fn two_launches_meet(device: &Device) -> Outcome {
    let (each, rounds) =
        (groups::<meet>(device, amount(device, 8, 66) as usize)?, amount(device, 1000, 20_000));
    let (queue, barrier) = (unordered(device)?, Barrier::new(device, 2 * each)?);
    let count = queue.zeroed::<u32>(1)?;
    for _ in 0..2 {
        // SAFETY: only the launches use the count until they end. Taking it as read-only lets them overlap.
        queue.launch(unsafe { meet(&barrier, &count, 2 * each as u32, rounds) }.groups(each))?;
    }
    queue.wait()?;
    assert_eq!(queue.download(&count)?, [rounds * 2 * each as u32]);
    Ok(())
}

#[kernel]
pub fn pass(group: &mut Group<32>, barrier: BarrierRef, rounds: u32) {
    (0..rounds).for_each(|_| barrier.wait(group));
}

fn arriving_and_waiting_are_separate(device: &Device) -> Outcome {
    let (queue, mut barrier) = (device.queue()?, Barrier::new(device, 2)?);
    let arrival = barrier.arrive()?;
    fails(barrier.wait_for_timeout(arrival, MOMENT), ErrorKind::Timeout, "the barrier made at");
    let launch = queue.launch(pass(&barrier, 2).groups(1))?;
    barrier.wait_for(arrival)?;
    assert_pending(launch);
    let _ = barrier.arrive()?;
    Ok(launch.wait()?)
}

fn other_devices_are_refused(device: &Device) -> Outcome {
    let other = Device::open("cpu:1")?.queue()?;
    let near = Barrier::new(device, 1)?;
    let count = other.zeroed(1)?;
    // SAFETY: it is refused.
    let launch = other.launch(unsafe { meet(&near, &count, 1, 0) }.groups(1));
    fails(launch, ErrorKind::Mismatch, "has device scope on");
    // At system scope, any CPU kernel is one more host thread.
    let (queue, barrier) = (device.queue()?, Barrier::new(device, 2)?);
    let launches = [&other, &queue].map(|it| it.launch(pass(&barrier, 100).groups(1)));
    launches.into_iter().try_for_each(|launch| launch?.wait())?;
    if device.cuda().is_ok() {
        let launch = queue.launch(pass(&Barrier::new(other.device(), 1)?, 1).groups(1));
        fails(launch, ErrorKind::Mismatch, "is for cpu:1 and the host");
    }
    Ok(())
}
