//! The primitives that host threads and running kernels share.

mod barriers;
mod channel_stress;
mod channels;
mod desertions;
mod grids;
mod litmus;
mod locks;
mod peers;
mod persistent;
mod semaphores;
mod stops;
mod unwinding;

use crate::support::*;
use crosslane::Listed;
use crosslane::device::Kind;

/// The amount of work for a CPU, or for a GPU. `CROSSLANE_STRESS=full` gives the latter to both,
/// and `CROSSLANE_STRESS=light`, for slow tools, the former.
pub fn amount(device: &Device, cpu: u32, gpu: u32) -> u32 {
    match std::env::var("CROSSLANE_STRESS").as_deref() {
        Ok("full") => gpu,
        Ok("light") => cpu,
        _ if device.info().kind == Kind::Cpu => cpu,
        _ if device.opencl().is_ok_and(|it| !it.is_gpu) => cpu,
        _ => gpu,
    }
}

/// As many groups of `K` as fit, up to `most`.
pub fn groups<K: Listed>(device: &Device, most: usize) -> crosslane::Result<usize> {
    Ok(device.resident_groups::<K>()?.min(most))
}

/// Runs `work` on `count` threads, each with its number and its own clone of `shared`.
pub fn threads<T: Clone + Send, R: Send>(
    count: usize,
    shared: &T,
    work: impl Fn(usize, T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let (work, clones) = (&work, std::iter::repeat_n(shared.clone(), count));
        let threads: Vec<_> =
            clones.enumerate().map(|(number, it)| scope.spawn(move || work(number, it))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A step of xorshift, for seeded choices that kernels can make too.
pub fn next_random(state: &mut u32) -> usize {
    *state ^= *state << 13;
    *state ^= *state >> 17;
    *state ^= *state << 5;
    *state as usize
}
