//! The bytes that go with a command: a launch's arguments, or a fill's pattern.

use std::mem::MaybeUninit;

/// Sixteen aligned bytes: the unit in which payloads are stored.
#[repr(C, align(16))]
#[derive(Clone, Copy)]
pub(super) struct Word(pub [MaybeUninit<u8>; 16]);

/// A launch's arguments or a fill's pattern, kept by itself and aligned to 16 bytes.
#[derive(Clone)]
pub(crate) struct Payload(Box<[Word]>, usize);

impl Payload {
    pub fn new(bytes: &[MaybeUninit<u8>]) -> Self {
        let words = vec![Word([MaybeUninit::uninit(); 16]); bytes.len().div_ceil(16)];
        let mut payload = Self(words.into(), bytes.len());
        payload.bytes_mut().copy_from_slice(bytes);
        payload
    }

    #[inline]
    pub fn bytes(&self) -> &[MaybeUninit<u8>] {
        // SAFETY: `new` allocated enough words for `self.1` bytes, and the bytes may be
        // uninitialised.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.1) }
    }

    pub fn bytes_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: `new` allocated enough words for `self.1` bytes, and the bytes may be
        // uninitialised.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.1) }
    }
}
