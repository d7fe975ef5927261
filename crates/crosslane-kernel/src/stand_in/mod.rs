//! Portable code for what the host gets from its C library, from its compiler's run-time library or
//! from x86 instructions.
//!
//! The device compiler replaces a function, an LLVM intrinsic or an instruction called `NAME` by the
//! function that is exported here as `crosslane.instead.NAME`. This module is also compiled for its
//! tests, which compare each stand-in with the real thing.

/// Defines each function, exported as `crosslane.instead.SYMBOL`.
macro_rules! stand_ins {
    ($($symbol:expr => fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(export_name = concat!("crosslane.instead.", $symbol))]
        #[allow(improper_ctypes_definitions, reason = "vectors have to be passed by value")]
        extern "C" fn $name($($argument: $type),*) $(-> $result)? $body
    )*};
}

mod math;
mod memory;
mod wide;
#[cfg(target_arch = "x86_64")]
mod x86;
