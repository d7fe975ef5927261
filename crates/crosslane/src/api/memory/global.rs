//! Globals: static arrays of which each device has its own copy.

use super::Slice;
use crate::base::{Element, Memory, Result};
use crate::hal::{Copy, Direction};
use crate::storage::{Device, Storage};

/// A static array of which each device has its own copy.
///
/// A kernel names it in a parameter's `#[global]` attribute, and the launch then takes no
/// argument for that parameter. Commands that use a global are ordered as for any buffer.
///
/// ```
/// use crosslane::prelude::*;
///
/// static GAINS: Global<f32> = Global::new(&[1.0, 1.0]);
///
/// #[kernel]
/// fn amplify(#[global(GAINS)] gains: &[f32], item: Item, x: &mut f32) {
///     *x *= gains[item.index() % 2];
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut x = queue.upload(&[1.0, 2.0, 3.0, 4.0])?;
/// queue.write_global(&[10.0], &GAINS, 1)?;
/// queue.launch(amplify(&mut x))?;
/// assert_eq!(queue.download(&x)?, [1.0, 20.0, 3.0, 40.0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Debug)]
pub struct Global<T: Element> {
    pub(crate) initial: &'static [T],
    pub(crate) len: usize,
    /// A global is identified by its address. Interior mutability keeps the compiler from merging
    /// statics that have equal contents.
    _distinct: core::sync::atomic::AtomicBool,
}

impl<T: Element> Global<T> {
    /// A global that starts with these values on every device.
    pub const fn new(values: &'static [T]) -> Self {
        Self { initial: values, ..Self::zeroed(values.len()) }
    }

    /// A global of `len` zeros.
    pub const fn zeroed(len: usize) -> Self {
        Self { initial: &[], len, _distinct: core::sync::atomic::AtomicBool::new(false) }
    }
}

impl Device {
    /// This device's copy of a global.
    pub(crate) fn global<T: Element>(
        &self,
        global: &'static Global<T>,
    ) -> Result<Slice<'static, T>> {
        let (mut globals, key) = (self.globals(), std::ptr::from_ref(global).addr());
        if let Some(storage) = globals.get(&key) {
            return Ok(Slice::new(storage.region::<T>(global.len)));
        }
        let storage = Storage::new::<T>(self, Memory::Device, global.len, None)?;
        let mut values = global.initial.to_vec();
        values.resize(global.len, T::zeroed());
        let region = storage.region::<T>(global.len);
        if region.bytes > 0 {
            let copy = Copy::contiguous(values.as_ptr().cast(), region.address(), region.bytes);
            // SAFETY: both sides hold that many bytes, and the storage has no other use yet.
            unsafe { self.backend().transfer(&copy, Direction::ToDevice) }?;
        }
        let storage = globals.entry(key).or_insert(&**Box::leak(Box::new(storage)));
        Ok(Slice::new(storage.region::<T>(global.len)))
    }
}
