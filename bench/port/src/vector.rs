//! `float4` and `uint4`, and the approximate functions, none of which the product has.
use crosslane::bytemuck::{self, Pod, Zeroable};

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "crosslane::bytemuck")]
pub struct F4(pub [f32; 4]);

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "crosslane::bytemuck")]
pub struct U4(pub [u32; 4]);

/// A buffer cannot be cast on the host, so a kernel that only reads casts it for itself.
#[inline(always)]
pub fn view_as<A: Pod, B: Pod>(x: &[A]) -> &[B] {
    match bytemuck::try_cast_slice(x) {
        Ok(x) => x,
        Err(_) => panic!("misaligned"),
    }
}

macro_rules! approximate {
    ($($name:ident $ptx:literal $exact:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(x: f32) -> f32 {
            if !crosslane::gpu::is_cuda() {
                return ($exact)(x);
            }
            let y: f32;
            // SAFETY: a pure instruction.
            unsafe { crosslane::gpu::ptx!($ptx, out(reg32) y, in(reg32) x, options(pure, nomem, nostack)) };
            y
        }
    )*};
}

approximate! {
    rsqrt "rsqrt.approx.ftz.f32 {}, {};" |x: f32| 1.0 / x.sqrt();
    rcp "rcp.approx.ftz.f32 {}, {};" f32::recip;
    ex2 "ex2.approx.ftz.f32 {}, {};" f32::exp2;
    lg2 "lg2.approx.ftz.f32 {}, {};" f32::log2;
}

/// There is no `#pragma unroll`, and a loop that LLVM leaves rolled moves its arrays to the stack.
macro_rules! unroll {
    ($k:ident in 8 $body:block) => { unroll!($k in [0 1 2 3 4 5 6 7] $body) };
    ($k:ident in 16 $body:block) => { unroll!($k in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] $body) };
    ($k:ident in [$($n:literal)*] $body:block) => {{ $({ let $k: usize = $n; $body })* }};
}
pub(crate) use unroll;
