//! The host's borrows of a buffer's contents.
//!
//! The borrow checker keeps commands away from a borrowed buffer, but a graph needs no borrow to
//! replay. So the buffer counts its loans, and a replay that would race with one is refused.

use crate::base::Result;
use crate::storage::{Region, Storage, Use};
use crate::timeline::Patience;
use std::fmt;
use std::ops::{Deref, DerefMut};

pub(super) struct Loan<'a>(&'a Storage, Use);

impl<'a> Loan<'a> {
    /// Waits until the host can use the region in this way.
    #[track_caller]
    pub fn new(region: Region<'a>, how: Use) -> Result<Self> {
        let (mut tracker, mut dependencies) = (region.storage.tracker.lock(), Vec::new());
        tracker.dependencies(&region.range(), how, None, |it| dependencies.push(it));
        tracker.loans[usize::from(how != Use::Read)] += 1;
        drop(tracker);
        let loan = Self(region.storage, how);
        for dependency in &dependencies {
            dependency.event.block(Patience::Forever)?;
        }
        dependencies.iter().filter(|it| it.inherits).try_for_each(|it| it.event.outcome())?;
        Ok(loan)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.tracker.lock().loans[usize::from(self.1 != Use::Read)] -= 1;
    }
}

/// A buffer's contents, as a slice; see [`Buffer::on_host`](crate::Buffer::on_host).
pub struct HostRef<'a, T> {
    pub(super) contents: *const [T],
    pub(super) _loan: Loan<'a>,
}

/// A buffer's contents, as a mutable slice; see
/// [`Buffer::on_host_mut`](crate::Buffer::on_host_mut).
pub struct HostMut<'a, T> {
    pub(super) contents: *mut [T],
    pub(super) _loan: Loan<'a>,
}

macro_rules! slice_like {
    ($($name:ident)*) => {$(
        // SAFETY: the raw pointer stands for a reference to the slice.
        unsafe impl<T: Send + Sync> Send for $name<'_, T> {}
        // SAFETY: as for `Send`.
        unsafe impl<T: Send + Sync> Sync for $name<'_, T> {}

        impl<T> Deref for $name<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the memory is the host's to use and initialised, its writers have
                // finished, and the borrow and the loan keep out new ones.
                unsafe { &*self.contents }
            }
        }

        impl<T: fmt::Debug> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                <[T]>::fmt(self, f)
            }
        }
    )*};
}

slice_like!(HostRef HostMut);

impl<T> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`. The buffer's readers have finished too, and new ones are kept out.
        unsafe { &mut *self.contents }
    }
}
