//! The host's side of a turnstile: a buffer whose tiles the groups of a launch take in turn.

use super::handle::{Handle, owner};
use super::semaphore;
use crate::Buffer;
use crate::atomic::scope;
use crate::base::{Element, Result, Sealed, bail};
use crate::memory::{IntoSlice, IntoSliceMut, Slice, SliceMut};
use crate::primitive::{Protocol, Spec, Waits};
use crosslane_kernel::sync::anchor::Anchor;

/// A buffer in tiles, each of which the groups of a launch get in turn.
///
/// A kernel takes `&mut turnstile` as a [`Turn`](crate::sync::Turn). With `k` times as many groups
/// as tiles, each tile has `k` turns. The launch ends however many groups it has and in whatever
/// order they start, and leaves the turnstile ready for the next. Other commands use `&turnstile`
/// and `&mut turnstile` as they would the buffer.
pub struct Turnstile<T: Element> {
    handle: Handle,
    /// The tiles. The tracking of this buffer also orders the launches' uses of the handle's
    /// memory.
    buffer: Buffer<T>,
}

owner!(Turnstile[T: Element][T]);

impl<T: Element> Turnstile<T> {
    /// Cuts `buffer` into tiles of `tile_len` elements. The last may be short.
    ///
    /// # Errors
    /// [`Length`](crate::ErrorKind::Length) if the buffer is empty or `tile_len` is zero, and
    /// [`Limit`](crate::ErrorKind::Limit) for more tiles than a launch can have groups.
    #[track_caller]
    pub fn new(buffer: Buffer<T>, tile_len: usize) -> Result<Self> {
        if buffer.is_empty() || tile_len == 0 {
            bail!(
                Length,
                "a turnstile cannot cut {} elements into tiles of {tile_len}",
                buffer.len()
            );
        }
        let (tile_len, most) = (tile_len.min(buffer.len()), buffer.device().info().limits.groups);
        let tiles = buffer.len().div_ceil(tile_len);
        if tiles > most {
            bail!(Limit, "a turnstile has at most {most} tiles, not {tiles}");
        }
        let spec = Spec {
            size: tiles,
            flags: [tile_len << Anchor::EXTRA; 2],
            waits: Waits::Started,
            protocol: Protocol::Turnstile,
            ..semaphore::spec("turnstile", 1 + tiles)?
        };
        let handle = Handle::new::<scope::Device>(buffer.device(), spec)?.bystander();
        Ok(Self { handle, buffer })
    }

    /// How many tiles the turnstile has.
    pub fn tiles(&self) -> usize {
        self.handle.anchor.size
    }

    /// Gives the buffer back.
    pub fn into_buffer(self) -> Buffer<T> {
        self.buffer
    }
}

impl<T: Element> Sealed for &Turnstile<T> {}
impl<T: Element> Sealed for &mut Turnstile<T> {}

impl<'a, T: Element> IntoSlice<'a> for &'a Turnstile<T> {
    type Element = T;

    fn into_slice(self) -> Slice<'a, T> {
        self.buffer.into_slice()
    }
}

impl<'a, T: Element> IntoSliceMut<'a> for &'a mut Turnstile<T> {
    type Element = T;

    fn into_slice_mut(self) -> SliceMut<'a, T> {
        self.buffer.into_slice_mut()
    }
}
