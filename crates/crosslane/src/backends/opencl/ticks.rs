//! The rate of the time-stamp counter, by which a kernel on a CPU times its waits.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// The length of a tick, as `crosslane_abi::opencl::Report` has it.
pub fn tick() -> u64 {
    // The ticks are counted over a little more than the time, so an interruption can only make the result
    // too small, and a timeout too long.
    let measure = |_| {
        let (first, start) = (counter(), Instant::now());
        std::thread::sleep(Duration::from_micros(200));
        let (time, ticks) = (start.elapsed(), counter().wrapping_sub(first));
        u64::try_from((time.as_nanos() << 60) / u128::from(ticks.max(1))).unwrap_or(u64::MAX)
    };
    static TICK: OnceLock<u64> = OnceLock::new();
    *TICK.get_or_init(|| (0..3).map(measure).max().unwrap_or_default())
}

fn counter() -> u64 {
    cfg_select! {
        // SAFETY: every x86-64 processor has the instruction.
        target_arch = "x86_64" => unsafe { std::arch::x86_64::_rdtsc() },
        _ => unreachable!("only drivers for x86-64 share atomics"),
    }
}
