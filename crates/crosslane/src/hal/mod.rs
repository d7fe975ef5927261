//! The hardware abstraction layer: the interface between the runtime and a back end.
//!
//! # Writing a back end
//!
//! 1. Implement [`Backend`], which allocates memory, loads kernels and creates streams.
//! 2. Implement [`Stream`], which runs [`Work`] in order.
//! 3. Describe the device in [`Info`], for the program, and in [`Caps`], for the runtime. A device
//!    behind a driver starts from [`Caps::DRIVER`].
//! 4. Return all that as an [`Opened`], from a function that `api/device/open.rs` calls.
//!
//! A back end validates no commands and tracks no dependencies: it is given valid work whose
//! dependencies are met. `backends/cpu` is the shortest example, and `backends/opencl` is the
//! shortest one with a driver.
//!
//! # What a first version can leave out
//!
//! The runtime has a fallback if [`Stream::prepare`], [`Stream::wait_for`] or [`Stream::notify`]
//! always returns false. [`Backend::interop`] can return `None`, and [`Backend::accepts`] can
//! refuse every language.
//!
//! # Terms
//!
//! - A *lane* is the runtime's in-order sequence of commands. Each lane has one stream, and a queue
//!   has one or more lanes.
//! - A *ticket* numbers a piece of work on its stream. The runtime *retires* the ticket after the
//!   work has finished.
//! - A *plan* is a graph, or a part of one, that a device can run without the host.
//! - A *foreign* kernel is one that is not written in Rust.

// Each back end uses only some of these items.
#![cfg_attr(not(all(feature = "cuda", feature = "opencl")), allow(dead_code))]

mod caps;
mod fusion;
pub(crate) mod host;
mod interop;
mod plan;
mod report;
mod window;
mod work;

pub(crate) use caps::{Caps, Mode};
#[cfg(any(feature = "cuda", feature = "opencl"))]
pub(crate) use fusion::Barriers;
#[cfg(feature = "cuda")]
pub(crate) use fusion::explain_replay;
pub(crate) use fusion::{Fusion, FusionRules, Obstacle, Part, explain, is_eager, is_fusion_on};
pub use interop::Context;
pub(crate) use interop::{Handle, Interop, NativeCall};
pub(crate) use plan::{Loop, Plan, Run, Step, Topology};
pub use report::FusedRun;
#[cfg(any(feature = "cuda", feature = "opencl"))]
pub(crate) use report::describe_fault;
pub(crate) use report::{Culprit, Joined, Output, Report};
pub(crate) use window::Window;
pub(crate) use work::{Copy, Direction, Grid, Launch, Work};

use crate::base::{Info, Memory, Properties, Result};
use crate::program::{ForeignFunction, Kernel, Language, ParameterLayout, Source};
use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::task::Waker;

/// The alignment of every allocation, in bytes.
pub(crate) const ALIGNMENT: usize = 256;

/// The number of a piece of work on its stream. A stream's tickets are consecutive and increasing.
/// Zero stands for no work, so the first ticket is greater.
pub(crate) type Ticket = u64;

/// A guard that forbids driver calls that wait for the whole device; see [`Backend::hold`].
pub(crate) type Hold = Box<dyn Send + Sync>;

/// A newly opened device, as a back end hands it to the runtime.
pub(crate) struct Opened {
    pub backend: Box<dyn Backend>,
    pub info: Info,
    pub caps: Caps,
}

/// One open device. Any thread may call any method.
///
/// # Safety
/// `allocate` returns memory that overlaps no other allocation, is aligned to [`ALIGNMENT`], and
/// can be used by this device's streams. The host can use it too, unless it is `Memory::Device` and
/// [`Caps::has_own_memory`] is set. Without that, Rust code may read it before it is written, so it is initialised.
pub(crate) unsafe trait Backend: Send + Sync {
    /// Allocates memory, or returns `None` if there is not enough. The runtime pools
    /// the allocations, so the back end need not.
    fn allocate(&self, kind: Memory, bytes: usize) -> Result<Option<NonNull<u8>>>;

    /// Frees an allocation, which may wait for everything that runs on the device. Returns false,
    /// and leaves the allocation as it is, if a [`Hold`] forbids that wait.
    ///
    /// # Safety
    /// The memory came from `allocate` with these arguments, and nothing uses it any more.
    unsafe fn free(&self, kind: Memory, address: NonNull<u8>, bytes: usize) -> bool;

    /// Copies between this device's memory and host-accessible memory, or the memory of a device in
    /// the same [`Caps::address_space`]. Blocks until the copy has finished.
    ///
    /// # Safety
    /// The source and the target are valid, do not overlap, and are not in use.
    unsafe fn transfer(&self, copy: &Copy, direction: Direction) -> Result<()>;

    /// Says whether a Rust kernel is ready to launch, or why this device cannot run it. It is called for
    /// each launch, and so does not wait for a compiler.
    fn load(&self, kernel: &'static Kernel) -> Result<Readiness>;

    /// How many groups or blocks of a loaded kernel can run at once.
    fn occupancy(&self, kernel: &'static Kernel, grid: Grid) -> Result<usize>;

    /// Succeeds if the device can compile foreign kernels in `language`, and otherwise says why
    /// not.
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

    /// Announces a launch that may wait for the program, and so may never end. Until the returned
    /// guard is dropped, the back end makes no driver call that waits for the whole device.
    fn hold(&self) -> Result<Hold>;

    /// Creates the stream for one lane of a queue that has these properties.
    fn stream(&self, properties: &Properties) -> Result<Box<dyn Stream>>;

    /// The interface through which other libraries share this device's driver, if they can.
    fn interop(&self) -> Option<&dyn Interop>;
}

/// An in-order stream of work on a device.
///
/// In [`Mode::Queued`] work runs asynchronously, and each piece goes through three steps:
///
/// 1. `submit` hands the work to the driver and returns its ticket.
/// 2. `poll` is called, from any thread, until it reports that the ticket has finished.
/// 3. `retire` is called once for the ticket, in ticket order.
///
/// In the other modes work has finished when `submit` returns, and the runtime calls only `submit`,
/// `prepare` and `fused_runs`.
///
/// # Safety
/// Work runs in order. Its writes are visible to the host once `submit` returns [`Started::Done`]
/// or `poll` reaches its ticket, and to another stream after that stream's `wait_for`.
pub(crate) unsafe trait Stream: Any + Send + Sync {
    /// Starts `work`. `more` offers the work that comes next: a stream that gains from batching may
    /// start any prefix of it too, and other streams ignore it.
    ///
    /// If `timed` is set, the [`Report`] for each piece that is started gives its start and end times, which
    /// are those of the whole for pieces that run as one.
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

    /// Prepares to run `plan` as the next work, and is called by the thread that will submit the
    /// plan. Returns false if the stream cannot run the plan now. The host then submits its steps
    /// one by one.
    fn prepare(&self, plan: &Plan<'_>) -> bool;

    /// The runs that the stream has fused in `plan` and its subgraphs. Called for a trace, by the thread that has
    /// just submitted the plan.
    fn fused_runs(&self, _plan: &Plan<'_>) -> Vec<FusedRun> {
        Vec::new()
    }

    /// Makes this stream's later work wait for `ticket` on `other`, and for nothing later on
    /// `other`. Both streams are of this device. Returns false if the device cannot do that. The
    /// host then delays the later work until the ticket has finished.
    fn wait_for(&self, other: &dyn Stream, ticket: Ticket) -> bool;

    /// Reports which work has finished, without waiting for any. `wanted` is a ticket that the
    /// caller is interested in, and on which the stream may spend a driver call. An error means
    /// that all unfinished work has failed, and every later poll returns an error too.
    fn poll(&self, wanted: Option<Ticket>) -> Result<Progress>;

    /// Asks the driver to wake `waker` when `ticket` finishes. Returns false if the host has to
    /// poll instead. Called only if [`Caps::uses_host_cores`] is set.
    fn notify(&self, ticket: Ticket, waker: &Waker) -> bool;

    /// Returns the report of finished work, and releases what the stream kept for its ticket. After
    /// `poll` has returned an error, this is also called for the work that failed.
    fn retire(&self, ticket: Ticket) -> Report;

    /// The stream's window. Called only if [`Caps::has_windows`] is set.
    fn window(&self) -> Option<&dyn Window> {
        None
    }
}

/// The result of [`Backend::load`].
#[derive(PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// The stream compiles the kernel when it is first given it, so the runtime has a worker do that.
    /// Only with [`Caps::compiles_at_first_use`].
    Uncompiled,
}

/// The result of [`Stream::submit`].
pub(crate) enum Started {
    /// The work has finished. This is the only result outside [`Mode::Queued`], and is never the
    /// result in that mode.
    Done(Report),
    /// The ticket of `work`, followed by one for each piece that the stream has taken from `more`.
    Tickets(Range<Ticket>),
    /// Nothing was started. The runtime submits the work again once all the stream's earlier work
    /// has been retired.
    Full,
}

/// The result of [`Stream::poll`].
#[derive(Default)]
pub(crate) struct Progress {
    /// The latest finished ticket, or zero if no work has finished.
    pub finished: Ticket,
    /// The text that kernels have printed since the last poll. It includes all remaining text of
    /// the kernels up to `finished`.
    pub printed: Option<Box<Output>>,
}
