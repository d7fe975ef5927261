//! Recompiles a kernel with fewer registers if a few of them are all that keeps more blocks off a
//! multiprocessor.
//!
//! `ptxas` knows a block's size, but does not aim for the register counts at which occupancy
//! changes: it settles for 36 or 130 registers as readily as for 32 or 128.

use super::context::{Context, cuda};
use super::driver::Handle;
use crate::base::Result;
use crosslane_abi::manifest::Kernel;
use crosslane_abi::{BLOCK, CONTEXT_BYTES, MAX_GROUP_MEMORY, WARP};

/// The registers of one multiprocessor, on every GPU that Crosslane supports. Each thread gets a
/// multiple of 8.
const REGISTERS: usize = 1 << 16;
/// The most bytes that a thread may spill to its stack for the sake of higher occupancy.
const MAX_SPILL_BYTES: usize = 8;

// `CU_JIT_MAX_REGISTERS` and `CU_JIT_MIN_CTA_PER_SM`. The second needs CUDA 12.1, and a `.maxntid`
// on the kernel.
const MAX_REGISTERS: u32 = 0;
const MIN_BLOCKS: u32 = 31;

impl Context {
    /// A function's registers for each thread, and the bytes of its stack frame.
    pub(super) fn resources(&self, function: Handle) -> Result<[usize; 2]> {
        const LOCAL_BYTES: u32 = 3;
        const NUM_REGISTERS: u32 = 4;
        let (mut registers, mut frame) = (0, 0);
        // SAFETY: the results go to locals.
        unsafe {
            cuda!(self, cuFuncGetAttribute(&raw mut registers, NUM_REGISTERS, function))?;
            cuda!(self, cuFuncGetAttribute(&raw mut frame, LOCAL_BYTES, function))?;
        }
        Ok([registers as usize, frame as usize])
    }

    /// Loads a kernel's PTX, with fewer registers if that clearly raises its occupancy.
    pub(super) fn load_fitted(&self, ptx: &[u8], kernel: &Kernel) -> Result<Handle> {
        let (first, size) = (self.load_ptx(ptx, None)?, kernel.signature.block_size());
        if kernel.signature.options.max_registers.is_some()
            || kernel.group_memory > MAX_GROUP_MEMORY
        {
            return Ok(first);
        }
        let threads = size.unwrap_or(BLOCK).next_multiple_of(WARP);
        // Of a kernel with several axes, the wide entry point is the one that large launches use.
        let shaped = kernel.wide.as_ref().filter(|_| kernel.signature.has_axes());
        let entry = shaped.map_or(&kernel.entry, |it| &it.entry);
        let measure = |module| {
            let (function, mut blocks) = (self.find(module, entry)?, 0);
            let (threads, shared) = (threads as i32, CONTEXT_BYTES + kernel.group_memory);
            // SAFETY: the result goes to a local.
            unsafe {
                cuda!(
                    self,
                    cuOccupancyMaxActiveBlocksPerMultiprocessor(
                        &raw mut blocks,
                        function,
                        threads,
                        shared
                    )
                )
            }?;
            self.resources(function).map(|[registers, frame]| (blocks as usize, registers, frame))
        };
        let (blocks, registers, frame) = measure(first)?;
        let wanted = (blocks + blocks.div_ceil(4)).max(1);
        let budget = REGISTERS / (wanted * threads) / 8 * 8;
        let is_near = (32..registers).contains(&budget) && 5 * registers <= 6 * budget;
        if !is_near || kernel.wide.is_some() && shaped.is_none() || kernel.stack > 0 {
            return Ok(first);
        }
        let limit = if size.is_some() { (MIN_BLOCKS, wanted) } else { (MAX_REGISTERS, budget) };
        let Ok(second) = self.load_ptx(ptx, Some(limit)) else { return Ok(first) };
        let is_better =
            measure(second).is_ok_and(|it| it.0 >= wanted && it.2 <= frame + MAX_SPILL_BYTES);
        let (kept, other) = if is_better { (second, first) } else { (first, second) };
        // SAFETY: no kernel of the module has been launched.
        unsafe { cuda!(self, cuModuleUnload(other)) }.map(|()| kept)
    }
}
