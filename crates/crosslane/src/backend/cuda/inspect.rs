//! What `crosslane inspect` asks of the first GPU's driver.

use super::context::cuda;
use super::{describe, primary_context};
use crate::Result;
use crate::device::Detail;

/// The compute capability times ten, if there is a GPU.
pub fn capability() -> Option<u32> {
    match describe(&primary_context(0).ok()?).ok()?.detail {
        Detail::Cuda(detail) => {
            Some(10 * detail.compute_capability.0 + detail.compute_capability.1)
        }
        _ => None,
    }
}

/// The registers and the bytes of stack of an entry point in PTX, which ends in a zero byte.
pub fn resources(ptx: &[u8], entry: &str) -> Result<(i32, i32)> {
    const LOCAL_BYTES: u32 = 3;
    const REGISTERS: u32 = 4;
    let context = primary_context(0)?;
    let module = context.load_ptx(ptx)?;
    let (function, mut registers, mut stack) = (context.find(module, entry)?, 0, 0);
    // SAFETY: the results go to locals, and nothing uses the module afterwards.
    unsafe {
        cuda!(context, cuFuncGetAttribute(&raw mut registers, REGISTERS, function))?;
        cuda!(context, cuFuncGetAttribute(&raw mut stack, LOCAL_BYTES, function))?;
        cuda!(context, cuModuleUnload(module))?;
    }
    Ok((registers, stack))
}
