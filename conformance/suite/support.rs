//! Kernels and checks that many cases use.

pub(crate) use crate::harness::{Outcome, cases};
pub use crate::launches::Launches;
pub use crate::paths::{Fused, Mapped, Native, NativeLoop};
pub use crosslane::ErrorKind;
pub use crosslane::event::{Status, UserEvent};
pub use crosslane::memory::Memory;
pub use crosslane::prelude::*;
use crosslane::queue::Order;
use std::sync::mpsc::{Sender, channel};
pub use std::time::Duration;

/// Long enough for something that wrongly runs to have run.
pub const MOMENT: Duration = Duration::from_millis(30);

/// Updates with different `k` do not commute.
pub fn mixed(x: u32, k: u32) -> u32 {
    x.wrapping_mul(31).wrapping_add(k)
}

#[kernel]
pub fn mix(k: u32, x: &mut u32) {
    *x = mixed(*x, k);
}

#[kernel]
pub fn add(x: &u32, y: &mut u32) {
    *y += x;
}

/// Adds `x` to `y`, after a while.
#[kernel]
pub fn add_slowly(x: &u32, y: &mut u32) {
    let noise = (0..400_000).fold(*x, |sum, k| core::hint::black_box(mixed(sum, k)));
    core::hint::black_box(noise);
    *y += x;
}

#[kernel]
pub fn explode(x: &mut u32) {
    assert!(*x == u32::MAX, "boom");
}

pub fn has_primitives(device: &Device) -> bool {
    device.info().capabilities.device_primitives
}

pub fn shares_with_host(device: &Device) -> bool {
    device.info().capabilities.primitives
}

#[kernel]
fn roomy(_group: &mut Group<1>, _grid: &mut crosslane::sync::Grid) {}

/// Whether many groups, of several launches, can wait at once. On OpenCL each takes a compute unit.
pub fn has_room(device: &Device) -> bool {
    shares_with_host(device)
        && (device.opencl().is_err() || device.resident_groups::<roomy>().unwrap() >= 128)
}

/// A `cl_mem` has no address that a kernel or another library could use.
pub fn has_addresses(device: &Device) -> bool {
    device.opencl().is_err()
}

pub fn unordered(device: &Device) -> crosslane::Result<Queue> {
    device.queue_builder().order(Order::OutOfOrder).build()
}

pub fn both_orders(device: &Device) -> crosslane::Result<[Queue; 2]> {
    Ok([device.queue()?, unordered(device)?])
}

/// A host task that blocks until the sender is dropped.
pub fn blocked_task(queue: &Queue) -> crosslane::Result<(Sender<()>, Event)> {
    let (sender, receiver) = channel();
    Ok((sender, queue.host_task((), move |()| assert!(receiver.recv().is_err()))?))
}

#[track_caller]
pub fn assert_pending(event: Event) {
    fails(event.wait_timeout(MOMENT), ErrorKind::Timeout, "timed out");
    assert!(matches!(event.status(), Status::Pending));
}

#[track_caller]
pub fn fails<T>(result: crosslane::Result<T>, kind: ErrorKind, text: &str) -> crosslane::Error {
    let Err(error) = result else { panic!("expected an error with `{text}`") };
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{:?}: {error}",
        error.kind()
    );
    error
}

/// The PTX of one of this program's kernels, for the oldest GPU.
pub fn ptx_of(kernel: &str) -> String {
    modules_of(kernel).swap_remove(0)
}

/// The PTX of one of this program's kernels for each target, from the oldest.
pub fn modules_of(kernel: &str) -> Vec<String> {
    use crosslane::__private::{IMAGES, abi::manifest::Image};
    let find = |image: Image<'_>| {
        let mut kernels = image.manifest.kernels.iter();
        let found = kernels.find(|it| it.signature.name.split('<').next() == Some(kernel))?;
        let texts = found.modules.iter().map(|it| String::from_utf8_lossy(image.code(&it.code)));
        Some(texts.map(String::from).collect())
    };
    let found = IMAGES.iter().filter_map(|bytes| Image::decode(bytes)).find_map(find);
    found.unwrap_or_else(|| panic!("`{kernel}` has no PTX"))
}
