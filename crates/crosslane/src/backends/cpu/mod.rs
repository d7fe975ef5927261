//! The CPU back end: its streams run work on the calling thread, helped by the device's pool.

mod fused;
mod graph;
mod memory;
mod payoff;
mod stream;
mod tiling;

#[cfg(feature = "cuda")]
pub(crate) use memory::total as total_memory;

use crate::base::{
    Capabilities, CpuDetail, Detail, Info, Kind, Limits, Memory, Properties, Result, Workers, bail,
};
use crate::hal::{
    Backend, Caps, Copy, Direction, FusionRules, Grid, Hold, Interop, Mode, Opened, Readiness,
    Stream, host,
};
use crate::program::{ForeignFunction, Kernel, Language, ParameterLayout, Source};
use crosslane_kernel::cpu::Isa;
use std::ptr::NonNull;

const DLPACK_CPU: i32 = 1;

pub(crate) struct Cpu {
    workers: &'static Workers,
    isa: Isa,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Cpu {
    pub fn open(workers: &'static Workers, mode: Mode) -> Result<Opened> {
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
                doubles: true,
                subnormals: true,
                wide_atomics: true,
                ordered_atomics: true,
                primitives: true,
                device_primitives: true,
                persistent_kernels: true,
            },
            detail: Detail::Cpu(CpuDetail { vectors: NAMES[isa as usize].0 }),
        };
        let caps = Caps {
            mode,
            has_own_memory: false,
            spare_bytes: 512 << 20,
            dlpack: Some([DLPACK_CPU; 3]),
            width: Caps::DRIVER.width.max(workers.seats()),
            // A group that waits gives up its thread's seat.
            compiles_at_first_use: false,
            groups_need_room: false,
            plans_can_print: true,
            // Within a core's second-level cache, with room to spare.
            tile_bytes: Some(128 << 10),
            fusion: FusionRules::cpu(info.units),
            ..Caps::DRIVER
        };
        Ok(Opened { backend: Box::new(Self { workers, isa }), info, caps })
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

    unsafe fn free(&self, _: Memory, address: NonNull<u8>, bytes: usize) -> bool {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(address, bytes) };
        true
    }

    fn load(&self, kernel: &'static Kernel) -> Result<Readiness> {
        if kernel.cpu.is_none() {
            bail!(
                Unsupported,
                "kernel `{}` is a `#[kernel(gpu)]`, which a CPU cannot run",
                kernel.name
            );
        }
        Ok(Readiness::Ready)
    }

    fn occupancy(&self, _: &'static Kernel, _: Grid) -> Result<usize> {
        Ok(self.workers.seats())
    }

    fn accepts(&self, _: Language) -> Result<()> {
        bail!(Mismatch, "it runs only Rust kernels")
    }

    unsafe fn compile(
        &self,
        _: &Source<'_>,
        _: &str,
        _: &[ParameterLayout],
    ) -> Result<ForeignFunction> {
        unreachable!("a CPU accepts no foreign language")
    }

    /// Nothing here waits for the whole device.
    fn hold(&self) -> Result<Hold> {
        Ok(Box::new(()))
    }

    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CpuStream::new(self.workers, properties.priority, self.isa)))
    }

    unsafe fn transfer(&self, copy: &Copy, _: Direction) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { host::copy(copy, None) };
        Ok(())
    }
}
