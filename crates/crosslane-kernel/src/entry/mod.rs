//! What the code that `#[kernel]` generates uses: the layout of a launch's arguments, the views of
//! its buffers, and, in the device compile, the kernel's descriptor.

#![allow(missing_docs)]

#[cfg(crosslane_device)]
pub mod describe;
pub mod view;

pub use crate::sync::anchor::Anchor;
use crate::view::Layout;
use crosslane_abi::Span;

/// A launch's arguments: its buffers, its primitives, then its scalars as nested [`Pair`]s.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Args<const N: usize, const M: usize, S> {
    pub spans: [Span; N],
    pub anchors: [Anchor; M],
    pub scalars: S,
}

/// What follows the last scalar, if a kernel takes `N` windows or a `GroupMemory`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shapes<const N: usize> {
    pub layouts: [Layout; N],
    /// The number of elements in the `GroupMemory`.
    pub group_memory: usize,
}

/// A tuple with a fixed layout. The runtime aligns arguments to 16 bytes, so a scalar that asks for
/// more is stored unaligned, and the kernel gets an aligned copy.
#[repr(C, packed(16))]
#[derive(Clone, Copy)]
pub struct Pair<A, B>(pub A, pub B);
