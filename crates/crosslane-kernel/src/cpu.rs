//! What the code generated for a kernel calls on the CPU.

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use std::sync::Arc;

/// Records which item was running when a kernel panicked.
#[derive(Default)]
pub struct Blame(Cell<Option<usize>>);

impl Blame {
    pub fn item(&self) -> Option<usize> {
        self.0.get()
    }

    /// Runs `body`, and records `item` if it unwinds, unless a nested call has recorded one.
    ///
    /// Only the landing pad stores anything, so a loop that cannot panic still vectorises.
    #[inline(always)]
    pub fn run<R>(&self, item: usize, body: impl FnOnce() -> R) -> R {
        struct Unwinding<'a>(&'a Blame, usize);
        impl Drop for Unwinding<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.0.set(self.0.item().or(Some(self.1)));
            }
        }
        let guard = Unwinding(self, item);
        let result = body();
        core::mem::forget(guard);
        result
    }
}

/// The vector instructions that a kernel may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isa {
    Baseline,
    Avx2,
    Avx512,
}

impl Isa {
    /// The widest instruction set that this processor has. Keep the lists of features in step with
    /// [`cpu_variants`].
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),*) => { $(std::is_x86_feature_detected!($feature))&&* };
            }
            if has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "popcnt") {
                let wide = has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
                return if wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Baseline
    }
}

/// The part of a launch that one thread runs in one call.
pub struct Chunk {
    /// Items, or groups for a group kernel.
    pub range: Range<usize>,
    /// The size of the whole launch along each axis.
    pub extent: [usize; 3],
    pub isa: Isa,
    pub blame: Blame,
    /// For a launch that can wait: a flag that is set once any of its items has panicked.
    pub halted: Option<Arc<AtomicBool>>,
}

impl Chunk {
    /// Calls `body` with each item's offset in the chunk, index and position, row by row.
    #[inline(always)]
    pub fn items<const D: usize>(&self, mut body: impl FnMut(usize, usize, [usize; 3])) {
        let (Range { start, end }, [width, height, _]) = (self.range.clone(), self.extent);
        if D == 1 {
            for offset in 0..end - start {
                let index = start + offset;
                self.blame.run(index, || body(offset, index, [index, 0, 0]));
            }
            return;
        }
        let mut first = start;
        while first < end {
            let (row, left) = (first / width, first % width);
            let (y, z) = (row % height, row / height);
            let len = (width - left).min(end - first);
            for step in 0..len {
                let index = first + step;
                self.blame.run(index, || body(index - start, index, [left + step, y, z]));
            }
            first += len;
        }
    }
}

/// Compiles a loop once for each [`Isa`] and calls the one that the chunk names.
///
/// The buffers are parameters of each copy, so the optimiser knows that they do not overlap.
#[doc(hidden)]
#[macro_export]
macro_rules! cpu_variants {
    ($isa:expr, [$($generics:tt)*] [$($bounds:tt)*] [$($instance:tt)*]
     ($($name:ident: $type:ty = $value:expr),*) $body:block) => {{
        #[inline(never)]
        fn __baseline<$($generics)*>($($name: $type),*) $($bounds)* $body
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn __avx2<$($generics)*>($($name: $type),*) $($bounds)* $body
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn __avx512<$($generics)*>($($name: $type),*) $($bounds)* $body
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Isa::Avx512 => __avx512::<$($instance)*>($($value),*),
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Isa::Avx2 => __avx2::<$($instance)*>($($value),*),
            _ => __baseline::<$($instance)*>($($value),*),
        }
    }};
}
