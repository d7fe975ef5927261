//! Atomics on a CPU, where every scope is the whole machine.

use super::{Access, Ordering, Word, scope::Scope};
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

#[inline(always)]
#[allow(clippy::extra_unused_type_parameters)]
pub fn fence<S: Scope>(order: Ordering) {
    core::sync::atomic::fence(order);
}

macro_rules! word {
    ($type:ty, $atomic:ident, $signed:ident, $float:ty) => {
        impl Word for $type {
            #[inline(always)]
            unsafe fn load<S: Scope>(word: *mut Self, order: Ordering) -> Self {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                unsafe { $atomic::from_ptr(word) }.load(order)
            }

            #[inline(always)]
            unsafe fn store<S: Scope>(word: *mut Self, value: Self, order: Ordering) {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                unsafe { $atomic::from_ptr(word) }.store(value, order);
            }

            #[inline(always)]
            unsafe fn update<S: Scope>(
                word: *mut Self,
                access: Access,
                value: Self,
                order: Ordering,
            ) -> Self {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                let signed = unsafe { $signed::from_ptr(word.cast()) };
                // SAFETY: as for `signed`, which is the same word and has the same size.
                let word = unsafe { $atomic::from_ptr(word) };
                match access {
                    Access::Swap => word.swap(value, order),
                    Access::Add => word.fetch_add(value, order),
                    Access::And => word.fetch_and(value, order),
                    Access::Or => word.fetch_or(value, order),
                    Access::Xor => word.fetch_xor(value, order),
                    Access::Min => word.fetch_min(value, order),
                    Access::Max => word.fetch_max(value, order),
                    Access::MinSigned => signed.fetch_min(value as _, order) as _,
                    Access::MaxSigned => signed.fetch_max(value as _, order) as _,
                    // Relaxed on failure: only the exchange that succeeds orders anything.
                    Access::AddFloat => word.update(order, Ordering::Relaxed, |old| {
                        (<$float>::from_bits(old) + <$float>::from_bits(value)).to_bits()
                    }),
                    Access::Load | Access::Store | Access::Compare => unreachable!("not an update"),
                }
            }

            #[inline(always)]
            unsafe fn compare<S: Scope>(
                word: *mut Self,
                current: Self,
                new: Self,
                success: Ordering,
                failure: Ordering,
            ) -> Self {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                let word = unsafe { $atomic::from_ptr(word) };
                let (Ok(old) | Err(old)) = word.compare_exchange(current, new, success, failure);
                old
            }
        }
    };
}

word!(u32, AtomicU32, AtomicI32, f32);
word!(u64, AtomicU64, AtomicI64, f64);
