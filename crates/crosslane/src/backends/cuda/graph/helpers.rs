//! What a stream's replays share: a ring of records for their panics, and the counts of their loops.
//!
//! A launch in a graph has the same header in every replay, so it cannot know its replay's ticket.
//! Instead the last node of a graph that can panic moves on to the ring's next record, and the
//! host counts such replays to know whose record is whose.

use crate::backends::cuda::driver::Handle;
use crate::backends::cuda::launch::{LaunchShape, parameter};
use crate::backends::cuda::reports::Reports;
use crate::backends::cuda::{Gpu, reports};
use crate::base::{Panic, Result, bail};
use crate::hal::Loop;
use crosslane_abi::{Control, Fault, Header, IN_FLIGHT};
use std::mem::offset_of;

/// A graph with more is replayed by the host.
const MAX_LOOPS: usize = 256;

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
    /// The counts of the loops follow its control block.
    pub reports: Reports,
    /// The replays so far that could panic.
    count: u64,
}

impl Replays {
    pub fn new(gpu: &Gpu, helpers: Helpers, stream: Handle) -> Result<Self> {
        Ok(Self { helpers, reports: Reports::new(&gpu.context, stream, 8 * MAX_LOOPS)?, count: 0 })
    }

    /// The record of a replay that has just been launched, and can panic.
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
        (ticket != 0).then(|| (reports::describe(fault), (ticket & !Header::IN_GRAPH) as usize))
    }

    /// # Safety
    /// The values are that helper's parameters.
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
        // SAFETY: it has no parameters.
        unsafe { self.launch(gpu, stream, 0, []) }
    }

    pub(super) fn end_replay(&self, gpu: &Gpu, stream: Handle) -> Result<()> {
        let (first, step) = (self.reports.fault(0) as u64, size_of::<Fault>() as u64);
        // SAFETY: the control block, and the bounds of its ring.
        unsafe {
            self.launch(
                gpu,
                stream,
                1,
                [self.reports.control as u64, first, first + IN_FLIGHT as u64 * step, step],
            )
        }
    }

    /// Starts a graph's loop of that number or, given its terms, decides whether it goes on.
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
