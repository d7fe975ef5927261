//! Host tasks.

use crate::queues::in_threads;
use crate::support::*;
use std::sync::{Arc, Barrier, Mutex};

cases! {
    Each: views_alternate_with_kernels, scoped_tasks_borrow, a_scope_waits_even_in_a_panic,
        a_task_may_submit, waiting_for_oneself_is_an_error, a_panic_reaches_every_waiter;
    Threaded: submit_does_not_wait_for_a_gated_task, tasks_lock_the_submitters_mutex,
        blocked_tasks_starve_nothing;
    Once: inline_runs_on_the_caller, thousands_of_blocked_tasks_share_few_threads;
    Child: block_thousands;
}

fn views_alternate_with_kernels(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let (mut x, step) = (queue.zeroed::<u32>(3)?, queue.upload(&[3_u8, 5])?);
        for k in 0..200 {
            queue.mix(k, &mut x)?;
            queue.host_task((step.slice(1..)?, x.slice_mut(1..)?), |(step, x)| {
                x.iter_mut().for_each(|x| *x ^= u32::from(step[0]));
            })?;
        }
        let touched = (0..200).fold(0, |x, k| mixed(x, k) ^ 5);
        assert_eq!(queue.download(&x)?, [(0..200).fold(0, mixed), touched, touched]);
    }
    Ok(())
}

fn scoped_tasks_borrow(device: &Device) -> Outcome {
    let (queue, mut totals, gate) = (unordered(device)?, [0; 3], UserEvent::new());
    let x = queue.upload(&[1, 2, 3])?;
    queue.scope(|scope| {
        for (factor, total) in (1..).zip(&mut totals) {
            scope.host_task_after([gate.event()], &x, move |x| {
                *total = factor * x.iter().sum::<i32>()
            })?;
        }
        gate.complete();
        Ok(())
    })?;
    assert_eq!(totals, [6, 12, 18]);
    fails(
        queue.scope(|scope| scope.host_task((), |()| panic!("scoped"))),
        ErrorKind::Panic,
        "scoped",
    );
    Ok(queue.wait()?)
}

fn a_scope_waits_even_in_a_panic(device: &Device) -> Outcome {
    let (queue, mut done) = (device.queue()?, false);
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        queue.scope::<()>(|scope| {
            scope.host_task((), |()| {
                std::thread::sleep(MOMENT);
                done = true;
            })?;
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(result.is_err() && done);
    Ok(())
}

fn a_task_may_submit(device: &Device) -> Outcome {
    let (queue, other, (sender, receiver)) =
        (device.queue()?, device.queue()?, std::sync::mpsc::channel());
    let same = queue.clone();
    queue.post(|cmd| {
        cmd.host_task((), move |()| {
            let x = other.upload(&[4_u32]).unwrap();
            sender.send((other.download(&x).unwrap(), same.upload(&[5_u32]).unwrap())).unwrap();
        })
    })?;
    let (first, second) = receiver.recv()?;
    assert_eq!((first, queue.download(&second)?), (vec![4], vec![5]));
    Ok(())
}

fn waiting_for_oneself_is_an_error(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (same, x) = (queue.clone(), queue.zeroed::<u32>(1)?);
    let task = queue.host_task((), move |()| {
        fails(same.wait(), ErrorKind::Usage, "can never end");
        fails(same.barrier().unwrap().wait(), ErrorKind::Usage, "can never end");
        fails(same.download(&x), ErrorKind::Usage, "can never end");
        fails(same.scope(|_| Ok(())), ErrorKind::Usage, "can never end");
    })?;
    Ok(task.wait()?)
}

/// intel/llvm 7146.
fn submit_does_not_wait_for_a_gated_task(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let mut x = queue.zeroed(1)?;
        let (open, task) = blocked_task(&queue)?;
        assert_pending(queue.submit(|cmd| cmd.after(task).mix(6, &mut x))?);
        drop(open);
        assert_eq!(queue.download(&x)?, [6]);
    }
    Ok(())
}

/// intel/llvm 22943.
fn tasks_lock_the_submitters_mutex(device: &Device) -> Outcome {
    for queue in both_orders(device)? {
        let count = Arc::new(Mutex::new(0));
        in_threads(4, |_| {
            for _ in 0..300 {
                let (_guard, count) = (count.lock().unwrap(), count.clone());
                queue.host_task((), move |()| *count.lock().unwrap() += 1)?;
            }
            Ok(queue.wait()?)
        })?;
        assert_eq!(*count.lock().unwrap(), 1200);
    }
    Ok(())
}

fn blocked_tasks_starve_nothing(device: &Device) -> Outcome {
    let (queue, tasks) = (unordered(device)?, 40);
    let all = Arc::new(Barrier::new(tasks + 1));
    for all in std::iter::repeat_n(all.clone(), tasks) {
        queue.host_task((), move |()| _ = all.wait())?;
    }
    let mut x = queue.zeroed(100_000)?;
    queue.mix(8, &mut x)?.wait_timeout(Duration::from_secs(60))?;
    assert!(queue.download(&x)?.iter().all(|it| *it == 8));
    all.wait();
    Ok(queue.wait()?)
}

/// intel/llvm 2145.
fn a_panic_reaches_every_waiter(device: &Device) -> Outcome {
    let (queue, gate) = (device.queue()?, UserEvent::new());
    let line = line!() + 1;
    queue.submit(|cmd| cmd.after(gate.event()).host_task((), |()| panic!("task {}", 7)))?;
    let gate = Mutex::new(Some(gate));
    in_threads(4, |n| {
        if n == 3 {
            std::thread::sleep(10 * MOMENT);
            gate.lock().unwrap().take().unwrap().complete();
        } else {
            fails(
                queue.wait(),
                ErrorKind::Panic,
                &format!("panicked at {}:{line}: task 7", file!()),
            );
        }
        Ok(())
    })?;
    assert_eq!(queue.download(&queue.upload(&[1])?)?, [1]);
    Ok(queue.wait()?)
}

fn inline_runs_on_the_caller() -> Outcome {
    for queue in both_orders(&Device::open("cpu:inline")?)? {
        in_threads(3, |_| {
            let (caller, mut x) = (std::thread::current().id(), queue.zeroed(100_000)?);
            for _ in 0..100 {
                let task = queue
                    .host_task((), move |()| assert_eq!(std::thread::current().id(), caller))?;
                for event in [task, queue.mix(1, &mut x)?, queue.barrier()?] {
                    assert!(matches!(event.status(), Status::Complete));
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// The pool would double if the submitter waited for the tasks that have no thread.
fn block_thousands(device: &Device) -> Outcome {
    let (queue, gate) = (unordered(device)?, UserEvent::new());
    for event in std::iter::repeat_n(gate.event(), 5000) {
        queue.host_task((), move |()| event.wait().unwrap())?;
    }
    std::thread::sleep(10 * MOMENT);
    let threads = std::fs::read_dir("/proc/self/task")?.count();
    gate.complete();
    queue.wait()?;
    assert!(threads <= 1100, "{threads} threads");
    Ok(())
}

fn thousands_of_blocked_tasks_share_few_threads() -> Outcome {
    crate::harness::run(&mut crate::harness::child("block_thousands", "cpu"));
    Ok(())
}
