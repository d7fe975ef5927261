//! What the layers above need to know about a back end. They never ask which one it is.

/// Who runs a device's commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The device's workers run them.
    Pooled,
    /// The submitter runs them.
    Inline,
    /// A driver runs them, some time after a host thread has handed them over.
    Queued,
}

#[derive(Clone, Copy)]
pub(crate) struct Caps {
    pub mode: Mode,

    /// The host cannot use `Memory::Device`.
    pub has_own_memory: bool,
    /// `Backend::transfer` copies directly between any two devices that have the same name here.
    pub address_space: Option<&'static str>,
    /// The most bytes in one allocation.
    pub largest_block: usize,
    /// Several small buffers may share one allocation.
    pub shares_blocks: bool,
    /// How many bytes of dropped buffers the pool keeps before it frees them unasked.
    pub spare_bytes: usize,
    /// DLPack's device types for `Memory::Device`, `Pinned` and `Unified`, if it has any.
    pub dlpack: Option<[i32; 3]>,

    /// A lane waits while its stream has this many unretired tickets.
    pub depth: usize,
    /// The most unretired tickets after a batch.
    pub batch_depth: usize,
    /// How many lanes an out-of-order queue runs side by side.
    pub width: usize,
    /// After this many commands without a wait, a worker takes over from the submitter of an
    /// in-order queue, so that the driver's work overlaps with the program's.
    pub long_run: u64,
    /// That worker takes over only while at least this many commands are unfinished.
    pub backlog: u64,
    /// The driver's threads need the cores that a waiting thread would spin on.
    pub uses_host_cores: bool,

    /// A launch starts only when its groups fit beside the groups that are running.
    pub groups_need_room: bool,
    /// A launch that prints can be a step of a plan.
    pub plans_can_print: bool,
    /// The bytes of all buffers in one tile, if the device runs fused kernels tile by tile.
    pub tile_bytes: Option<usize>,
}

impl Caps {
    /// The values that suit most devices behind a driver.
    pub const DRIVER: Self = Self {
        mode: Mode::Queued,
        has_own_memory: true,
        address_space: None,
        largest_block: usize::MAX,
        shares_blocks: true,
        // A free can wait for every running kernel.
        spare_bytes: usize::MAX,
        dlpack: None,
        // More could fill the driver's queue, which would block the submitter.
        depth: 256,
        batch_depth: 256,
        width: 8,
        // A shorter run loses more by the change of threads than it gains.
        long_run: 1024,
        backlog: 64,
        uses_host_cores: false,
        groups_need_room: true,
        plans_can_print: false,
        tile_bytes: None,
    };
}
