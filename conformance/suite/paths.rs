//! Guards that fail a test of a fast path if it has passed on the fallback. The harness runs one case
//! at a time in a process, so the runtime's counts are that case's.

use crosslane::__private::counts::{FUSED_RUNS, HOST_REPLAYS, MAPPED_LAUNCHES};
use crosslane::Device;

fn is_hopper(device: &Device) -> bool {
    std::env::var_os("CROSSLANE_CUDA_TARGET").is_none()
        && device.cuda().is_ok_and(|it| it.compute_capability == (9, 0))
        // With overflow checks, any pipeline can panic.
        && !cfg!(debug_assertions)
}

macro_rules! guards {
    ($($(#[$doc:meta])* $name:ident: $count:ident, $applies:expr, $must_rise:literal, $message:literal;)*) => {$(
        $(#[$doc])*
        pub struct $name(Option<u64>);

        impl $name {
            pub fn on(device: &Device) -> Self {
                let applies: fn(&Device) -> bool = $applies;
                Self(applies(device).then(|| $count.get()))
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                if let Some(before) = self.0.filter(|_| !std::thread::panicking()) {
                    assert!(($count.get() > before) == $must_rise, $message);
                }
            }
        }
    )*};
}

guards! {
    /// The device runs each replay by itself.
    Native: HOST_REPLAYS, |_| true, false, "the host has replayed a graph";
    /// The same for a graph with a loop, which on OpenCL the host has to run.
    NativeLoop: HOST_REPLAYS, |it| it.opencl().is_err(), false, "the host has replayed a graph";
    /// A CPU runs some kernels of a graph tile by tile.
    Fused: FUSED_RUNS, |it| it.cpu().is_ok(), true, "no kernels were fused";
    /// An H100 copies some tiles by TMA.
    Mapped: MAPPED_LAUNCHES, is_hopper, true, "no launch had tensor maps";
}
