//! Buffers, copies and fills.

use crate::support::*;
use crosslane::memory::{Advice, Place, Rect};

cases! {
    Each: round_trips, ranges, fills, strided_copies, host_visible_buffers, raw_copies,
        writes_take_their_data_at_once, bad_requests_are_refused, running_out_is_recoverable,
        scratch_holds_still;
}

pub fn pattern(len: usize) -> Vec<u32> {
    (0..len as u32).map(|i| i.wrapping_mul(2_654_435_761)).collect()
}

fn round_trips(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        for len in [0, 1, 1000, 70_000, 300_001, 5_500_003] {
            let data = pattern(len);
            let (first, mut second) = (queue.upload(&data)?, queue.zeroed(len)?);
            assert!(queue.download(&second)?.iter().all(|it| *it == 0));
            queue.copy(&first, &mut second)?;
            assert!(queue.download(&second)? == data, "{len} elements");
        }
    }
    Ok(())
}

/// The memory may be that of a dropped buffer, which a kernel has yet to write.
fn scratch_holds_still(device: &Device) -> Outcome {
    let (queue, other) = (device.queue()?, device.queue()?);
    let (one, mut dropped) = (queue.upload(&[1])?, queue.zeroed(1)?);
    queue.launch(add_slowly(&one, &mut dropped))?;
    drop(dropped);
    let mut scratch = queue.scratch::<u32>(1)?;
    let first = other.download(&scratch)?;
    assert_eq!(queue.download(&scratch)?, first);
    queue.copy(&one, &mut scratch)?;
    assert_eq!(other.download(&scratch)?, [1]);

    let mut recorded = None;
    queue.record(|| queue.scratch::<u32>(1).map(|it| recorded = Some(it)))?;
    assert!(queue.download(&recorded.unwrap()).is_err(), "its graph has not run");
    Ok(())
}

fn ranges(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    let mut x = queue.upload(&[0, 1, 2, 3, 4, 5, 6, 7])?;
    queue.write(&[10, 11], x.slice_mut(1..=2)?)?;
    let (low, high) = x.split_at_mut(4)?;
    queue.copy(&low.slice_mut(1..)?, high.slice_mut(..3)?)?;
    queue.fill(9, x.slice_mut(6..)?)?;
    assert_eq!(queue.download(&x)?, [0, 10, 11, 3, 10, 11, 9, 9]);
    let mut part = [0; 3];
    queue.read(x.slice(2..)?.slice(..3)?, &mut part)?;
    assert_eq!(part, [11, 3, 10]);
    Ok(())
}

fn fills(device: &Device) -> Outcome {
    fn check<T: Element + PartialEq>(queue: &Queue, value: T) -> Outcome {
        for (len, memory) in [(1, Memory::Device), (100, Memory::Pinned), (300_007, Memory::Device)]
        {
            let mut x = queue.zeroed_in(memory, len + 2)?;
            queue.fill(value, x.slice_mut(1..=len)?)?;
            let x = queue.download(&x)?;
            assert!(x[1..=len].iter().all(|it| *it == value), "{} by {len}", size_of::<T>());
            assert!(x[0] == T::zeroed() && x[len + 1] == T::zeroed());
        }
        Ok(())
    }
    let queue = device.queue()?;
    check(&queue, 7_u8)?;
    check(&queue, 0x0102_u16)?;
    check(&queue, [1_u8, 2, 3])?;
    check(&queue, [1_u8, 2, 3, 4])?;
    check(&queue, 1.5_f32)?;
    check(&queue, 1.1_f64)?;
    check(&queue, [1_u32, 2, 3, 4, 5])?;
    let mut x = queue.zeroed::<u32>(3)?;
    queue.memset(0xab, x.slice_mut(1..)?)?;
    assert_eq!(queue.download(&x)?, [0, 0xabab_abab, 0xabab_abab]);
    Ok(())
}

fn strided_copies(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (from, mut to) = (queue.upload(&(0..20).collect::<Vec<u16>>())?, queue.zeroed(9)?);
    let rect = Rect::new(2, 3).source_pitch(5).target_pitch(3);
    queue.copy_2d(from.slice(6..)?, to.slice_mut(1..)?, rect)?;
    queue.copy_2d(&from, &mut to, Rect::new(0, usize::MAX))?;
    assert_eq!(queue.download(&to)?, [0, 6, 7, 0, 11, 12, 0, 16, 17]);
    fails(
        queue.copy_2d(from.slice(9..)?, &mut to, rect),
        ErrorKind::Length,
        "source's 11 elements",
    );
    fails(queue.copy_2d(&from, &mut to, rect.target_pitch(1)), ErrorKind::Length, "target's pitch");
    fails(
        queue.copy_2d(&from, &mut to, rect.source_pitch(usize::MAX)),
        ErrorKind::Length,
        "do not fit",
    );
    Ok(())
}

fn host_visible_buffers(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let shared = device.info().capabilities.unified_memory.then_some(Memory::Unified);
    for memory in [Memory::Pinned].into_iter().chain(shared) {
        let (mut x, mut y) = (queue.zeroed_in::<u32>(memory, 1000)?, queue.zeroed(1000)?);
        x.on_host_mut()?.fill(2);
        if memory == Memory::Unified {
            for advice in [Advice::ReadMostly, Advice::Prefer(Place::Host), Advice::Normal] {
                queue.advise(&x, advice)?;
            }
            queue.prefetch(&x, Place::Device)?;
        }
        queue.copy(&x, &mut y)?;
        queue.add_slowly(y.slice(..1)?, x.slice_mut(..1)?)?;
        queue.mix(1, &mut x)?;
        queue.mix(1, &mut y)?;
        assert!(
            x.on_host()?[0] == mixed(4, 1) && x.on_host()?[1..].iter().all(|it| *it == mixed(2, 1))
        );
        if memory == Memory::Unified {
            queue.prefetch(&x, Place::Host)?;
        }
        fails(y.on_host(), ErrorKind::Usage, "download it");
        fails(queue.prefetch(&y, Place::Host), ErrorKind::Usage, "Memory::Unified");
    }
    Ok(queue.wait()?)
}

fn raw_copies(device: &Device) -> Outcome {
    let (queue, data, mut back) = (device.queue()?, [1_u32, 2, 3], [0; 3]);
    let mut x = queue.zeroed::<u32>(3)?;
    let address = x.slice_mut(..)?.as_mut_ptr();
    // SAFETY: all three outlive the wait, and the queue is in order.
    unsafe {
        queue.copy_raw(data.as_ptr(), address, 3)?;
        queue.mix(0, &mut x)?;
        queue.copy_raw(address, back.as_mut_ptr(), 3)?.wait()?;
        let (result, line) = (queue.copy_raw(std::ptr::null(), address, 3), line!());
        let site = fails(result, ErrorKind::Usage, "source is null").site().unwrap();
        assert_eq!((site.file(), site.line()), (file!(), line));
        fails(queue.copy_raw(address, std::ptr::null_mut(), 0), ErrorKind::Usage, "target is null");
    }
    assert_eq!(back, [31, 62, 93]);
    Ok(())
}

fn writes_take_their_data_at_once(device: &Device) -> Outcome {
    for len in [10, 1_000_000, 17_000_000] {
        let (queue, gate, mut data) = (device.queue()?, UserEvent::new(), vec![1_u32; len]);
        queue.depend_on(gate.event());
        let x = queue.upload(&data)?;
        data.fill(2);
        drop(data);
        gate.complete();
        assert!(queue.download(&x)?.iter().all(|it| *it == 1));
    }
    Ok(())
}

fn bad_requests_are_refused(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (x, mut y) = (queue.upload(&[1_u32, 2, 3])?, queue.zeroed(2)?);
    fails(queue.copy(&x, &mut y), ErrorKind::Length, "3 elements into 2");
    fails(queue.write(&[1], &mut y), ErrorKind::Length, "1 elements into 2");
    fails(queue.read(&x, &mut [0; 4]), ErrorKind::Length, "3 elements into 4");
    fails(x.slice(2..4), ErrorKind::Length, "2..4");
    fails(x.slice(..=usize::MAX), ErrorKind::Length, "not within 3");
    fails(y.split_at_mut(3), ErrorKind::Length, "not within 2");
    fails(queue.zeroed::<u64>(usize::MAX / 4), ErrorKind::Limit, "overflows");

    let other = Device::open("cpu:9")?.queue()?;
    fails(other.fill(0, &mut y), ErrorKind::Mismatch, "the queue is on cpu:9");
    fails(other.download(&x), ErrorKind::Mismatch, device.name());
    fails(other.copy(x.slice(1..)?, &mut y), ErrorKind::Mismatch, "like its source");
    assert_eq!(queue.download(&x)?, [1, 2, 3]);
    Ok(queue.wait()?)
}

/// cubecl 1531.
fn running_out_is_recoverable(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for bytes in [device.info().memory + 1, isize::MAX as usize] {
        fails(queue.zeroed::<u8>(bytes), ErrorKind::OutOfMemory, "out of memory");
    }
    fails(queue.zeroed_in::<u8>(Memory::Pinned, 1 << 50), ErrorKind::OutOfMemory, "out of memory");
    let mut x = queue.upload(&[1])?;
    queue.mix(2, &mut x)?;
    assert_eq!(queue.download(&x)?, [33]);
    Ok(())
}
