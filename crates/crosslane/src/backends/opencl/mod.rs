//! The OpenCL back end. It uses in-order command queues alone.

mod bytes;
mod cache;
mod describe;
mod driver;
mod foreign;
mod functions;
mod fused;
mod interop;
mod issuer;
mod launch;
mod lender;
mod memory;
mod mesa;
mod reports;
mod sharing;
mod staging;
mod stream;
mod ticks;

use super::patterns::{Background, Patterns};
use crate::base::{Memory, Properties, Result, bail};
use crate::hal::{
    Backend, Caps, Copy, Direction, Grid, Handle, Hold, Interop, Opened, Readiness, Stream,
};
use crate::program::{ForeignFunction, Kernel, Language, ParameterLayout, Source, images};
use describe::Traits;
use driver::{Driver, cl};
use parking_lot::Mutex;
use std::ptr::{NonNull, null};
use std::sync::LazyLock;

/// An open OpenCL device. It lives as long as the process, and so does its context.
struct Cl {
    driver: &'static Driver,
    device: Handle,
    context: Handle,
    traits: Traits,
    allocations: memory::Allocations,
    uses: sharing::Uses,
    functions: functions::Functions,
    patterns: Patterns<fused::Program>,
    background: Background,
    lender: lender::Lender,
    spare_reports: reports::Spares,
    /// Idle queues, for calls that block.
    spare_queues: Mutex<Vec<Handle>>,
}

/// The devices of all platforms. They are listed once, so that their numbers stay the same, and by
/// one thread, since some loaders have races.
fn devices() -> Result<&'static [Handle]> {
    static DEVICES: LazyLock<Result<Vec<Handle>>> = LazyLock::new(|| {
        let devices = Driver::get()?.devices();
        if devices.is_empty() {
            bail!(NoDevice, "no OpenCL driver has a device");
        }
        Ok(devices)
    });
    DEVICES.as_deref().map_err(Clone::clone)
}

pub(crate) fn count() -> Result<usize> {
    devices().map(<[_]>::len)
}

/// The numbers of the devices that are GPUs, each with the reason why it cannot run one of the program's
/// kernels, if there is one.
pub(crate) fn gpus() -> Vec<(usize, Result<()>)> {
    // Loading the drivers takes tens of milliseconds, which a machine without a GPU is spared.
    let has_none = cfg!(target_os = "linux")
        && !["/dev/dri", "/dev/dxg"].iter().any(|it| std::path::Path::new(it).exists());
    let judge = |(number, device): (usize, &Handle)| {
        let traits =
            describe::device(Driver::get().ok()?, *device, true).ok().filter(|it| it.1.is_gpu)?.1;
        Some((number, images::all().iter().try_for_each(|it| traits.admit(it).map(drop))))
    };
    if has_none { &[] } else { devices().unwrap_or_default() }
        .iter()
        .enumerate()
        .filter_map(judge)
        .collect()
}

pub(crate) fn open(number: usize) -> Result<Opened> {
    const PLATFORM: usize = 0x1084;
    let (driver, device) = (Driver::get()?, devices()?[number]);
    // SAFETY: the device is the driver's, and the list of properties ends in a zero.
    let context = unsafe {
        let properties = [PLATFORM, describe::platform(driver, device)?.0.addr(), 0];
        cl!(driver, new clCreateContext(properties.as_ptr(), 1, &raw const device, null(), null()))?
    };
    Cl::start(driver, device, (context, true))
}

/// # Safety
/// `context` is a live OpenCL context, and `device` an OpenCL device.
pub(crate) unsafe fn adopt(context: Handle, device: Handle) -> Result<Opened> {
    const DEVICES: u32 = 0x1081;
    let driver = Driver::get()?;
    // SAFETY: passed on from the caller.
    let is_alone = unsafe {
        let devices = driver::info!(driver, clGetContextInfo(context, DEVICES) -> list)?;
        if !devices.chunks(size_of::<Handle>()).any(|it| it == device.0.addr().to_ne_bytes()) {
            bail!(Mismatch, "the OpenCL device is not one of that context's");
        }
        cl!(driver, clRetainContext(context))?;
        devices.len() == size_of::<Handle>()
    };
    Cl::start(driver, device, (context, is_alone))
}

impl Cl {
    /// `is_alone` says that the context has no other device.
    fn start(
        driver: &'static Driver,
        device: Handle,
        (context, is_alone): (Handle, bool),
    ) -> Result<Opened> {
        let (info, traits) = describe::device(driver, device, is_alone)?;
        let caps = Caps {
            largest_block: traits.largest_buffer,
            // A kernel's argument is a whole `cl_mem`, so buffers cannot share one.
            shares_blocks: false,
            moves_unified: false,
            uses_host_cores: traits.is_cpu,
            compiles_at_first_use: true,
            waiting_groups_must_fit: true,
            // NVIDIA's driver waits for every running kernel when it loads a program or allocates a buffer.
            launches_can_meet: traits.shares_atomics,
            // A driver for a CPU copies on the threads that waiting groups occupy.
            primitive_memory: if traits.shares_atomics { Memory::Pinned } else { Memory::Device },
            // A fused kernel takes one item at a time.
            tile_bytes: Some(0),
            fusion: traits.fusion(),
            // Only launches that wait in a lane can be fused, and they wait only for a worker.
            long_run: 16,
            backlog: 2,
            // With less room than a whole run, short runs would make room only for short runs.
            batch_depth: Caps::DRIVER.depth + traits.longest_run(),
            ..Caps::DRIVER
        };
        let (allocations, uses, functions, patterns, lender, spare_queues) = Default::default();
        let cl: &Self = Box::leak(Box::new(Self {
            driver,
            device,
            context,
            traits,
            allocations,
            uses,
            functions,
            patterns,
            background: Background::default(),
            lender,
            spare_reports: reports::Spares::default(),
            spare_queues,
        }));
        crate::base::exit::register();
        Ok(Opened { backend: Box::new(cl), info, caps })
    }

    fn queue(&self, is_timed: bool) -> Result<Handle> {
        const PROFILING: u64 = 2;
        let properties = if is_timed { PROFILING } else { 0 };
        // SAFETY: the context and its device are alive.
        unsafe { cl!(self.driver, new clCreateCommandQueue(self.context, self.device, properties)) }
    }

    /// Calls `issue` with an idle queue, and waits for that queue to finish, even if `issue` fails.
    fn now<R>(&self, issue: impl FnOnce(Handle) -> Result<R>) -> Result<R> {
        let spare = self.spare_queues.lock().pop();
        let queue = spare.map_or_else(|| self.queue(false), Ok)?;
        // SAFETY: the queue is alive.
        let (issued, drained) = (issue(queue), unsafe { cl!(self.driver, clFinish(queue)) });
        self.spare_queues.lock().push(queue);
        issued.and_then(|result| drained.map(|()| result))
    }
}

// SAFETY: `memory.rs` gives aligned addresses, which are the host's for pinned memory.
unsafe impl Backend for &'static Cl {
    fn allocate(&self, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>> {
        self.allocate_buffer(kind, bytes)
    }

    unsafe fn free(&self, _: Memory, address: NonNull<u8>, bytes: usize) -> bool {
        // SAFETY: passed on from the caller.
        unsafe { self.free_buffer(address, bytes) };
        true
    }

    /// Prevents nothing. The drivers for a CPU have no call that waits for the device, and on NVIDIA's a
    /// kernel's wait has a limit.
    fn hold(&self) -> Result<Hold> {
        Ok(Box::new(()))
    }

    fn load(&self, kernel: &'static Kernel) -> Result<Readiness> {
        self.readiness(kernel)
    }

    /// OpenCL has no such query. Where no number is sure, this is one group for each compute unit.
    fn occupancy(&self, _: &'static Kernel, _: Grid) -> Result<usize> {
        Ok(Some(self.traits.resident_groups).filter(|it| *it > 0).unwrap_or(self.traits.units))
    }

    fn accepts(&self, language: Language) -> Result<()> {
        match language {
            Language::OpenClC if self.traits.has_compiler => Ok(()),
            Language::SpirV if self.traits.takes_spirv => Ok(()),
            Language::OpenClC | Language::SpirV => {
                bail!(Unsupported, "its driver does not take it")
            }
            _ => bail!(Mismatch, "it is an OpenCL device"),
        }
    }

    unsafe fn compile(
        &self,
        source: &Source<'_>,
        name: &str,
        layouts: &[ParameterLayout],
    ) -> Result<ForeignFunction> {
        foreign::compile(self, source, name, layouts)
    }

    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::ClStream::new(self, self.queue(properties.profiling)?)))
    }

    unsafe fn transfer(&self, copy: &Copy, _: Direction) -> Result<()> {
        if [copy.from, copy.to].into_iter().all(|it| memory::locate(it).is_none()) {
            // SAFETY: passed on from the caller.
            unsafe { crate::hal::host::copy(copy, None) };
            return Ok(());
        }
        // SAFETY: passed on from the caller; `now` waits for the copy, whose event is this call's.
        self.now(|queue| unsafe {
            let issue = |event| bytes::copy(self, queue, copy, event);
            self.in_turn(queue, [(copy.from, false), (copy.to, true)], issue)
                .map(|it| self.release_event(it))
        })
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }
}
