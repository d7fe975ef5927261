//! A device whose launches only note their names, and whose driver takes two tickets at a time.

use crate::base::{
    Capabilities, CpuDetail, Detail, Info, Kind, Limits, Memory, Properties, Result, Workers, bail,
};
use crate::hal::*;
use crate::program::{ForeignFunction, Kernel, Language, ParameterLayout, Source};
use crate::storage::Device;
use crate::threads::Log;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

/// The name of a launch that the stream refuses.
pub const REFUSED: char = '!';
/// The name of a launch that the stream takes only when all earlier work has been retired.
pub const EXCLUSIVE: char = 'x';

const DEPTH: usize = 2;
const BATCH_DEPTH: usize = 3;

struct Model(Mode, Log<char>);

pub fn device(mode: Mode, ran: &Log<char>) -> Device {
    let capabilities = Capabilities {
        unified_memory: false,
        gpu_kernels: false,
        rust_kernels: true,
        doubles: true,
        subnormals: true,
        wide_atomics: true,
        ordered_atomics: true,
        primitives: false,
        device_primitives: false,
        persistent_kernels: false,
    };
    let (limits, detail) = (Limits::PORTABLE, Detail::Cpu(CpuDetail { vectors: "" }));
    let info = Info {
        kind: Kind::Cpu,
        model: String::new(),
        memory: 0,
        units: 1,
        limits,
        capabilities,
        detail,
    };
    let caps = Caps { mode, depth: DEPTH, batch_depth: BATCH_DEPTH, ..Caps::DRIVER };
    let backend = Box::new(Model(mode, ran.clone()));
    Device::new(String::new(), Workers::new(1), Opened { backend, info, caps })
}

// SAFETY: it allocates nothing.
unsafe impl Backend for Model {
    fn stream(&self, _: &Properties) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ModelStream {
            mode: self.0,
            ran: self.1.clone(),
            last: 0.into(),
            retired: 0.into(),
        }))
    }

    fn allocate(&self, _: Memory, _: usize) -> Result<Option<NonNull<u8>>> {
        unreachable!()
    }

    unsafe fn free(&self, _: Memory, _: NonNull<u8>, _: usize) -> bool {
        unreachable!()
    }

    unsafe fn transfer(&self, _: &Copy, _: Direction) -> Result<()> {
        unreachable!()
    }

    fn load(&self, _: &'static Kernel) -> Result<Readiness> {
        unreachable!()
    }

    fn occupancy(&self, _: &'static Kernel, _: Grid) -> Result<usize> {
        unreachable!()
    }

    fn accepts(&self, _: Language) -> Result<()> {
        unreachable!()
    }

    unsafe fn compile(
        &self,
        _: &Source<'_>,
        _: &str,
        _: &[ParameterLayout],
    ) -> Result<ForeignFunction> {
        unreachable!()
    }

    fn hold(&self) -> Result<Hold> {
        unreachable!()
    }

    fn interop(&self) -> Option<&dyn Interop> {
        None
    }
}

/// Its counts are plain atomics, which order nothing for loom.
struct ModelStream {
    mode: Mode,
    ran: Log<char>,
    last: AtomicU64,
    retired: AtomicU64,
}

fn name(work: &Work<'_>) -> char {
    let Work::Launch(launch, _) = work else { unreachable!() };
    launch.extent[0] as u8 as char
}

// SAFETY: work only notes its name, before its ticket is given.
unsafe impl Stream for ModelStream {
    unsafe fn submit<'a>(
        &self,
        work: &Work<'a>,
        _: bool,
        more: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started> {
        let (last, retired) = (self.last.load(Relaxed), self.retired.load(Relaxed));
        match name(work) {
            REFUSED => bail!(System, "refused"),
            EXCLUSIVE if retired < last => return Ok(Started::Full),
            name => self.ran.push(name),
        }
        if self.mode != Mode::Queued {
            return Ok(Started::Done(Report::default()));
        }
        let plain = more.map(|it| name(&it)).take_while(|it| ![REFUSED, EXCLUSIVE].contains(it));
        let end = last + 1 + plain.map(|name| self.ran.push(name)).count() as u64;
        assert!(last - retired < DEPTH as u64 && end - retired <= BATCH_DEPTH as u64, "too deep");
        self.last.store(end, Relaxed);
        Ok(Started::Tickets(last + 1..end + 1))
    }

    /// Work finishes when somebody asks about it.
    fn poll(&self, wanted: Option<Ticket>) -> Result<Progress> {
        Ok(Progress {
            finished: wanted.unwrap_or(0).max(self.retired.load(Relaxed)),
            printed: None,
        })
    }

    fn retire(&self, ticket: Ticket) -> Report {
        assert_eq!(self.retired.swap(ticket, Relaxed) + 1, ticket, "retired out of order");
        Report::default()
    }

    fn prepare(&self, _: &Plan<'_>) -> bool {
        false
    }

    fn wait_for(&self, _: &dyn Stream, _: Ticket) -> bool {
        false
    }

    fn notify(&self, _: Ticket, _: &Waker) -> bool {
        false
    }
}
