//! Finds and opens devices.

use super::name::Name;
use crate::backends::cpu;
use crate::backends::cpu::Cpu;
use crate::base::{Error, ErrorKind, Kind, Result, Workers, bail};
use crate::engine::{diagnosis, exit};
use crate::hal::{Context, Handle, Mode, Opened};
use crate::program::images;
use crate::storage::Device;
use parking_lot::Mutex;
use std::sync::Once;

#[cfg(feature = "cuda")]
use crate::backends::cuda;

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Opened, Result, Workers, bail};

    pub fn count() -> Result<usize> {
        bail!(NoDevice, "the CUDA back end was not built; turn on crosslane's `cuda` feature");
    }

    pub fn open(_: usize, _: &'static Workers) -> Result<Opened> {
        count().and_then(|_| bail!(NoDevice, "there is no CUDA device"))
    }
}

#[cfg(feature = "opencl")]
use crate::backends::opencl;

#[cfg(not(feature = "opencl"))]
mod opencl {
    use super::{Handle, Opened, Result, bail};

    pub fn count() -> Result<usize> {
        bail!(NoDevice, "the OpenCL back end was not built; turn on crosslane's `opencl` feature");
    }

    pub fn open(_: usize) -> Result<Opened> {
        count().and_then(|_| bail!(NoDevice, "there is no OpenCL device"))
    }

    pub fn gpus() -> Vec<(usize, Result<()>)> {
        Vec::new()
    }

    pub unsafe fn adopt(_: Handle, _: Handle) -> Result<Opened> {
        open(0)
    }
}

/// The open devices, each with the name that it was opened by. Adopted devices have no such name.
static OPEN: Mutex<Vec<(Option<Name>, Device)>> = Mutex::new(Vec::new());

/// The most workers that a device with a driver gets. They copy to and from pinned memory, and more
/// would add no bandwidth.
const GPU_THREADS: usize = 8;

impl Device {
    /// Opens a device. Opening one name twice gives the same device.
    ///
    /// | Name | Device |
    /// |---|---|
    /// | `auto` | the one named by `CROSSLANE_DEVICE`; else the first GPU that can run all the program's kernels, through CUDA or else OpenCL; else `cpu`, with a line on standard error that says why a GPU was passed over |
    /// | `cpu` | all cores |
    /// | `cpu:N` | another CPU device, with its own threads and buffers |
    /// | `cpu:threads=4`, `cpu:N:threads=4` | one with that many threads |
    /// | `cpu:inline` | runs each command on the thread that submits it, unless it has to wait |
    /// | `cuda:N` | an NVIDIA GPU |
    /// | `opencl:N` | a device of any OpenCL driver |
    ///
    /// # Errors
    /// [`NoDevice`](ErrorKind::NoDevice), with the reason and a list of this machine's devices.
    pub fn open(name: &str) -> Result<Self> {
        crate::trace::start_from_environment().and(diagnosis::start_from_environment())?;
        let open = |text: &str, origin: &str| {
            let name = Name::parse(&text.trim().to_ascii_lowercase())
                .map_err(|why| Error::new(ErrorKind::NoDevice, why));
            name.and_then(open).map_err(|why| {
                let devices = Self::names().join(", ");
                let message = format!(
                    "cannot open the device `{text}`{origin}: {why}\n  this machine has: {devices} \
                     (and cpu:N, cpu:threads=N, cpu:inline)"
                );
                Error::new(why.kind(), message)
            })
        };
        let is_auto = |name: &str| name.trim().eq_ignore_ascii_case("auto");
        if !is_auto(name) {
            return open(name, "");
        }
        let chosen = std::env::var_os("CROSSLANE_DEVICE").unwrap_or_default();
        match chosen.to_string_lossy() {
            chosen if !chosen.is_empty() && !is_auto(&chosen) => {
                open(&chosen, " (from CROSSLANE_DEVICE)")
            }
            _ => first_gpu().map_or_else(|| open("cpu", ""), Ok),
        }
    }

    /// The names of this machine's devices. To learn why one is missing, try to open it.
    pub fn names() -> Vec<String> {
        let gpus = (0..cuda::count().unwrap_or(0)).map(|number| Name::Cuda(number).to_string());
        let others =
            (0..opencl::count().unwrap_or(0)).map(|number| Name::OpenCl(number).to_string());
        ["cpu".into()].into_iter().chain(gpus).chain(others).collect()
    }

    /// Returns the device for another library's context. Adopting a context twice gives the same
    /// device.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) for a CPU, and for a CUDA context that is not its
    /// GPU's primary one.
    ///
    /// # Safety
    /// The handles are live ones of the back end `kind`.
    pub unsafe fn adopt(kind: Kind, context: Context) -> Result<Self> {
        crate::trace::start_from_environment().and(diagnosis::start_from_environment())?;
        let has_it = |device: &Self| {
            device.native(kind).and_then(|it| it.context()).is_ok_and(|it| it == context)
        };
        if kind != Kind::OpenCl {
            let gpu = (kind == Kind::Cuda).then(|| open(Name::Cuda(context.device))).transpose()?;
            let Some(gpu) = gpu.filter(has_it) else {
                bail!(Unsupported, "only an OpenCL context or a GPU's primary one can be adopted");
            };
            return Ok(gpu);
        }
        let mut open = OPEN.lock();
        if let Some((_, device)) = open.iter().find(|(_, device)| has_it(device)) {
            return Ok(device.clone());
        }
        let device = Handle(std::ptr::with_exposed_provenance_mut(context.device));
        // SAFETY: passed on from the caller.
        let opened = unsafe { opencl::adopt(Handle(context.context), device) }?;
        let name = format!("opencl:adopted:{}", open.iter().filter(|it| it.0.is_none()).count());
        let device = Device::assemble(name, Workers::new(cpu::cores().min(GPU_THREADS)), opened);
        Ok(open.push_mut((None, device)).1.clone())
    }
}

/// The GPU that `auto` takes. The first call says why it passes over any.
fn first_gpu() -> Option<Device> {
    static EXPLAINED: Once = Once::new();
    let mut reasons = Vec::new();
    let nvidia = (0..cuda::count().unwrap_or(0)).map(|number| (Name::Cuda(number), Ok(())));
    let others = std::iter::once_with(opencl::gpus)
        .flatten()
        .map(|(number, suits)| (Name::OpenCl(number), suits));
    let gpu = nvidia.chain(others).find_map(|(name, suits)| {
        let opened = images::why_incomplete()
            .map_or_else(|| suits.and_then(|()| open(name)).map_err(|why| why.to_string()), Err);
        opened
            .map_err(|why| reasons.push(format!("crosslane: `auto` passes over {name}: {why}")))
            .ok()
    });
    EXPLAINED.call_once(|| reasons.iter().for_each(|line| eprintln!("{line}")));
    gpu
}

fn open(name: Name) -> Result<Device> {
    crate::base::refuse_if_forked()?;
    let mut open = OPEN.lock();
    if let Some((_, device)) = open.iter().find(|(known, _)| *known == Some(name)) {
        return Ok(device.clone());
    }
    let (mode, seats) = match name {
        Name::Cpu { threads, .. } => (Mode::Pooled, threads.unwrap_or_else(cpu::cores)),
        Name::Inline => (Mode::Inline, 1),
        Name::Cuda(number) if number >= cuda::count()? => bail!(NoDevice, "there is no such GPU"),
        Name::OpenCl(number) if number >= opencl::count()? => {
            bail!(NoDevice, "there is no such device")
        }
        Name::Cuda(_) | Name::OpenCl(_) => (Mode::Queued, cpu::cores().min(GPU_THREADS)),
    };
    let workers = Workers::new(seats);
    let opened = match name {
        Name::OpenCl(number) => opencl::open(number)?,
        Name::Cuda(number) => cuda::open(number, workers)?,
        _ => Cpu::open(workers, mode)?,
    };
    let device = Device::assemble(name.to_string(), workers, opened);
    Ok(open.push_mut((Some(name), device)).1.clone())
}

impl Device {
    /// Makes a device of an opened back end, and installs the process's handlers for `fork` and
    /// exit.
    pub(crate) fn assemble(name: String, workers: &'static Workers, opened: Opened) -> Self {
        crate::base::watch_forks();
        // Exit handlers run in reverse order. The driver has registered its own by now, so ours
        // runs while the driver still works.
        crate::base::exit::finish_with(exit::finish);
        Self::new(name, workers, opened)
    }
}
