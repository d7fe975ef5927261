//! Fusion changes when items run, and nothing else.

use crate::support::*;
use crosslane::__private::counts::FUSED_RUNS;

cases! {
    Each: fused_kernels_give_the_same_bits, a_fused_panic_names_its_kernel_and_item, a_new_buffer_does_not_divide_a_run;
    Once: tiles_are_used_unless_switched_off;
}

const LEN: usize = 200_003;

#[kernel]
pub fn blend(from: &u32, to: &mut u32) {
    *to = mixed(*to, *from);
}

#[kernel]
fn mirror(item: Item, from: &[u32], to: &mut u32) {
    *to = mixed(*to, from[from.len() - 1 - item.index()]);
}

#[kernel]
fn total(x: &u32, sum: &Atomic<u32>) {
    sum.fetch_add(*x, Ordering::Relaxed);
}

#[kernel]
fn add_first(from: &[u32], to: &mut u32) {
    *to = to.wrapping_add(from[0]);
}

/// Kernels that may be fused, among ones that read other items' results or shifted ranges.
fn fused_kernels_give_the_same_bits(device: &Device) -> Outcome {
    let _paths = (Native::on(device), Fused::on(device));
    let queue = device.queue()?;
    let mut results = Vec::new();
    for fuses in [None, Some(false), Some(true)] {
        let (mut x, mut y) = (queue.upload(&Vec::from_iter(0..LEN as u32))?, queue.zeroed(LEN)?);
        let (mut sum, mut builder) = (queue.zeroed(1)?, Graph::builder());
        if let Some(fuses) = fuses {
            builder.fusion(fuses);
            builder.record(&queue)?;
        }
        queue
            .launch(mix(1, &mut x))
            .and(queue.launch(blend(&x, &mut y)))
            .and(queue.launch(blend(&y, &mut x)))?;
        queue.launch(mirror(&x, &mut y)).and(queue.launch(mix(2, &mut x)))?;
        queue.launch(total(&y, &mut sum)).and(queue.launch(add_first(&sum, &mut x)))?;
        queue.launch(mix(3, x.slice_mut(..LEN - 1)?))?;
        queue.launch(blend(x.slice(1..)?, y.slice_mut(1..)?))?;
        queue.launch(blend(y.slice(..LEN - 1)?, x.slice_mut(..LEN - 1)?))?;
        queue.replay(&builder.build()?)?;
        results.push((queue.download(&x)?, queue.download(&y)?));
    }
    assert!(results[0] == results[1] && results[0] == results[2]);
    Ok(())
}

fn a_new_buffer_does_not_divide_a_run(device: &Device) -> Outcome {
    let (_paths, queue) = ((Native::on(device), Fused::on(device)), device.queue()?);
    let (mut x, mut made) = (queue.zeroed(LEN)?, None);
    let graph = queue.record(|| {
        queue.launch(mix(5, &mut x))?;
        queue.launch(blend(&x, made.insert(queue.zeroed(LEN)?))).map(drop)
    })?;
    queue.replay(&graph).and(queue.replay(&graph))?;
    assert!(queue.download(&made.unwrap())? == vec![mixed(5, 5); LEN]);
    Ok(())
}

#[kernel]
fn dislike(item: Item, x: &mut u32) {
    assert!(item.index() != 150_000 || *x == 0, "boom");
}

fn a_fused_panic_names_its_kernel_and_item(device: &Device) -> Outcome {
    let _paths = (Native::on(device), Fused::on(device));
    let queue = device.queue()?;
    let mut x = queue.zeroed(LEN)?;
    let graph = queue.record(|| {
        queue
            .launch(mix(1, &mut x))
            .and(queue.launch(dislike(&mut x)))
            .and(queue.launch(mix(2, &mut x)))
            .map(drop)
    })?;
    let error = fails(queue.replay(&graph)?.wait(), ErrorKind::Panic, "kernel `dislike` panicked");
    assert_eq!(error.panic().unwrap().item, Some(150_000));
    Ok(())
}

fn tiles_are_used_unless_switched_off() -> Outcome {
    let device = Device::open("cpu:inline")?;
    let queue = device.queue()?;
    for fuses in [true, false] {
        let (mut x, mut y, mut builder) =
            (queue.zeroed(LEN)?, queue.zeroed(LEN)?, Graph::builder());
        builder.fusion(fuses);
        builder.add(&device, |cmd| cmd.launch(mix(1, &mut x)))?;
        builder.add(&device, |cmd| cmd.launch(mix(2, &mut y)))?;
        let before = FUSED_RUNS.get();
        queue.replay(&builder.build()?)?.wait()?;
        assert_eq!(FUSED_RUNS.get() > before, fuses);
    }
    Ok(())
}
