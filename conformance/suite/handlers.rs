//! Error handlers that wait, and waits for error handlers.

use crate::support::*;
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier, OnceLock};

cases! {
    Threaded: a_task_does_not_wait_for_a_handler_that_waits_for_it, two_handlers_can_wait_for_both_queues,
        a_timeout_holds_while_a_handler_runs;
}

fn a_task_does_not_wait_for_a_handler_that_waits_for_it(device: &Device) -> Outcome {
    let ((send_task, task), (send_start, start)) = (channel::<Event>(), channel());
    let handler = move |_| {
        send_start.send(()).unwrap();
        task.recv().unwrap().wait().unwrap();
    };
    let queue = device.queue_builder().on_error(handler).build()?;
    queue.host_task((), |()| panic!("no input"))?;
    start.recv()?;
    let task = device.queue()?.host_task((), move |()| queue.wait().unwrap())?;
    send_task.send(task)?;
    Ok(task.wait()?)
}

fn two_handlers_can_wait_for_both_queues(device: &Device) -> Outcome {
    let (queues, both_run) = (Arc::new(OnceLock::<[Queue; 2]>::new()), Arc::new(Barrier::new(2)));
    let make = || {
        let (queues, both_run) = (Arc::downgrade(&queues), both_run.clone());
        let handler = move |_| {
            both_run.wait();
            queues.upgrade().unwrap().wait().iter().for_each(|queue| queue.wait().unwrap());
        };
        device.queue_builder().on_error(handler).build()
    };
    let made = [make()?, make()?];
    for queue in queues.get_or_init(|| made) {
        queue.host_task((), |()| panic!("no input"))?;
    }
    Ok(queues.wait().iter().try_for_each(Queue::wait)?)
}

fn a_timeout_holds_while_a_handler_runs(device: &Device) -> Outcome {
    let (release, released) = channel::<()>();
    let queue = device.queue_builder().on_error(move |_| _ = released.recv()).build()?;
    queue.host_task((), |()| panic!("no input"))?.wait().unwrap_err();
    fails(queue.wait_timeout(MOMENT), ErrorKind::Timeout, "error handler");
    drop(release);
    Ok(queue.wait_timeout(Duration::from_secs(60))?)
}
