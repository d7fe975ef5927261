//! The end of the process, `fork`, and a system that refuses threads.

use crate::harness::{child, run};
use crate::support::*;
use std::sync::OnceLock;

cases! {
    Threaded: the_exit_finishes_queued_work, the_exit_names_what_it_cannot_finish;
    Once: a_forked_child_is_refused, a_task_runs_although_no_thread_can_start,
        a_second_panic_keeps_the_first_ones_message, finishing_drops_the_owners;
    Child: queue_a_slow_task, leave_a_gate_and_a_failure, fork_and_submit, use_up_the_address_space,
        panic_twice, finish_early;
}

fn queue_a_slow_task(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut x = queue.upload(&[1])?;
    queue.host_task((), |()| std::thread::sleep(Duration::from_millis(400)))?;
    queue.mix(2, &mut x)?;
    queue.host_task(&x, |x| println!("saved {}", x[0]))?;
    Ok(())
}

fn the_exit_finishes_queued_work(device: &Device) -> Outcome {
    let printed = run(&mut child("queue_a_slow_task", device.name()));
    assert_eq!(printed, (format!("saved {}\n", mixed(1, 2)), String::new()));
    Ok(())
}

fn leave_a_gate_and_a_failure(device: &Device) -> Outcome {
    static KEPT: OnceLock<(Queue, UserEvent)> = OnceLock::new();
    let (queue, gate) = KEPT.get_or_init(|| (device.queue().unwrap(), UserEvent::new()));
    queue.host_task((), |()| panic!("no input"))?;
    queue.submit(|cmd| cmd.after(gate.event()).host_task((), |()| println!("too late")))?;
    Ok(())
}

fn the_exit_names_what_it_cannot_finish(device: &Device) -> Outcome {
    let (out, log) = run(&mut child("leave_a_gate_and_a_failure", device.name()));
    let parts = ["ends before a host task submitted at", "an error that nobody saw", "no input"];
    assert!(out.is_empty() && parts.iter().all(|it| log.contains(it)), "{out}{log}");
    Ok(())
}

fn fork_and_submit(device: &Device) -> Outcome {
    let (queue, gate) = (device.queue()?, UserEvent::new());
    queue.host_task((), |()| ())?.wait()?;
    let mut status = -1;
    // SAFETY: the child makes only calls that are refused before they take a lock, and then ends.
    unsafe {
        match libc::fork() {
            0 => {
                let errors = [queue.barrier().err(), gate.event().wait().err()];
                let are_refused = errors
                    .iter()
                    .all(|it| it.as_ref().is_some_and(|it| it.to_string().contains("forked")));
                libc::_exit((!are_refused).into())
            }
            child => libc::waitpid(child, &raw mut status, 0),
        }
    };
    assert_eq!(status, 0);
    Ok(())
}

fn a_forked_child_is_refused() -> Outcome {
    assert_eq!(run(&mut child("fork_and_submit", "cpu")), Default::default());
    Ok(())
}

fn use_up_the_address_space(device: &Device) -> Outcome {
    let (queue, size) = (device.queue()?, std::fs::read_to_string("/proc/self/statm")?);
    let pages: u64 = size.split(' ').next().unwrap().parse()?;
    let limit =
        libc::rlimit { rlim_cur: pages * 4096 + (200 << 20), rlim_max: libc::RLIM_INFINITY };
    // SAFETY: a plain system call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) }, 0);
    Ok(queue.host_task((), |()| println!("ran"))?.wait()?)
}

fn a_task_runs_although_no_thread_can_start() -> Outcome {
    assert_eq!(run(&mut child("use_up_the_address_space", "cpu")).0, "ran\n");
    Ok(())
}

fn panic_twice(device: &Device) -> Outcome {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("the second");
        }
    }

    let task = device.queue()?.host_task((), |()| {
        let _bomb = Bomb;
        panic!("the first");
    });
    Ok(task?.wait()?)
}

fn a_second_panic_keeps_the_first_ones_message() -> Outcome {
    let log = String::from_utf8(child("panic_twice", "cpu").output()?.stderr)?;
    assert!(log.contains("the first") && log.contains("the second"), "{log}");
    Ok(())
}

fn finish_early(device: &Device) -> Outcome {
    struct Owner(Vec<u32>);

    impl Drop for Owner {
        fn drop(&mut self) {
            std::thread::sleep(MOMENT);
            println!("dropped {:?}", self.0);
        }
    }

    let (queue, mut owner) = (device.queue()?, Owner(vec![0]));
    let (native, address) = (device.native(crosslane::device::Kind::Cpu)?, owner.0.as_mut_ptr());
    // SAFETY: the owner keeps that one element, and looks at it only when it is dropped.
    let mut x = unsafe { native.adopt_memory::<u32>(address.cast(), 1, owner) }?;
    queue.host_task((), |()| std::thread::sleep(MOMENT))?;
    queue.fill(5, &mut x)?;
    drop(x);
    crosslane::runtime::finish();
    println!("finished");
    Ok(())
}

fn finishing_drops_the_owners() -> Outcome {
    assert_eq!(run(&mut child("finish_early", "cpu")).0, "dropped [5]\nfinished\n");
    Ok(())
}
