//! The layouts that the host and a kernel agree on.

pub use crate::sync::anchor::Anchor;

/// Threads in a block of an element kernel.
pub const BLOCK: usize = 256;

/// Bytes at the start of a block's shared memory that tell the panic handler and `print!`
/// which launch they belong to. Group memory follows.
pub const CONTEXT_BYTES: usize = 16;

/// Bytes that one launch can print on a GPU.
pub const PRINT_BYTES: usize = 1 << 20;

/// Launches that a stream can have in flight, each with a [`Fault`] record of its own.
pub const IN_FLIGHT: usize = 512;

/// The memory behind one buffer argument.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: *mut u8,
    /// In elements.
    pub len: usize,
}

impl Span {
    #[inline(always)]
    pub fn start<T>(self) -> *mut T {
        #[cfg(target_os = "cuda")]
        // SAFETY: every buffer, an empty one too, lies in memory that the GPU counts as global.
        return unsafe { crate::device::space::assume_global(self.address).cast() };
        #[cfg(not(target_os = "cuda"))]
        self.address.cast()
    }
}

/// A launch's arguments: its buffers, its primitives, then its scalars as nested [`Pair`]s.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Args<const N: usize, const M: usize, S> {
    pub spans: [Span; N],
    pub anchors: [Anchor; M],
    pub scalars: S,
}

/// A tuple with a fixed layout.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pair<A, B>(pub A, pub B);

/// The first parameter of every GPU entry point.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub control: *mut Control,
    /// The launch's number on its stream.
    pub ticket: u64,
    /// In host memory: the stream's latest ticket known to be finished.
    pub progress: *mut u64,
    /// A set of the bits below.
    pub flags: u64,
    /// Items along each axis, or groups for a group kernel.
    pub extent: [usize; 3],
}

impl Header {
    /// On starting, report that the launch before this one has finished.
    pub const REPORT_PREVIOUS: u64 = 1;
    /// On ending, report this launch. Only for one block that cannot panic.
    pub const REPORT_SELF: u64 = 2;
    /// On starting, let the GPU get the next kernel ready. That one still waits for this to end.
    pub const LET_NEXT_START: u64 = 4;

    /// In a ticket: the launch is in a graph, and the rest is its number there.
    pub const IN_GRAPH: u64 = 1 << 63;
}

/// A stream's state in GPU memory, where only the GPU modifies it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Control {
    pub printed: Printed,
    /// The latest ticket whose fault record has a writer.
    pub claimed: u64,
    /// In host memory: [`IN_FLIGHT`] records, indexed by ticket.
    pub faults: *mut Fault,
    /// In host memory: [`PRINT_BYTES`] of text.
    pub text: *mut u8,
}

/// How much a launch has tried to print. The text holds `bytes - dropped_bytes`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Printed {
    pub bytes: u64,
    pub dropped_bytes: u64,
    pub dropped_calls: u64,
}

/// The first panic of a launch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fault {
    /// Equal to the launch's ticket if it panicked.
    pub ticket: u64,
    pub item: u64,
    pub line: u32,
    pub column: u32,
    pub file: Text<176>,
    pub message: Text<304>,
}

/// Text that is cut at `N` bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text<const N: usize> {
    /// The length before cutting.
    pub len: u32,
    pub bytes: [u8; N],
}

/// Hashes the sizes and alignments of a kernel's parameter types.
///
/// Conditional compilation can give a type different layouts on the host and the GPU; comparing
/// this number stops such a launch before it goes out of bounds.
pub const fn fingerprint(facts: &[usize]) -> u32 {
    let (mut hash, mut i) = (0x811c_9dc5_u32, 0);
    while i < facts.len() {
        hash = (hash ^ facts[i] as u32).wrapping_mul(0x0100_0193);
        i += 1;
    }
    hash
}

/// How many consecutive elements a GPU thread takes so that its accesses are 16 bytes wide.
pub const fn width(element_sizes: &[usize]) -> usize {
    let (mut largest, mut i) = (4, 0);
    while i < element_sizes.len() {
        let size = element_sizes[i];
        if !size.is_power_of_two() || size > 8 {
            return 1;
        }
        if size > largest {
            largest = size;
        }
        i += 1;
    }
    16 / largest
}
