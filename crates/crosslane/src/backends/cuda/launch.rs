//! Works out a launch's entry point and grid, and starts it on a stream.

use super::context::{Context, cuda};
use super::driver::{Handle, LaunchAttribute, LaunchConfig, OVERLAP};
use super::module::Function;
use crate::base::Result;
use crate::hal::Launch;
use crate::program::Form;
use crosslane_abi::{BLOCK, WARP};
use std::ffi::c_void;

/// The fewest items for which the wide entry point is used. Below this, it takes a thread for each
/// item to fill the GPU.
const WIDE_ITEMS: usize = 1 << 19;
/// The fewest groups for which the wide entry point is used, for the same reason.
const WIDE_GROUPS: usize = 1 << 18;

/// The entry point of a launch, with its grid and its dynamic shared memory.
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
        let linear = Self::linear(function, launch);
        let is_worthwhile = has_axes(launch) && linear.blocks[0] > 1;
        let wide = function.wide.filter(|_| is_worthwhile);
        let Some(((function, rows), (mut blocks, threads))) =
            wide.and_then(|it| Some(it).zip(shaped(launch.extent)))
        else {
            return linear;
        };
        if launch.count() >= rows * WIDE_ITEMS {
            blocks[1] = blocks[1].div_ceil(rows as u32);
        }
        Self { function, blocks, threads, ..linear }
    }

    /// Like [`of`](Self::of), but an element kernel's grid is always one row of threads.
    #[inline]
    pub fn linear(function: &Function, launch: &Launch) -> Self {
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
                if let Some((wide, width)) = function
                    .wide
                    .filter(|_| !has_axes(launch) && launch.is_aligned && threads >= WIDE_ITEMS)
                {
                    (handle, threads) = (wide, threads.div_ceil(width));
                }
                let size = if function.has_whole_blocks { BLOCK } else { threads.min(BLOCK) };
                ([threads.div_ceil(BLOCK), 1, 1], [size, 1, 1])
            }
        };
        let [blocks, threads] = [blocks, threads].map(|axes| axes.map(|it| it as u32));
        Self { function: handle, blocks, threads, shared_bytes: function.shared_bytes(launch.grid) }
    }

    /// # Safety
    /// `parameters` point to values of the function's parameters, which are valid for this grid.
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

fn has_axes(launch: &Launch) -> bool {
    matches!(launch.kernel.form, Form::Elements { dimensions: 2.. })
}

/// The blocks and threads of a grid with the shape of `extent`, as the compiler's `nvptx/shaped.rs`
/// describes it. `None` if CUDA has no such grid, if too many of its threads would idle, or if it
/// would be a single row, which the kernel could not tell from a linear grid.
fn shaped([width, height, depth]: [usize; 3]) -> Option<([u32; 3], [u32; 3])> {
    let across = [128, 64, 32].into_iter().min_by_key(|it| width.next_multiple_of(*it))?.min(width);
    let down = (BLOCK / across).min(height);
    let blocks = [width.div_ceil(across), height.div_ceil(down), depth];
    let threads = blocks[0] * blocks[1] * (across * down).next_multiple_of(WARP);
    let is_dense = across * down >= BLOCK / 2 && 4 * threads <= 5 * width * height;
    let fits = width * height * depth <= i32::MAX as usize / 2 && blocks[1].max(depth) <= 65_535;
    (is_dense && fits && height * depth > 1)
        .then(|| (blocks.map(|it| it as u32), [across as u32, down as u32, 1]))
}

/// The address of `value`, as an entry of a kernel's parameter array.
pub fn parameter<T: ?Sized>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

#[cfg(test)]
mod tests {
    use super::shaped;

    #[test]
    fn a_grid_takes_the_shape_of_a_range_that_suits_it() {
        assert_eq!(shaped([512, 512, 512]), Some(([4, 256, 512], [128, 2, 1])));
        assert_eq!(shaped([3, 1000, 1]), Some(([1, 12, 1], [3, 85, 1])));
        for unsuited in [[1 << 20, 1, 1], [129, 3, 1000], [4, 4, 1000], [128, 2, 1 << 16]] {
            assert_eq!(shaped(unsuited), None, "{unsuited:?}");
        }
    }
}
