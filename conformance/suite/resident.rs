//! What is particular to resident queues. All other cases run on one too.

use crate::graphs::{after, mixes};
use crate::harness::{child, run};
use crate::support::*;
use crate::sync::next_random;
use crosslane::sync::{Grid, Shares};

cases! {
    Each: no_command_is_lost_around_the_idle_time, ordinary_commands_keep_their_place,
        groups_of_any_size_keep_their_barriers, panics_fail_only_their_commands,
        many_queues_share_the_device, a_process_exits_while_it_is_busy, groups_of_one_item_all_run;
    Gpu: small_launches_run_in_the_dispatcher;
    Each if has_primitives: a_busy_queue_lets_others_have_the_whole_device;
    Child: exit_amid_a_chain;
}

fn resident(device: &Device) -> crosslane::Result<Queue> {
    let queue = device.queue_builder().resident(true).build()?;
    assert!(queue.properties().resident);
    Ok(queue)
}

#[kernel(task)]
fn mix_one(k: u32, x: &mut u32) {
    *x = mixed(*x, k);
}

/// Where its group memory starts. In the dispatcher's blocks, the dispatcher's own comes first.
#[kernel(task)]
fn note_place(place: &mut u64) {
    if crosslane::gpu::is_cuda() {
        *place = crosslane::gpu::shared_memory::<u8>() as u64;
    }
}

fn small_launches_run_in_the_dispatcher(device: &Device) -> Outcome {
    let places = |is_resident| {
        let queue = device.queue_builder().resident(is_resident).build()?;
        let mut places = queue.zeroed(1000)?;
        for index in 0..1000 {
            queue.launch(note_place(places.slice_mut(index..=index)?))?;
        }
        queue.download(&places)
    };
    let (launched, resident) = (places(false)?, places(true)?);
    assert!(launched.iter().all(|it| *it == launched[0]));
    let dispatched = resident.iter().filter(|it| **it != launched[0]).count();
    assert!(dispatched > 500, "{dispatched} of 1000 ran in the dispatcher");
    Ok(())
}

#[kernel]
fn mark_group(group: &mut Group<1>, marks: PerGroup<u32>) {
    group.once(marks, |_, mark| *mark = 1);
}

fn groups_of_one_item_all_run(device: &Device) -> Outcome {
    let queue = resident(device)?;
    let mut marks = queue.zeroed(8)?;
    queue.launch(mark_group(&mut marks))?;
    assert_eq!(queue.download(&marks)?, [1; 8]);
    Ok(())
}

/// The gaps sweep across the moment at which the dispatcher leaves.
fn no_command_is_lost_around_the_idle_time(device: &Device) -> Outcome {
    let _path = Dispatched::on(device);
    let queue = resident(device)?;
    let mut x = queue.zeroed(1)?;
    for key in 0..600 {
        let (event, start) = (queue.launch(mix_one(key, &mut x))?, std::time::Instant::now());
        if key % 2 == 0 {
            event.wait()?;
        }
        while start.elapsed() < Duration::from_nanos(470_000 + 150 * u64::from(key)) {}
    }
    assert_eq!(queue.download(&x)?, [after(0, 0..600)]);
    Ok(())
}

#[kernel]
fn mix_by_table(table: [u32; 200], x: &mut u32) {
    *x = mixed(*x, table[*x as usize % 200]);
}

#[kernel]
fn mix_by_short_table(table: [u32; 50], x: &mut u32) {
    *x = mixed(*x, table[*x as usize % 50]);
}

/// Small launches among large ones, long arguments, copies and another crate's kernel.
fn ordinary_commands_keep_their_place(device: &Device) -> Outcome {
    let _path = Dispatched::on(device);
    let (queue, mut random, mut expected) = (resident(device)?, 5, 0);
    let (mut x, mut spare) = (queue.zeroed(300_000)?, queue.zeroed(1)?);
    let mut foreign = queue.zeroed(1)?;
    for key in 0..crate::sync::amount(device, 600, 30_000) {
        expected = mixed(expected, key);
        match next_random(&mut random) % 60 {
            0 => queue.launch(mix(key, &mut x)),
            1 => queue.launch(mix_by_table([key; 200], x.slice_mut(..1)?)),
            2 => {
                queue
                    .copy(x.slice(..1)?, &mut spare)
                    .and(queue.launch(mix_one(key, &mut spare)))?;
                queue.copy(&spare, x.slice_mut(..1)?)
            }
            3 => queue
                .launch(portable_kernels::random(&mut foreign))
                .and(queue.launch(mix(key, x.slice_mut(..1)?))),
            4..10 => queue.launch(mix_by_short_table([key; 50], x.slice_mut(..300)?)),
            10..15 => queue.launch(mix(key, x.slice_mut(..50_000)?)),
            15..20 => queue.launch(mix(key, x.slice_mut(..33_500)?)),
            _ => queue.launch(mix_one(key, x.slice_mut(..1)?)),
        }?;
    }
    assert_eq!(queue.download(x.slice(..1)?)?, [expected]);
    Ok(())
}

#[kernel(instances(<1>, <32>, <96>, <100>, <256>))]
fn rotate<const N: usize>(group: &mut Group<N>, mut x: PerItem<u32>) {
    let mut values = group.private(|_| 0);
    group.phase((&mut x, &mut values), |_, (x, value)| *value = *x);
    let (tile, sum) =
        (group.local(|item| values[item]), group.reduce(|item| values[item], u32::wrapping_add));
    group.phase(x, |item, x| *x = mixed(sum, tile.view(item)[(item.local() + 1) % N]));
}

fn groups_of_any_size_keep_their_barriers(device: &Device) -> Outcome {
    let _path = Dispatched::on(device);
    fn check<const N: usize>(queue: &Queue) -> Outcome
    where
        rotate<N>: crosslane::Listed,
    {
        for groups in [1, 2, 100, 200] {
            let mut expected = Vec::from_iter(0..(N * groups) as u32);
            let mut x = queue.upload(&expected)?;
            for _ in 0..20 {
                queue.launch(rotate::<N>(&mut x))?;
                for tile in expected.chunks_mut(N) {
                    let sum = tile.iter().copied().fold(0, u32::wrapping_add);
                    tile.rotate_left(1);
                    tile.iter_mut().for_each(|x| *x = mixed(sum, *x));
                }
            }
            assert!(queue.download(&x)? == expected, "{groups} groups of {N}");
        }
        Ok(())
    }
    let queue = resident(device)?;
    [check::<1>, check::<32>, check::<96>, check::<100>, check::<256>]
        .iter()
        .try_for_each(|check| check(&queue))
}

#[kernel(task)]
fn explode_alone(x: &mut u32) {
    assert!(*x == u32::MAX, "boom");
}

#[kernel]
fn explode_in_group(group: &mut Group<64>, bad: usize, x: PerItem<u32>) {
    let tile = group.local(|item| assert!(item.global() != bad, "boom"));
    group.phase(x, |item, x| *x = size_of_val(&tile[item]) as u32);
}

fn panics_fail_only_their_commands(device: &Device) -> Outcome {
    let _path = Dispatched::on(device);
    let queue = resident(device)?;
    let mut x = queue.zeroed(1)?;
    let mut victims = [1, 1, 256, 9000, 64, 6400].map(|len| queue.zeroed(len).unwrap());
    let mut failures = Vec::new();
    for (kind, victim) in victims.iter_mut().enumerate() {
        mixes(&queue, &mut x, 0..70)?;
        let last = victim.len() - 1;
        failures.push(match kind {
            0 => (queue.launch(explode_alone(victim))?, Some(0)),
            1..4 => (queue.launch(explode(victim))?, None),
            _ => (queue.launch(explode_in_group(last, victim))?, Some(last)),
        });
    }
    mixes(&queue, &mut x, 0..70)?;
    assert_eq!(queue.download(&x)?, [after(0, (0..7).flat_map(|_| 0..70))]);
    for (event, item) in failures {
        let error = fails(event.wait(), ErrorKind::Panic, "boom");
        assert!(item.is_none() || error.panic().unwrap().item == item, "{error}");
    }
    Ok(queue.wait()?)
}

/// More than may have a dispatcher, and each waits for the one before.
fn many_queues_share_the_device(device: &Device) -> Outcome {
    let _path = Dispatched::on(device);
    let queues = (0..10).map(|_| resident(device)).collect::<Result<Vec<_>, _>>()?;
    let mut x = queues[0].zeroed(5000)?;
    (0..1000).try_for_each(|key| mixes(&queues[key as usize % 10], &mut x, [key]))?;
    assert_eq!(queues[0].download(&x)?, [after(0, 0..1000); 5000]);
    Ok(())
}

#[kernel]
fn fill_device(group: &mut Group<256>, grid: &mut Grid, mut marks: Shares<u32, 1>) {
    grid.sync(group, ());
    grid.tiles(marks.tiles()).for_each(|tile| group.once(marks.tile(tile), |_, mark| *mark = 1));
}

fn a_busy_queue_lets_others_have_the_whole_device(device: &Device) -> Outcome {
    let (busy, other) = (resident(device)?, device.queue()?);
    let (mut x, mut count) = (busy.zeroed(1)?, 0);
    std::thread::scope(|scope| {
        let neighbour = scope.spawn(|| {
            let groups = device.resident_groups::<fill_device>()?;
            let mut marks = other.zeroed(groups)?;
            other.launch(fill_device(&mut marks).groups(groups))?;
            other.zeroed::<u8>(64 << 20).and_then(|_| other.wait())?;
            device.trim();
            (0..100).map(|_| device.queue()).collect::<Result<Vec<_>, _>>()?;
            other.download(&marks)
        });
        while !neighbour.is_finished() {
            busy.launch(mix_one(count, &mut x)).unwrap();
            count += 1;
        }
        assert!(neighbour.join().unwrap().unwrap().iter().all(|mark| *mark == 1));
    });
    assert_eq!(busy.download(&x)?, [after(0, 0..count)]);
    Ok(())
}

fn exit_amid_a_chain(device: &Device) -> Outcome {
    let queue = resident(device)?;
    Ok(mixes(&queue, &mut queue.zeroed(5000)?, 0..5000)?)
}

fn a_process_exits_while_it_is_busy(device: &Device) -> Outcome {
    assert_eq!(run(&mut child("exit_amid_a_chain", device.name())), Default::default());
    Ok(())
}
