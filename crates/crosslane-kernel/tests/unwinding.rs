//! Destructors that use a primitive while a CPU kernel unwinds.

use crosslane::prelude::*;
use crosslane::sync::{CountingSemaphore, CountingSemaphoreRef};
use std::sync::atomic::AtomicBool;

/// Gives a permit back when dropped, and takes it again if it can without waiting.
struct Permit<'a, 'g>(&'a mut Group<'g, 1>, CountingSemaphoreRef<'a>);

static HAS_PERMIT: AtomicBool = AtomicBool::new(false);

impl Drop for Permit<'_, '_> {
    fn drop(&mut self) {
        self.1.release(self.0, 1);
        let _ = self.1.acquire_timeout(self.0, 1, std::time::Duration::ZERO);
    }
}

#[kernel(cpu)]
fn wait_with_a_permit(group: &mut Group<1>, permits: CountingSemaphoreRef) {
    permits.acquire(group, 1);
    let permit = Permit(group, permits);
    HAS_PERMIT.store(true, Ordering::Release);
    permits.acquire(permit.0, 1);
}

#[test]
fn a_destructor_that_uses_a_broken_primitive_does_not_abort() -> crosslane::Result<()> {
    let device = Device::open("cpu")?;
    let (queue, permits) = (device.queue()?, CountingSemaphore::new(&device, 1)?);
    let launch = queue.launch(wait_with_a_permit(&permits).groups(1))?;
    while !HAS_PERMIT.load(Ordering::Acquire) {
        std::thread::yield_now();
    }
    permits.cancel();
    assert_eq!(launch.wait().unwrap_err().kind(), crosslane::ErrorKind::Cancelled);
    Ok(())
}
