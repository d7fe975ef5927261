//! The seam between the runtime and a kind of device.
//!
//! A back end implements [`Backend`] and [`Stream`], and describes itself in [`Caps`]. If other
//! libraries can share its driver, it also implements [`Interop`]. It checks nothing and tracks
//! nothing: it is given valid [`Work`] whose dependencies are met. `backends/cpu` is the shortest
//! example, and `backends/opencl` the shortest one with a driver.

// Each back end reads only some of what the seam offers.
#![cfg_attr(not(all(feature = "cuda", feature = "opencl")), allow(dead_code))]

mod caps;
pub(crate) mod host;
mod interop;
mod plan;
mod report;
mod work;

pub(crate) use caps::{Caps, Mode};
pub use interop::Context;
pub(crate) use interop::{Handle, Interop, NativeCall};
pub(crate) use plan::{Loop, Plan, Run, Step, Topology};
pub(crate) use report::{Culprit, Output, Report};
pub(crate) use work::{Copy, Direction, Grid, Launch, Work};

use crate::base::{Info, Memory, Properties, Result};
use crate::program::{ForeignFunction, Kernel, Language, ParameterLayout, Source};
use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::task::Waker;

/// Every allocation is aligned to this.
pub(crate) const ALIGNMENT: usize = 256;

/// The number of a piece of work on its stream. Tickets are consecutive, and rise.
pub(crate) type Ticket = u64;

/// What a back end keeps in force until this is dropped; see [`Backend::hold`].
pub(crate) type Hold = Box<dyn Send + Sync>;

/// What opening a device gives.
pub(crate) struct Opened {
    pub backend: Box<dyn Backend>,
    pub info: Info,
    pub caps: Caps,
}

/// One device.
///
/// # Safety
/// `allocate` returns memory of its own, aligned to [`ALIGNMENT`], that this device's streams can
/// use. The host can use it too, unless it is `Memory::Device` and [`Caps::has_own_memory`] is set.
pub(crate) unsafe trait Backend: Send + Sync {
    /// Returns `None` if there is not enough memory.
    fn allocate(&self, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>>;

    /// Frees an allocation, which may wait for everything that runs on the device. Returns false,
    /// and leaves the allocation as it is, if a [`Hold`] forbids that wait.
    ///
    /// # Safety
    /// The memory came from `allocate` with these arguments, and nothing uses it any more.
    unsafe fn free(&self, kind: Memory, address: NonNull<u8>, bytes: usize) -> bool;

    /// Copies between this device's memory and any that the host can use, on the calling thread.
    ///
    /// # Safety
    /// Both sides are valid, do not overlap, and are not in use.
    unsafe fn transfer(&self, copy: &Copy, direction: Direction) -> Result<()>;

    /// Makes a Rust kernel ready to launch, or says why this device cannot run it.
    fn load(&self, kernel: &'static Kernel) -> Result<()>;

    /// How many groups or blocks of a loaded kernel can run at once.
    fn occupancy(&self, kernel: &'static Kernel, grid: Grid) -> Result<usize>;

    /// Says why the device cannot compile foreign kernels in `language`, if it cannot.
    fn accepts(&self, language: Language) -> Result<()>;

    /// Compiles the foreign kernel `name`.
    ///
    /// # Safety
    /// As for `Device::foreign`; the device accepts the language, and the code is not empty.
    unsafe fn compile(
        &self,
        source: &Source<'_>,
        name: &str,
        parameters: &[ParameterLayout],
    ) -> Result<ForeignFunction>;

    /// Announces a launch that may wait for the program, and so may never end. While the result
    /// lives, the back end makes no driver call that waits for the whole device.
    fn hold(&self) -> Result<Hold>;

    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>>;

    fn interop(&self) -> Option<&dyn Interop>;
}

/// An in-order stream of work on a device.
///
/// In [`Mode::Queued`] work runs later: `submit` gives it a ticket, `poll` says which tickets have
/// finished, and `retire` is called once for each, in order. In the other modes work has finished
/// when `submit` returns, and only `prepare` is called besides.
///
/// # Safety
/// Work runs in order. Its writes are visible to the host once `submit` returns [`Started::Done`]
/// or `poll` reaches its ticket, and to another stream after that stream's `wait_for`.
pub(crate) unsafe trait Stream: Any + Send + Sync {
    /// Starts `work`. A stream for which a batch is cheaper may also start the first few of `more`.
    /// With `timed`, the report of `work` has its times, and `more` is empty.
    ///
    /// # Safety
    /// Each piece of work is valid for this device, its memory stays valid until it finishes, and
    /// nothing else uses that memory meanwhile. One thread calls at a time, and keeps to the depths
    /// in [`Caps`].
    unsafe fn submit<'a>(
        &self,
        work: &Work<'a>,
        timed: bool,
        more: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started>;

    /// Gets ready to run `plan` as the next work, by the thread that will submit it. Returns false
    /// if the stream cannot run it now, and the host then submits its steps one by one.
    fn prepare(&self, plan: &Plan<'_>) -> bool;

    /// Makes later work wait for exactly that ticket of `other`. Returns false if the device
    /// cannot, and the host then holds that work back.
    fn wait_for(&self, other: &dyn Stream, ticket: Ticket) -> bool;

    /// Says how far the stream has come. With `wanted`, it may spend a driver call to learn about
    /// that ticket. An error means that all unfinished work has failed, and every later poll gives
    /// an error too.
    fn poll(&self, wanted: Option<Ticket>) -> Result<Progress>;

    /// Has the driver wake `waker` when `ticket` finishes. Returns false if the host has to poll.
    fn notify(&self, ticket: Ticket, waker: &Waker) -> bool;

    /// Collects what finished work has left behind.
    fn retire(&self, ticket: Ticket) -> Report;
}

/// The result of [`Stream::submit`].
pub(crate) enum Started {
    /// The work has finished.
    Done(Report),
    /// The tickets of the work, and of as much of `more` as the stream has taken.
    Tickets(Range<Ticket>),
    /// The stream takes this work only after all its earlier work has been retired.
    Full,
}

/// The result of [`Stream::poll`].
#[derive(Default)]
pub(crate) struct Progress {
    /// The latest finished ticket.
    pub finished: Ticket,
    /// What kernels have printed since the last poll, with all the text of the finished ones.
    pub printed: Option<Box<Output>>,
}
