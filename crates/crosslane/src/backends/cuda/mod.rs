//! The CUDA back end: opens an NVIDIA GPU through the driver API, and implements [`Backend`] for
//! it.
//!
//! `stream.rs` and `progress.rs` run work and learn of its end. `window/` and `fused/` join small
//! launches, and `dispatch/` shortens round trips. `holds.rs` keeps blocking driver calls away from kernels
//! that may never end.

mod bytes;
mod call;
mod clock;
mod context;
mod dispatch;
mod driver;
mod early;
mod foreign;
mod fused;
mod graph;
mod holds;
pub mod inspect;
mod interop;
mod launch;
mod maps;
mod memory;
mod module;
mod occupancy;
mod print;
mod progress;
mod reports;
mod stream;
mod transfer;
mod window;

use super::patterns::{Background, Patterns};
use crate::base::{
    Capabilities, CudaDetail, Detail, Info, Kind, Limits, Memory, Properties, Result, Workers, bail,
};
use crate::hal::{Backend, Caps, Copy, Direction, Grid, Hold, Interop, Opened, Readiness, Stream};
use crate::program::{ForeignFunction, Form, Kernel, Language, ParameterLayout, Source};
use context::{Context, cuda};
use crosslane_abi::IN_FLIGHT;
use driver::{Driver, Handle};
use parking_lot::Mutex;
use std::ptr::NonNull;
use std::sync::OnceLock;

/// DLPack's device types `kDLCUDA`, `kDLCUDAHost` and `kDLCUDAManaged`.
const DLPACK_TYPES: [i32; 3] = [2, 3, 13];

/// An open GPU. It lives as long as the process, and so do its driver objects, because destroying
/// one can wait for a running kernel. Unused objects are kept here for their next user.
#[repr(align(128))]
struct Gpu {
    context: Context,
    number: usize,
    architecture: (u32, u32),
    /// The number of multiprocessors.
    units: usize,
    /// The most group memory that a kernel can ask for.
    large_group_memory: usize,
    /// The GPU supports programmatic dependent launch, which takes a fifth off the driver's cost of
    /// a launch. A kernel that is launched that way begins by waiting for the one before.
    overlaps: bool,
    /// The process runs under `compute-sanitizer`. There, querying a stream whose kernel has ended
    /// waits for every other kernel, even one that waits for the querying thread. Querying an event
    /// does not wait.
    is_sanitized: bool,
    workers: &'static Workers,
    holds: holds::Holds,
    /// The stream-ordered allocator, which is created before the first hold if the driver has one.
    ordered_pool: OnceLock<Option<memory::OrderedPool>>,
    functions: module::Functions,
    fused: Patterns<module::Function>,
    dispatchers: Patterns<module::Function>,
    background: Background,
    /// The runtime's own kernels for graphs. Unset if the driver cannot run native graphs.
    helpers: OnceLock<graph::Helpers>,
    clock: Mutex<clock::Clock>,
    spare_streams: Mutex<Vec<progress::StreamState>>,
    spare_reports: Mutex<Vec<reports::Reports>>,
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

pub(crate) fn open(number: usize, workers: &'static Workers) -> Result<Opened> {
    let context = primary_context(number)?;
    let (driver, info) = (context.driver, describe(&context)?);
    let Detail::Cuda(CudaDetail { compute_capability: architecture, .. }) = info.detail else {
        unreachable!("it is a CUDA device")
    };
    let gpu = Gpu {
        context,
        number,
        units: info.units,
        large_group_memory: info.limits.large_group_memory,
        architecture,
        overlaps: architecture >= (9, 0),
        is_sanitized: std::env::var_os("NV_SANITIZER_INJECTION_TRANSPORT_TYPE").is_some(),
        workers,
        holds: Default::default(),
        ordered_pool: Default::default(),
        functions: Default::default(),
        fused: Default::default(),
        dispatchers: Default::default(),
        background: Default::default(),
        helpers: Default::default(),
        clock: Default::default(),
        spare_streams: Default::default(),
        spare_reports: Default::default(),
        spare_bounces: Default::default(),
    };
    let gpu: &Gpu = Box::leak(Box::new(gpu));
    // Loading a module can wait for running kernels, so all are loaded before any kernel runs.
    gpu.load_functions();
    if let Some(Ok(helpers)) = driver.graphs.as_ref().map(|_| graph::Helpers::load(gpu)) {
        gpu.helpers.get_or_init(|| helpers);
    }
    let caps = Caps {
        // The driver can copy directly between any two of its GPUs.
        address_space: Some("cuda"),
        dlpack: Some(DLPACK_TYPES),
        // Windows take batches. The limit is the number of fault records, since each
        // launch in flight needs its own.
        batch_depth: IN_FLIGHT,
        tile_bytes: Some(0),
        fusion: fused::RULES,
        has_windows: true,
        ..Caps::DRIVER
    };
    Ok(Opened { backend: Box::new(gpu), info, caps })
}

fn describe(context: &Context) -> Result<Info> {
    const MULTIPROCESSORS: u32 = 16;
    const KERNEL_EXEC_TIMEOUT: u32 = 17;
    const UNIFIED_ADDRESSING: u32 = 41;
    const MAJOR: u32 = 75;
    const MINOR: u32 = 76;
    const CONCURRENT_MANAGED_ACCESS: u32 = 89;
    const MAX_SHARED_MEMORY_OPT_IN: u32 = 97;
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
        limits: Limits {
            large_group_memory: attribute(MAX_SHARED_MEMORY_OPT_IN)? as usize
                - crosslane_abi::CONTEXT_BYTES,
            ..Limits::PORTABLE
        },
        capabilities: Capabilities {
            unified_memory: attribute(CONCURRENT_MANAGED_ACCESS)? != 0,
            gpu_kernels: true,
            rust_kernels: true,
            doubles: true,
            subnormals: true,
            wide_atomics: true,
            ordered_atomics: true,
            primitives: true,
            device_primitives: true,
            persistent_kernels: attribute(KERNEL_EXEC_TIMEOUT)? == 0,
        },
        detail: Detail::Cuda(CudaDetail { compute_capability, driver_version }),
    })
}

// SAFETY: the driver aligns every allocation to at least 256 bytes, and with unified addressing
// pinned and managed memory has one address for both sides.
unsafe impl Backend for &'static Gpu {
    fn allocate(&self, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>> {
        memory::allocate(self, kind, bytes)
    }

    unsafe fn free(&self, kind: Memory, address: NonNull<u8>, _: usize) -> bool {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(self, kind, address.as_ptr()) }
    }

    fn hold(&self) -> Result<Hold> {
        Ok(Box::new(holds::Hold::new(self)?))
    }

    fn load(&self, kernel: &'static Kernel) -> Result<Readiness> {
        self.function(kernel).map(|_| Readiness::Ready)
    }

    fn occupancy(&self, kernel: &'static Kernel, grid: Grid) -> Result<usize> {
        let (function, mut blocks) = (self.function(kernel)?, 0);
        let threads = match kernel.form {
            Form::Groups { size } => size as i32,
            Form::Elements { .. } => crosslane_abi::BLOCK as i32,
            Form::Task => 1,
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

    fn accepts(&self, language: Language) -> Result<()> {
        foreign::accepts(language)
    }

    unsafe fn compile(
        &self,
        source: &Source<'_>,
        name: &str,
        layouts: &[ParameterLayout],
    ) -> Result<ForeignFunction> {
        // SAFETY: passed on from the caller.
        unsafe { foreign::compile(self, source, name, layouts) }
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
