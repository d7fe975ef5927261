//! The host's reads and writes of a few bytes of any memory, outside every queue's order.

use super::Storage;
use crate::base::Result;
use crate::hal::{Copy, Direction};

impl Storage {
    /// # Safety
    /// The range is within the storage. Nothing else uses it, unless it is a word that a GPU only
    /// reads.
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
}
