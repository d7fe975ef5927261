//! `println!` in kernels.

use crate::harness::{child, run};
use crate::support::*;
use crosslane::sync::{Channel, ChannelRef};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

cases! {
    Each if has_subnormals: lines_are_whole_and_out_by_the_event;
    Each if shares_with_host: a_running_kernels_text_arrives;
    Each if streams_text: any_amount_of_text_arrives;
    OpenCl: text_past_the_limit_is_reported;
    Child: print_rounds, print_much, print_and_stay;
}

fn has_subnormals(device: &Device) -> bool {
    device.info().capabilities.subnormals
}

#[derive(Debug)]
enum Parity {
    Even,
    Odd,
}

#[kernel]
fn report(item: Item, round: u32) {
    let i = item.index();
    let parity = if i % 2 == 0 { Parity::Even } else { Parity::Odd };
    println!("round {round} item {i:04} {:.2} {parity:?} ✓", i as f32 / 4.0);
}

fn print_rounds(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for round in [0, 2] {
        queue.launch(report(round).over([1000]))?;
        queue.launch(report(round + 1).over([1000]))?.wait()?;
        println!("host");
    }
    Ok(())
}

fn lines_are_whole_and_out_by_the_event(device: &Device) -> Outcome {
    let (out, err) = run(&mut child("print_rounds", device.name()));
    let mut lines = out.lines();
    for round in 0..4 {
        let mut got: Vec<_> = lines.by_ref().take(1000).collect();
        got.sort();
        let parity = |i: usize| ["Even", "Odd"][i % 2];
        let line = |i| format!("round {round} item {i:04} {:.2} {} ✓", i as f32 / 4.0, parity(i));
        assert_eq!(got, (0..1000).map(line).collect::<Vec<_>>());
        assert!(round % 2 == 0 || lines.next() == Some("host"));
    }
    assert_eq!((lines.next(), &*err), (None, ""));
    Ok(())
}

#[kernel]
fn chatter(item: Item) {
    println!("{:099}", item.index());
}

#[kernel(task)]
fn shout() {
    (0..12).for_each(|_| print!("{:>60000}", '!'));
    println!(
        "{0:>60000}{0:>60000}{0:>60000}{0:>60000}{0:>60000}{0:>60000}{0:>60000}{0:>60000}{0:>60000}",
        '?'
    );
}

fn print_much(device: &Device) -> Outcome {
    let queue = device.queue()?;
    queue.launch(chatter().over([30_000]))?;
    Ok(queue.launch(shout())?.wait()?)
}

fn streams_text(device: &Device) -> bool {
    device.opencl().is_err()
}

fn text_past_the_limit_is_reported(device: &Device) -> Outcome {
    let (out, err) = run(&mut child("print_much", device.name()));
    assert!(
        out.lines().take(9000).filter(|it| it.len() == 99).count() == 9000 && out.len() < 2 << 20
    );
    assert!(
        err.contains("text is incomplete: on OpenCL, one launch can print 1048576 bytes"),
        "{err}"
    );
    Ok(())
}

/// Several times what a GPU's ring holds, and then one call that is longer than a record.
fn any_amount_of_text_arrives(device: &Device) -> Outcome {
    let (out, err) = run(&mut child("print_much", device.name()));
    let mut lines: Vec<_> = out.lines().collect();
    let last = [format!("{:>60000}", '!').repeat(12), format!("{:>60000}", '?').repeat(9)].concat();
    assert!(lines.pop() == Some(&last) && err.is_empty(), "{err}");
    lines.sort_unstable();
    assert!(lines.into_iter().eq((0..30_000).map(|it| format!("{it:099}"))));
    Ok(())
}

#[kernel]
fn announce(group: &mut Group<1>, requests: ChannelRef<u32>) {
    while let Ok(request) = requests.pop(group) {
        group.phase((), |_, ()| println!("got {request}"));
    }
}

/// The kernel runs until standard input ends.
fn print_and_stay(device: &Device) -> Outcome {
    let mut requests = Channel::new(device, 1)?;
    let kernel = device.queue()?.launch_persistent(announce(&requests).groups(1))?;
    requests.push(7)?;
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(requests.close().and_then(|()| kernel.wait())?)
}

fn a_running_kernels_text_arrives(device: &Device) -> Outcome {
    let mut command = child("print_and_stay", device.name());
    let (mut child, mut line) =
        (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line)?;
    assert_eq!((child.wait()?.success(), &*line), (true, "got 7\n"));
    Ok(())
}

#[kernel]
pub fn show(x: &u32) {
    println!("{x}");
}
