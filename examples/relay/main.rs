//! One array passes through a kernel on each of several devices and then a host task, with no
//! host wait between them.

use anyhow::{Result, ensure};
use clap::Parser;
use crosslane::event::{Status, UserEvent};
use crosslane::prelude::*;

#[derive(Parser)]
#[command(name = "relay", about = "Chains kernels on several back ends and a host task")]
struct Options {
    /// In the order of their kernels.
    #[arg(long, value_delimiter = ',', default_value = "cpu,opencl:0,cuda:0")]
    devices: Vec<String>,
    /// The number of elements.
    #[arg(long, default_value_t = 1 << 20)]
    len: usize,
}

/// Steps with different keys do not commute, so the result shows their order.
fn stepped(x: u32, key: u32) -> u32 {
    x.wrapping_mul(31).wrapping_add(key)
}

#[kernel]
fn step(key: u32, x: &mut u32) {
    *x = stepped(*x, key);
}

fn main() -> Result<()> {
    let Options { devices, len } = Options::parse();
    let queues = devices.iter().map(|name| Device::open(name)?.queue());
    let queues = queues.collect::<Result<Vec<_>, _>>()?;
    let (first, gate) = (&queues[0], UserEvent::new());

    // Every command is submitted behind the gate, so no submit can have waited.
    let mut x = first.zeroed::<u32>(len)?;
    first.depend_on(gate.event());
    first.host_task(&mut x, |x| (0..).zip(x).for_each(|(index, x)| *x = index))?;
    for (key, queue) in (1..).zip(&queues) {
        let mut here = queue.zeroed(len)?;
        queue.copy(&x, &mut here)?;
        queue.launch(step(key, &mut here))?;
        println!("kernel {key}: {}", queue.device());
        x = here;
    }
    let (sender, result) = std::sync::mpsc::channel();
    let task = first.host_task(&x, move |x| _ = sender.send(x.to_vec()))?;
    ensure!(matches!(task.status(), Status::Pending), "the chain ran before its gate opened");
    gate.complete();
    task.wait()?;

    let expected = (0..).take(len).map(|x| (1..=queues.len() as u32).fold(x, stepped));
    ensure!(expected.eq(result.recv()?), "the result is wrong");
    println!("right: {len}");
    Ok(())
}
