//! Kernels that stay, and what goes on around them.

use super::stops::forever;
use crate::harness::{child, run};
use crate::support::*;
use crosslane::sync::{Channel, ChannelRef, Grid, Persistent, Semaphore, Side};

cases! {
    Each if shares_with_host: dropping_the_handle_stops_it, cancelling_after_the_end_breaks_nothing,
        it_needs_somewhere_to_stop, copies_go_on_when_it_fills_the_device, leaving_the_process_stops_it;
    Each if has_room: other_work_goes_on, later_commands_of_its_queue_hold_up_no_other;
    Gpu: buffers_of_changing_sizes_do_not_run_out;
    Child: first_uses_beside_a_persistent_kernel, exit_while_it_runs;
}

#[kernel]
fn spin_at_grid(group: &mut Group<64>, grid: &mut Grid) {
    loop {
        grid.sync(group, ());
    }
}

fn dropping_the_handle_stops_it(device: &Device) -> Outcome {
    let (queue, most) = (device.queue()?, device.resident_groups::<spin_at_grid>()?);
    for wait in [Duration::ZERO, MOMENT] {
        let kernel = queue.launch_persistent(spin_at_grid().groups(most))?;
        let end = kernel.event();
        std::thread::sleep(wait);
        drop(kernel);
        queue.wait()?;
        fails(
            end.wait(),
            ErrorKind::Cancelled,
            "the persistent kernel `spin_at_grid` was cancelled",
        );
    }
    fails(
        queue.launch_persistent(spin_at_grid().groups(most + 1)),
        ErrorKind::Limit,
        "the limit on",
    );
    Ok(())
}

#[kernel]
fn double(group: &mut Group<32>, requests: ChannelRef<u32>, replies: ChannelRef<u32>) {
    while let Ok(request) = requests.pop(group) {
        assert!(replies.push(group, 2 * request).is_ok());
    }
}

struct Service {
    queue: Queue,
    requests: Channel<u32>,
    replies: Channel<u32>,
    kernel: Persistent,
}

impl Service {
    fn start(device: &Device) -> crosslane::Result<Self> {
        // On OpenCL a group takes a whole unit, and other kernels need some.
        Self::with_groups(
            device,
            device.info().units.div_ceil(if device.opencl().is_ok() { 4 } else { 1 }),
        )
    }

    fn with_groups(device: &Device, all: usize) -> crosslane::Result<Self> {
        let ends = |from, to| Channel::builder(device, 4).producers(from).consumers(to).build();
        let (requests, replies) =
            (ends(Side::Host, Side::Device)?, ends(Side::Device, Side::Host)?);
        let queue = device.queue()?;
        let kernel = queue.launch_persistent(double(&requests, &replies).groups(all))?;
        let mut service = Self { queue, requests, replies, kernel };
        service.ask().map(|()| service)
    }

    fn ask(&mut self) -> crosslane::Result<()> {
        self.requests.push(21)?;
        assert_eq!(self.replies.pop()?, 42);
        Ok(())
    }

    fn stop(mut self) -> Outcome {
        self.ask()?;
        self.requests.close()?;
        self.kernel.wait()?;
        Ok(self.queue.wait()?)
    }
}

fn cancelling_after_the_end_breaks_nothing(device: &Device) -> Outcome {
    let mut service = Service::start(device)?;
    fails(service.replies.reset(), ErrorKind::Usage, "an unfinished launch");
    service.requests.close()?;
    service.kernel.event().wait()?;
    service.kernel.cancel();
    assert!(matches!(service.replies.try_pop(), Err(crosslane::sync::ChannelError::Empty)));
    Ok(service.replies.reset()?)
}

fn copies_go_on_when_it_fills_the_device(device: &Device) -> Outcome {
    let (queue, data) = (device.queue()?, Vec::from_iter(0..1000_u32));
    let service = Service::with_groups(device, device.resident_groups::<double>()?)?;
    std::thread::sleep(MOMENT);
    assert_eq!(queue.download(&queue.upload(&data)?)?, data);
    service.stop()
}

fn it_needs_somewhere_to_stop(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let launch = queue.launch_persistent(mix(1, &mut queue.zeroed(1)?));
    fails(launch, ErrorKind::Usage, "it takes no primitive to stop it at");
    Ok(())
}

/// In a new process, so that each thing is done for the first time.
fn first_uses_beside_a_persistent_kernel(device: &Device) -> Outcome {
    let service = Service::start(device)?;
    for queue in both_orders(device)? {
        let (mut x, mut y) =
            (queue.upload(&vec![1; 1 << 20])?, queue.zeroed_in(Memory::Pinned, 1 << 20)?);
        queue.launch(mix(4, &mut x))?;
        queue.copy(&x, &mut y)?;
        queue.fill(3, &mut x)?;
        queue.fill([1_u8, 2, 3], &mut queue.zeroed(1000)?)?;
        queue.fill([1_u32, 2], &mut queue.zeroed(1000)?)?;
        queue.copy(&queue.zeroed::<u8>(999)?, &mut queue.zeroed(999)?)?;
        queue.host_task(&mut x, |x| x[0] = 5)?;
        assert_eq!((queue.download(&x)?[..2].to_vec(), y.on_host()?[7]), (vec![5, 3], 35));
        drop((x, y));
        device.trim();
        fails(queue.zeroed::<u8>(1 << 46), ErrorKind::OutOfMemory, "out of memory");
        queue.wait()?;
    }
    Service::start(device)?.stop()?;
    service.stop()
}

/// nvbench 136 and nccl 48.
fn other_work_goes_on(device: &Device) -> Outcome {
    run(&mut child("first_uses_beside_a_persistent_kernel", device.name()));
    Ok(())
}

/// With more streams than a GPU has command queues, some share the persistent kernel's.
fn later_commands_of_its_queue_hold_up_no_other(device: &Device) -> Outcome {
    let service = Service::start(device)?;
    let (mut behind, follower) = (service.queue.zeroed(1)?, device.queue()?);
    service.queue.launch(mix(1, &mut behind))?;
    follower.depend_on(service.kernel.event());
    let followed = follower.zeroed::<u32>(1)?;
    for queue in (0..40).map(|_| device.queue()).collect::<Result<Vec<_>, _>>()? {
        let mut x = queue.upload(&[1])?;
        queue.launch(mix(4, &mut x))?;
        assert_eq!(queue.download(&x)?, [35]);
    }
    service.stop()?;
    assert_eq!((follower.download(&behind)?, follower.download(&followed)?), (vec![1], vec![0]));
    Ok(())
}

fn exit_while_it_runs(device: &Device) -> Outcome {
    let (channel, turn) = (Channel::new(device, 1)?, Semaphore::new(device)?);
    std::mem::forget(Service::start(device)?);
    if is_patient(device) {
        assert_pending(device.queue()?.launch(forever(&channel, &turn, 0).groups(100_000))?);
    }
    Ok(())
}

/// The exit gives a launch that is not persistent 10 s, so only one device of each kind has one.
fn is_patient(device: &Device) -> bool {
    ["cpu", "cuda:0"].contains(&device.name())
}

fn leaving_the_process_stops_it(device: &Device) -> Outcome {
    let (_, log) = run(&mut child("exit_while_it_runs", device.name()));
    let named = log.matches("the process ends before kernel `forever`").count();
    assert_eq!([named, log.lines().count()], [usize::from(is_patient(device)); 2], "{log}");
    // The device is free again.
    Service::start(device)?.stop()
}

/// Together the buffers are larger than the device's memory, and no two have the same size.
fn buffers_of_changing_sizes_do_not_run_out(device: &Device) -> Outcome {
    let (queue, step) = (device.queue()?, device.info().memory / 256);
    let mut service = Service::start(device)?;
    for len in (8..28).chain(30..36).map(|it| it * step) {
        let x = queue.zeroed::<u8>(len)?;
        assert_eq!(queue.download(x.slice(len - 1..)?)?, [0]);
        service.ask()?;
    }
    service.stop()?;
    device.trim();
    Ok(())
}
