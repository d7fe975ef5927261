//! The CUDA back end.

mod bytes;
mod calm;
mod clock;
mod context;
mod driver;
mod foreign;
mod graph;
pub mod inspect;
mod interop;
mod launch;
mod module;
mod occupancy;
mod parts;
mod reports;
mod resident;
mod stream;
mod transfer;

pub(crate) use graph::Execs;

use super::{Backend, Copy, Direction, Grid, Interop, Launch, Stream};
use crate::device::{Capabilities, CudaDetail, Detail, Info, Kind, Limits};
use crate::error::bail;
use crate::foreign::{Compiled, Language, Slot, Source};
use crate::launch::kernel::{Form, Kernel};
use crate::memory::Memory;
use crate::queue::Properties;
use crate::workers::Workers;
use crate::{ErrorKind, Result};
use context::{Context, PINNED_FLAGS, cuda};
use driver::{Driver, Handle};
use parking_lot::Mutex;
use std::ptr::NonNull;
use std::sync::OnceLock;

/// A device lives as long as the process, and so do its driver objects: destroying one can wait
/// for a running kernel. Those not in use wait here for the next user.
#[repr(align(128))]
struct Gpu {
    context: Context,
    number: usize,
    architecture: (u32, u32),
    /// Multiprocessors.
    units: usize,
    /// Launches ask for programmatic dependent launch, which takes a fifth off the driver's cost.
    /// Each kernel then begins by waiting for the one before.
    overlaps: bool,
    /// The process runs under `compute-sanitizer`. Asking about a stream whose kernel has ended then
    /// waits for every other kernel, even one that waits for the asker. Asking an event does not.
    is_sanitized: bool,
    workers: &'static Workers,
    calm: calm::Calm,
    functions: module::Functions,
    dispatcher_modules: Mutex<module::Dispatchers>,
    dispatchers: resident::Running,
    /// Unset if the driver cannot do graphs.
    helpers: OnceLock<graph::Helpers>,
    clock: Mutex<clock::Clock>,
    spare_streams: Mutex<Vec<parts::Parts>>,
    spare_bounces: Mutex<Vec<transfer::Bounce>>,
}

pub(crate) fn count() -> Result<usize> {
    let (driver, mut count) = (Driver::get()?, 0);
    // SAFETY: the result goes to a local.
    driver.check("cuDeviceGetCount", unsafe { (driver.cuDeviceGetCount)(&raw mut count) })?;
    Ok(count as usize)
}

fn primary_context(number: usize) -> Result<Context> {
    let mut context = Context { driver: Driver::get()?, device: 0, handle: Handle::NULL };
    let driver = context.driver;
    // SAFETY: the results go to locals.
    unsafe {
        driver
            .check("cuDeviceGet", (driver.cuDeviceGet)(&raw mut context.device, number as i32))?;
        let status = (driver.cuDevicePrimaryCtxRetain)(&raw mut context.handle, context.device);
        driver.check("cuDevicePrimaryCtxRetain", status)?;
    }
    Ok(context)
}

pub(crate) fn open(number: usize, workers: &'static Workers) -> Result<(Box<dyn Backend>, Info)> {
    let context = primary_context(number)?;
    let (driver, info) = (context.driver, describe(&context)?);
    let Detail::Cuda(CudaDetail { compute_capability: architecture, .. }) = info.detail else {
        unreachable!("it is a CUDA device")
    };
    let gpu = Gpu {
        context,
        number,
        units: info.units,
        architecture,
        overlaps: architecture >= (9, 0),
        is_sanitized: std::env::var_os("NV_SANITIZER_INJECTION_TRANSPORT_TYPE").is_some(),
        workers,
        calm: Default::default(),
        functions: Default::default(),
        dispatcher_modules: Default::default(),
        dispatchers: Default::default(),
        helpers: Default::default(),
        clock: Default::default(),
        spare_streams: Default::default(),
        spare_bounces: Default::default(),
    };
    let gpu: &Gpu = Box::leak(Box::new(gpu));
    // Loading can wait for running kernels, so it is done before there are any.
    gpu.load_functions();
    if let Some(Ok(helpers)) = driver.graphs.as_ref().map(|_| graph::Helpers::load(gpu)) {
        gpu.helpers.get_or_init(|| helpers);
    }
    Ok((Box::new(gpu), info))
}

fn describe(context: &Context) -> Result<Info> {
    const MULTIPROCESSORS: u32 = 16;
    const UNIFIED_ADDRESSING: u32 = 41;
    const MAJOR: u32 = 75;
    const MINOR: u32 = 76;
    const CONCURRENT_MANAGED_ACCESS: u32 = 89;
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the result goes to a local.
        unsafe { cuda!(context, cuDeviceGetAttribute(&raw mut value, attribute, context.device)) }
            .map(|()| value as u32)
    };
    let (mut name, mut version, mut free, mut memory) = ([0; 256], 0, 0, 0);
    // SAFETY: the results go to locals of the sizes given.
    unsafe {
        cuda!(context, cuDeviceGetName(name.as_mut_ptr(), 255, context.device))?;
        cuda!(context, cuDriverGetVersion(&raw mut version))?;
        cuda!(context, cuMemGetInfo_v2(&raw mut free, &raw mut memory))?;
    }
    let model = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let compute_capability = (attribute(MAJOR)?, attribute(MINOR)?);
    if compute_capability < (7, 0) || attribute(UNIFIED_ADDRESSING)? == 0 {
        bail!(NoDevice, "{model} is too old: compute capability 7.0 is needed");
    }
    let driver_version = (version as u32 / 1000, version as u32 % 1000 / 10);
    Ok(Info {
        kind: Kind::Cuda,
        model: model.into(),
        memory,
        units: attribute(MULTIPROCESSORS)? as usize,
        limits: Limits::PORTABLE,
        capabilities: Capabilities {
            unified_memory: attribute(CONCURRENT_MANAGED_ACCESS)? != 0,
            gpu_kernels: true,
            rust_kernels: true,
            primitives: true,
        },
        detail: Detail::Cuda(CudaDetail { compute_capability, driver_version }),
    })
}

// SAFETY: the driver aligns every allocation to at least 256 bytes, and with unified addressing
// pinned and managed memory has one address for both sides.
unsafe impl Backend for &'static Gpu {
    fn allocate(&self, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>> {
        const ATTACH_GLOBAL: u32 = 1;
        let (context, mut address) = (self.context, std::ptr::null_mut());
        let (mut free, mut total) = (0, 0);
        // SAFETY: the results go to locals.
        let result = unsafe {
            match kind {
                Memory::Device => cuda!(context, cuMemAlloc_v2(&raw mut address, bytes)),
                // The driver would try, and take the machine down with it.
                Memory::Pinned if bytes > super::cpu::total_memory() / 4 * 3 => Ok(()),
                Memory::Pinned => {
                    cuda!(context, cuMemHostAlloc(&raw mut address, bytes, PINNED_FLAGS))
                }
                // More than the GPU has free would be granted, and can then hang it.
                Memory::Unified => {
                    match cuda!(context, cuMemGetInfo_v2(&raw mut free, &raw mut total)) {
                        Ok(()) if bytes <= free => {
                            cuda!(
                                context,
                                cuMemAllocManaged(&raw mut address, bytes, ATTACH_GLOBAL)
                            )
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

    unsafe fn free(&self, kind: Memory, address: NonNull<u8>, _: usize) {
        // SAFETY: passed on from the caller. It fails only if the context is lost, and with it
        // the memory.
        let _ = unsafe {
            match kind {
                Memory::Pinned => cuda!(self.context, cuMemFreeHost(address.as_ptr())),
                _ => cuda!(self.context, cuMemFree_v2(address.as_ptr())),
            }
        };
    }

    fn open_launch(&self) -> Result<()> {
        self.calm.open_launch(&self.context)
    }

    fn close_launch(&self) {
        self.calm.close_launch();
    }

    fn while_calm(&self, work: &mut dyn FnMut()) -> bool {
        self.calm.during(work).is_some()
    }

    fn load(&self, kernel: &'static Kernel) -> Result<()> {
        self.function(kernel).map(drop)
    }

    fn resident(&self, kernel: &'static Kernel, grid: Grid) -> Result<usize> {
        let (function, mut blocks) = (self.function(kernel)?, 0);
        let threads = match kernel.form {
            Form::Groups { size } => size as i32,
            _ => grid.threads.iter().copied().map(i32::from).product(),
        };
        let (handle, shared) = (function.handle, function.shared_bytes(grid) as usize);
        // SAFETY: the result goes to a local.
        unsafe {
            cuda!(
                self.context,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &raw mut blocks,
                    handle,
                    threads,
                    shared
                )
            )
        }?;
        Ok(blocks as usize * self.units)
    }

    /// A launch that prints needs the host before and after it.
    fn fits_graph(&self, launch: &Launch) -> bool {
        self.function(launch.kernel).is_ok_and(|function| !function.prints)
    }

    fn accepts(&self, language: Language) -> Result<()> {
        foreign::accepts(language)
    }

    unsafe fn compile(&self, source: &Source<'_>, name: &str, slots: &[Slot]) -> Result<Compiled> {
        // SAFETY: passed on from the caller.
        unsafe { foreign::compile(self, source, name, slots) }
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CudaStream::new(self, properties)?))
    }

    unsafe fn transfer(&self, copy: &Copy, direction: Direction) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { transfer::run(self, copy, direction) }
    }
}
