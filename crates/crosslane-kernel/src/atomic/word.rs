//! The interface between `Atomic` and each side's instructions.

use super::{Access, Ordering, scope::Scope};

/// The atomic instructions for one word size.
///
/// # Safety
/// Each method requires a valid, aligned word whose concurrent accesses are all atomic.
#[allow(clippy::missing_safety_doc)]
pub trait Word: Sized {
    unsafe fn load<S: Scope>(word: *mut Self, order: Ordering) -> Self;

    unsafe fn store<S: Scope>(word: *mut Self, value: Self, order: Ordering);

    unsafe fn update<S: Scope>(
        word: *mut Self,
        access: Access,
        value: Self,
        order: Ordering,
    ) -> Self;

    /// Compare and exchange; returns the value found.
    unsafe fn compare<S: Scope>(
        word: *mut Self,
        current: Self,
        new: Self,
        success: Ordering,
        failure: Ordering,
    ) -> Self;
}
