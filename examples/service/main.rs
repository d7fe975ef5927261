//! Host threads ask a running kernel, and wait for its replies.
//!
//! All clients push to one channel, and the kernel to another. A router thread passes each reply
//! on to its client's mailbox, so the kernel need not know how many clients there are.

mod kernel;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use crosslane::Device;
use crosslane::sync::{Channel, ChannelError, Side};
use kernel::{BATCH, Message, serve};
use std::io::Write;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// Each request's latency is kept.
const MAX_REQUESTS: u64 = 100_000_000;

/// More than there can be clients. A producer looks across the bus for room once a lap.
const CAPACITY: usize = 1024;

/// A reply that takes longer counts as lost.
const PATIENCE: Duration = Duration::from_secs(60);

/// Has host threads send requests to a running kernel, each waiting for one reply before its next
/// request. Checks every reply, and reports latency and throughput.
#[derive(Parser)]
#[command(name = "service")]
struct Options {
    /// auto, cpu, cuda:0, ...
    #[arg(long, default_value = "auto")]
    device: String,
    /// How many clients there are, at most 256.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=256))]
    threads: u32,
    /// How many requests each client sends; at most 10^8 for all together.
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    requests: u32,
}

fn main() -> std::process::ExitCode {
    crosslane_examples::finish(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let total = u64::from(options.threads) * u64::from(options.requests);
    ensure!(
        total <= MAX_REQUESTS,
        "--threads times --requests is {total}; the limit is {MAX_REQUESTS}"
    );
    let (device, mut report) = (Device::open(&options.device)?, std::io::stdout());
    writeln!(report, "device: {device}\nthreads: {}", options.threads)?;

    let (mut latencies, time) = measure(&device, options)?;
    latencies.sort_unstable_by(f32::total_cmp);
    writeln!(report, "correct replies: {}", latencies.len())?;
    for (name, percent) in [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)] {
        let rank = (latencies.len() * percent).div_ceil(100);
        writeln!(report, "latency {name}: {:.2} µs", latencies[rank - 1])?;
    }
    Ok(writeln!(report, "requests a second: {:.0}", total as f64 / time.as_secs_f64())?)
}

/// Starts the kernel, runs the clients and shuts down. Returns the latencies in microseconds, and
/// the time that the clients took.
fn measure(device: &Device, options: &Options) -> Result<(Vec<f32>, Duration)> {
    let channel =
        |device, from, to| Channel::builder(device, CAPACITY).producers(from).consumers(to).build();
    let mut requests = channel(device, Side::Host, Side::Device)?;
    let mut replies = channel(device, Side::Device, Side::Host)?;
    let host = Device::open("cpu:inline")?;
    let mailboxes = (0..options.threads).map(|_| channel(&host, Side::Host, Side::Host));
    let mailboxes = mailboxes.collect::<Result<Vec<_>, _>>()?;

    let kernel = device.queue()?.launch_persistent(serve(&requests, &replies).groups(1))?;
    // The kernel's start is no part of any client's latency.
    requests.push(Message::default())?;
    replies.pop()?;

    thread::scope(|scope| {
        let router = spawn(scope, || route(replies, mailboxes.clone()))?;
        let start = Instant::now();
        let latencies = run_clients(&requests, &mailboxes, options.requests);
        let time = start.elapsed();
        // This ends the kernel, which closes `replies`, which ends the router.
        requests.close()?;
        kernel.wait()?;
        join(router)?;
        Ok((latencies?, time))
    })
}

fn route(mut replies: Channel<Message>, mut mailboxes: Vec<Channel<Message>>) -> Result<()> {
    let mut batch = [Message::default(); BATCH];
    let mut deliver = || loop {
        let count = match replies.pop_batch(&mut batch) {
            Err(ChannelError::Closed) => return Ok(()),
            count => count?,
        };
        for &reply in &batch[..count] {
            let mailbox = mailboxes.get_mut(reply.client as usize);
            mailbox.context("a reply names no client")?.try_push(reply)?;
        }
    };
    // Clients must not wait for a router that has gone.
    deliver().inspect_err(|_| mailboxes.iter().for_each(Channel::cancel))
}

fn run_clients(
    requests: &Channel<Message>,
    mailboxes: &[Channel<Message>],
    count: u32,
) -> Result<Vec<f32>> {
    thread::scope(|scope| {
        let clients = (0..).zip(mailboxes).map(|(client, mailbox)| {
            spawn(scope, move || ask(client, requests.clone(), mailbox.clone(), count))
        });
        let clients = clients.collect::<Result<Vec<_>>>()?;
        Ok(clients.into_iter().map(join).collect::<Result<Vec<_>>>()?.concat())
    })
}

fn ask(
    client: u32,
    mut requests: Channel<Message>,
    mut mailbox: Channel<Message>,
    count: u32,
) -> Result<Vec<f32>> {
    let mut latencies = Vec::with_capacity(count as usize);
    for number in 0..count {
        let value = (number << 8 | client).wrapping_mul(0x9e37_79b9);
        let (request, start) = (Message { client, number, value }, Instant::now());
        requests.push(request)?;
        let reply =
            mailbox.pop_timeout(PATIENCE).with_context(|| format!("no reply to {request:?}"))?;
        latencies.push(start.elapsed().as_secs_f32() * 1e6);
        ensure!(
            reply == Message { value: value.isqrt(), ..request },
            "{reply:?} does not answer {request:?}"
        );
    }
    Ok(latencies)
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    thread::Builder::new().spawn_scoped(scope, work).context("cannot start a thread")
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
