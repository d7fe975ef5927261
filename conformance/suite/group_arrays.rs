//! Group memory of any size, and what limits a launch's occupancy.

use crate::support::*;

cases! {
    Each: an_array_longer_than_the_group, a_size_chosen_at_launch, too_much_is_refused,
        a_reduction_reads_the_output;
    Gpu: group_memory_lowers_occupancy, a_register_cap_raises_occupancy;
}

/// 60,000 bytes, which is more than a kernel gets without asking, and fits every GPU.
const LARGE: usize = 15_000;

#[kernel(group_memory = 4 * LARGE)]
fn mirror(group: &mut Group<200>, out: PerItem<u32>) {
    let seed = group.index() as u32;
    let mut array = group.array::<u32, LARGE>(|_, index| index as u32 + seed);
    group.sweep(&mut array, |item, _, slot| *slot = 1000 * *slot + item.local() as u32);
    group.phase(out, |item, out| *out = array.view(item)[LARGE - 1 - 71 * item.local()]);
}

fn an_array_longer_than_the_group(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut out = queue.zeroed(200 * 300)?;
    queue.launch(mirror(&mut out))?;
    let expected = |i: usize| {
        let index = LARGE - 1 - 71 * (i % 200);
        (1000 * (index + i / 200) + index % 200) as u32
    };
    assert!(queue.download(&out)?.into_iter().eq((0..out.len()).map(expected)));
    Ok(())
}

/// The kernel's own array must not overlap the launch's room.
#[kernel]
fn reverse_rows(group: &mut Group<64>, room: GroupMemory<u32>, x: View<u32, 2>, out: PerRow<u32>) {
    let x = x.row(group.index());
    let copy = group.array_in(room, |_, index| x[index]);
    let own = group.local(|item| item.local() as u32);
    group.sweep(out, |item, index, out| *out = copy.view(item)[copy.len() - 1 - index] + own[item]);
}

fn a_size_chosen_at_launch(device: &Device) -> Outcome {
    // The kernel's own array takes 256 bytes, and in some builds the guard of its stack another 16.
    let (queue, most) = (device.queue()?, (device.info().limits.large_group_memory - 272) / 4);
    for width in [1, 63, 1000, most] {
        let x = queue.upload(&(0..7 * width as u32).collect::<Vec<_>>())?;
        let mut out = queue.zeroed(x.len())?;
        queue.launch(reverse_rows(width, x.shaped([width, 7])?, out.shaped_mut([width, 7])?))?;
        let expected =
            |i: usize| (i / width * width + width - 1 - i % width + i % width % 64) as u32;
        assert!(queue.download(&out)?.into_iter().eq((0..x.len()).map(expected)), "{width}");
    }
    Ok(())
}

#[kernel]
fn greedy(group: &mut Group<1>, out: PerItem<u32>) {
    let array = group.array::<u32, LARGE>(|_, index| index as u32);
    group.phase(out, |item, out| *out = array.view(item)[*out as usize]);
}

fn too_much_is_refused(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (x, mut out) = (queue.zeroed(1)?, queue.zeroed(1)?);
    for len in [device.info().limits.large_group_memory / 4 - 63, usize::MAX] {
        let launch = reverse_rows(len, x.shaped([1, 1])?, out.shaped_mut([1, 1])?);
        fails(queue.launch(launch), ErrorKind::Limit, "bytes of group memory");
    }
    fails(
        queue.launch(greedy(&mut out))?.wait(),
        ErrorKind::Panic,
        "needs at least 60000 bytes and has 49136; ask for more",
    );
    Ok(())
}

#[kernel]
fn subtract_least(group: &mut Group<8>, x: PerItem<u32>) {
    let least = group.reduce(|item| x.get(item).copied().unwrap_or(u32::MAX), u32::min);
    group.phase(x, |_, x| *x -= least);
}

fn a_reduction_reads_the_output(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.upload(&[9, 8, 7, 6, 5, 4, 3, 2, 30, 20])?;
    queue.launch(subtract_least(&mut x))?;
    assert_eq!(queue.download(&x)?, [7, 6, 5, 4, 3, 2, 1, 0, 10, 0]);
    Ok(())
}

fn group_memory_lowers_occupancy(device: &Device) -> Outcome {
    let (queue, info) = (device.queue()?, device.info());
    let (x, mut out) = (queue.zeroed(1)?, queue.zeroed(1)?);
    let mut with =
        |len| device.occupancy(reverse_rows(len, x.shaped([1, 1])?, out.shaped_mut([1, 1])?));
    assert_eq!(with(info.limits.large_group_memory / 4 - 64)?, info.units);
    assert!(with(1)? >= 16 * info.units);
    Ok(())
}

#[inline(always)]
fn churn(rounds: u32, x: &mut [u32; 96]) {
    let mut state = *x;
    for _ in 0..rounds {
        crosslane::unroll::<48>(
            0..48,
            #[inline(always)]
            |i| {
                state[i] = mixed(state[i], state[95 - i]);
                state[95 - i] ^= state[(i + 1) % 48];
            },
        );
    }
    *x = state;
}

#[kernel]
fn roomy(rounds: u32, x: &mut [u32; 96]) {
    churn(rounds, x);
}

#[kernel(max_registers = 32)]
fn capped(rounds: u32, x: &mut [u32; 96]) {
    churn(rounds, x);
}

fn a_register_cap_raises_occupancy(device: &Device) -> Outcome {
    let (queue, mut expected) = (device.queue()?, std::array::from_fn(|i| i as u32));
    let mut x = queue.upload(&[expected; 300])?;
    assert!(device.occupancy(capped(3, &mut x))? >= 2 * device.occupancy(roomy(3, &mut x))?);
    queue.launch(capped(3, &mut x))?;
    churn(3, &mut expected);
    assert_eq!(queue.download(&x)?, [expected; 300]);
    Ok(())
}
