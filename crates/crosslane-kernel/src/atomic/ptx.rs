//! Atomics on a GPU, as inline PTX with an explicit ordering and scope.
//!
//! PTX has no sequentially consistent access; as in libcu++, one is a `fence.sc` followed by an
//! acquiring (or, for a store, relaxed) access.

use super::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::scope::{Reach, Scope};
use super::{Update, Word};
use core::arch::asm;

/// Emits `$head`, the qualifier of the scope `S`, then `$tail`.
macro_rules! scoped {
    ($head:expr, $tail:expr, $($operands:tt)*) => {
        match S::REACH {
            Reach::Group => asm!(concat!($head, ".cta", $tail), $($operands)* options(nostack)),
            Reach::Device => asm!(concat!($head, ".gpu", $tail), $($operands)* options(nostack)),
            Reach::System => asm!(concat!($head, ".sys", $tail), $($operands)* options(nostack)),
        }
    };
}

/// The same for an instruction with an address.
macro_rules! placed {
    ($head:expr, $tail:expr, $($operands:tt)*) => {
        match S::IS_GLOBAL {
            true => scoped!($head, concat!(".global", $tail), $($operands)*),
            false => scoped!($head, $tail, $($operands)*),
        }
    };
}

macro_rules! atom {
    ($order:expr, $tail:expr, $($operands:tt)*) => {
        match $order {
            Relaxed => placed!("atom.relaxed", $tail, $($operands)*),
            Release => placed!("atom.release", $tail, $($operands)*),
            AcqRel => placed!("atom.acq_rel", $tail, $($operands)*),
            _ => placed!("atom.acquire", $tail, $($operands)*),
        }
    };
}

#[inline(always)]
pub fn fence<S: Scope>(order: Ordering) {
    // SAFETY: a fence has no precondition.
    unsafe {
        match order {
            SeqCst => scoped!("fence.sc", ";",),
            _ => scoped!("fence.acq_rel", ";",),
        }
    }
}

#[inline(always)]
fn prepare<S: Scope>(order: Ordering) {
    if matches!(order, SeqCst) {
        fence::<S>(SeqCst);
    }
}

macro_rules! word {
    ($type:ty, $bits:literal, $reg:ident) => {
        impl Word for $type {
            #[inline(always)]
            unsafe fn load<S: Scope>(word: *mut Self, order: Ordering) -> Self {
                let value;
                macro_rules! load {
                    ($head:literal) => {
                        placed!($head, concat!(".b", $bits, " {}, [{}];"),
                                out($reg) value, in(reg64) word,)
                    };
                }
                prepare::<S>(order);
                // SAFETY: passed on from the caller.
                unsafe {
                    match order {
                        Relaxed => load!("ld.relaxed"),
                        _ => load!("ld.acquire"),
                    }
                }
                value
            }

            #[inline(always)]
            unsafe fn store<S: Scope>(word: *mut Self, value: Self, order: Ordering) {
                macro_rules! store {
                    ($head:literal) => {
                        placed!($head, concat!(".b", $bits, " [{}], {};"),
                                in(reg64) word, in($reg) value,)
                    };
                }
                prepare::<S>(order);
                // SAFETY: passed on from the caller.
                unsafe {
                    match order {
                        Release => store!("st.release"),
                        _ => store!("st.relaxed"),
                    }
                }
            }

            #[inline(always)]
            unsafe fn update<S: Scope>(
                word: *mut Self,
                update: Update,
                value: Self,
                order: Ordering,
            ) -> Self {
                let old;
                macro_rules! update {
                    ($operation:literal) => {
                        atom!(order, concat!($operation, $bits, " {}, [{}], {};"),
                              out($reg) old, in(reg64) word, in($reg) value,)
                    };
                }
                prepare::<S>(order);
                // SAFETY: passed on from the caller.
                unsafe {
                    match update {
                        Update::Swap => update!(".exch.b"),
                        Update::Add => update!(".add.u"),
                        Update::And => update!(".and.b"),
                        Update::Or => update!(".or.b"),
                        Update::Xor => update!(".xor.b"),
                        Update::Min => update!(".min.u"),
                        Update::Max => update!(".max.u"),
                        Update::MinSigned => update!(".min.s"),
                        Update::MaxSigned => update!(".max.s"),
                        Update::AddFloat => update!(".add.f"),
                    }
                }
                old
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
                    (_, SeqCst) => SeqCst,
                    (Relaxed, Acquire) => Acquire,
                    (Release, Acquire) => AcqRel,
                    _ => success,
                };
                let old;
                prepare::<S>(order);
                // SAFETY: passed on from the caller.
                unsafe {
                    atom!(order, concat!(".cas.b", $bits, " {}, [{}], {}, {};"),
                          out($reg) old, in(reg64) word, in($reg) current, in($reg) new,);
                }
                old
            }
        }
    };
}

word!(u32, 32, reg32);
word!(u64, 64, reg64);
