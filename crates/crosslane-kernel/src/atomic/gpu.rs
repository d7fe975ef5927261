//! Atomics on a GPU: device operations with an explicit ordering and scope.

use super::{Access, Ordering, Word, scope::Scope};
use crate::arch;
use crosslane_abi::operation::Order;

#[inline(always)]
fn operand(order: Ordering) -> u32 {
    let order = match order {
        Ordering::Relaxed => Order::Relaxed,
        Ordering::Acquire => Order::Acquire,
        Ordering::Release => Order::Release,
        Ordering::AcqRel => Order::AcqRel,
        _ => Order::SeqCst,
    };
    order as u32
}

#[inline(always)]
pub fn fence<S: Scope>(order: Ordering) {
    arch::fence(S::REACH as u32, operand(order));
}

macro_rules! word {
    ($type:ty, $operation:path) => {
        impl Word for $type {
            #[inline(always)]
            unsafe fn load<S: Scope>(word: *mut Self, order: Ordering) -> Self {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                unsafe { Self::update::<S>(word, Access::Load, 0, order) }
            }

            #[inline(always)]
            unsafe fn store<S: Scope>(word: *mut Self, value: Self, order: Ordering) {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                unsafe { Self::update::<S>(word, Access::Store, value, order) };
            }

            #[inline(always)]
            unsafe fn update<S: Scope>(
                word: *mut Self,
                access: Access,
                value: Self,
                order: Ordering,
            ) -> Self {
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                unsafe {
                    $operation(access as u32, S::REACH as u32, operand(order), word, value, 0)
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
                // One instruction serves both outcomes, so it takes the stronger ordering.
                let order = match (success, failure) {
                    (_, Ordering::SeqCst) => Ordering::SeqCst,
                    (Ordering::Relaxed, Ordering::Acquire) => Ordering::Acquire,
                    (Ordering::Release, Ordering::Acquire) => Ordering::AcqRel,
                    _ => success,
                };
                let (access, reach) = (Access::Compare as u32, S::REACH as u32);
                // SAFETY: `Word` requires a valid, aligned word that is only accessed atomically.
                unsafe { $operation(access, reach, operand(order), word, current, new) }
            }
        }
    };
}

word!(u32, arch::atomic32);
word!(u64, arch::atomic64);
