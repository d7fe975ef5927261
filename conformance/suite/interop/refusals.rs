//! An OpenCL driver that refuses a call halfway through a fused run.

use super::driver::opencl_loader;
use crate::fusion::held;
use crate::harness::{child, run};
use crate::portions::summarise;
use crate::support::*;
use std::process::Command;
use std::time::Instant;

cases! {
    OpenCl if has_c_compiler: a_refusal_runs_no_launch_twice;
    Child: refuse_a_read_after_a_fused_kernel;
}

const GROUPS: usize = 25;
const LEN: usize = 96 * GROUPS;
const TRIGGER: &str = "CROSSLANE_TEST_REFUSAL";

/// Stands before the loader, and refuses one read each time that the trigger's file has been created.
const SHIM: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

typedef int Read(void *, void *, unsigned, size_t, size_t, void *, unsigned, void *, void *);

int clEnqueueReadBuffer(void *queue, void *buffer, unsigned blocks, size_t offset, size_t bytes,
                        void *to, unsigned count, void *events, void *event) {
  enum { OUT_OF_HOST_MEMORY = -6 };
  if (unlink(getenv(TRIGGER)) == 0) return OUT_OF_HOST_MEMORY;
  Read *next = dlsym(RTLD_NEXT, "clEnqueueReadBuffer");
  return next(queue, buffer, blocks, offset, bytes, to, count, events, event);
}
"#;

fn has_c_compiler(_: &Device) -> bool {
    Command::new("cc").arg("--version").output().is_ok()
}

fn a_refusal_runs_no_launch_twice(device: &Device) -> Outcome {
    let folder = tempfile::tempdir()?;
    let [source, shim, trigger] = ["shim.c", "shim.so", "trigger"].map(|it| folder.path().join(it));
    std::fs::write(&source, SHIM)?;
    let loader = opencl_loader();
    let link = if loader.contains('/') { loader.clone() } else { format!("-l:{loader}") };
    run(Command::new("cc")
        .args(["-shared", "-fPIC", &format!("-DTRIGGER={TRIGGER:?}"), "-o"])
        .args([&shim, &source])
        .args(["-Wl,--no-as-needed", &link, "-ldl"]));
    // The shim names the loader without its folder, so the preload decides which one it gets.
    run(child("refuse_a_read_after_a_fused_kernel", device.name())
        .env("LD_PRELOAD", loader)
        .env("CROSSLANE_OPENCL_LIBRARY", shim)
        .env(TRIGGER, trigger));
    Ok(())
}

/// The last kernel can panic, so a read of its report follows the run. The second does not depend on the first,
/// so the first one's failure alone would not stop it from running again.
fn refuse_a_read_after_a_fused_kernel(device: &Device) -> Outcome {
    let (queue, start) = (device.queue()?, Instant::now());
    let is_refused = |result: crosslane::Result<()>| {
        drop(fails(result, ErrorKind::OutOfMemory, "clEnqueueReadBuffer"))
    };
    // Until the run has been compiled, the refusal fails the last launch alone.
    let mut y = loop {
        let (mut x, mut y, mut out) =
            (queue.zeroed(LEN)?, queue.zeroed(LEN)?, queue.zeroed(GROUPS)?);
        queue.wait()?;
        std::fs::write(std::env::var(TRIGGER)?, "")?;
        let [first, second, last] = held(&queue, || {
            let (first, second) = (queue.mix(1, &mut x)?, queue.mix(2, &mut y)?);
            Ok([first, second, queue.launch(summarise(usize::MAX, &y, &mut out))?])
        })?;
        is_refused(last.wait());
        if first.wait().is_err() {
            is_refused(second.wait());
            break y;
        }
        assert_eq!(queue.download(&y)?, [mixed(0, 2); LEN]);
        assert!(start.elapsed() < Duration::from_secs(100), "nothing was fused");
    };
    let other = device.queue()?;
    is_refused(other.download(&y).map(drop));
    other.fill(7, &mut y)?;
    other.mix(3, &mut y)?;
    assert_eq!(other.download(&y)?, [mixed(7, 3); LEN]);
    Ok(())
}
