//! Many producers and consumers at once, in seeded batches.
//!
//! An item is its producer's number and its own. Each consumer checks that every producer's
//! numbers rise, and sets a bit for each item; in the end exactly one consumer has each bit.

use super::{amount, next_random, threads};
use crate::support::*;
use crosslane::atomic::scope::{self, System, Wide};
use crosslane::sync::{Channel, ChannelError, ChannelRef, Refusal, Side};

cases! {
    Each if has_primitives: among_threads;
    Each if has_room: among_groups, from_threads_to_groups, from_groups_to_threads, both_sides_at_both_ends;
}

const WIDTH: usize = 128;
const MAX_PRODUCERS: usize = 64;

#[derive(Clone, Copy)]
struct Load {
    /// Threads, and groups.
    producers: [usize; 2],
    consumers: [usize; 2],
    each: u32,
    capacity: usize,
}

#[kernel(instances(<System>, <scope::Device>))]
fn produce<S: Wide>(group: &mut Group<WIDTH>, channel: ChannelRef<[u32; 2], S>, each: u32) {
    let (me, mut sent) = (group.index() as u32, 0);
    let mut random = 7 + me;
    while sent < each {
        let count = (1 + next_random(&mut random) % WIDTH).min((each - sent) as usize);
        let items = group.private(|item| [me, sent + item.local() as u32]);
        sent += match count % 8 {
            0 => channel.push(group, [me, sent]).map(|()| 1),
            1 => channel.try_push_batch(group, &items, count),
            _ => channel.push_batch(group, &items, count),
        }
        .unwrap_or(0) as u32;
    }
}

#[kernel(instances(<System>, <scope::Device>))]
fn consume<S: Wide>(
    group: &mut Group<WIDTH>,
    channel: ChannelRef<[u32; 2], S>,
    each: u32,
    seen: Atomics<u32>,
) {
    // For each producer, one more than its latest number. Relaxed throughout: phases order these.
    let floors = group.atomics::<u32, MAX_PRODUCERS>();
    let (mut items, mut random) = (group.private(|_| [0; 2]), 99 + group.index() as u32);
    loop {
        let most = 1 + next_random(&mut random) % WIDTH;
        let count = match channel.pop_batch_timeout(
            group,
            &mut items,
            most,
            Duration::from_micros(most as u64 % 4 * 20),
        ) {
            Err(Refusal::Closed) => return,
            popped => popped.unwrap_or(0),
        };
        let batch = group.local(|item| items[item]);
        group.phase((), |item, ()| {
            let ([producer, number], before) = (batch[item], &batch.view(item)[..item.local()]);
            if item.local() < count {
                let earlier = before.iter().rfind(|it| it[0] == producer).map(|it| it[1] + 1);
                let floor = floors.view(item)[producer as usize].load(Ordering::Relaxed);
                assert!(number >= earlier.unwrap_or(floor) && number < each, "out of order");
                let place = producer as usize * each as usize + number as usize;
                let word =
                    seen.view(item)[place / 32].fetch_or(1 << (place % 32), Ordering::Relaxed);
                assert!(word & 1 << (place % 32) == 0, "delivered twice");
            }
        });
        group.phase((), |item, ()| {
            if item.local() < count {
                let [producer, number] = items[item];
                floors.view(item)[producer as usize].fetch_max(number + 1, Ordering::Relaxed);
            }
        });
    }
}

impl Load {
    fn items(&self) -> usize {
        self.producers.iter().sum::<usize>() * self.each as usize
    }

    fn push(&self, mut channel: Channel<[u32; 2]>, me: u32) {
        let (mut sent, mut random) = (0, 7 + me);
        while sent < self.each {
            let count = (1 + next_random(&mut random) % 500).min((self.each - sent) as usize);
            let items: Vec<_> = (sent..).take(count).map(|number| [me, number]).collect();
            sent += match count % 8 {
                0 => channel.push(items[0]).map(|()| 1),
                1 => channel.try_push_batch(&items).or(Ok(0)),
                _ => channel.push_batch(&items),
            }
            .unwrap() as u32;
            assert!(channel.len().unwrap() <= self.capacity);
        }
    }

    fn pop(&self, mut channel: Channel<[u32; 2]>, mut random: u32) -> Vec<u32> {
        let (mut seen, mut floors, mut items) =
            (vec![0; self.items().div_ceil(32)], [0; MAX_PRODUCERS], [[0; 2]; 500]);
        loop {
            let count = match channel.pop_batch(&mut items[..1 + next_random(&mut random) % 500]) {
                Err(ChannelError::Closed) => return seen,
                popped => popped.unwrap(),
            };
            assert!(count <= self.capacity);
            for &[producer, number] in &items[..count] {
                assert!(number >= floors[producer as usize] && number < self.each, "out of order");
                floors[producer as usize] = number + 1;
                let place = producer as usize * self.each as usize + number as usize;
                seen[place / 32] |= 1 << (place % 32);
            }
        }
    }

    /// Starts the kernels, and gives the producers' end and the consumers' bits.
    fn launch<S: Wide>(
        &self,
        queue: &Queue,
        channel: &Channel<[u32; 2], S>,
    ) -> crosslane::Result<(Event, Buffer<u32>)>
    where
        produce<S>: crosslane::Listed,
        consume<S>: crosslane::Listed,
    {
        let mut seen = queue.zeroed(self.items().div_ceil(32))?;
        queue.launch(consume(channel, self.each, &mut seen).groups(self.consumers[1]))?;
        Ok((queue.launch(produce(channel, self.each).groups(self.producers[1]))?, seen))
    }

    fn check(&self, records: &[Vec<u32>]) {
        let ones = |word: u32| word.count_ones() as usize;
        let union = |index| records.iter().fold(0, |all, seen: &Vec<u32>| all | seen[index]);
        assert_eq!(
            (0..records[0].len()).map(|index| ones(union(index))).sum::<usize>(),
            self.items(),
            "lost"
        );
        assert_eq!(
            records.iter().flatten().copied().map(ones).sum::<usize>(),
            self.items(),
            "doubled"
        );
    }

    fn run(self, device: &Device) -> Outcome {
        let side = |counts: [usize; 2]| match counts {
            [_, 0] => Side::Host,
            [0, _] => Side::Device,
            _ => Side::Both,
        };
        let builder = Channel::builder(device, self.capacity).producers(side(self.producers));
        let (queue, channel) =
            (unordered(device)?, builder.consumers(side(self.consumers)).build()?);
        let (produced, seen) = self.launch(&queue, &channel)?;
        let mut records = threads(1 + self.consumers[0], &channel, |number, channel| {
            if number > 0 {
                return self.pop(channel, number as u32);
            }
            threads(self.producers[0], &channel, |it, channel| {
                self.push(channel, (self.producers[1] + it) as u32)
            });
            produced.wait().and_then(|()| channel.close()).unwrap();
            Vec::new()
        });
        records[0] = queue.download(&seen)?;
        self.check(&records);
        Ok(())
    }
}

fn among_threads(device: &Device) -> Outcome {
    [(1, 2000), (100, amount(device, 50_000, 2_000_000))].into_iter().try_for_each(
        |(capacity, each)| {
            Load { producers: [4, 0], consumers: [4, 0], each, capacity }.run(device)
        },
    )
}

fn among_groups(device: &Device) -> Outcome {
    let queue = unordered(device)?;
    for (capacity, each) in [(1, 30), (37, 500), (20_000, amount(device, 2000, 1_600_000))] {
        let load = Load { producers: [0, 64], consumers: [0, 64], each, capacity };
        let channel = Channel::<_, scope::Device>::new(device, capacity)?;
        let (produced, seen) = load.launch(&queue, &channel)?;
        produced.wait()?;
        channel.close()?;
        load.check(&[queue.download(&seen)?]);
    }
    Ok(())
}

fn from_threads_to_groups(device: &Device) -> Outcome {
    [(3, 1000), (5000, amount(device, 20_000, 10_000_000))].into_iter().try_for_each(
        |(capacity, each)| {
            Load { producers: [3, 0], consumers: [0, 4], each, capacity }.run(device)
        },
    )
}

fn from_groups_to_threads(device: &Device) -> Outcome {
    [(3, 1000), (5000, amount(device, 20_000, 8_000_000))].into_iter().try_for_each(
        |(capacity, each)| {
            Load { producers: [0, 4], consumers: [3, 0], each, capacity }.run(device)
        },
    )
}

fn both_sides_at_both_ends(device: &Device) -> Outcome {
    [(3, 1000), (300, amount(device, 10_000, 1_000_000))].into_iter().try_for_each(
        |(capacity, each)| {
            Load { producers: [2, 3], consumers: [2, 3], each, capacity }.run(device)
        },
    )
}
