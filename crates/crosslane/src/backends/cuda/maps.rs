//! Encodes the tensor maps through which a kernel's pipelines copy their tiles.

use super::context::Context;
use super::driver::{Handle, NOT_SUPPORTED, SUCCESS};
use crosslane_abi::manifest::TensorMap;
use std::mem::MaybeUninit;

/// The entry point of a kernel's module with tensor maps.
pub struct Mapped {
    pub handle: Handle,
    pub maps: &'static [TensorMap],
}

/// The third parameter of such an entry point.
#[repr(C, align(64))]
pub struct Maps([[u8; TensorMap::BYTES]; TensorMap::MOST]);

impl Mapped {
    /// The maps for a launch's arguments. `None` if some view can have none, because it is empty or too long,
    /// or its rows do not start at multiples of 16 bytes.
    pub fn encode(&self, context: &Context, args: &[MaybeUninit<u8>]) -> Option<Box<Maps>> {
        const SWIZZLE_128: u32 = 3;
        const L2_PROMOTION_128: u32 = 2;
        let mut all = Box::new(Maps([[0; _]; _]));
        for (map, to) in self.maps.iter().zip(&mut all.0) {
            let at = |offset: usize, bytes: usize| args[offset..][..bytes].as_ptr();
            // SAFETY: the kernel loads values of these types from these offsets, so they are initialised.
            let (address, extent, stride) = unsafe {
                (
                    at(map.address, 8).cast::<*const u8>().read_unaligned(),
                    map.extent.map(|it| u64::from(at(it, 4).cast::<u32>().read_unaligned())),
                    at(map.stride, 8).cast::<u64>().read_unaligned(),
                )
            };
            let pitch = stride.checked_mul(map.element_bytes as u64)?;
            let fits = extent.iter().all(|it| (1..=TensorMap::MAX_SIDE as u64).contains(it));
            if !fits || !(address.addr() as u64 | pitch).is_multiple_of(16) {
                return None;
            }
            // The types for unsigned integers of 2 and 4 bytes have the numbers 1 and 2.
            let kind = map.element_bytes.ilog2();
            let size = [TensorMap::RUN_BYTES / map.element_bytes, map.rows].map(|it| it as u32);
            // SAFETY: the map is aligned and has its size. The driver only stores the address.
            let status = context.call(|driver| unsafe {
                let Some(driver) = &driver.maps else { return NOT_SUPPORTED };
                let (to, rank, encode) = (to.as_mut_ptr(), 2, driver.cuTensorMapEncodeTiled);
                encode(
                    to,
                    kind,
                    rank,
                    address,
                    &extent,
                    &pitch,
                    &size,
                    &[1; 2],
                    0,
                    SWIZZLE_128,
                    L2_PROMOTION_128,
                    0,
                )
            });
            if status != SUCCESS {
                return None;
            }
        }
        Some(all)
    }
}
