//! `#[kernel(gpu)]`, and raw pointers.

use crate::support::*;
use crosslane::gpu;

cases! {
    Gpu: a_ported_cuda_kernel, a_typo_in_ptx_fails_its_kernel_alone;
    Once: a_cpu_refuses_it;
    Each: scatter_through_a_pointer;
}

/// Each block of 64 by 2 threads writes its sum, its odd count in warp 0, and a reversed word.
#[kernel(gpu)]
unsafe fn block_facts(x: *const u32, out: *mut [u32; 3]) {
    // SAFETY: this is not a group kernel.
    let [tx, ty, _] = unsafe { gpu::thread_index() };
    let [bx, by, _] = gpu::block_index();
    let (thread, block) = (ty * gpu::block_size()[0] + tx, by * gpu::grid_size()[0] + bx);
    let partial = gpu::shared_memory::<u32>();
    // SAFETY: all 128 threads take every step, `x` has an element for each, `out` one for each
    // block, and shared memory one for each warp.
    unsafe {
        let mut sum = *x.add((block * 128 + thread) as usize);
        let odd = gpu::ballot(u32::MAX, sum % 2 == 1).count_ones();
        for step in [16, 8, 4, 2, 1] {
            sum += gpu::shuffle_xor(u32::MAX, sum, step);
        }
        gpu::warp_barrier(u32::MAX);
        let sum = gpu::shuffle(u32::MAX, sum, 7);
        if thread % 32 == 0 {
            *partial.add(thread as usize / 32) = sum;
        }
        gpu::barrier();
        if thread == 0 {
            let reversed: u32;
            gpu::ptx!("brev.b32 {}, {};", out(reg32) reversed, in(reg32) block);
            *out.add(block as usize) = [(0..4).map(|warp| *partial.add(warp)).sum(), odd, reversed];
        }
    }
}

fn a_ported_cuda_kernel(device: &Device) -> Outcome {
    let (queue, xs): (_, Vec<u32>) = (device.queue()?, (0..6 * 128).collect());
    let (x, mut out) = (queue.upload(&xs)?, queue.zeroed(6)?);
    let mut launch = |threads, bytes| {
        // SAFETY: the grid matches the buffers, or is refused.
        queue.launch(unsafe { block_facts(&x, &mut out) }.grid([3, 2, 1], threads, bytes))
    };
    fails(launch([64, 32, 1], 16), ErrorKind::Limit, "1 to 1024 threads");
    fails(launch([64, 2, 1], 1 << 20), ErrorKind::Limit, "shared memory");
    launch([64, 2, 1], 16)?;
    let expected = (0_u32..)
        .zip(xs.chunks(128))
        .map(|(block, xs)| [xs.iter().sum(), 16, block.reverse_bits()]);
    assert!(queue.download(&out)?.into_iter().eq(expected));
    Ok(())
}

#[kernel(gpu)]
unsafe fn misspelt(out: *mut u32) {
    // SAFETY: it never runs.
    unsafe { gpu::ptx!("brevv.b32 {}, 1;", out(reg32) * out) };
}

fn a_typo_in_ptx_fails_its_kernel_alone(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut out = queue.zeroed(1)?;
    // SAFETY: one thread has one element.
    let launch = unsafe { misspelt(&mut out) }.grid([1; 3], [1; 3], 0);
    let error = fails(queue.launch(launch), ErrorKind::Compile, "cannot load kernel `misspelt`");
    assert!(error.to_string().contains("brevv"), "{error}");
    a_ported_cuda_kernel(device)
}

fn a_cpu_refuses_it() -> Outcome {
    let queue = Device::open("cpu")?.queue()?;
    let (x, mut out) = (queue.zeroed(128)?, queue.zeroed(1)?);
    // SAFETY: the grid matches the buffers.
    let launch = unsafe { block_facts(&x, &mut out) }.grid([1; 3], [64, 2, 1], 16);
    fails(queue.launch(launch), ErrorKind::Unsupported, "a CPU cannot run");
    Ok(())
}

/// # Safety
/// The places are distinct and in bounds.
#[kernel]
unsafe fn scatter(item: Item, place: &u32, out: *mut u32) {
    // SAFETY: the caller's promise.
    unsafe { *out.add(*place as usize) = item.index() as u32 };
}

fn scatter_through_a_pointer(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (places, mut out) = (queue.upload(&[2, 0, 3, 1])?, queue.zeroed(4)?);
    // SAFETY: the places are a permutation.
    queue.launch(unsafe { scatter(&places, &mut out) })?;
    assert_eq!(queue.download(&out)?, [1, 3, 0, 2]);
    Ok(())
}
