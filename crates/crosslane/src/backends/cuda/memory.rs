//! Allocates and frees a GPU's memory.
//!
//! An ordinary free waits for the whole GPU, so a hold forbids it (see `holds.rs`). A large block
//! that is allocated during a hold therefore comes from the driver's stream-ordered allocator,
//! which takes blocks back without that wait. This lets a service beside a persistent kernel keep
//! allocating buffers of new sizes.

use super::Gpu;
use super::context::{Context, PINNED_FLAGS, cuda};
use super::driver::{Handle, PoolProperties};
use crate::backends::cpu::total_memory;
use crate::base::{ErrorKind, Memory, Result};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The smallest block that comes from the stream-ordered allocator. Smaller blocks have so few
/// sizes that keeping all the spare ones takes little memory.
const LARGE: usize = 32 << 20;

/// A `CUmemoryPool`, and the stream that orders its allocations and frees and nothing else.
pub struct OrderedPool {
    handle: Handle,
    stream: Handle,
    /// The addresses of the blocks that have been allocated from this pool and not yet freed.
    blocks: Mutex<HashSet<usize>>,
    /// Set if the pool may hold memory that no block uses. Relaxed: the flag guards no data, and
    /// only saves driver calls.
    has_spare: AtomicBool,
}

impl OrderedPool {
    pub fn new(context: &Context) -> Result<Self> {
        const RELEASE_THRESHOLD: u32 = 4;
        let (mut handle, properties) = (Handle::NULL, PoolProperties::on(context.device));
        // With the largest release threshold the driver never releases memory by itself, which
        // could wait for the GPU.
        // SAFETY: the result goes to a local, and the attribute's value has 64 bits.
        unsafe {
            cuda!(context, cuMemPoolCreate(&raw mut handle, &raw const properties))?;
            cuda!(context, cuMemPoolSetAttribute(handle, RELEASE_THRESHOLD, &u64::MAX))?;
        }
        let (blocks, has_spare) = Default::default();
        Ok(Self { handle, stream: context.stream(1)?, blocks, has_spare })
    }

    /// Leaves `address` as it is if the block is larger than the GPU's whole memory.
    fn allocate(&self, context: &Context, bytes: usize, address: &mut *mut u8) -> Result<()> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pool and the stream are alive, and the results go to locals. After the wait
        // any stream may use the block.
        unsafe {
            cuda!(context, cuMemGetInfo_v2(&raw mut free, &raw mut total))?;
            if bytes > total {
                return Ok(());
            }
            // The pool may have grown before the allocation failed.
            cuda!(context, cuMemAllocFromPoolAsync(address, bytes, self.handle, self.stream))
                .inspect_err(|_| self.has_spare.store(true, Relaxed))?;
            cuda!(context, cuStreamSynchronize(self.stream))?;
        }
        self.blocks.lock().insert(address.addr());
        Ok(())
    }

    /// Gives unused memory back to the system. There must be no hold.
    pub fn trim(&self, context: &Context) {
        if self.has_spare.swap(false, Relaxed) {
            // SAFETY: the pool and the stream are alive. The calls fail only with the context.
            let _ = unsafe {
                cuda!(context, cuStreamSynchronize(self.stream))
                    .and(cuda!(context, cuMemPoolTrimTo(self.handle, 0)))
            };
        }
    }
}

impl Gpu {
    pub(super) fn ordered_pool(&self) -> Option<&OrderedPool> {
        self.ordered_pool.get()?.as_ref()
    }
}

pub(super) fn allocate(gpu: &Gpu, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>> {
    const ATTACH_GLOBAL: u32 = 1;
    let (context, mut address) = (gpu.context, std::ptr::null_mut());
    let (mut free, mut total) = (0, 0);
    // SAFETY: the results go to locals.
    let result = unsafe {
        match kind {
            Memory::Device => {
                match gpu.ordered_pool().filter(|_| bytes >= LARGE && gpu.holds.any()) {
                    Some(pool) => pool.allocate(&context, bytes, &mut address),
                    None => cuda!(context, cuMemAlloc_v2(&raw mut address, bytes)),
                }
            }
            // The driver would try to pin that much, and starve the machine of memory.
            Memory::Pinned if bytes > total_memory() / 4 * 3 => Ok(()),
            Memory::Pinned => {
                cuda!(context, cuMemHostAlloc(&raw mut address, bytes, PINNED_FLAGS))
            }
            // The driver grants more managed memory than the GPU has free, and using it can hang
            // the GPU.
            Memory::Unified => {
                match cuda!(context, cuMemGetInfo_v2(&raw mut free, &raw mut total)) {
                    Ok(()) if bytes <= free => {
                        cuda!(context, cuMemAllocManaged(&raw mut address, bytes, ATTACH_GLOBAL))
                    }
                    other => other,
                }
            }
        }
    };
    match result {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        other => other.map(|()| NonNull::new(address)),
    }
}

/// Frees a block. Returns false, and frees nothing, if a hold forbids the free.
///
/// # Safety
/// As for `Backend::free`.
pub(super) unsafe fn free(gpu: &Gpu, kind: Memory, address: *mut u8) -> bool {
    let context = &gpu.context;
    // SAFETY: passed on from the caller. A free fails only if the context is lost, and with it the
    // memory.
    unsafe {
        if let Some(pool) = gpu.ordered_pool().filter(|it| it.blocks.lock().remove(&address.addr()))
        {
            let _ = cuda!(context, cuMemFreeAsync(address, pool.stream));
            pool.has_spare.store(true, Relaxed);
            gpu.holds.try_device_wide(|| pool.trim(context));
            return true;
        }
        let free = || match kind {
            Memory::Pinned => cuda!(context, cuMemFreeHost(address)),
            _ => cuda!(context, cuMemFree_v2(address)),
        };
        gpu.holds.try_device_wide(free).is_some()
    }
}
