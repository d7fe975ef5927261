//! The host's reads and writes of a few bytes of any memory, outside every queue's order.

use super::Storage;
use crate::base::Result;
use crate::hal::{Copy, Direction};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

impl Storage {
    /// # Safety
    /// The range is within the storage. Nothing else uses it, unless it is in a GPU's own memory.
    pub(crate) unsafe fn write_now(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.region::<u8>(0).address().wrapping_add(offset);
        // SAFETY: the caller vouches for the range, and `bytes` is a borrowed slice of the same
        // length.
        unsafe {
            if self.is_host_accessible() {
                to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                return Ok(());
            }
            let copy = Copy::contiguous(bytes.as_ptr(), to, bytes.len());
            self.device.backend().transfer(&copy, Direction::ToDevice)
        }
    }

    /// # Safety
    /// The range is within the storage. Nothing writes it meanwhile, unless it is in a GPU's own
    /// memory.
    pub(crate) unsafe fn read_now(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = self.region::<u8>(0).address().wrapping_add(offset);
        // SAFETY: the caller vouches for the range, and `bytes` is a borrowed slice of the same
        // length.
        unsafe {
            if self.is_host_accessible() {
                from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
                return Ok(());
            }
            let copy = Copy::contiguous(from, bytes.as_mut_ptr(), bytes.len());
            self.device.backend().transfer(&copy, Direction::ToHost)
        }
    }

    /// Writes words that running kernels use. Relaxed: they order nothing.
    ///
    /// # Safety
    /// The words are within the storage and aligned, and kernels use them only as atomics.
    pub(crate) unsafe fn store_words(&self, offset: usize, values: &[u64]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let Some(words) = self.words(offset, values.len()) else {
                return self.write_now(offset, bytemuck::cast_slice(values));
            };
            words.iter().zip(values).for_each(|(word, value)| word.store(*value, Relaxed));
        }
        Ok(())
    }

    /// Reads words that running kernels use. Relaxed: they order nothing.
    ///
    /// # Safety
    /// As for [`store_words`](Self::store_words).
    pub(crate) unsafe fn load_words(&self, offset: usize, values: &mut [u64]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let Some(words) = self.words(offset, values.len()) else {
                return self.read_now(offset, bytemuck::cast_slice_mut(values));
            };
            words.iter().zip(values).for_each(|(word, value)| *value = word.load(Relaxed));
        }
        Ok(())
    }

    /// # Safety
    /// As for [`store_words`](Self::store_words).
    unsafe fn words(&self, offset: usize, len: usize) -> Option<&[AtomicU64]> {
        let start = self.region::<u8>(0).address().wrapping_add(offset).cast();
        // SAFETY: passed on from the caller.
        self.is_host_accessible().then(|| unsafe { std::slice::from_raw_parts(start, len) })
    }
}
