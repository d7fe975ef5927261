//! What each call to a channel does, with one party at a time.

use crate::support::*;
use crosslane::atomic::scope::{self, System, Wide};
use crosslane::sync::{Channel, ChannelError, ChannelRef, Refusal, Side};

cases! {
    Each if shares_with_host: sizes_are_checked;
    Each if has_primitives: the_host_fills_and_empties, a_kernel_fills_and_empties,
        the_host_closes_for_kernels, a_kernel_closes_for_the_host, ends_are_kept_to_their_sides,
        items_of_any_size_cross, elements_push_and_pop, a_crowd_of_producers_does_not_starve_a_close;
    Each: a_group_has_a_channel_of_its_own;
}

fn sizes_are_checked(device: &Device) -> Outcome {
    fails(Channel::<u8>::new(device, 0), ErrorKind::Usage, "at least one item");
    fails(Channel::<u8>::new(device, usize::MAX), ErrorKind::Limit, "at most 268435456");
    fails(Channel::<[u8; 1 << 16]>::new(device, 1 << 28), ErrorKind::OutOfMemory, "out of memory");
    Ok(())
}

fn the_host_fills_and_empties(device: &Device) -> Outcome {
    for capacity in [1, 3, 8] {
        let (mut channel, mut out) = (Channel::new(device, capacity)?, [0; 10]);
        for lap in 0..5 {
            let items: Vec<u16> = (lap..lap + 10).collect();
            assert!(channel.is_empty()? && matches!(channel.try_pop(), Err(ChannelError::Empty)));
            assert_eq!(channel.try_push_batch(&items)?, capacity);
            assert!(channel.is_full()? && matches!(channel.try_push(0), Err(ChannelError::Full)));
            assert_eq!((channel.pop()?, channel.len()?), (lap, capacity - 1));
            assert_eq!(
                channel.push_batch_timeout(&items[capacity..], Duration::from_millis(1))?,
                1
            );
            assert_eq!(channel.pop_batch(&mut out)?, capacity);
            assert_eq!(out[..capacity], items[1..=capacity]);
        }
        assert!(matches!(channel.pop_timeout(MOMENT), Err(ChannelError::Empty)));
        assert_eq!((channel.push_batch(&[])?, channel.pop_batch(&mut [])?), (0, 0));
        channel.push(9)?;
        channel.close()?;
        fails(channel.push(1).map_err(Into::into), ErrorKind::Closed, "the channel is closed");
        assert!(channel.pop()? == 9 && matches!(channel.pop(), Err(ChannelError::Closed)));
        let clone = channel.clone();
        fails(channel.reset(), ErrorKind::Usage, "it has another clone");
        drop(clone);
        channel.reset()?;
        channel.push_timeout(4, MOMENT)?;
        assert_eq!((channel.try_pop_batch(&mut out)?, out[0]), (1, 4));
    }
    Ok(())
}

/// For a capacity of five. It leaves the channel closed, with one item.
#[kernel(instances(<System>, <scope::Device>))]
fn exercise<S: Wide>(group: &mut Group<64>, channel: ChannelRef<u32, S>) {
    let moment = Duration::from_micros(200);
    for lap in 0..5 {
        let (items, mut out) =
            (group.private(|item| lap + item.local() as u32), group.private(|_| 0));
        assert!(channel.is_empty(group) && channel.try_pop(group) == Err(Refusal::Empty));
        assert!(channel.pop_batch_timeout(group, &mut out, 64, moment) == Err(Refusal::Empty));
        assert!(channel.push_batch_timeout(group, &items, 64, moment) == Ok(channel.capacity()));
        assert!(channel.is_full(group) && channel.try_push(group, 0) == Err(Refusal::Full));
        assert!(channel.pop(group) == Ok(lap) && channel.len(group) == 4);
        assert!(channel.push(group, lap + 5).is_ok());
        assert!(channel.push_timeout(group, 0, moment) == Err(Refusal::Full));
        assert!(channel.pop_batch(group, &mut out, usize::MAX) == Ok(5));
        group.phase((), |item, ()| {
            assert!(out[item] == if item.local() < 5 { items[item] + 1 } else { 0 })
        });
    }
    assert!(channel.push(group, 8).is_ok() && channel.push(group, 9).is_ok());
    channel.close(group);
    assert!(
        channel.push(group, 1) == Err(Refusal::Closed)
            && channel.pop_timeout(group, moment) == Ok(8)
    );
}

fn a_kernel_fills_and_empties(device: &Device) -> Outcome {
    let (queue, mut near) = (device.queue()?, Channel::<_, scope::Device>::new(device, 5)?);
    for _ in 0..2 {
        queue.launch(exercise(&near).groups(1))?.wait()?;
        assert_eq!(near.len()?, 1);
        near.reset()?;
        assert!(near.is_empty()?);
    }
    Ok(())
}

fn a_kernel_closes_for_the_host(device: &Device) -> Outcome {
    let mut shared = Channel::<u32>::new(device, 5)?;
    device.queue()?.launch(exercise(&shared).groups(1))?.wait()?;
    assert!(matches!(shared.push(1), Err(ChannelError::Closed)));
    assert!(shared.pop()? == 9 && matches!(shared.pop(), Err(ChannelError::Closed)));
    Ok(())
}

/// Pushes or pops rising numbers until the channel closes, and counts them.
#[kernel(instances(<System>, <scope::Device>))]
fn until_closed<S: Wide>(
    group: &mut Group<32>,
    channel: ChannelRef<u32, S>,
    pushes: bool,
    moved: PerGroup<u32>,
) {
    let mut count = 0;
    while if pushes { channel.push(group, count).is_ok() } else { channel.pop(group) == Ok(count) }
    {
        count += 1;
    }
    group.once(moved, |_, moved| *moved = count);
}

/// Whatever a push was told had gone in, the consumer gets.
fn the_host_closes_for_kernels(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    let (mut pushed, mut popped) = (queue.zeroed(1)?, queue.zeroed(1)?);
    for wait in 0..20 {
        let near = Channel::<_, scope::Device>::new(device, 3)?;
        queue.launch(until_closed(&near, true, &mut pushed))?;
        queue.launch(until_closed(&near, false, &mut popped))?;
        std::thread::sleep(Duration::from_micros(100 * wait));
        near.close()?;
        assert_eq!(queue.download(&pushed)?, queue.download(&popped)?);

        let mut shared =
            Channel::builder(device, 1000).producers(Side::Device).consumers(Side::Host).build()?;
        queue.launch(until_closed(&shared, true, &mut pushed))?;
        (0..wait as u32).try_for_each(|count| shared.pop().map(|item| assert_eq!(item, count)))?;
        shared.close()?;
        let rest = std::iter::from_fn(|| shared.pop().ok()).count();
        assert_eq!(queue.download(&pushed)?, [wait as u32 + rest as u32]);
    }
    Ok(())
}

fn ends_are_kept_to_their_sides(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut channel =
        Channel::builder(device, 4).producers(Side::Host).consumers(Side::Device).build()?;
    fails(
        channel.try_pop().map_err(Into::into),
        ErrorKind::Usage,
        "for consumers on the device only",
    );
    let launch = queue.launch(until_closed::<System>(&channel, true, &mut queue.zeroed(1)?))?;
    fails(launch.wait(), ErrorKind::Panic, "for producers on the other side only");
    Ok(())
}

#[kernel(instances(<[u8; 3]>, <[u8; 28]>, <[u8; 29]>, <[u64; 20]>))]
fn relay<T: Element>(group: &mut Group<32>, from: ChannelRef<T>, to: ChannelRef<T>) {
    while let Ok(item) = from.pop(group) {
        assert!(to.push(group, item).is_ok());
    }
    to.close(group);
}

/// Small items also travel beside the count.
fn items_of_any_size_cross(device: &Device) -> Outcome {
    fn cross<T: Element>(device: &Device) -> Outcome
    where
        relay<T>: crosslane::Listed,
    {
        let ends =
            |from, to| Channel::<T>::builder(device, 4).producers(from).consumers(to).build();
        let (mut there, mut back) =
            (ends(Side::Host, Side::Device)?, ends(Side::Device, Side::Host)?);
        let kernel = device.queue()?.launch_persistent(relay(&there, &back).groups(1))?;
        for round in 0..300 {
            let mut items = vec![T::zeroed(); 1 + round % 3];
            let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut items).iter_mut();
            bytes.zip(round * 7..).for_each(|(byte, value)| *byte = value as u8);
            there.push_batch(&items)?;
            for item in &items {
                assert_eq!(bytemuck::bytes_of(&back.pop()?), bytemuck::bytes_of(item));
            }
        }
        there.close()?;
        assert!(matches!(back.pop(), Err(ChannelError::Closed)));
        Ok(kernel.wait()?)
    }
    cross::<[u8; 3]>(device)?;
    cross::<[u8; 28]>(device)?;
    cross::<[u8; 29]>(device)?;
    cross::<[u64; 20]>(device)
}

#[kernel(instances(<System>, <scope::Device>))]
fn offer<S: Wide>(item: Item, channel: ChannelRef<u32, S>, pushes: bool, moved: &mut u32) {
    let (channel, mine) = (channel.view(item), item.index() as u32 + 1);
    *moved =
        if pushes { channel.try_push(mine).map(|()| mine) } else { channel.try_pop() }.unwrap_or(0);
}

/// Exactly as many tries succeed as there are places, and then items.
fn elements_push_and_pop(device: &Device) -> Outcome {
    fn check<S: Wide>(device: &Device, capacity: usize) -> Outcome
    where
        offer<S>: crosslane::Listed,
    {
        let (queue, channel) = (device.queue()?, Channel::<u32, S>::new(device, capacity)?);
        let moved = |pushes| {
            let mut moved = queue.zeroed(3 * capacity)?;
            queue.launch(offer(&channel, pushes, &mut moved))?;
            let mut moved = queue.download(&moved)?;
            moved.retain(|item| *item != 0);
            moved.sort_unstable();
            crosslane::Result::<_>::Ok(moved)
        };
        for _ in 0..3 {
            let pushed = moved(true)?;
            assert!(pushed.len() == capacity && channel.is_full()? && moved(false)? == pushed);
        }
        Ok(())
    }
    check::<System>(device, 300)?;
    check::<scope::Device>(device, 50_001)
}

/// Keeps the multiples of three, as many as fit.
#[kernel]
fn compact(group: &mut Group<100>, mut kept: PerItem<u32>) {
    let memory = group.channel::<u32, 32>();
    let channel = memory.get();
    group.phase((), |item, ()| {
        if item.local() % 3 == 0 {
            let _ = channel.view(item).try_push(item.global() as u32 + 1);
        }
    });
    assert!(channel.is_full(group));
    let mut values = group.private(|_| 0);
    assert!(channel.try_pop_batch(group, &mut values, 100) == Ok(32));
    group.phase(&mut kept, |item, kept| *kept = values[item]);
}

fn a_group_has_a_channel_of_its_own(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut kept = queue.zeroed(5000)?;
    queue.launch(compact(&mut kept))?;
    for (group, kept) in queue.download(&kept)?.chunks_mut(100).enumerate() {
        kept[..32].sort_unstable();
        let is_mine =
            |it: &u32| (it - 1) / 100 == group as u32 && ((it - 1) % 100).is_multiple_of(3);
        assert!(kept[..32].iter().all(is_mine) && kept[..32].is_sorted_by(|a, b| a < b));
        assert_eq!(kept[32..], [0; 68]);
    }
    Ok(())
}

#[kernel]
fn insist(item: Item, channel: ChannelRef<u32>) {
    while channel.view(item).try_push(1) != Err(Refusal::Closed) {}
}

fn a_crowd_of_producers_does_not_starve_a_close(device: &Device) -> Outcome {
    let mut channel = Channel::builder(device, 5).producers(Side::Device).build()?;
    let launch = device.queue()?.launch(insist(&channel).over([2000]))?;
    assert_eq!(channel.pop()?, 1);
    channel.close()?;
    Ok(launch.wait()?)
}
