//! Waits whose peers are gone, or have not started.

use crate::support::*;
use crosslane::atomic::scope;
use crosslane::sync::{
    Channel, ChannelError, ChannelRef, Semaphore, SemaphoreRef, Side, Turn, Turnstile,
};

cases! {
    Threaded if has_room: a_kernel_outlives_the_last_handle, a_launch_keeps_its_own_channel_open;
    Each if has_primitives: a_wait_without_a_peer_ends, a_batch_that_breaks_gives_the_cause, a_tile_longer_than_its_group_is_an_error;
    Each if has_primitives: a_kernels_timeout_lasts_its_time;
    Each if has_room: groups_outnumber_the_cores;
    Threaded if has_room: launches_on_halves_of_a_buffer_meet;
    OpenCl if has_lone_launches: a_wait_for_another_launch_is_an_error, an_endless_wait_is_an_error;
    OpenCl if has_primitives: groups_that_may_not_fit_are_refused;
}

fn a_wait_without_a_peer_ends(device: &Device) -> Outcome {
    let mut channel = Channel::<u32>::builder(device, 1).build()?;
    let mut producer = channel.clone();
    let thread = std::thread::spawn(move || {
        std::thread::sleep(MOMENT);
        producer.push(7)
    });
    assert_eq!(channel.pop()?, 7);
    assert!(matches!(channel.pop(), Err(ChannelError::Closed)));
    thread.join().unwrap()?;
    channel.push(1)?;
    assert!(matches!(channel.push(2), Err(ChannelError::Closed)));
    Ok(())
}

/// `_stop` lets the test end the kernel if the channel stays open.
#[kernel]
fn move_all(
    group: &mut Group<32>,
    channel: ChannelRef<u32>,
    pops: bool,
    _stop: SemaphoreRef,
    moved: PerGroup<u32>,
) {
    let mut count = 0;
    while if pops { channel.pop(group).is_ok() } else { channel.push(group, 1).is_ok() } {
        count += 1;
    }
    group.once(moved, |_, moved| *moved = count);
}

fn a_kernel_outlives_the_last_handle(device: &Device) -> Outcome {
    let (queue, stop) = (device.queue()?, Semaphore::new(device)?);
    for (pops, host) in
        [(true, Side::Both), (true, Side::Host), (false, Side::Both), (false, Side::Host)]
    {
        let builder = Channel::builder(device, 8);
        let mut channel =
            if pops { builder.producers(host) } else { builder.consumers(host) }.build()?;
        let mut moved = queue.zeroed(3)?;
        let launch = queue.launch(move_all(&channel, pops, &stop, &mut moved))?;
        if pops {
            channel.push_batch(&[7; 8])?;
        }
        drop(channel);
        launch.wait_timeout(Duration::from_secs(30)).inspect_err(|_| stop.cancel())?;
        assert_eq!(queue.download(&moved)?.iter().sum::<u32>(), 8);
    }
    Ok(())
}

/// The last group waits in vain for a while, and then pushes what the first one waits for.
#[kernel]
fn hand_over(group: &mut Group<32>, channel: ChannelRef<u32>) {
    if group.index() == 0 {
        assert!(channel.pop(group) == Ok(7));
    } else {
        assert!(channel.pop_timeout(group, Duration::from_millis(300)).is_err());
        assert!(channel.push(group, 7).is_ok());
    }
}

fn a_launch_keeps_its_own_channel_open(device: &Device) -> Outcome {
    let launch = device.queue()?.launch(hand_over(&Channel::new(device, 1)?).groups(2))?;
    Ok(launch.wait()?)
}

fn a_batch_that_breaks_gives_the_cause(device: &Device) -> Outcome {
    let mut channel = Channel::<u32>::builder(device, 2).build()?;
    let mut consumer = channel.clone();
    let thread = std::thread::spawn(move || consumer.pop().map(|_| consumer.cancel()));
    fails(channel.push_batch(&[0; 100]).map_err(Into::into), ErrorKind::Cancelled, "was cancelled");
    Ok(thread.join().unwrap()?)
}

#[kernel]
fn last_goes_first<S: scope::Wide>(group: &mut Group<32>, mut turn: SemaphoreRef<S>) {
    let place = (group.count() - 1 - group.index()) as u32;
    turn.wait(group, place);
    turn.release(group, place + 1);
}

fn groups_outnumber_the_cores(device: &Device) -> Outcome {
    let turn = Semaphore::<scope::System>::new(device)?;
    let launch = device.queue()?.launch(last_goes_first(&turn).groups(40))?;
    // The cancel ends a kernel that is stuck.
    Ok(launch.wait_timeout(Duration::from_secs(30)).inspect_err(|_| turn.cancel())?)
}

fn groups_that_may_not_fit_are_refused(device: &Device) -> Outcome {
    let (queue, most) =
        (device.queue()?, device.resident_groups::<last_goes_first<scope::Device>>()?);
    let launch = |groups| {
        queue.launch(last_goes_first(&Semaphore::<scope::Device>::new(device)?).groups(groups))
    };
    fails(launch(most + 1), ErrorKind::Limit, &format!("the limit on {} is {most}", device.name()));
    Ok(launch(most)?.wait()?)
}

/// The array makes the arguments too long for an OpenCL kernel's own parameters.
#[kernel]
fn wait_in_vain(
    group: &mut Group<32>,
    channel: ChannelRef<u32, scope::Device>,
    millis: [u64; 100],
) {
    assert!(channel.pop_timeout(group, Duration::from_millis(millis[99])).is_err());
}

fn a_kernels_timeout_lasts_its_time(device: &Device) -> Outcome {
    let (queue, channel) = (device.queue()?, Channel::new(device, 1)?);
    // The first launch may have to be compiled.
    for millis in [0, 200] {
        let start = std::time::Instant::now();
        let launch = queue.launch(wait_in_vain(&channel, [millis; 100]).groups(1))?;
        launch.wait_timeout(Duration::from_secs(60)).inspect_err(|_| channel.cancel())?;
        assert!(start.elapsed() >= Duration::from_millis(millis));
    }
    Ok(())
}

#[kernel]
fn take_turn(
    group: &mut Group<32>,
    mut turn: SemaphoreRef<scope::Device>,
    place: u32,
    x: PerItem<u32>,
) {
    turn.wait(group, place);
    group.phase(x, |_, x| *x = place + 1);
    turn.release(group, place + 1);
}

fn launches_on_halves_of_a_buffer_meet(device: &Device) -> Outcome {
    let (queue, turn) = (device.queue()?, Semaphore::new(device)?);
    let mut x = queue.zeroed(64)?;
    queue.launch(take_turn(&turn, 1, x.slice_mut(..32)?))?;
    // Nor may the other launch wait for a command that is behind the first.
    queue.launch(mix(0, x.slice_mut(..32)?))?;
    std::thread::sleep(MOMENT);
    device.queue()?.launch(take_turn(&turn, 0, x.slice_mut(32..)?))?;
    queue.wait_timeout(Duration::from_secs(60)).inspect_err(|_| turn.cancel())?;
    assert_eq!(queue.download(&x)?, [[mixed(2, 0); 32], [1; 32]].concat());
    Ok(())
}

fn has_lone_launches(device: &Device) -> bool {
    has_primitives(device) && !shares_with_host(device)
}

fn a_wait_for_another_launch_is_an_error(device: &Device) -> Outcome {
    let (queue, turn) = (unordered(device)?, Semaphore::new(device)?);
    let (mut x, mut y) = (queue.zeroed(32)?, queue.zeroed(32)?);
    // One after the other, launches can share a primitive.
    queue.launch(take_turn(&turn, 0, &mut x))?.wait()?;
    queue.launch(take_turn(&turn, 1, &mut y))?.wait()?;
    let first = queue.launch(take_turn(&turn, 3, &mut x))?;
    std::thread::sleep(MOMENT);
    let second = queue.launch(take_turn(&turn, 2, &mut y))?;
    for launch in [first, second] {
        fails(launch.wait(), ErrorKind::Limit, "make them one launch");
    }
    Ok(())
}

fn an_endless_wait_is_an_error(device: &Device) -> Outcome {
    let (queue, turn) = (device.queue()?, Semaphore::new(device)?);
    let launch = queue.launch(take_turn(&turn, 1, &mut queue.zeroed(32)?))?;
    // The driver does not return from this allocation while the kernel runs.
    std::thread::sleep(MOMENT);
    device.queue()?.upload(&[0_u8; 12_345])?;
    fails(launch.wait(), ErrorKind::Panic, "waited for 30 s in a primitive");
    Ok(())
}

#[kernel]
fn fill_tile(group: &mut Group<32>, turn: &mut Turn<u32>) {
    let tile = turn.wait(group);
    group.phase(tile, |_, x| *x = 1);
}

fn a_tile_longer_than_its_group_is_an_error(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut turnstile = Turnstile::new(queue.zeroed(33)?, 33)?;
    fails(
        queue.launch(fill_tile(&mut turnstile).groups(1))?.wait(),
        ErrorKind::Panic,
        "more slots than",
    );
    Ok(())
}
