//! Stores to computed places.

use crate::atomic::{Atomic, Ordering, scope};
use crate::item::AnyItem;
use bytemuck::Pod;
use core::marker::PhantomData;
use crosslane_abi::Span;

/// A kernel parameter: a buffer that any item can write at any index, and that none can read.
///
/// If several items write one index, the element ends up with some of each one's bytes. That is a
/// valid value, since any bytes are. Elements that no item writes keep their values.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn permute(item: Item, value: &[u8; 3], place: &u32, out: Scatter<[u8; 3]>) {
///     out.put(item, *place as usize, *value);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (values, places) = (queue.upload(&[*b"one", *b"two"])?, queue.upload(&[1, 0])?);
/// let mut out = queue.zeroed(2)?;
/// queue.launch(permute(&values, &places, &mut out))?;
/// assert_eq!(queue.download(&out)?, [*b"two", *b"one"]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Scatter<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a T>,
}

// SAFETY: all access is by atomic stores.
unsafe impl<T: Send> Sync for Scatter<'_, T> {}

impl<'a, T: Pod> Scatter<'a, T> {
    /// # Safety
    /// The span holds `T`s, which are used only through `Scatter`s during `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span) -> Self {
        Self { start: span.start(), len: span.len, borrow: PhantomData }
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the buffer has no elements.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` elements from `start` on, or `None` if the buffer ends before them. An index that is visibly
    /// below a known `len` needs no check of its own.
    #[inline(always)]
    pub fn part(&self, start: usize, len: usize) -> Option<Self> {
        let part = || Self { start: self.start.wrapping_add(start), len, ..*self };
        (len <= self.len && start <= self.len - len).then(part)
    }

    /// Writes the element at `index`, on behalf of `item`.
    ///
    /// # Panics
    /// If the buffer has no such element.
    #[inline(always)]
    #[track_caller]
    pub fn put<'phase>(&self, _item: impl AnyItem<'phase>, index: usize, value: T) {
        assert!(
            index < self.len,
            "index out of bounds: the len is {} but the index is {index}",
            self.len
        );
        // SAFETY: the element is in the buffer.
        unsafe { self.put_unchecked(index, value) }
    }

    /// Writes consecutive elements from `index` on, on behalf of `item`, with one bounds check.
    ///
    /// # Panics
    /// If they reach past the buffer's end.
    #[inline(always)]
    #[track_caller]
    pub fn put_slice<'phase>(&self, _item: impl AnyItem<'phase>, index: usize, values: &[T]) {
        let (count, len) = (values.len(), self.len);
        assert!(
            count <= len && index <= len - count,
            "cannot write {count} elements from index {index} of {len}"
        );
        #[cfg(crosslane_device)]
        if size_of_val(values) == 16 && self.start.wrapping_add(index).addr().is_multiple_of(16) {
            let [a, b, c, d] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(values));
            // SAFETY: the elements are in the buffer, and aligned. The operation stores each word as
            // `put_unchecked` does.
            return unsafe { crate::arch::store_vector(self.start.add(index).cast(), a, b, c, d) };
        }
        for (offset, value) in values.iter().enumerate() {
            // SAFETY: the element is in the buffer.
            unsafe { self.put_unchecked(index + offset, *value) }
        }
    }

    /// # Safety
    /// The buffer has that element.
    #[inline(always)]
    unsafe fn put_unchecked(&self, index: usize, value: T) {
        // SAFETY: the element is in the buffer, and is aligned for the words. Every store to the
        // buffer is atomic and has words of this size. Relaxed: the end of the launch orders them
        // before any read.
        unsafe {
            let to = self.start.add(index);
            match align_of::<T>() {
                1 => by_words(to, value, |to, word| store_byte(to, word)),
                2 => by_words(to, value, |to, word| store_half(to, word)),
                4 => by_words(to, value, |to, word| store::<u32>(to, word)),
                _ => by_words(to, value, |to, word| store::<u64>(to, word)),
            }
        }
    }
}

/// Calls `store` with each word of `value`, and its place in the element at `to`.
#[inline(always)]
fn by_words<T: Pod, W: Pod>(to: *mut T, value: T, store: impl Fn(*mut W, W)) {
    for (index, word) in bytemuck::cast_slice(&[value]).iter().enumerate() {
        store(to.cast::<W>().wrapping_add(index), *word);
    }
}

/// # Safety
/// `to` is valid and aligned, and every concurrent access of it is such a store.
#[inline(always)]
unsafe fn store<W: crate::atomic::Number>(to: *mut W, word: W) {
    // SAFETY: passed on from the caller.
    unsafe { Atomic::<W, scope::Device>::from_ptr(to) }.store(word, Ordering::Relaxed);
}

macro_rules! narrow_stores {
    ($($name:ident $word:ident $atomic:ident;)*) => {$(
        /// # Safety
        /// As for [`store`].
        #[inline(always)]
        unsafe fn $name(to: *mut $word, word: $word) {
            // SAFETY: passed on from the caller. PTX defines a volatile store as a relaxed one.
            unsafe {
                #[cfg(crosslane_device)]
                to.write_volatile(word);
                #[cfg(not(crosslane_device))]
                core::sync::atomic::$atomic::from_ptr(to).store(word, Ordering::Relaxed);
            }
        }
    )*};
}

narrow_stores! {
    store_byte u8 AtomicU8;
    store_half u16 AtomicU16;
}
