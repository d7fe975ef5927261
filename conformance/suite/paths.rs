//! Guards that fail a test of a fast path if it has passed on the fallback. The harness runs one case
//! at a time in a process, so the runtime's counts are that case's.

use crosslane::__private::counts::{DISPATCHER_STARTS, FUSED_RUNS, HOST_REPLAYS};
use crosslane::Device;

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
    /// A GPU runs some launches in the dispatcher.
    Dispatched: DISPATCHER_STARTS, |it| it.cuda().is_ok(), true, "the dispatcher never ran";
}
