//! The constant operands of the device operations that `crosslane-kernel` calls and the compiler
//! implements for each target.

/// Declares an enum whose values travel as `u32` operands.
macro_rules! operand {
    ($(#[$doc:meta])* $name:ident: $($variant:ident)*) => {
        $(#[$doc])*
        #[repr(u32)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub fn from_operand(operand: u64) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|it| *it as u64 == operand)
            }
        }
    };
}

operand! {
    /// What an atomic operation does.
    Access: Load Store Compare Swap Add And Or Xor Min Max MinSigned MaxSigned AddFloat
}

operand! {
    /// The scope of an atomic operation or a fence.
    Reach: Group Device System
}

operand! {
    /// A memory ordering.
    Order: Relaxed Acquire Release AcqRel SeqCst
}

operand! {
    /// The type of a matrix product's factors.
    Format: Bf16 F16 Tf32 F32
}

operand! {
    /// A target's instructions for matrix tiles: none; `mma.sync` and `cp.async`; also `wgmma`; or also
    /// copies by the tensor memory accelerator (TMA), through the tensor maps of a launch.
    Tensors: None Warp WarpGroup Mapped
}

/// The first line of an `asm!` template whose other lines are PTX. The rest of that line pairs
/// operands with their widths in bits, as in `{0} 32 {1} 64`; other operands go by their types.
pub const PTX_MARK: &str = "crosslane-ptx";
