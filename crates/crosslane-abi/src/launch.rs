//! What the host gives to a launch on a GPU, and what the launch reports back.

/// Threads in a block of an element kernel.
pub const BLOCK: usize = 256;

/// Threads in a warp. Sums and scans combine values in runs of this many on every device.
pub const WARP: usize = 32;

/// The most threads in a block.
pub const MAX_BLOCK: usize = 1024;

/// Bytes at the start of a block's shared memory that hold the address of the control block and the
/// launch's ticket, for functions that cannot see the kernel's parameters. Group memory follows.
pub const CONTEXT_BYTES: usize = 16;

/// The most group memory that a group can hold at once on every GPU, in bytes.
pub const MAX_GROUP_MEMORY: usize = 48 * 1024 - CONTEXT_BYTES;

/// The most group memory on the GPUs that have the most, in bytes.
pub const LARGE_GROUP_MEMORY: usize = 227 * 1024 - CONTEXT_BYTES;

/// The most bytes of arguments. With the [`Header`] they fill CUDA's limit of 4,096 for a kernel's
/// parameters.
pub const MAX_ARGUMENT_BYTES: usize = 4096 - size_of::<Header>().next_multiple_of(16);

/// The size of the ring in a [`Text`].
pub const PRINT_BYTES: usize = 1 << 20;

/// Launches that a stream can have in flight, each with a [`Fault`] record of its own.
pub const IN_FLIGHT: usize = 512;

/// The memory behind one buffer argument. A launch's arguments begin with one for each buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: *mut u8,
    /// The number of elements.
    pub len: usize,
}

impl Span {
    #[inline(always)]
    pub fn start<T>(self) -> *mut T {
        self.address.cast()
    }
}

/// The length of a whole `Portion` of `len` elements, in a launch of that many `groups` of `size` items.
#[inline(always)]
pub fn portion_len(len: usize, groups: usize, size: usize) -> usize {
    // A buffer has at most `isize::MAX` elements. An overflow check would count as a way to panic.
    len.div_ceil(groups.max(1)).div_ceil(size).wrapping_mul(size)
}

/// The first parameter of every GPU entry point. The second is the launch's arguments.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub control: *mut Control,
    /// The launch's number on its stream.
    pub ticket: u64,
    /// In host memory: the stream's latest ticket known to be finished.
    pub progress: *mut u64,
    pub flags: LaunchFlags,
    /// The bytes of stack that each thread has below the entry point's own frame.
    pub stack: u32,
    /// Items along each axis, or groups for a group kernel.
    pub extent: [usize; 3],
    pub early: Early,
}

/// What a kernel fetches into the L2 cache while the kernel before it still runs.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Early {
    /// A bit for each buffer, by its number among the kernel's. Each starts on a 16-byte boundary.
    pub buffers: u32,
    /// Block `b` fetches this many bytes of each, from `b` times as many on. A multiple of 16.
    pub share: u32,
}

impl Early {
    /// Only a buffer that the kernel does not write is fetched, and only among its first `BUFFERS`.
    pub const BUFFERS: usize = 8;
    /// No more than the start of a buffer is fetched, which stays in the cache until it is used.
    pub const BYTES: usize = 12 << 20;
}

bitflags::bitflags! {
    #[repr(transparent)]
    #[derive(Clone, Copy)]
    pub struct LaunchFlags: u32 {
        /// On starting, report that the launch before this one has finished.
        const REPORT_PREVIOUS = 1;
        /// On ending, report that this launch has finished. Only for a launch of one block that cannot
        /// panic.
        const REPORT_SELF = 2;
        /// On starting, let the GPU prepare the next kernel (programmatic dependent launch). That
        /// kernel still waits for this one to end.
        const LET_NEXT_START = 4;
        /// The same, but only once the kernel before this one has ended.
        const LET_NEXT_FOLLOW = 8;
        /// For a fused kernel: on starting, report that the launch before its first one has finished.
        const REPORT_BEFORE_RUN = 16;
    }
}

impl Header {
    /// A bit of a ticket: the launch is part of a graph, and the other bits are its number in that
    /// graph.
    pub const IN_GRAPH: u64 = 1 << 63;
}

/// A stream's state in GPU memory, where only the GPU modifies it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Control {
    pub printed: Printed,
    /// The highest ticket of a launch that has panicked. The thread that raises this word writes
    /// that launch's fault record.
    pub claimed: u64,
    /// In host memory: [`IN_FLIGHT`] records, indexed by ticket.
    pub faults: *mut Fault,
    /// In host memory.
    pub text: *mut Text,
    /// The counters of a fused kernel's barrier: of the claims of shares, and of the shares done and groups passed.
    /// Both are zero between launches.
    pub barrier: [u32; 2],
}

/// The GPU's side of a stream's [`Text`]. All three only rise.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Printed {
    /// The bytes of the ring that threads have reserved, in all.
    pub reserved: u64,
    /// A copy of [`Text::consumed`], so that only one thread at a time reads across the bus.
    pub consumed: u64,
    /// Not zero once a thread has given up waiting for room. All later text is dropped.
    pub is_cut: u64,
}

/// The ring of printed text, in host memory, which the host empties while kernels run.
///
/// A record is a header word with the text's length, and then the text, padded to whole words. A
/// thread reserves its record by adding to [`Printed::reserved`], waits until the host has consumed
/// the previous lap of those bytes, writes them, and stores the header last. The host reads records
/// in order up to the first that is not complete, and zeroes them.
#[repr(C)]
pub struct Text {
    /// The bytes that the host has read, in all. Only the host writes it.
    pub consumed: u64,
    /// Tells the host of [`Printed::is_cut`].
    pub is_cut: u64,
    pub bytes: [u8; PRINT_BYTES],
}

impl Text {
    /// In a header: the thread is still writing the record.
    pub const PENDING: u64 = 1 << 63;
    /// The most text in one record. Longer text takes several, between which others' may come.
    pub const RECORD_BYTES: usize = PRINT_BYTES / 2;
    /// How long a thread waits for a host that consumes nothing.
    pub const PATIENCE_SECONDS: u64 = 30;
}

/// The first panic of a launch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fault {
    /// Equal to the launch's ticket if it panicked.
    pub ticket: u64,
    pub item: u64,
    /// The id of a [`Place`](crate::manifest::Place), or 0 if the panic has no place in the source.
    pub place: u64,
    /// The id of a [`Message`](crate::manifest::Message), which the host fills in with `values`.
    /// If it is 0, the kernel has formatted the message into `text`.
    pub message: u64,
    pub values: [u64; Self::VALUES],
    /// The length of the formatted message, of which `text` holds the start.
    pub len: u64,
    pub text: [u8; Self::TEXT_BYTES],
}

impl Fault {
    pub const VALUES: usize = 4;
    pub const TEXT_BYTES: usize = 440;
}

/// Hashes the sizes and alignments of a kernel's parameter types.
///
/// The host's compile and the device's compute it separately. If a procedural macro expands
/// differently in the two, comparing it stops the launch before it goes out of bounds.
pub const fn fingerprint(facts: &[usize]) -> u32 {
    let (mut hash, mut i) = (0x811c_9dc5_u32, 0);
    while i < facts.len() {
        hash = (hash ^ facts[i] as u32).wrapping_mul(0x0100_0193);
        i += 1;
    }
    hash
}

/// The most `Shares` parameters of a kernel. Each has a bit in the tag of a grid barrier.
pub const MAX_SHARES: usize = 15;

/// The offsets of the two addresses in a primitive's anchor, which is its part of a launch's arguments.
pub const ANCHOR_ADDRESSES: [usize; 2] = [0, 8];
