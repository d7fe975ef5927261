//! Nobody waits for ever for a participant that has failed.

use super::barriers::pass;
use super::groups;
use crate::support::*;
use crosslane::atomic::scope;
use crosslane::sync::{
    Barrier, BarrierRef, Channel, ChannelError, ChannelRef, CountingSemaphore, Semaphore,
    SemaphoreRef,
};

cases! {
    Each if has_primitives: a_panicking_thread_stops_kernels,
        a_skipped_participant_breaks_its_primitives, a_waiting_kernel_can_be_cancelled,
        a_broken_channel_gives_up_its_items;
    Each if has_room: a_panicking_group_wakes_all_its_peers;
    Threaded if has_primitives: a_failed_task_wakes_those_parked_on_its_semaphore;
}

#[kernel]
fn desert(group: &mut Group<64>, barrier: BarrierRef) {
    barrier.wait(group);
    let is_last = group.index() == group.count() - 1;
    group.phase((), |item, ()| assert!(!is_last || item.local() != 33, "boom"));
    barrier.wait(group);
}

fn a_panicking_group_wakes_all_its_peers(device: &Device) -> Outcome {
    let (queue, count) = (unordered(device)?, groups::<desert>(device, 8)?);
    let mut barrier = Barrier::new(device, count + 2)?;
    let peer = queue.launch(pass(&barrier, 2).groups(1))?;
    let culprit = queue.launch(desert(&barrier).groups(count))?;
    let error = fails(barrier.wait().and_then(|()| barrier.wait()), ErrorKind::Panic, "boom");
    assert_eq!(error.panic().unwrap().item, Some(count * 64 - 64 + 33));
    for launch in [peer, culprit] {
        fails(launch.wait(), ErrorKind::Panic, "kernel `desert` panicked");
    }
    fails(queue.launch(pass(&barrier, 1).groups(1)), ErrorKind::Panic, "boom");
    barrier.reset()?;
    for _ in 0..=count {
        queue.launch(pass(&barrier, 1).groups(1))?;
    }
    barrier.wait()?;
    Ok(queue.wait()?)
}

fn a_panicking_thread_stops_kernels(device: &Device) -> Outcome {
    let (queue, mut barrier) = (device.queue()?, Barrier::new(device, 3)?);
    let (launch, theirs) = (queue.launch(pass(&barrier, 1).groups(1))?, barrier.clone());
    let thread = std::thread::Builder::new().name("deserter".into()).spawn(move || {
        let _theirs = theirs;
        std::thread::sleep(MOMENT);
        std::panic::resume_unwind(Box::new(()))
    })?;
    fails(barrier.wait(), ErrorKind::Panic, "thread 'deserter' panicked");
    fails(launch.wait(), ErrorKind::Panic, "the barrier made at");
    assert!(thread.join().is_err());
    Ok(())
}

/// taskflow 732.
fn a_failed_task_wakes_those_parked_on_its_semaphore(device: &Device) -> Outcome {
    let (queue, mut permits) = (unordered(device)?, CountingSemaphore::new(device, 1)?);
    permits.acquire(1)?;
    let (sender, errors) = std::sync::mpsc::channel();
    for _ in 0..5 {
        let (mut permits, sender) = (permits.clone(), sender.clone());
        queue.host_task((), move |()| sender.send(permits.acquire(1)).unwrap())?;
    }
    queue.host_task((), move |()| {
        std::thread::sleep(MOMENT);
        assert!(permits.available() > 0, "boom");
    })?;
    errors.iter().take(5).for_each(|it| _ = fails(it, ErrorKind::Panic, "the counting semaphore"));
    fails(queue.wait(), ErrorKind::Panic, "boom");
    Ok(())
}

fn a_skipped_participant_breaks_its_primitives(device: &Device) -> Outcome {
    for is_kernel in [true, false] {
        let (queue, gate, mut barrier) =
            (device.queue()?, UserEvent::new(), Barrier::new(device, 2)?);
        let mut theirs = barrier.clone();
        let skipped = queue.submit(|cmd| match cmd.after(gate.event()) {
            cmd if is_kernel => cmd.launch(pass(&theirs, 1).groups(1)),
            cmd => cmd.host_task((), move |()| theirs.wait().unwrap()),
        })?;
        gate.fail("no input");
        fails(barrier.wait(), ErrorKind::Cancelled, "no input");
        fails(skipped.wait(), ErrorKind::Cancelled, "no input");
    }
    Ok(())
}

/// Never ends: in a wait, in tries that fail, or in calls that succeed at once.
#[kernel]
pub fn forever(
    group: &mut Group<64>,
    channel: ChannelRef<u32, scope::Device>,
    mut turn: SemaphoreRef<scope::Device>,
    how: u32,
) {
    loop {
        match how {
            0 => _ = channel.pop(group),
            1 => group.phase((), |item, ()| _ = channel.view(item).try_pop()),
            2 => _ = channel.push(group, 1),
            3 => turn.wait(group, 1),
            _ => turn.wait(group, 0),
        }
    }
}

fn a_waiting_kernel_can_be_cancelled(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for how in 0..5 {
        let (channel, turn) = (Channel::new(device, 4)?, Semaphore::new(device)?);
        // More than can run at once, where a launch may have that many.
        let count =
            if device.opencl().is_ok() { device.resident_groups::<forever>()? } else { 10_000 };
        let launch = queue.launch(forever(&channel, &turn, how).groups(count))?;
        assert_pending(launch);
        // Whichever primitive it is waiting in.
        if how % 2 == 0 {
            channel.cancel()
        } else {
            turn.cancel()
        }
        fails(launch.wait(), ErrorKind::Cancelled, "was cancelled at");
    }
    Ok(queue.wait()?)
}

#[kernel]
fn push_then_panic(group: &mut Group<1>, channel: ChannelRef<u32>) {
    assert!(channel.push(group, 0).is_err(), "boom");
}

fn a_broken_channel_gives_up_its_items(device: &Device) -> Outcome {
    let mut channel = Channel::new(device, 4)?;
    channel.push(7)?;
    fails(
        device.queue()?.launch(push_then_panic(&channel).groups(1))?.wait(),
        ErrorKind::Panic,
        "boom",
    );
    fails(channel.push(1).map_err(Into::into), ErrorKind::Panic, "boom");
    assert_eq!((channel.pop()?, channel.pop()?), (7, 0));
    assert!(matches!(channel.pop(), Err(ChannelError::Failed(_))));
    Ok(())
}
