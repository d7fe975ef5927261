//! The properties and tuning values of a back end. The layers above read these, and never test
//! which back end they have.

use super::FusionRules;
use crate::base::Memory;

/// Who runs a device's commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The device's worker threads call `Stream::submit`, which runs the work to its end.
    Pooled,
    /// The submitting thread calls `Stream::submit`, which runs the work to its end.
    Inline,
    /// `Stream::submit` hands the work to a driver, which runs it asynchronously.
    Queued,
}

/// What the runtime needs to know about a device in order to drive it.
#[derive(Clone, Copy)]
pub(crate) struct Caps {
    pub mode: Mode,

    /// `Memory::Device` is separate memory, which the host cannot access directly.
    pub has_own_memory: bool,
    /// The device's streams can fill unified memory, and copy between it and host memory.
    pub moves_unified: bool,
    /// A name for the device's address space. `Backend::transfer` copies directly between two
    /// devices with the same name. Other copies between devices go through host memory.
    pub address_space: Option<&'static str>,
    /// The most bytes in one allocation.
    pub largest_block: usize,
    /// The pool may cut several small buffers from one allocation.
    pub shares_blocks: bool,
    /// How many bytes of dropped buffers the pool keeps for reuse before it starts to free them.
    pub spare_bytes: usize,
    /// DLPack's device types for `Memory::Device`, `Pinned` and `Unified`, if it has any.
    pub dlpack: Option<[i32; 3]>,

    /// A lane submits nothing while its stream has this many unretired tickets.
    pub depth: usize,
    /// The most unretired tickets that a stream can have after it has taken a batch through `more`.
    /// Must be at least `depth`.
    pub batch_depth: usize,
    /// How many lanes, and so streams, an out-of-order queue runs concurrently.
    pub width: usize,
    /// After this many commands without a wait, a worker takes over the driver calls from the
    /// thread that submits to an in-order queue, so that those calls overlap with the program's own
    /// work.
    pub long_run: u64,
    /// After `long_run` commands, a worker takes over only while at least this many commands are
    /// unfinished.
    pub backlog: u64,
    /// The driver runs work on the host's cores, so a waiting thread should sleep rather than spin.
    pub uses_host_cores: bool,

    /// `Backend::load` can give `Readiness::Uncompiled`.
    pub compiles_at_first_use: bool,
    /// The device holds a limited number of groups, and a launch starts only when its groups fit
    /// beside those that are running.
    pub groups_need_room: bool,
    /// The device has little room, and starts groups in no known order. So a launch whose groups may wait
    /// for each other is refused if they do not fit, as a cooperative one is.
    pub waiting_groups_must_fit: bool,
    /// Two launches can run at once and wait for each other. Otherwise, one that shares a primitive with a
    /// running launch is held until that has ended.
    pub launches_can_meet: bool,
    /// The memory for the parts of a primitive that only kernels update. The host has to be able to read
    /// and write it while waiting groups fill the device.
    pub primitive_memory: Memory,
    /// A launch that prints can be a step of a plan.
    pub plans_can_print: bool,
    /// If the device fuses kernels, the bytes that it takes through all of them at a time, summed over
    /// their buffers.
    pub tile_bytes: Option<usize>,
    pub fusion: FusionRules,
    /// The device's streams have a [`Window`](super::Window).
    pub has_windows: bool,
}

impl Caps {
    /// The values that suit most devices behind a driver.
    pub const DRIVER: Self = Self {
        mode: Mode::Queued,
        has_own_memory: true,
        moves_unified: true,
        address_space: None,
        largest_block: usize::MAX,
        shares_blocks: true,
        // Never free unasked, because freeing can wait for every running kernel.
        spare_bytes: usize::MAX,
        dlpack: None,
        // A greater depth could fill the driver's queue, which would block the submitter.
        depth: 256,
        batch_depth: 256,
        width: 8,
        // A shorter run loses more by the change of threads than it gains.
        long_run: 1024,
        backlog: 64,
        uses_host_cores: false,
        compiles_at_first_use: false,
        groups_need_room: true,
        waiting_groups_must_fit: false,
        launches_can_meet: true,
        primitive_memory: Memory::Device,
        plans_can_print: false,
        tile_bytes: None,
        fusion: FusionRules::GPU,
        has_windows: false,
    };
}
