//! A launch's grid, and the call that starts it.

use super::context::{Context, cuda};
use super::driver::{Handle, LaunchAttribute, LaunchConfig, OVERLAP};
use super::module::Function;
use crate::base::Result;
use crate::hal::Launch;
use crate::program::Form;
use crosslane_abi::BLOCK;
use std::ffi::c_void;

/// With fewer items than this, one for each thread is needed to fill the GPU.
const WIDE_ITEMS: usize = 1 << 19;
/// The same for groups and blocks.
const WIDE_GROUPS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct LaunchShape {
    pub function: Handle,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

impl LaunchShape {
    pub fn one_thread(function: Handle) -> Self {
        Self { function, blocks: [1; 3], threads: [1; 3], shared_bytes: 0 }
    }

    #[inline]
    pub fn of(function: &Function, launch: &Launch) -> Self {
        let (extent, mut handle) = (launch.extent, function.handle);
        let (blocks, threads) = match launch.kernel.form {
            Form::Gpu | Form::Foreign(_) => (extent, launch.grid.threads.map(usize::from)),
            Form::Task => (extent, [1; 3]),
            Form::Groups { size } => {
                let mut blocks = extent[0];
                if let Some((wide, width)) = function.wide.filter(|_| blocks >= WIDE_GROUPS) {
                    (handle, blocks) = (wide, blocks.div_ceil(width));
                }
                ([blocks, 1, 1], [size, 1, 1])
            }
            Form::Elements { .. } => {
                let mut threads: usize = extent.iter().product();
                if let Some((wide, width)) =
                    function.wide.filter(|_| launch.is_aligned && threads >= WIDE_ITEMS)
                {
                    (handle, threads) = (wide, threads.div_ceil(width));
                }
                ([threads.div_ceil(BLOCK), 1, 1], [threads.min(BLOCK), 1, 1])
            }
        };
        let [blocks, threads] = [blocks, threads].map(|axes| axes.map(|it| it as u32));
        Self { function: handle, blocks, threads, shared_bytes: function.shared_bytes(launch.grid) }
    }

    /// # Safety
    /// `parameters` point to the function's, and are valid for it in this grid.
    #[inline]
    pub unsafe fn start(
        &self,
        (context, stream): (&Context, Handle),
        attribute: Option<&'static LaunchAttribute>,
        parameters: &mut [*const c_void],
    ) -> Result<()> {
        let &Self { function, blocks, threads, shared_bytes } = self;
        let (attributes, attribute_count) =
            (attribute.unwrap_or(&OVERLAP), attribute.is_some().into());
        let config =
            LaunchConfig { blocks, threads, shared_bytes, stream, attributes, attribute_count };
        let (parameters, extra) = (parameters.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: passed on from the caller.
        unsafe { cuda!(context, cuLaunchKernelEx(&raw const config, function, parameters, extra)) }
    }
}

pub fn parameter<T: ?Sized>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}
