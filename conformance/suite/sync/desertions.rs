//! Participants that fail in ways that drop no handle, or that never get to start.

use super::barriers::pass;
use crate::support::*;
use crosslane::atomic::scope;
use crosslane::sync::{Barrier, BarrierRef, Channel, ChannelError, ChannelRef, Mutex, MutexRef};

cases! {
    Each if has_primitives: a_borrowers_panic_breaks_the_primitive, a_former_borrowers_panic_breaks_nothing,
        a_kernel_whose_input_failed_pushes_nothing, two_launches_that_do_not_fit_together_end;
    Threaded if has_primitives: a_borrowing_tasks_panic_breaks_the_primitive;
    Once: a_caught_panic_in_a_section_breaks_the_mutex;
}

fn a_borrowers_panic_breaks_the_primitive(device: &Device) -> Outcome {
    let (queue, mut barrier) = (device.queue()?, Barrier::new(device, 2)?);
    let launch = queue.launch(pass(&barrier, 2).groups(1))?;
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| assert!(barrier.wait().is_err(), "a planned panic"));
        fails(launch.wait(), ErrorKind::Panic, "a thread that had borrowed it panicked");
        assert!(thread.join().is_err());
    });
    Ok(())
}

fn a_former_borrowers_panic_breaks_nothing(device: &Device) -> Outcome {
    let (channel, steps) =
        (std::sync::Mutex::new(Channel::new(device, 2)?), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            channel.lock().unwrap().push(1_u32).unwrap();
            steps.wait();
            steps.wait();
            panic!("a planned panic");
        });
        steps.wait();
        assert_eq!(channel.lock().unwrap().pop().unwrap(), 1);
        steps.wait();
        assert!(thread.join().is_err());
    });
    Ok(channel.into_inner().unwrap().push(2)?)
}

fn a_borrowing_tasks_panic_breaks_the_primitive(device: &Device) -> Outcome {
    let (queue, other, mut barrier) = (device.queue()?, device.queue()?, Barrier::new(device, 2)?);
    let launch = queue.launch(pass(&barrier, 2).groups(1))?;
    let task =
        other.scope(|scope| scope.host_task((), |()| assert!(barrier.wait().is_err(), "boom")));
    fails(task, ErrorKind::Panic, "boom");
    fails(launch.wait(), ErrorKind::Panic, "boom");
    Ok(())
}

#[kernel]
fn forward(group: &mut Group<1>, from: &[u32], to: ChannelRef<u32>) {
    let _ = to.push(group, from[0]);
}

fn a_kernel_whose_input_failed_pushes_nothing(device: &Device) -> Outcome {
    let (queue, mut channel) = (device.queue()?, Channel::new(device, 1)?);
    let (gate, mut x) = (UserEvent::new(), queue.zeroed(1)?);
    queue.depend_on(gate.event());
    queue.launch(add_slowly(&queue.zeroed(1)?, &mut x))?;
    queue.launch(explode(&mut x))?;
    queue.launch(forward(&x, &channel).groups(1))?;
    gate.complete();
    assert!(
        matches!(channel.pop(), Err(ChannelError::Failed(it)) if it.to_string().contains("boom"))
    );
    fails(queue.wait(), ErrorKind::Panic, "boom");
    Ok(())
}

#[kernel]
fn gather(group: &mut Group<256>, barrier: BarrierRef<scope::Device>) {
    barrier.wait(group);
}

/// A CPU makes room for groups that wait, and a GPU cannot.
fn two_launches_that_do_not_fit_together_end(device: &Device) -> Outcome {
    let groups = device.resident_groups::<gather>()?;
    let (barrier, queues) = (Barrier::new(device, 2 * groups)?, [device.queue()?, device.queue()?]);
    let launches = queues.each_ref().map(|queue| queue.launch(gather(&barrier).groups(groups)));
    let reason = if shares_with_host(device) { "do not fit on" } else { "make them one launch" };
    for launch in launches {
        match launch?.wait() {
            result if device.cpu().is_ok() => result?,
            result => _ = fails(result, ErrorKind::Limit, reason),
        }
    }
    Ok(())
}

#[kernel(cpu)]
fn swallow(group: &mut Group<1>, mutex: MutexRef<u32>) {
    let section = std::panic::AssertUnwindSafe(|| mutex.lock(group, |_, _| panic!("boom")));
    assert!(std::panic::catch_unwind::<_, ()>(section).is_err());
}

fn a_caught_panic_in_a_section_breaks_the_mutex() -> Outcome {
    let device = Device::open("cpu")?;
    let mutex = Mutex::new(&device, 0)?;
    let launch = device.queue()?.launch(swallow(&mutex).groups(1))?;
    fails(launch.wait(), ErrorKind::Panic, "left the section of a mutex");
    fails(mutex.lock(), ErrorKind::Panic, "left the section of a mutex");
    Ok(())
}
