//! How `#[kernel]` describes a kernel to the device compiler.
//!
//! In the device compile, each instance of a kernel has a function in the link section [`SECTION`]
//! that returns the address of a constant [`Descriptor`]. The compiler reads that constant from
//! the bitcode, so every field is a word, or a struct of words.

use core::any::TypeId;

/// The link section of the functions that return descriptors.
pub const SECTION: &str = "crosslane_descriptors";

/// A crate in which one of Crosslane's macros was expanded defines a static in this link section.
/// Such a crate carries the GPU code of its own instances.
pub const CARRIER_SECTION: &str = "crosslane_carrier";

#[repr(C)]
pub struct Descriptor {
    /// Identifies the instance to the runtime. The host's compile gives the same id.
    pub id: TypeId,
    /// The instance's body, for one item or for one thread of one group. Its parameters are the
    /// item's or group's index, three coordinates, three extents, the address of the launch's
    /// arguments, and an address for each buffer: of the item's element, or of the buffer's start.
    pub body: *const (),
    /// The kernel's name. For a generic kernel, the `type_name` of the type that `id` identifies.
    pub name: Text,
    /// Where the kernel's name stands in the source, as `FILE:LINE:COLUMN`.
    pub origin: Text,
    /// One of the constants of [`Descriptor`], such as [`Descriptor::ELEMENTS`].
    pub form: usize,
    /// For an element kernel, the dimensions of its `Item`, or 0 if it takes none. For a group
    /// kernel, the group's size.
    pub size: usize,
    pub is_unsafe: usize,
    // These four are the fields of `manifest::Options`. Zero stands for `None`.
    pub is_fast_math: usize,
    pub max_registers: usize,
    pub arena_bytes: usize,
    pub takes_group_memory: usize,
    /// The [`fingerprint`](crate::fingerprint) of the kernel's parameters.
    pub fingerprint: usize,
    /// The size of the kernel's packed arguments.
    pub argument_bytes: usize,
    pub parameters: *const Parameter,
    pub parameter_count: usize,
}

impl Descriptor {
    pub const ELEMENTS: usize = 0;
    pub const GROUPS: usize = 1;
    pub const TASK: usize = 2;
    pub const GPU: usize = 3;
}

/// A parameter that takes an argument.
#[repr(C)]
pub struct Parameter {
    pub name: Text,
    pub type_name: Text,
    /// One of the constants of [`Parameter`], such as [`Parameter::SCALAR`].
    pub kind: usize,
    /// The offset of the parameter's span, anchor or value in the packed arguments.
    pub offset: usize,
    /// The size of a scalar, or of one element of a buffer.
    pub size: usize,
    pub align: usize,
    pub writes: usize,
    /// For a scalar: 1 if it holds no reference, raw pointer or function pointer.
    pub is_plain: usize,
}

impl Parameter {
    pub const SCALAR: usize = 0;
    /// A buffer of which the body gets one element.
    pub const ELEMENT: usize = 1;
    /// A buffer that the body gets whole.
    pub const BUFFER: usize = 2;
    /// A buffer that the body gets as a raw pointer.
    pub const POINTER: usize = 3;
    pub const PRIMITIVE: usize = 4;
    /// A buffer of which a group reads only its `Portion`.
    pub const PORTION: usize = 5;
}

/// A `&'static str` with a fixed layout.
#[repr(C)]
pub struct Text {
    pub start: *const u8,
    pub len: usize,
}

impl Text {
    pub const fn new(text: &'static str) -> Self {
        Self { start: text.as_ptr(), len: text.len() }
    }
}

/// A `TypeId` as the manifest has it.
pub fn id_bits(id: TypeId) -> u128 {
    // SAFETY: at run time a `TypeId` is a hash of 16 initialised bytes.
    unsafe { core::mem::transmute(id) }
}

/// The environment variable that tells `#[kernel]` that it is being expanded for the device compile.
pub const DEVICE_COMPILE: &str = "CROSSLANE_DEVICE_COMPILE";
