//! Answers the questions that `crosslane inspect` has for the first GPU's driver.

use super::context::cuda;
use super::{describe, primary_context};
use crate::base::{Detail, Result};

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
pub fn resources(ptx: &[u8], entry: &str) -> Result<[usize; 2]> {
    let context = primary_context(0)?;
    let module = context.load_ptx(ptx, None)?;
    let resources = context.resources(context.find(module, entry)?);
    // SAFETY: no kernel of the module has been launched.
    unsafe { cuda!(context, cuModuleUnload(module)) }.and(resources)
}
