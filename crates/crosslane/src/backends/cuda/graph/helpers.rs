//! The state that a stream's replays share, and the kernels of `helpers.ptx` that maintain it: a
//! ring of fault records, and the iteration counts of loops.
//!
//! A launch in a graph has the same header in every replay, so it cannot know its replay's ticket.
//! Instead the last node of a graph that can panic moves on to the ring's next record, and the
//! host counts such replays to know whose record is whose.

use crate::backends::cuda::Gpu;
use crate::backends::cuda::driver::Handle;
use crate::backends::cuda::launch::{LaunchShape, parameter};
use crate::backends::cuda::reports::Reports;
use crate::base::{Panic, Result, bail};
use crate::hal::{Loop, describe_fault};
use crosslane_abi::{Control, Fault, Header, IN_FLIGHT};
use std::mem::offset_of;

/// The most loops in a native graph. The host replays a graph that has more.
const MAX_LOOPS: usize = 256;

/// The kernels `nothing`, `end_replay` and `steer`.
#[derive(Clone, Copy)]
pub struct Helpers([Handle; 3]);

impl Helpers {
    pub fn load(gpu: &Gpu) -> Result<Self> {
        let ptx = concat!(include_str!("helpers.ptx"), "\0")
            .replace("CLAIMED", &offset_of!(Control, claimed).to_string())
            .replace("FAULTS", &offset_of!(Control, faults).to_string());
        let module = gpu.context.load_ptx(ptx.as_bytes(), None)?;
        let find = |name| gpu.context.find(module, name);
        Ok(Self([find("nothing")?, find("end_replay")?, find("steer")?]))
    }
}

pub struct Replays {
    helpers: Helpers,
    /// The replays' fault records and control block. The loops' counts follow the control block.
    pub reports: Reports,
    /// How many replays that can panic have been launched.
    count: u64,
}

impl Replays {
    pub fn new(gpu: &Gpu, helpers: Helpers, stream: Handle) -> Result<Self> {
        Ok(Self { helpers, reports: Reports::new(&gpu.context, stream, 8 * MAX_LOOPS)?, count: 0 })
    }

    /// The number of the fault record of a replay that has just been launched, and can panic.
    pub fn next_record(&mut self) -> u64 {
        self.count += 1;
        self.count - 1
    }

    /// The replay's panic, and the number of the leaf that it was in.
    ///
    /// # Safety
    /// The replay has finished, and fewer than `IN_FLIGHT` have been launched since.
    pub unsafe fn take_panic(&self, record: u64) -> Option<(Box<Panic>, usize)> {
        // SAFETY: no replay that uses this record is running.
        let fault = unsafe { &mut *self.reports.fault(record) };
        let ticket = std::mem::take(&mut fault.ticket);
        (ticket != 0).then(|| (describe_fault(fault), (ticket & !Header::IN_GRAPH) as usize))
    }

    /// # Safety
    /// `values` are the parameters of the kernel with the index `helper`.
    unsafe fn launch<const N: usize>(
        &self,
        gpu: &Gpu,
        stream: Handle,
        helper: usize,
        values: [u64; N],
    ) -> Result<()> {
        let parameters = &mut values.each_ref().map(parameter);
        // SAFETY: passed on from the caller.
        unsafe {
            LaunchShape::one_thread(self.helpers.0[helper]).start(
                (&gpu.context, stream),
                None,
                parameters,
            )
        }
    }

    pub(super) fn nothing(&self, gpu: &Gpu, stream: Handle) -> Result<()> {
        // SAFETY: the kernel has no parameters.
        unsafe { self.launch(gpu, stream, 0, []) }
    }

    pub(super) fn end_replay(&self, gpu: &Gpu, stream: Handle) -> Result<()> {
        let (first, step) = (self.reports.fault(0) as u64, size_of::<Fault>() as u64);
        // SAFETY: the kernel takes the control block, the bounds of its ring, and a record's size.
        unsafe {
            self.launch(
                gpu,
                stream,
                1,
                [self.reports.control as u64, first, first + IN_FLIGHT as u64 * step, step],
            )
        }
    }

    /// Launches the kernel that sets the condition of loop `number`. Without `terms` it starts the
    /// loop, and with them it decides whether the loop runs again.
    pub(super) fn steer(
        &self,
        gpu: &Gpu,
        stream: Handle,
        (condition, number): (u64, usize),
        terms: Option<Loop>,
    ) -> Result<()> {
        if number >= MAX_LOOPS {
            bail!(Limit, "a native graph has at most {MAX_LOOPS} loops");
        }
        let count = self.reports.control.wrapping_add(1).cast::<u64>().wrapping_add(number);
        let (flag, limit) = terms.map_or((0, 1), |it| (it.flag as u64, it.limit));
        // SAFETY: the count is this loop's, and a replay has the use of its flag.
        unsafe {
            self.launch(
                gpu,
                stream,
                2,
                [self.reports.control as u64, condition, count as u64, flag, limit],
            )
        }
    }
}
