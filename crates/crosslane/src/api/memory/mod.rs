//! Buffers, and the parts of them that commands use.

mod buffer;
pub(crate) mod global;
mod loan;
mod slice;
pub(crate) mod window;

pub use crate::base::{Advice, Memory, Place};
pub use buffer::Buffer;
pub use loan::{HostMut, HostRef};
pub use slice::{IntoSlice, IntoSliceMut, Slice, SliceMut};
pub use window::{Patches, Window, WindowMut};

/// The shape of a strided copy, in elements.
///
/// ```
/// # let queue = crosslane::Device::open("cpu")?.queue()?;
/// # use crosslane::memory::Rect;
/// let (matrix, mut column) = (queue.upload(&[1, 2, 3, 4, 5, 6])?, queue.zeroed(2)?);
/// queue.copy_2d(matrix.slice(1..)?, &mut column, Rect::new(1, 2).source_pitch(3))?;
/// assert_eq!(queue.download(&column)?, [2, 5]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Rect {
    pub(crate) width: usize,
    pub(crate) rows: usize,
    pub(crate) from_pitch: usize,
    pub(crate) to_pitch: usize,
}

impl Rect {
    /// A rectangle of `rows` rows of `width` elements. The rows are adjacent unless a pitch is set.
    pub fn new(width: usize, rows: usize) -> Self {
        Self { width, rows, from_pitch: width, to_pitch: width }
    }

    /// The distance between the starts of rows in the source.
    pub fn source_pitch(self, from_pitch: usize) -> Self {
        Self { from_pitch, ..self }
    }

    /// The distance between the starts of rows in the target.
    pub fn target_pitch(self, to_pitch: usize) -> Self {
        Self { to_pitch, ..self }
    }
}
