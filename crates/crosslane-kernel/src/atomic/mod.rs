//! Atomics whose scope is part of their type.
//!
//! Kernels use these in place of `core`'s atomics. Those have no scope, and the device compiler
//! refuses them wherever two items could share one.

#[cfg(crosslane_device)]
#[path = "gpu.rs"]
mod backend;
#[cfg(not(crosslane_device))]
#[path = "cpu.rs"]
mod backend;
mod number;
pub mod scope;
mod word;

use core::cell::UnsafeCell;
use core::marker::PhantomData;
pub use core::sync::atomic::Ordering;
use crosslane_abi::operation::Access;
pub use number::{Integer, Number};
use scope::Scope;
use word::Word;

/// A number that the items within scope `S` may update together.
///
/// The operations are those of [`core::sync::atomic::AtomicU32`], with the same rules for
/// orderings. A kernel takes a buffer of numbers as `&[Atomic<T>]`.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn histogram(x: &u32, bins: &[Atomic<u32>]) {
///     bins[*x as usize].fetch_add(1, Ordering::Relaxed);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut bins = queue.zeroed(3)?;
/// queue.launch(histogram(&queue.upload(&[2, 0, 2])?, &mut bins))?;
/// assert_eq!(queue.download(&bins)?, [1, 0, 2]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[repr(transparent)]
pub struct Atomic<T: Number, S: Scope = scope::Device>(UnsafeCell<T>, PhantomData<S>);

// SAFETY: every shared access is atomic.
unsafe impl<T: Number, S: Scope> Sync for Atomic<T, S> {}

impl<T: Number, S: Scope> Atomic<T, S> {
    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self(UnsafeCell::new(value), PhantomData)
    }

    /// Views a number in memory as an atomic.
    ///
    /// # Safety
    /// For `'a`, `pointer` is valid and aligned, and every concurrent access to it is atomic and
    /// comes from within the scope. A host and a GPU may not both modify it.
    #[inline(always)]
    pub unsafe fn from_ptr<'a>(pointer: *mut T) -> &'a Self {
        // SAFETY: `Atomic` is transparent over `T`, and the caller guarantees a valid word that is
        // only accessed atomically.
        unsafe { &*pointer.cast() }
    }

    #[inline(always)]
    fn word(&self) -> *mut T::Bits {
        self.0.get().cast()
    }

    #[inline(always)]
    fn update(&self, access: Access, value: T, order: Ordering) -> T {
        // SAFETY: the word is valid, aligned and only accessed atomically.
        let old = unsafe { Word::update::<S>(self.word(), access, bytemuck::cast(value), order) };
        bytemuck::cast(old)
    }

    /// Applies `change` with a compare-and-exchange loop.
    #[inline(always)]
    fn update_in_loop(&self, order: Ordering, change: impl Fn(T) -> T) -> T {
        // Relaxed: only the exchange that succeeds orders anything.
        let mut old = self.load(Ordering::Relaxed);
        while let Err(seen) = self.compare_exchange(old, change(old), order, Ordering::Relaxed) {
            old = seen;
        }
        old
    }

    /// Adds an `f32` so small that the GPU's atomic add, which flushes subnormals to zero, could
    /// give another result than a CPU. The GPU's ordinary add does not flush.
    #[inline(always)]
    fn add_tiny(&self, value: T, order: Ordering) -> T {
        let bits = bytemuck::cast::<T, T::Bits>;
        // A Relaxed update that leaves the bits unchanged, as adding zero usually does, is
        // equivalent to a Relaxed load, and need not contend for the word. Any other update takes
        // its ordering from the exchange.
        let old = self.load(Ordering::Relaxed);
        if matches!(order, Ordering::Relaxed) && bits(old.plus(value)) == bits(old) {
            return old;
        }
        self.update_in_loop(order, |old| old.plus(value))
    }

    /// Reads the value.
    ///
    /// # Panics
    /// If `order` is `Release` or `AcqRel`.
    #[inline(always)]
    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        check_load(order);
        // SAFETY: the word is valid, aligned and only accessed atomically.
        bytemuck::cast(unsafe { Word::load::<S>(self.word(), order) })
    }

    /// Writes the value.
    ///
    /// # Panics
    /// If `order` is `Acquire` or `AcqRel`.
    #[inline(always)]
    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        let acquires = matches!(order, Ordering::Acquire | Ordering::AcqRel);
        assert!(!acquires, "a store cannot have acquire ordering");
        // SAFETY: the word is valid, aligned and only accessed atomically.
        unsafe { Word::store::<S>(self.word(), bytemuck::cast(value), order) }
    }

    /// Writes `new` if the value has the bits of `current`. Returns the value found.
    ///
    /// # Panics
    /// If `failure` is `Release` or `AcqRel`.
    #[inline(always)]
    #[track_caller]
    pub fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        check_load(failure);
        let (current, new) = (bytemuck::cast(current), bytemuck::cast(new));
        // SAFETY: the word is valid, aligned and only accessed atomically.
        let old = unsafe { Word::compare::<S>(self.word(), current, new, success, failure) };
        let found = bytemuck::cast(old);
        if old == current { Ok(found) } else { Err(found) }
    }

    /// Writes the value and returns the old one.
    #[inline(always)]
    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.update(Access::Swap, value, order)
    }

    /// Adds, wrapping for integers, and returns the old value. A float's sum is correctly rounded
    /// on every device, subnormals included.
    #[inline(always)]
    pub fn fetch_add(&self, value: T, order: Ordering) -> T {
        if cfg!(crosslane_device) && value.is_tiny() {
            core::hint::cold_path();
            return self.add_tiny(value, order);
        }
        self.update(T::ADD, value, order)
    }

    /// Subtracts, wrapping for integers, and returns the old value.
    #[inline(always)]
    pub fn fetch_sub(&self, value: T, order: Ordering) -> T {
        self.fetch_add(value.negated(), order)
    }

    /// Keeps the lesser value and returns the old one. A number wins over a NaN.
    #[inline(always)]
    pub fn fetch_min(&self, value: T, order: Ordering) -> T {
        match T::MIN_MAX {
            Some((min, _)) => self.update(min, value, order),
            None => self.update_in_loop(order, |old| old.lesser(value)),
        }
    }

    /// Keeps the greater value and returns the old one. A number wins over a NaN.
    #[inline(always)]
    pub fn fetch_max(&self, value: T, order: Ordering) -> T {
        match T::MIN_MAX {
            Some((_, max)) => self.update(max, value, order),
            None => self.update_in_loop(order, |old| old.greater(value)),
        }
    }
}

impl<T: Integer, S: Scope> Atomic<T, S> {
    /// Bitwise and; returns the old value.
    #[inline(always)]
    pub fn fetch_and(&self, value: T, order: Ordering) -> T {
        self.update(Access::And, value, order)
    }

    /// Bitwise or; returns the old value.
    #[inline(always)]
    pub fn fetch_or(&self, value: T, order: Ordering) -> T {
        self.update(Access::Or, value, order)
    }

    /// Bitwise exclusive or; returns the old value.
    #[inline(always)]
    pub fn fetch_xor(&self, value: T, order: Ordering) -> T {
        self.update(Access::Xor, value, order)
    }
}

#[inline(always)]
#[track_caller]
fn check_load(order: Ordering) {
    let releases = matches!(order, Ordering::Release | Ordering::AcqRel);
    assert!(!releases, "a load cannot have release ordering");
}

/// Orders this item's memory accesses as seen from within scope `S`.
///
/// # Panics
/// If `order` is `Relaxed`.
#[inline(always)]
#[track_caller]
pub fn fence<S: Scope>(order: Ordering) {
    assert!(!matches!(order, Ordering::Relaxed), "a fence cannot be relaxed");
    backend::fence::<S>(order);
}
