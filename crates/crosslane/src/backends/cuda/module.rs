//! Loads kernels from the images that the device compiler made.

use super::Gpu;
use super::context::{Context, cuda};
use super::driver::Handle;
use super::maps::Mapped;
use crate::base::{Error, ErrorKind, Result, bail};
use crate::hal::Grid;
use crate::program::images::Compiled;
use crate::program::{Kernel, images};
use crosslane_abi::manifest::Module;
use crosslane_abi::{CONTEXT_BYTES, MAX_GROUP_MEMORY};
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

/// A GPU's function for each kernel of [`images::all`]. A kernel that fails to load is not tried
/// again.
pub struct Functions(&'static [OnceLock<Result<Function>>]);

impl Default for Functions {
    fn default() -> Self {
        Self(Vec::leak(images::all().iter().map(|_| OnceLock::new()).collect()))
    }
}

/// A Rust kernel that is loaded on one GPU.
pub struct Function {
    pub handle: Handle,
    /// An entry point that takes this many consecutive items in each thread, or groups in each
    /// block.
    pub wide: Option<(Handle, usize)>,
    pub mapped: Option<Mapped>,
    /// Even a launch of a few items needs a whole block of threads.
    pub has_whole_blocks: bool,
    pub group_memory: usize,
    /// The bytes of stack that a thread may use below the entry point's frame.
    pub stack: u32,
    /// The kernel can panic or print.
    pub reports: bool,
    pub prints: bool,
    /// The kernel begins by waiting for the one before it, so the GPU may start it early.
    pub overlaps: bool,
}

impl Function {
    pub fn shared_bytes(&self, grid: Grid) -> u32 {
        (CONTEXT_BYTES + self.group_memory) as u32 + grid.shared_bytes
    }
}

/// The newest target whose code may be loaded, as a compute capability times ten.
pub(super) fn newest_target() -> Result<u32> {
    let Ok(text) = std::env::var("CROSSLANE_CUDA_TARGET") else { return Ok(u32::MAX) };
    match text.parse() {
        Ok(target @ 70..) => Ok(target),
        _ => bail!(Usage, "CROSSLANE_CUDA_TARGET is `{text}`; use 70 or more, as in 80 for sm_80"),
    }
}

impl Gpu {
    #[inline]
    pub(super) fn function(&self, kernel: &Kernel) -> Result<&'static Function> {
        self.function_of(kernel.compiled().map_err(Clone::clone)?)
    }

    #[inline]
    fn function_of(&self, kernel: &Compiled) -> Result<&'static Function> {
        let load = || self.load_function(kernel, |it| kernel.image.code(&it.code).into());
        let function = self.functions.0[kernel.number].get_or_init(load);
        function.as_ref().map_err(Clone::clone)
    }

    /// Loads every kernel, on several threads so that the driver compiles them in parallel. A
    /// kernel that fails to load gives its error when it is launched.
    pub(super) fn load_functions(&self) {
        let pending = parking_lot::Mutex::new(images::all().iter());
        let next = || pending.lock().next();
        let share = || std::iter::from_fn(next).for_each(|kernel| drop(self.function_of(kernel)));
        std::thread::scope(|scope| {
            for _ in 1..crate::backends::cpu::cores().min(images::all().len()) {
                // If no thread can be spawned, the calling thread loads every kernel.
                drop(std::thread::Builder::new().spawn_scoped(scope, share));
            }
            share();
        });
    }

    /// `code` gives the PTX for one of the kernel's modules.
    pub(super) fn load_function<'a>(
        &self,
        &Compiled { manifest, .. }: &Compiled,
        code: impl Fn(&Module) -> Cow<'a, [u8]>,
    ) -> Result<Function> {
        let (name, (major, minor)) = (&manifest.signature.name, self.architecture);
        let capability = newest_target()?.min(10 * major + minor);
        let Some(module) = manifest.module_for(capability) else {
            bail!(
                Unsupported,
                "kernel `{name}` has no code for compute capability {major}.{minor}"
            );
        };
        let (needed, most) = (manifest.group_memory, self.large_group_memory);
        if needed > most {
            bail!(
                Limit,
                "kernel `{name}` needs {needed} bytes of group memory, and this GPU has {most}"
            );
        }
        let loaded = self.context.load_fitted(&code(module), manifest).map_err(|error| {
            let origin = &manifest.signature.origin;
            Error::new(
                error.kind(),
                format!("the driver cannot load kernel `{name}` ({origin}): {error}"),
            )
        })?;
        let handle = self.context.find(loaded, &manifest.entry)?;
        let wide = manifest
            .wide
            .as_ref()
            .map(|wide| self.context.find(loaded, &wide.entry).map(|it| (it, wide.width)));
        let wide = wide.transpose()?;
        let mapped = manifest.mapped_module_for(capability).map(|module| {
            let loaded = self.context.load_ptx(&code(module), None)?;
            let handle = self.context.find(loaded, &manifest.entry)?;
            self.reserve_stack(handle, manifest.stack)
                .map(|_| Mapped { handle, maps: &module.maps })
        });
        let mapped = mapped.transpose()?;
        // The guard of a kernel's stack takes a word of shared memory too.
        let may_need_more = manifest.signature.options.takes_group_memory || manifest.stack > 0;
        if needed > MAX_GROUP_MEMORY || may_need_more {
            let mut entries = [handle]
                .into_iter()
                .chain(wide.map(|it| it.0))
                .chain(mapped.as_ref().map(|it| it.handle));
            entries.try_for_each(|it| self.allow_large_group_memory(it))?;
        }
        Ok(Function {
            handle,
            wide,
            mapped,
            has_whole_blocks: false,
            group_memory: manifest.group_memory,
            stack: self.reserve_stack(handle, manifest.stack)?,
            reports: manifest.effects.reports(),
            prints: manifest.effects.prints,
            overlaps: module.target.waits_for_previous(),
        })
    }

    /// Lets `function` have all of a block's shared memory, and not only the first 48 KiB.
    fn allow_large_group_memory(&self, function: Handle) -> Result<()> {
        const STATIC_SHARED_BYTES: u32 = 1;
        const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
        let (mut fixed, all) = (0, (CONTEXT_BYTES + self.large_group_memory) as i32);
        // SAFETY: the result goes to a local.
        unsafe {
            cuda!(self.context, cuFuncGetAttribute(&raw mut fixed, STATIC_SHARED_BYTES, function))?;
            cuda!(self.context, cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, all - fixed))
        }
    }

    /// Raises the context's stack limit to what `function` needs. The driver cannot size a thread's
    /// stack if calls recurse or go through pointers. Where it can, it would grow the stacks at a
    /// launch, which waits for every running kernel.
    ///
    /// Returns the bytes of stack that the function has beyond its own frame: `below`, unless
    /// `CROSSLANE_CUDA_STACK` sets the size.
    pub(super) fn reserve_stack(&self, function: Handle, below: usize) -> Result<u32> {
        // Kernels are loaded side by side, and the limit must only rise.
        static ALONE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        const STACK_SIZE: u32 = 0;
        let [_, frame] = self.context.resources(function)?;
        let wanted = match std::env::var("CROSSLANE_CUDA_STACK")
            .map(|text| text.parse().map_err(|_| text))
        {
            Ok(Ok(bytes)) => bytes,
            Ok(Err(text)) => {
                bail!(Usage, "CROSSLANE_CUDA_STACK is `{text}`, not a number of bytes")
            }
            Err(_) => frame + below,
        };
        let (mut current, _alone) = (0, ALONE.lock());
        // SAFETY: the result goes to a local.
        unsafe {
            cuda!(self.context, cuCtxGetLimit(&raw mut current, STACK_SIZE))?;
            if wanted > current {
                cuda!(self.context, cuCtxSetLimit(STACK_SIZE, wanted))?;
            }
        }
        Ok(wanted.saturating_sub(frame) as u32)
    }
}

impl Context {
    pub(super) fn find(&self, module: Handle, symbol: &str) -> Result<Handle> {
        let (mut function, symbol) = (Handle::NULL, CString::new(symbol).unwrap_or_default());
        // SAFETY: the result goes to a local.
        unsafe { cuda!(self, cuModuleGetFunction(&raw mut function, module, symbol.as_ptr())) }
            .map(|()| function)
    }

    /// Loads PTX that ends in a zero. `option` is a `CUjit_option` and its value.
    pub(super) fn load_ptx(&self, ptx: &[u8], option: Option<(u32, usize)>) -> Result<Handle> {
        if ptx.last() != Some(&0) {
            bail!(Unsupported, "its PTX is cut short");
        }
        // SAFETY: the text ends in a zero.
        unsafe { self.load_image(ptx, option) }
    }

    /// # Safety
    /// The image is a whole cubin, or PTX that ends in a zero.
    pub(super) unsafe fn load_image(
        &self,
        image: &[u8],
        option: Option<(u32, usize)>,
    ) -> Result<Handle> {
        const ERROR_LOG: u32 = 5;
        const ERROR_LOG_BYTES: u32 = 6;
        let (mut module, mut log) = (Handle::NULL, [0_u8; 4096]);
        let (count, (extra, value)) = (2 + u32::from(option.is_some()), option.unwrap_or_default());
        let (mut options, number) =
            ([ERROR_LOG, ERROR_LOG_BYTES, extra], std::ptr::without_provenance_mut::<c_void>);
        let mut values = [log.as_mut_ptr().cast(), number(log.len() - 1), number(value)];
        // SAFETY: passed on from the caller; the log has the size given.
        let loaded = unsafe {
            cuda!(
                self,
                cuModuleLoadDataEx(
                    &raw mut module,
                    image.as_ptr(),
                    count,
                    options.as_mut_ptr(),
                    values.as_mut_ptr()
                )
            )
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        loaded.map(|()| module).map_err(|error| {
            let kind =
                if error.kind() == ErrorKind::System { ErrorKind::Compile } else { error.kind() };
            Error::new(kind, format!("{error}\n{log}"))
        })
    }
}
