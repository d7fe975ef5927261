//! The CPU back end: its streams run work on the calling thread, helped by the device's pool.

mod bytes;
mod graph;
mod memory;
mod stream;

#[cfg(any(feature = "cuda", feature = "opencl"))]
pub(crate) use bytes::copy;
pub(crate) use bytes::fill;
pub(crate) use graph::{Run, Schedule};
#[cfg(feature = "cuda")]
pub(crate) use memory::total as total_memory;

use super::{Backend, Copy, Direction, Grid, Stream};
use crate::Result;
use crate::device::{Capabilities, CpuDetail, Detail, Info, Kind, Limits};
use crate::error::bail;
use crate::launch::kernel::Kernel;
use crate::memory::Memory;
use crate::queue::Properties;
use crate::workers::Workers;
use crosslane_kernel::cpu::Isa;
use std::ptr::NonNull;

pub(crate) struct Cpu {
    workers: &'static Workers,
    isa: Isa,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Cpu {
    pub fn open(workers: &'static Workers) -> Result<(Self, Info)> {
        const NAMES: [(&str, Isa); 3] =
            [("baseline", Isa::Baseline), ("avx2", Isa::Avx2), ("avx512", Isa::Avx512)];
        let mut isa = Isa::detect();
        if let Ok(most) = std::env::var("CROSSLANE_CPU_ISA") {
            let Some((_, most)) = NAMES.iter().find(|(name, _)| *name == most) else {
                bail!(Usage, "CROSSLANE_CPU_ISA is `{most}`; use baseline, avx2 or avx512");
            };
            isa = isa.min(*most);
        }
        let info = Info {
            kind: Kind::Cpu,
            model: model().unwrap_or_else(|| "CPU".into()),
            memory: memory::total(),
            units: workers.seats(),
            limits: Limits::PORTABLE,
            capabilities: Capabilities {
                unified_memory: true,
                gpu_kernels: false,
                rust_kernels: true,
                primitives: true,
            },
            detail: Detail::Cpu(CpuDetail { vectors: NAMES[isa as usize].0 }),
        };
        Ok((Self { workers, isa }, info))
    }
}

fn model() -> Option<String> {
    let text = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = text.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}

// SAFETY: `memory::allocate` gives aligned host memory.
unsafe impl Backend for Cpu {
    fn allocate(&self, _: Memory, bytes: usize) -> Result<Option<NonNull<u8>>> {
        Ok(memory::allocate(bytes))
    }

    unsafe fn free(&self, _: Memory, address: NonNull<u8>, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(address, bytes) }
    }

    fn load(&self, kernel: &'static Kernel) -> Result<()> {
        if kernel.cpu.is_none() {
            bail!(
                Unsupported,
                "kernel `{}` is a `#[kernel(gpu)]`, which a CPU cannot run",
                kernel.name
            );
        }
        Ok(())
    }

    fn resident(&self, _: &'static Kernel, _: Grid) -> Result<usize> {
        Ok(self.workers.seats())
    }

    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CpuStream::new(self.workers, properties.priority, self.isa)))
    }

    unsafe fn transfer(&self, copy: &Copy, _: Direction) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { bytes::copy(copy, None) };
        Ok(())
    }
}
