//! The form of a kernel from which the runtime makes fused kernels for CUDA.

use super::Extent;
use crate::MAX_ARGUMENT_BYTES;
use alloc::format;
use alloc::string::String;
use serde::{Deserialize, Serialize};

/// A kernel's body as PTX to paste into an entry point. A function would not do, since `ptxas` inlines none.
///
/// The block reads the registers `word0` and so on: the address of the control block, the ticket, the three sides of
/// the range, the item's or group's index, and each word of the launch's arguments. It finds the item's elements,
/// cut into [`pieces`](super::Parameter::pieces), in `piece0` and so on, and leaves those that it may write in `result0` and so on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Body {
    /// What the block needs in its module. It has only names of its own, so it can share a module with other
    /// bodies if at most one of those kernels has groups, panics or prints.
    pub declarations: Extent,
    /// Statements in braces, of which an entry point can have many copies.
    pub block: Extent,
    pub frame: Frame,
}

/// The room that a block needs in the `.local` array `frame`. It keeps nothing there, so all blocks share that array.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub bytes: usize,
    pub align: usize,
}

impl Frame {
    pub const NONE: Self = Self { bytes: 0, align: 1 };

    /// Room for either.
    pub fn max(self, other: Self) -> Self {
        Self { bytes: self.bytes.max(other.bytes), align: self.align.max(other.align) }
    }
}

impl Body {
    /// The most pieces of elements that a body takes, and that a fused kernel holds.
    pub const MAX_PIECES: usize = 96;
    /// The words before those of the launch's arguments.
    pub const HEADER_WORDS: usize = 6;

    /// Declares, in an entry point, the registers and the frame that its blocks use.
    pub fn variables(Frame { bytes, align }: Frame) -> String {
        let (words, pieces) = (Self::HEADER_WORDS + MAX_ARGUMENT_BYTES / 8, Self::MAX_PIECES);
        let frame = (bytes > 0).then(|| format!(" .local .align {align} .b8 frame[{bytes}];"));
        format!(
            ".reg .b64 word<{words}>; .reg .b32 piece<{pieces}>, result<{pieces}>;{}\n",
            frame.unwrap_or_default()
        )
    }
}
