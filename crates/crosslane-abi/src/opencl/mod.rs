//! A kernel as OpenCL C: what the device compiler stores, and how that becomes a program for a driver.
//!
//! The stored source defines `run`, for one item. A program is the prelude, that source, and an entry
//! point with these parameters:
//!
//! 1. a struct of [`HEADER_WORDS`] words (the ticket and the extent) and then the launch's arguments, in
//!    which each address of a span or an anchor is its offset in its buffer;
//! 2. the buffer of the kernel's constants, and the stream's [`Report`];
//! 3. a buffer for each span, and then one for each address of an anchor;
//! 4. if the arguments are longer than [`MAX_DIRECT_BYTES`], a buffer that has them in place of the struct;
//! 5. for a group kernel, its local memory. PoCL miscompiles a `local` array that is passed to a function.

mod fused;
mod program;

pub use fused::{Fusee, Run};
pub use program::{Flavour, ROWS, WIDTH};

use crate::manifest::{Effects, Extent, Signature};
use crate::{Control, Fault, Text};
use alloc::string::String;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// What the prelude's `CONSTANT` and `REPORT` stand for: the start of those buffers, as an address.
pub const CONSTANT_TAG: u64 = 0x7e00_0003 << 32;
pub const REPORT_TAG: u64 = 0x7e00_0004 << 32;

/// The bytes at the start of local memory that tell a group of a panic.
pub const FLAG_BYTES: usize = 16;
pub const HEADER_WORDS: usize = 4;
/// A driver need take only 1,024 bytes of parameters in all.
pub const MAX_DIRECT_BYTES: usize = 512;

/// The buffer to which a stream's kernels report. Its tickets are multiples of
/// [`IN_FLIGHT`](crate::IN_FLIGHT) below 2³², so every launch uses the one fault record.
#[repr(C)]
pub struct Report {
    pub control: Control,
    /// On a CPU: the length of a tick of the time-stamp counter, in units of 2⁻⁶⁰ ns.
    pub tick: u64,
    pub fault: Fault,
    pub text: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Portable {
    /// The text, compressed; see [`text`](Self::text).
    pub source: Extent,
    pub constants: Extent,
    /// These differ from the kernel's on CUDA if it asks `gpu::is_cuda`.
    pub effects: Effects,
    pub needs: Needs,
    /// The bytes of private memory that an item has as its stack.
    pub stack: usize,
    /// The bytes of local memory, without those of a `GroupMemory`.
    pub group_memory: usize,
    /// The most values that an item holds across one barrier.
    pub live_values: usize,
    /// `None` if the kernel has no groups.
    pub serial: Option<Serial>,
}

impl Portable {
    /// The stored form of a kernel's source, which would otherwise make a program up to a quarter larger.
    pub fn compress(text: &str) -> Vec<u8> {
        lz4_flex::compress_prepend_size(text.as_bytes())
    }

    /// The kernel's source. `code` is that of its image.
    pub fn text(&self, code: &[u8]) -> String {
        let bytes = lz4_flex::decompress_size_prepended(&code[self.source.clone()]);
        String::from_utf8_lossy(&bytes.expect("the device compiler has compressed it")).into()
    }

    /// The option for a kernel that would outgrow the usual registers of one of Intel's discrete GPUs. With twice
    /// as many for each item, such a GPU still runs groups of 256.
    pub fn large_registers(&self, signature: &Signature) -> Option<&'static str> {
        (self.live_values >= 72 && signature.block_size() <= Some(256))
            .then_some("-cl-intel-256-GRF-per-thread")
    }
}

/// The form in which one work-item runs a whole group, and the further private memory that it takes for each item.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Serial {
    /// The bytes of the item's own stack frame.
    pub frame: usize,
    /// The bytes of the values that it keeps across barriers.
    pub kept: usize,
    /// How many barriers the kernel has in its other form.
    pub barriers: usize,
}

/// The optional features of OpenCL that a kernel uses, or that a device has.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    pub doubles: bool,
    /// Arithmetic on subnormal `f32`s.
    pub subnormals: bool,
    /// A correctly rounded `f32` division and square root.
    pub exact_division: bool,
    pub wide_atomics: bool,
    /// Fences among all of a device's items.
    pub device_ordering: bool,
    /// What primitives need: groups that are sure to run at the same time.
    pub groups_at_once: bool,
}

impl Needs {
    /// The first of these that a device lacks, as an error names it.
    pub fn unmet(self, has: Self) -> Option<&'static str> {
        let all = [
            (
                self.groups_at_once && !has.groups_at_once,
                "groups that are sure to run at the same time, for its primitives",
            ),
            (self.doubles && !has.doubles, "`f64`"),
            (
                self.subnormals && !has.subnormals,
                "subnormal `f32`s, which only `#[kernel(fast_math)]` may flush to zero",
            ),
            (
                self.exact_division && !has.exact_division,
                "a correctly rounded `f32` division and square root",
            ),
            (self.wide_atomics && !has.wide_atomics, "64-bit atomics"),
            (
                self.device_ordering && !has.device_ordering,
                "atomics at device scope that are not `Relaxed`",
            ),
        ];
        all.into_iter().find(|it| it.0).map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use crate::operation::Access;

    #[test]
    fn the_prelude_has_the_same_constants() {
        let prelude = include_str!("prelude.cl");
        for (name, tag) in [("CONSTANT", super::CONSTANT_TAG), ("REPORT", super::REPORT_TAG)] {
            assert!(prelude.contains(&alloc::format!("#define {name} {tag:#x}ul")));
        }
        let names: alloc::vec::Vec<_> =
            (0..).map_while(Access::from_operand).map(|it| alloc::format!("{it:?}")).collect();
        assert!(prelude.contains(&alloc::format!("enum {{ {} }}", names.join(", "))));
        assert!(prelude.contains(&alloc::format!("(S + {})", super::FLAG_BYTES)));
    }
}
