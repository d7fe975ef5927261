//! The mutex, the counting semaphore and the wait group.

use super::{amount, threads};
use crate::support::*;
use crosslane::atomic::scope::{self, System, Wide};
use crosslane::sync::{
    CountingSemaphore, CountingSemaphoreRef, Mutex, MutexRef, WaitGroup, WaitGroupRef,
};

cases! {
    Each if has_primitives: a_mutex_excludes_threads_and_groups, a_mutex_at_device_scope, a_held_mutex_times_out,
        a_panicking_holder_breaks_a_mutex, permits_bound_the_holders, permits_cross_both_ways,
        a_wait_group_waits_for_all, too_many_jobs_done_is_an_error;
}

/// Copies the first half to the second in a later phase, so that an intruder would show.
#[kernel(instances(<System>, <scope::Device>))]
fn count_locked<S: Wide>(group: &mut Group<64>, mutex: MutexRef<[u32; 2], S>, rounds: u32) {
    for _ in 0..rounds {
        mutex.lock(group, |group, mut value| {
            group.once(&mut value, |_, value| value[0] += 1);
            let seen = group.broadcast(63, |item| value.view(item)[0][0]);
            group.once(value, |_, value| {
                assert!(value[1] + 1 == seen, "two holders");
                value[1] = seen;
            });
        });
    }
}

fn a_mutex_excludes_threads_and_groups(device: &Device) -> Outcome {
    let (mutex, rounds) = (Mutex::new(device, [0_u32; 2])?, amount(device, 1000, 5000));
    let launch = device.queue()?.launch(count_locked::<System>(&mutex, rounds).groups(4))?;
    let counts = threads(2, &mutex, |_, mutex| {
        let mut count = 0;
        while count < rounds || matches!(launch.status(), Status::Pending) {
            let mut value = mutex.lock().unwrap();
            assert_eq!(value[0], value[1]);
            (*value, count) = ([value[0] + 1; 2], count + 1);
        }
        count
    });
    launch.wait()?;
    assert_eq!(*mutex.lock()?, [4 * rounds + counts.iter().sum::<u32>(); 2]);
    Ok(())
}

fn a_mutex_at_device_scope(device: &Device) -> Outcome {
    let mut mutex = Mutex::<_, scope::Device>::new(device, [7; 2])?;
    device.queue()?.launch(count_locked(&mutex, 20).groups(500))?.wait()?;
    assert_eq!(mutex.get()?, [10_007; 2]);
    Ok(())
}

#[kernel]
fn try_both(
    group: &mut Group<32>,
    mutex: MutexRef<u32>,
    permits: CountingSemaphoreRef,
    got: PerGroup<[u32; 2]>,
) {
    let locked = mutex.lock_timeout(group, Duration::from_millis(2), |_, _| ()).is_some();
    let acquired = permits.acquire_timeout(group, 2, Duration::from_millis(2));
    group.once(got, |_, got| *got = [locked.into(), acquired.into()]);
}

fn a_held_mutex_times_out(device: &Device) -> Outcome {
    let (queue, mutex) = (device.queue()?, Mutex::new(device, 0)?);
    let (mut permits, mut got) = (CountingSemaphore::new(device, 1)?, queue.zeroed(1)?);
    let guard = mutex.lock()?;
    fails(mutex.lock_timeout(Duration::ZERO), ErrorKind::Timeout, "the mutex made at");
    fails(permits.acquire_timeout(2, MOMENT), ErrorKind::Timeout, "the counting semaphore");
    queue.launch(try_both(&mutex, &permits, &mut got))?;
    assert_eq!(queue.download(&got)?, [[0, 0]]);
    drop(guard);
    permits.release(1)?;
    queue.launch(try_both(&mutex, &permits, &mut got))?;
    assert_eq!((queue.download(&got)?, permits.available()), (vec![[1, 1]], 0));
    Ok(())
}

fn a_panicking_holder_breaks_a_mutex(device: &Device) -> Outcome {
    let (queue, mut mutex) = (device.queue()?, Mutex::new(device, [0; 2])?);
    let guard = mutex.lock()?;
    let launch = queue.launch(count_locked::<System>(&mutex, 1).groups(1))?;
    let unwind = std::panic::AssertUnwindSafe(move || {
        let _guard = guard;
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(std::panic::catch_unwind(unwind).is_err());
    fails(launch.wait(), ErrorKind::Panic, "its holder panicked");
    fails(mutex.lock(), ErrorKind::Panic, "its holder panicked");
    mutex.reset()?;
    assert_eq!(*mutex.lock()?, [0; 2]);
    Ok(())
}

#[kernel]
fn hold_permits(
    group: &mut Group<32>,
    permits: CountingSemaphoreRef<scope::Device>,
    holders: Atomics<u32>,
) {
    let count = 1 + group.index() as u32 % 2;
    for _ in 0..10 {
        permits.acquire(group, count);
        // Relaxed: the semaphore orders these.
        group.once((), |item, ()| {
            let [now, most, all] = holders.view(item) else { return };
            most.fetch_max(now.fetch_add(count, Ordering::Relaxed) + count, Ordering::Relaxed);
            all.fetch_add(1, Ordering::Relaxed);
        });
        group.once((), |item, ()| _ = holders.view(item)[0].fetch_sub(count, Ordering::Relaxed));
        permits.release(group, count);
    }
}

fn permits_bound_the_holders(device: &Device) -> Outcome {
    let (queue, permits) = (device.queue()?, CountingSemaphore::new(device, 2)?);
    let mut holders = queue.zeroed(3)?;
    queue.launch(hold_permits(&permits, &mut holders).groups(300))?;
    assert_eq!(queue.download(&holders)?, [0, 2, 3000]);
    Ok(())
}

#[kernel]
fn forward_permits(
    group: &mut Group<32>,
    from: CountingSemaphoreRef,
    to: CountingSemaphoreRef,
    rounds: u32,
) {
    for _ in 0..rounds {
        from.acquire(group, 1);
        to.release(group, 1);
    }
}

/// Threads and groups compete for the permits of one semaphore, and give each to another.
fn permits_cross_both_ways(device: &Device) -> Outcome {
    let both = (CountingSemaphore::new(device, 5)?, CountingSemaphore::new(device, 0)?);
    let launch = device.queue()?.launch(forward_permits(&both.0, &both.1, 200).groups(3))?;
    threads(3, &both, |number, (mut from, mut to)| match number {
        0 => (0..1000).for_each(|_| to.acquire(1).and_then(|()| from.release(1)).unwrap()),
        _ => (0..200).for_each(|_| from.acquire(1).and_then(|()| to.release(1)).unwrap()),
    });
    launch.wait()?;
    assert_eq!((both.0.available(), both.1.available()), (5, 0));
    Ok(())
}

#[kernel]
fn do_jobs(group: &mut Group<32>, jobs: WaitGroupRef, added: u32, done: u32) {
    jobs.add(group, added);
    jobs.done(group, done);
}

#[kernel]
fn await_jobs(group: &mut Group<32>, jobs: WaitGroupRef) {
    jobs.wait(group);
    assert!(jobs.is_done(group));
}

fn a_wait_group_waits_for_all(device: &Device) -> Outcome {
    let (queue, mut jobs) = (unordered(device)?, WaitGroup::new(device, 100)?);
    let waiter = queue.launch(await_jobs(&jobs).groups(1))?;
    jobs.add(2)?;
    queue.launch(do_jobs(&jobs, 2, 3).groups(100))?.wait()?;
    jobs.done(1)?;
    assert_pending(waiter);
    fails(jobs.wait_timeout(MOMENT), ErrorKind::Timeout, "the wait group made at");
    assert_eq!(jobs.open(), 1);
    queue.launch(do_jobs(&jobs, 0, 1).groups(1))?;
    jobs.wait()?;
    Ok(queue.wait()?)
}

fn too_many_jobs_done_is_an_error(device: &Device) -> Outcome {
    let mut jobs = WaitGroup::new(device, 1)?;
    fails(jobs.done(2), ErrorKind::Usage, "more jobs done than were added");
    jobs.reset()?;
    let queue = device.queue()?;
    let launch = queue.launch(do_jobs(&jobs, 0, 2).groups(1))?;
    fails(launch.wait(), ErrorKind::Panic, "more jobs done than were added");
    fails(jobs.wait(), ErrorKind::Panic, "more jobs done than were added");
    Ok(())
}
