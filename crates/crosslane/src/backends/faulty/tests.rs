//! Tests the runtime against a failing driver: one program runs again and again, with the fault at
//! each of its calls to the back end in turn.

use super::{Fault, Faulty};
use crate::base::{Error, ErrorKind, Memory, Order, Result};
use crate::kernel;
use crate::storage::Device;
use crate::sync::Mutex;
use crate::timeline::UserEvent;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

/// The size of each buffer, which is large enough for the pool to give the block back.
pub const BYTES: usize = 160 << 10;
const LEN: usize = BYTES / 4;
const DEADLINE: Duration = Duration::from_secs(60);

#[kernel]
fn mix(k: u32, x: &mut u32) {
    *x = x.wrapping_mul(31).wrapping_add(k);
}

/// Runs every kind of command, on two queues of the device and one of a CPU, and checks the
/// results.
fn program(device: &Device, token: Arc<()>) -> Result<()> {
    let (sender, failures) = channel::<Error>();
    let queue = |device: &Device, order| {
        let sender = sender.clone();
        device.queue_builder().order(order).on_error(move |it| _ = sender.send(it)).build()
    };
    let (a, b) = (queue(device, Order::InOrder)?, queue(device, Order::OutOfOrder)?);
    let cpu = queue(&Device::open("cpu")?, Order::InOrder)?;
    let (mut x, mut y) = (a.upload(&[1_u32; LEN])?, b.zeroed(LEN)?);
    let (mut pinned, mut far) = (b.zeroed_in(Memory::Pinned, LEN)?, cpu.zeroed(LEN)?);
    a.launch(mix(2, &mut x))?;
    b.copy(&x, &mut y)?;
    b.host_task(&mut y, move |y| y.fill(y[0] + Arc::strong_count(&token).min(1) as u32))?;
    let graph = a.record(|| {
        a.launch(mix(3, &mut y)).and_then(|_| a.copy(&y, &mut x))?;
        a.host_fn(&mut x, |x| x[0] += 1).map(drop)
    })?;
    b.replay(&graph).and_then(|_| b.barrier())?;
    b.copy(&x, &mut pinned)?;
    cpu.copy(&y, &mut far).and_then(|_| cpu.launch(mix(4, &mut far)))?;
    let expected = (31 + 2 + 1) * 31 + 3;
    assert_eq!(pinned.on_host()?[..2], [expected + 1, expected]);
    assert_eq!(
        (a.download(&y)?, cpu.download(&far)?),
        (vec![expected; LEN], vec![expected * 31 + 4; LEN])
    );
    a.wait().and(b.wait()).and(cpu.wait())?;
    failures.try_recv().map_or(Ok(()), Err)
}

#[track_caller]
fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < DEADLINE, "{what}\n{}", crate::runtime::snapshot());
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs the program with `fault` at the first call of a function, then at the second, and so on
/// until the program ends before that call; and does so for each function. Once the fault has
/// struck, `meanwhile` gets the channel on which the program's result will arrive.
fn at_each_call(fault: Fault, meanwhile: impl Fn(&Faulty, &'static str, Receiver<Result<()>>)) {
    let (device, faulty) = Faulty::open();
    for call in ["allocate", "load", "poll", "run", "stream", "transfer", "wait_for"] {
        for spared in 0.. {
            let (token, (sender, result)) = (Arc::new(()), channel());
            let mut script = faulty.script.lock();
            (script.plan, script.spared, script.has_struck) = (Some((fault, call)), spared, false);
            drop(script);
            let (theirs, held) = (device.clone(), token.clone());
            let thread = std::thread::spawn(move || sender.send(program(&theirs, held)).unwrap());
            let has_struck = || faulty.script.lock().has_struck;
            eventually("the program hangs", || thread.is_finished() || has_struck());
            let is_last = !has_struck();
            if is_last {
                faulty.script.lock().plan = None;
                result.recv().unwrap().unwrap();
                // No wait is needed if the other lane is quick.
                assert!(spared > 0 || call == "wait_for", "the program never calls {call}");
            } else {
                meanwhile(faulty, call, result);
            }
            let what = format!("{fault:?} after {spared} calls of {call}");
            assert_nothing_is_left(&what, (&device, faulty), &token);
            if is_last {
                break;
            }
        }
    }
}

fn assert_nothing_is_left(what: &str, (device, faulty): (&Device, &Faulty), token: &Arc<()>) {
    eventually(&format!("{what} leaks"), || {
        device.trim();
        let script = faulty.script.lock();
        script.blocks.is_empty() && script.streams == 0 && Arc::strong_count(token) == 1
    });
}

#[test]
fn each_failure_gives_its_error() {
    for fault in [Fault::Once, Fault::Sticky] {
        at_each_call(fault, |_, call, result| {
            match result.recv_timeout(DEADLINE).unwrap() {
                Err(error) => assert!(
                    error.kind() == ErrorKind::System
                        && error.to_string().contains("a planned fault"),
                    "{error}"
                ),
                // If the device refuses a wait between streams, the host waits instead. That may be
                // the first use of a lane's stream, which the command then creates again.
                Ok(()) => assert!(
                    fault == Fault::Once && ["wait_for", "stream"].contains(&call),
                    "{call}"
                ),
            }
        });
    }
}

/// A queue, a buffer, a graph and a future can be dropped in any order, on any thread, while a
/// replay is pending. Compare cudarc's issue 160.
#[test]
fn no_order_of_drops_leaks() -> Result<()> {
    let ((device, faulty), token) = (Faulty::open(), Arc::new(()));
    for mut code in 0..120 {
        let (queue, gate, held) = (device.queue()?, UserEvent::new(), token.clone());
        let mut x = queue.upload(&[1_u32; LEN])?;
        let graph = queue.record(|| {
            queue.launch(mix(1, &mut x))?;
            queue.host_fn(&x, move |_| assert!(Arc::strong_count(&held) > 1)).map(drop)
        })?;
        let event = queue.submit(|cmd| cmd.after(gate.event()).replay(&graph))?;
        let mut drops: Vec<Box<dyn FnOnce() + Send>> = vec![
            Box::new(move || drop(queue)),
            Box::new(move || drop(x)),
            Box::new(move || drop(graph)),
            Box::new(move || drop(event.into_future())),
            Box::new(move || gate.complete()),
        ];
        while let count @ 1.. = drops.len() {
            std::thread::spawn(drops.remove(code % count)).join().unwrap();
            code /= count;
        }
        event.wait()?;
        assert_nothing_is_left("an order of drops", (&device, faulty), &token);
    }
    Ok(())
}

#[test]
fn each_stall_is_explained_and_then_harmless() {
    at_each_call(Fault::Stall, |faulty, _, result| {
        let mut early = None;
        eventually("no snapshot shows the stall", || {
            early = result.try_recv().ok();
            early.is_some() || crate::runtime::snapshot().to_string().contains(" is on the device")
        });
        faulty.script.lock().plan = None;
        early.unwrap_or_else(|| result.recv_timeout(DEADLINE).unwrap()).unwrap();
    });
}

#[test]
fn a_call_that_blocks_holds_up_no_other_device() {
    at_each_call(Fault::Block, |faulty, _, result| {
        let queue = Device::open("cpu").unwrap().queue().unwrap();
        let mut x = queue.upload(&[1]).unwrap();
        queue.launch(mix(1, &mut x)).unwrap().wait_timeout(DEADLINE).unwrap();
        assert_eq!(queue.download(&x).unwrap(), [32]);
        // A snapshot returns, whatever lock the blocked call holds.
        crate::runtime::snapshot();
        faulty.script.lock().plan = None;
        result.recv_timeout(DEADLINE).unwrap().unwrap();
    });
}

#[test]
fn a_wait_times_out_although_the_driver_blocks_its_report() -> Result<()> {
    let (device, faulty) = Faulty::open();
    let mutex = <Mutex<u32>>::new(&device, 0)?;
    let _held = mutex.lock()?;
    faulty.script.lock().plan = Some((Fault::Block, "transfer"));
    let result = mutex.lock_timeout(Duration::from_millis(20)).map(drop);
    faulty.script.lock().plan = None;
    assert!(result.unwrap_err().to_string().contains("its device does not answer"));
    Ok(())
}
