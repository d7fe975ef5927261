//! What a stream's replays share: a ring of records for their panics, and the counts of their loops.
//!
//! A launch in a graph has the same header in every replay, so it cannot know its replay's ticket.
//! Instead the last node of a graph that can panic moves on to the ring's next record, and the
//! host counts such replays to know whose record is whose.

use crate::backend::cuda::Gpu;
use crate::backend::cuda::context::cuda;
use crate::backend::cuda::driver::Handle;
use crate::backend::cuda::launch::{Shape, parameter};
use crate::backend::cuda::reports;
use crate::error::bail;
use crate::graph::Repeat;
use crate::{Panic, Result};
use crosslane_abi::{Control, Fault, Header, IN_FLIGHT, Printed};
use std::mem::offset_of;

/// A graph with more is replayed by the host.
const MAX_LOOPS: usize = 256;

const _: () = assert!(offset_of!(Control, claimed) == 24 && offset_of!(Control, faults) == 32);

#[derive(Clone, Copy)]
pub struct Helpers([Handle; 3]);

impl Helpers {
    pub fn load(gpu: &Gpu) -> Result<Self> {
        let module =
            gpu.context.load_ptx(concat!(include_str!("helpers.ptx"), "\0").as_bytes(), None)?;
        let find = |name| gpu.context.find(module, name);
        Ok(Self([find("nothing")?, find("end_replay")?, find("steer")?]))
    }
}

pub struct Replays {
    helpers: Helpers,
    /// In GPU memory, with the loops' counts after it.
    pub control: *mut Control,
    /// In host memory.
    faults: *mut Fault,
    /// The replays so far that could panic.
    count: usize,
}

// SAFETY: the memory lives as long as the process, and belongs to one stream.
unsafe impl Send for Replays {}

impl Replays {
    pub fn new(gpu: &Gpu, helpers: Helpers, stream: Handle) -> Result<Self> {
        let (context, mut control) = (&gpu.context, std::ptr::null_mut());
        let faults = context.pinned(IN_FLIGHT * size_of::<Fault>())?.cast::<Fault>();
        let initial =
            Control { printed: Printed::default(), claimed: 0, faults, text: std::ptr::null_mut() };
        // SAFETY: fresh memory of those sizes. The driver has taken its copy of `initial` on return.
        unsafe {
            faults.write_bytes(0, IN_FLIGHT);
            cuda!(context, cuMemAlloc_v2(&raw mut control, size_of::<Control>() + 8 * MAX_LOOPS))?;
            cuda!(
                context,
                cuMemcpyAsync(control, parameter(&initial).cast(), size_of::<Control>(), stream)
            )?;
        }
        Ok(Self { helpers, control: control.cast(), faults, count: 0 })
    }

    /// The record of a replay that has just been launched, and can panic.
    pub fn next_record(&mut self) -> usize {
        self.count += 1;
        (self.count - 1) % IN_FLIGHT
    }

    /// The replay's panic, and the number of the leaf that it was in.
    ///
    /// # Safety
    /// The replay has finished, and fewer than `IN_FLIGHT` have been launched since.
    pub unsafe fn take_panic(&self, record: usize) -> Option<(Box<Panic>, usize)> {
        // SAFETY: no replay that uses this record is running.
        let fault = unsafe { &mut *self.faults.add(record) };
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
            Shape::one_thread(self.helpers.0[helper]).start(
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
        let (first, step) = (self.faults as u64, size_of::<Fault>() as u64);
        // SAFETY: the control block, and the bounds of its ring.
        unsafe {
            self.launch(
                gpu,
                stream,
                1,
                [self.control as u64, first, first + IN_FLIGHT as u64 * step, step],
            )
        }
    }

    /// Starts a graph's loop of that number or, given its terms, decides whether it goes on.
    pub(super) fn steer(
        &self,
        gpu: &Gpu,
        stream: Handle,
        (condition, number): (u64, usize),
        terms: Option<&Repeat>,
    ) -> Result<()> {
        if number >= MAX_LOOPS {
            bail!(Limit, "a native graph has at most {MAX_LOOPS} loops");
        }
        let count = self.control.wrapping_add(1).cast::<u64>().wrapping_add(number);
        let (flag, limit) = terms.map_or((0, 1), |it| (it.flag() as u64, it.limit));
        // SAFETY: the count is this loop's, and a replay has the use of its flag.
        unsafe {
            self.launch(gpu, stream, 2, [self.control as u64, condition, count as u64, flag, limit])
        }
    }
}
