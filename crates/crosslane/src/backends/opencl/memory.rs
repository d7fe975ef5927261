//! Allocates OpenCL buffers, and maps between them and the addresses that stand for them.
//!
//! The runtime names memory by address, and a `cl_mem` has none. So each gets a range of
//! addresses that no process can have. Pinned and unified memory are fine-grained shared virtual memory, which
//! kernels use in place. On a device without that, pinned memory is a buffer that stays mapped, and is otherwise
//! used as host memory.

use super::Cl;
use super::driver::{Shared, cl};
use crate::base::exit::DriverCall;
use crate::base::{ErrorKind, Memory, Result, bail};
use crate::hal::{ALIGNMENT, Handle};
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::num::NonZero;
use std::ptr::{NonNull, null, null_mut};

/// The top bit of an address that stands for a buffer. The buffer's number and an offset follow.
const TAG: usize = 1 << 63;
const OFFSET_BITS: u32 = 40;

pub const READ_WRITE: u64 = 1;
pub const FROM_HOST: u64 = 32;
const IN_HOST: u64 = 16;

/// The buffers of all devices by number, and the numbers that are free.
static BUFFERS: RwLock<(Vec<Handle>, Vec<usize>)> = RwLock::new((Vec::new(), Vec::new()));

/// The buffer that an address stands for, and the offset in it. `None` for host memory.
#[inline]
pub fn locate(address: *const u8) -> Option<(Handle, usize)> {
    let place = address.addr().checked_sub(TAG)?;
    let buffer = BUFFERS.read().0.get(place >> OFFSET_BITS).copied();
    Some((buffer.unwrap_or(Handle::NULL), place % (1 << OFFSET_BITS)))
}

/// Gives `buffer` a range of addresses, and returns its start.
pub fn register(buffer: Handle, bytes: usize) -> Result<NonNull<u8>> {
    let (buffers, free) = &mut *BUFFERS.write();
    let most = TAG >> OFFSET_BITS;
    if bytes >> OFFSET_BITS != 0 || free.is_empty() && buffers.len() == most {
        bail!(Limit, "a process has at most {most} OpenCL buffers, each under 1 TiB");
    }
    let number = free.pop().unwrap_or(buffers.len());
    buffers.resize(buffers.len().max(number + 1), Handle::NULL);
    buffers[number] = buffer;
    let address = NonZero::new(TAG | number << OFFSET_BITS).expect("it has the tag");
    Ok(NonNull::without_provenance(address))
}

pub fn unregister(address: NonNull<u8>) -> Handle {
    let ((buffers, free), place) = (&mut *BUFFERS.write(), address.addr().get() - TAG);
    free.push(place >> OFFSET_BITS);
    std::mem::replace(&mut buffers[place >> OFFSET_BITS], Handle::NULL)
}

/// A driver need align host memory only to 128 bytes, so each block of it has room to be aligned further.
fn aligned(start: *mut u8) -> Option<NonNull<u8>> {
    NonNull::new(start.map_addr(|it| it.next_multiple_of(ALIGNMENT)))
}

#[derive(Default)]
pub struct Allocations {
    /// The bytes allocated so far. They are counted here because a driver may grant more than it
    /// has, and fail on first use.
    bytes: Mutex<usize>,
    /// By address: the pinned buffers, and where each is mapped. Shared virtual memory has no buffer.
    pinned: Mutex<HashMap<usize, (Handle, Handle)>>,
}

/// An owned reference to a buffer. Enqueued commands keep references of their own.
pub struct Owned<'a>(&'a Cl, pub Handle);

impl Owned<'_> {
    /// Gives up the reference without releasing it.
    pub fn keep(self) -> Handle {
        std::mem::ManuallyDrop::new(self).1
    }
}

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns a reference. The release fails only if the context is lost.
        let _ = unsafe { cl!(self.0.driver, clReleaseMemObject(self.1)) };
    }
}

impl Cl {
    /// # Safety
    /// With `FROM_HOST`, `from` holds `bytes`; without, it is null.
    pub(super) unsafe fn buffer(
        &self,
        flags: u64,
        bytes: usize,
        from: *const u8,
    ) -> Result<Owned<'_>> {
        // SAFETY: passed on from the caller.
        unsafe { cl!(self.driver, new clCreateBuffer(self.context, flags, bytes, from)) }
            .map(|buffer| Owned(self, buffer))
    }

    pub(super) fn allocate_buffer(
        &self,
        kind: Memory,
        bytes: usize,
    ) -> Result<Option<NonNull<u8>>> {
        let (mut used, largest) = (self.allocations.bytes.lock(), self.traits.largest_buffer);
        if bytes > largest {
            bail!(
                OutOfMemory,
                "the OpenCL device is out of memory: cannot allocate {bytes} bytes (its largest \
                 buffer has {largest})"
            );
        } else if *used + bytes > self.traits.memory {
            return Ok(None);
        }
        let allocate = || match (kind, self.traits.shared) {
            (Memory::Device, _) => {
                // SAFETY: the flags lack `FROM_HOST`, and the pointer is null.
                let buffer = unsafe { self.buffer(READ_WRITE, bytes, null()) }?;
                register(buffer.1, bytes).inspect(|_| _ = buffer.keep())
            }
            (_, Some(shared)) => {
                let start = self.allocate_shared(shared, bytes + ALIGNMENT);
                let Some(address) = aligned(start) else {
                    bail!(OutOfMemory, "the driver has no shared memory left")
                };
                self.allocations
                    .pinned
                    .lock()
                    .insert(address.addr().get(), (Handle::NULL, Handle(start.cast())));
                Ok(address)
            }
            (_, None) => self.pin(bytes),
        };
        match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            other => other.inspect(|_| *used += bytes).map(Some),
        }
    }

    /// Fine-grained shared virtual memory, or null.
    pub(super) fn allocate_shared(&self, shared: &Shared, bytes: usize) -> *mut u8 {
        const FINE_GRAINED: u64 = 1 << 10;
        const ATOMICS: u64 = 1 << 11;
        let flags =
            READ_WRITE | FINE_GRAINED | if self.traits.shares_atomics { ATOMICS } else { 0 };
        let _call = DriverCall::enter();
        // SAFETY: the context is alive.
        unsafe { (shared.clSVMAlloc)(self.context, flags, bytes, 0) }
    }

    fn pin(&self, bytes: usize) -> Result<NonNull<u8>> {
        const READS_AND_WRITES: u64 = 1 | 2;
        let (driver, bytes) = (self.driver, bytes + ALIGNMENT);
        // SAFETY: the flags lack `FROM_HOST`, and the pointer is null.
        let buffer = unsafe { self.buffer(READ_WRITE | IN_HOST, bytes, null()) }?;
        // SAFETY: the queue and the buffer are alive, and the range is all of it.
        let mapped = self.now(|queue| unsafe {
            cl!(driver, new clEnqueueMapBuffer(queue, buffer.1, 1, READS_AND_WRITES, 0, bytes, 0, null(), null_mut()))
        })?;
        let Some(address) = aligned(mapped) else {
            bail!(OutOfMemory, "the driver mapped no memory");
        };
        let mapping = (buffer.1, Handle(mapped.cast()));
        self.allocations.pinned.lock().insert(address.addr().get(), mapping);
        buffer.keep();
        Ok(address)
    }

    /// # Safety
    /// As for `Backend::free`.
    pub(super) unsafe fn free_buffer(&self, address: NonNull<u8>, bytes: usize) {
        let pinned = self.allocations.pinned.lock().remove(&address.addr().get());
        if let (Some((_, start)), Some(shared)) = (pinned, self.traits.shared) {
            let _call = DriverCall::enter();
            // SAFETY: passed on from the caller.
            unsafe { (shared.clSVMFree)(self.context, start.0.cast()) };
            *self.allocations.bytes.lock() -= bytes;
            return;
        }
        let buffer = Owned(self, pinned.map_or_else(|| unregister(address), |it| it.0));
        self.forget_uses(buffer.1);
        if let Some((_, mapped)) = pinned {
            // SAFETY: `mapped` is the buffer's mapping, which nothing uses any more.
            let _ = self.now(|queue| unsafe {
                cl!(self.driver, enqueue clEnqueueUnmapMemObject(queue, buffer.1, mapped.0.cast()) => null_mut())
            });
        }
        *self.allocations.bytes.lock() -= bytes;
    }
}
