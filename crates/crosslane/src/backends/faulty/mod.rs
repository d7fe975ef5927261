//! A back end for tests, which fails or stalls at a chosen call.
//!
//! To the runtime it looks like a GPU: the host cannot use its memory, and work finishes only some
//! polls after it is handed over. The CPU back end does the actual work.

mod tests;

use super::cpu::Cpu;
use crate::base::{Error, Memory, Properties, Result, Workers, bail};
use crate::hal::{
    Backend, Caps, Copy, Direction, Grid, Hold, Interop, Mode, Opened, Plan, Progress, Readiness,
    Report, Started, Stream, Ticket, Work,
};
use crate::program::{ForeignFunction, Kernel, Language, ParameterLayout, Source};
use crate::storage::Device;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{HashSet, VecDeque};
use std::ptr::NonNull;
use std::task::Waker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// The chosen call fails, and no other.
    Once,
    /// The chosen call and all later ones fail, as after a lost context.
    Sticky,
    /// From the chosen call on no work finishes, until the script's plan changes.
    Stall,
    /// The chosen call and later calls of its function do not return until the script's plan
    /// changes.
    Block,
}

#[derive(Default)]
struct Script {
    /// The fault, and the function that it strikes. Each function's calls are counted separately,
    /// since the order of different functions' calls varies.
    plan: Option<(Fault, &'static str)>,
    /// How many calls of that function succeed before the fault strikes.
    spared: usize,
    has_struck: bool,
    /// The addresses of the large blocks, which the pool can give back.
    blocks: HashSet<usize>,
    streams: usize,
}

struct Faulty {
    cpu: Box<dyn Backend>,
    script: Mutex<Script>,
}

impl Faulty {
    fn open() -> (Device, &'static Self) {
        let workers = Workers::new(2);
        let Opened { backend: cpu, info, .. } = Cpu::open(workers, Mode::Pooled).unwrap();
        let faulty: &Self = Box::leak(Box::new(Self { cpu, script: Mutex::default() }));
        let caps = Caps { shares_blocks: false, ..Caps::DRIVER };
        let opened = Opened { backend: Box::new(faulty), info, caps };
        (Device::assemble("faulty".into(), workers, opened), faulty)
    }

    /// Counts a call of the function `name`, and fails or blocks it if the script says so.
    fn call(&self, name: &'static str) -> Result<()> {
        let mut script = self.script.lock();
        let Some((fault, _)) = script.plan.filter(|plan| plan.1 == name || script.has_struck)
        else {
            return Ok(());
        };
        if script.spared > 0 {
            script.spared -= 1;
            return Ok(());
        }
        let is_first = !std::mem::replace(&mut script.has_struck, true);
        while script.plan == Some((Fault::Block, name)) {
            MutexGuard::unlocked(&mut script, std::thread::yield_now);
        }
        if fault == Fault::Sticky || fault == Fault::Once && is_first {
            bail!(System, "{name} failed: a planned fault");
        }
        Ok(())
    }

    fn has_struck(&self, fault: Fault) -> bool {
        let script = self.script.lock();
        script.has_struck && script.plan.is_some_and(|plan| plan.0 == fault)
    }
}

// SAFETY: the memory is the CPU back end's.
unsafe impl Backend for &'static Faulty {
    fn allocate(&self, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>> {
        let address = self.call("allocate").and_then(|()| self.cpu.allocate(kind, bytes))?;
        let large = address.filter(|_| bytes > tests::BYTES / 2).map(|it| it.addr().get());
        self.script.lock().blocks.extend(large);
        Ok(address)
    }

    unsafe fn free(&self, kind: Memory, address: NonNull<u8>, bytes: usize) -> bool {
        assert!(self.script.lock().blocks.remove(&address.addr().get()), "freed twice");
        // SAFETY: passed on from the caller.
        unsafe { self.cpu.free(kind, address, bytes) }
    }

    fn accepts(&self, language: Language) -> Result<()> {
        self.cpu.accepts(language)
    }

    unsafe fn compile(
        &self,
        _: &Source<'_>,
        _: &str,
        _: &[ParameterLayout],
    ) -> Result<ForeignFunction> {
        unreachable!("it accepts no foreign language")
    }

    fn hold(&self) -> Result<Hold> {
        self.cpu.hold()
    }

    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    fn load(&self, _: &'static Kernel) -> Result<Readiness> {
        self.call("load").map(|()| Readiness::Ready)
    }

    fn occupancy(&self, kernel: &'static Kernel, grid: Grid) -> Result<usize> {
        self.call("occupancy").and_then(|()| self.cpu.occupancy(kernel, grid))
    }

    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>> {
        let cpu = self.call("stream").and_then(|()| self.cpu.stream(properties))?;
        self.script.lock().streams += 1;
        Ok(Box::new(FaultyStream { device: self, cpu, work: Mutex::default() }))
    }

    unsafe fn transfer(&self, copy: &Copy, direction: Direction) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.call("transfer").and_then(|()| unsafe { self.cpu.transfer(copy, direction) })
    }
}

struct FaultyStream {
    device: &'static Faulty,
    cpu: Box<dyn Stream>,
    work: Mutex<Tickets>,
}

#[derive(Default)]
struct Tickets {
    /// The reports of the unretired tickets, in order.
    reports: VecDeque<Report>,
    last: u64,
    finished: u64,
    lost: Option<Error>,
}

impl Drop for FaultyStream {
    fn drop(&mut self) {
        self.device.script.lock().streams -= 1;
    }
}

// SAFETY: the work is done, in order, before its ticket is given.
unsafe impl Stream for FaultyStream {
    unsafe fn submit<'a>(
        &self,
        work: &Work<'a>,
        timed: bool,
        more: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started> {
        self.device.call("run")?;
        // SAFETY: passed on from the caller.
        let Started::Done(report) = unsafe { self.cpu.submit(work, timed, more) }? else {
            unreachable!()
        };
        let mut work = self.work.lock();
        work.reports.push_back(report);
        work.last += 1;
        Ok(Started::Tickets(work.last..work.last + 1))
    }

    /// The plan lacks the runs that the CPU's stream needs.
    fn prepare(&self, _: &Plan<'_>) -> bool {
        false
    }

    fn wait_for(&self, _: &dyn Stream, _: Ticket) -> bool {
        self.device.call("wait_for").is_ok()
    }

    /// Each poll with a `wanted` ticket finishes one ticket. Only polls that finish one count as
    /// calls, so that the number of calls hardly depends on timing.
    fn poll(&self, wanted: Option<Ticket>) -> Result<Progress> {
        self.work.lock().lost.clone().map_or(Ok(()), Err)?;
        let Tickets { last, finished, .. } = *self.work.lock();
        if wanted.is_none() || finished == last || self.device.has_struck(Fault::Stall) {
            return Ok(Progress { finished, printed: None });
        }
        self.device.call("poll").inspect_err(|it| self.work.lock().lost = Some(it.clone()))?;
        self.work.lock().finished = finished + 1;
        Ok(Progress { finished: finished + 1, printed: None })
    }

    fn notify(&self, _: Ticket, _: &Waker) -> bool {
        false
    }

    fn retire(&self, _: Ticket) -> Report {
        self.work.lock().reports.pop_front().expect("each ticket is retired once")
    }
}
