//! A CPU kernel's stack does not depend on the thread that runs it.

use crate::support::*;
use std::hint::black_box;

cases! {
    Once: a_small_thread_can_run_a_large_frame, large_private_values_fit;
}

#[kernel(task, cpu)]
fn large_frame(x: &mut u32) {
    let mut scratch = [*x; 1 << 18];
    *x = black_box(&mut scratch)[7] + 1;
}

fn a_small_thread_can_run_a_large_frame() -> Outcome {
    let work = || {
        let queue = Device::open("cpu:inline")?.queue()?;
        let mut x = queue.zeroed(1)?;
        queue.launch(large_frame(&mut x))?;
        queue.download(&x)
    };
    assert_eq!(
        std::thread::Builder::new().stack_size(256 << 10).spawn(work)?.join().unwrap()?,
        [1]
    );
    Ok(())
}

#[kernel(cpu)]
fn large_private(group: &mut Group<1024>, out: PerItem<u32>) {
    let values = group.private(|item| black_box([item.local() as u32; 8192]));
    group.phase(out, |item, x| *x = black_box(&values[item])[7]);
}

fn large_private_values_fit() -> Outcome {
    let queue = Device::open("cpu")?.queue()?;
    let mut out = queue.zeroed(1024)?;
    queue.launch(large_private(&mut out))?;
    assert!(queue.download(&out)?.into_iter().eq(0..1024));
    Ok(())
}
