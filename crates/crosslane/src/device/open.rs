//! Finds and opens devices.

use super::name::Name;
use super::{Device, Info, Inner, Mode};
use crate::backend::Backend;
use crate::backend::cpu::{self, Cpu};
use crate::error::bail;
use crate::workers::Workers;
use crate::{Error, ErrorKind, Result};
use parking_lot::Mutex;

#[cfg(feature = "cuda")]
use crate::backend::cuda;

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Backend, Info, Result, Workers, bail};

    pub fn count() -> Result<usize> {
        bail!(NoDevice, "the CUDA back end was not built; turn on crosslane's `cuda` feature");
    }

    pub fn has_every_kernel() -> bool {
        false
    }

    pub fn open(_: usize, _: &'static Workers) -> Result<(Box<dyn Backend>, Info)> {
        count().and_then(|_| bail!(NoDevice, "there is no CUDA device"))
    }
}

/// A GPU's threads copy to and from pinned memory; more than this add no bandwidth.
const GPU_THREADS: usize = 8;

impl Device {
    /// Opens a device. Opening one name twice gives the same device.
    ///
    /// | Name | Device |
    /// |---|---|
    /// | `auto` | the one named by `CROSSLANE_DEVICE`; else the first GPU, if it can run all the program's kernels; else `cpu` |
    /// | `cpu` | all cores |
    /// | `cpu:N` | another CPU device, with its own threads and buffers |
    /// | `cpu:threads=4`, `cpu:N:threads=4` | one with that many threads |
    /// | `cpu:inline` | runs each command on the thread that submits it, unless it has to wait |
    /// | `cuda:N` | an NVIDIA GPU |
    /// | `cuda:N:resident` | the same GPU, whose queues are [`resident`](crate::queue::QueueBuilder::resident) unless built otherwise |
    ///
    /// # Errors
    /// [`NoDevice`](ErrorKind::NoDevice), with the reason and the devices that there are.
    pub fn open(name: &str) -> Result<Self> {
        crate::trace::start_from_environment()?;
        let open = |text: &str, origin: &str| {
            let whole = text.trim().to_ascii_lowercase();
            let gpu = whole.strip_suffix(":resident").filter(|rest| rest.starts_with("cuda"));
            let name = Name::parse(gpu.unwrap_or(&whole))
                .map_err(|why| Error::new(ErrorKind::NoDevice, why));
            let named = |Self(inner, _)| Self(inner, gpu.map(|_| &*inner.resident_name));
            name.and_then(open).map(named).map_err(|why| {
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
            _ => {
                let gpus = if cuda::has_every_kernel() { cuda::count().unwrap_or(0) } else { 0 };
                let gpu = (0..gpus).find_map(|number| self::open(Name::Cuda(number)).ok());
                gpu.map_or_else(|| open("cpu", ""), Ok)
            }
        }
    }

    /// The names of this machine's devices. To learn why one is missing, try to open it.
    pub fn names() -> Vec<String> {
        let gpus = (0..cuda::count().unwrap_or(0)).map(|number| Name::Cuda(number).to_string());
        ["cpu".into()].into_iter().chain(gpus).collect()
    }
}

fn open(name: Name) -> Result<Device> {
    static OPEN: Mutex<Vec<(Name, Device)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    if let Some((_, device)) = open.iter().find(|(known, _)| *known == name) {
        return Ok(device.clone());
    }
    let (mode, seats) = match name {
        Name::Cpu { threads, .. } => (Mode::Pooled, threads.unwrap_or_else(cpu::cores)),
        Name::Inline => (Mode::Inline, 1),
        Name::Cuda(number) if number >= cuda::count()? => bail!(NoDevice, "there is no such GPU"),
        Name::Cuda(_) => (Mode::Queued, cpu::cores().min(GPU_THREADS)),
    };
    let workers = Workers::new(seats);
    let (backend, info): (Box<dyn Backend>, Info) = match name {
        Name::Cuda(number) => cuda::open(number, workers)?,
        _ => Cpu::open(workers).map(|(cpu, info)| (Box::new(cpu) as _, info))?,
    };
    let (pool, monitor, grids, globals) = Default::default();
    let inner = Inner {
        name: name.to_string(),
        resident_name: format!("{name}:resident"),
        info,
        mode,
        backend,
        workers,
        pool,
        monitor,
        grids,
        globals,
    };
    let device = Device(Box::leak(Box::new(inner)), None);
    if mode == Mode::Queued
        && let Err(error) = device.monitor().start()
    {
        bail!(System, "cannot start a thread: {error}");
    }
    open.push((name, device.clone()));
    Ok(device)
}
