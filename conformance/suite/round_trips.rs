//! Streaks of round trips on a CUDA queue, which the runtime gives to a dispatcher kernel.

use crate::support::*;
use crate::windows::until_counted;
use crosslane::__private::counts::DISPATCHED;
use std::time::Instant;

cases! {
    Gpu: trips_see_the_hosts_writes, no_trip_is_lost_or_repeated, other_work_keeps_its_place,
        a_trip_finishes_without_a_wait;
}

#[kernel(task)]
fn answer(key: u64, request: &[u32], reply: &mut [u32; 2]) {
    let request = request.first().copied().unwrap_or(0);
    *reply = [mixed(reply[0], request), (key >> 32) as u32 ^ key as u32];
}

#[kernel]
fn mix_position(item: Item<3>, key: u8, x: &mut u32) {
    let [a, b, c] = item.position();
    *x = mixed(*x, u32::from(key) ^ (a << 8 | b << 16 | c << 24) as u32);
}

/// Three kernels take turns, and the host rewrites an input and reads a result between them.
fn trips_see_the_hosts_writes(device: &Device) -> Outcome {
    let (queue, mut expected, mut all) = (device.queue()?, 0, [0; 250]);
    let (mut request, mut reply) =
        (queue.zeroed_in(Memory::Pinned, 1)?, queue.zeroed_in(Memory::Pinned, 1)?);
    let mut x = queue.zeroed(250)?;
    until_counted(&DISPATCHED, |_| {
        for key in 0..300_u32 {
            request.on_host_mut()?[0] = key;
            queue.launch(answer(u64::from(key) << 32 | 5, &request, &mut reply))?.wait()?;
            expected = mixed(expected, key);
            assert_eq!(reply.on_host()?[0], [expected, key ^ 5]);
            queue.launch(mix_position(key as u8, &mut x).over([2, 25, 5]))?.wait()?;
            queue.mix(key, x.slice_mut(..key as usize % 250 + 1)?)?.wait()?;
        }
        for key in 0..300_u32 {
            for (at, x) in (0..).zip(&mut all) {
                *x = mixed(
                    *x,
                    (key % 256) ^ ((at % 2) << 8 | (at / 2 % 25) << 16 | (at / 50) << 24),
                );
                *x = if at <= key % 250 { mixed(*x, key) } else { *x };
            }
        }
        assert_eq!(queue.download(&x)?, all);
        Ok(())
    })
}

fn pause(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// The pauses sweep over the moment at which the dispatcher leaves. In turn, the trip after a pause is waited for,
/// or followed at once by another launch.
fn no_trip_is_lost_or_repeated(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, 0);
    let mut x = queue.zeroed(1)?;
    until_counted(&DISPATCHED, |round| {
        for streak in 0..300 {
            for key in 0..24 {
                let event = queue.mix(key, &mut x)?;
                expected = mixed(expected, key);
                if key < 23 || streak % 2 == 0 {
                    event.wait()?;
                }
                if key == 22 {
                    pause(Duration::from_nanos((streak * 400 + round % 20 * 20).into()));
                }
            }
        }
        assert_eq!(queue.download(&x)?, [expected], "in round {round}");
        Ok(())
    })
}

fn other_work_keeps_its_place(device: &Device) -> Outcome {
    let (queue, other) = (device.queue_builder().on_error(drop).build()?, device.queue()?);
    let (mut x, mut copy) = (queue.zeroed(1)?, queue.zeroed(1)?);
    until_counted(&DISPATCHED, |_| {
        for kind in 0..4 {
            queue.fill(0, &mut x)?;
            (0..150).try_for_each(|key| queue.mix(key, &mut x)?.wait())?;
            queue.mix(1000, &mut x)?;
            let mut expected = mixed((0..150).fold(0, mixed), 1000);
            match kind {
                0 => drop(queue.copy(&x, &mut copy)?),
                1 => drop(other.copy(&x, &mut copy)?),
                2 => {
                    queue.wait()?;
                    other.add_slowly(&other.upload(&[1])?, &mut x)?;
                    queue.mix(9, &mut x).and(queue.copy(&x, &mut copy))?;
                    expected = mixed(expected + 1, 9);
                }
                _ => {
                    queue.copy(&x, &mut copy).and(queue.explode(&mut x))?;
                    fails(queue.mix(1, &mut x)?.wait(), ErrorKind::Panic, "boom");
                }
            }
            assert_eq!(queue.download(&copy)?, [expected], "of kind {kind}");
        }
        Ok(())
    })
}

/// The memory is pinned, so the host sees the last launch's result without a call of the runtime.
fn a_trip_finishes_without_a_wait(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, 0);
    let mut x = queue.zeroed_in::<u32>(Memory::Pinned, 1)?;
    let address = x.slice(..)?.as_ptr();
    until_counted(&DISPATCHED, |_| {
        for delay in (0..120).map(Duration::from_micros) {
            (0..20).try_for_each(|key| queue.mix(key, &mut x)?.wait())?;
            pause(delay);
            expected = queue.mix(7, &mut x).map(|_| mixed((0..20).fold(expected, mixed), 7))?;
            let start = Instant::now();
            // SAFETY: the buffer is alive, and the GPU stores the word whole.
            while unsafe { address.read_volatile() } != expected {
                assert!(start.elapsed() < Duration::from_secs(5), "the last launch has not run");
            }
        }
        Ok(())
    })
}
