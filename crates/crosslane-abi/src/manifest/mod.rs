//! What the device compiler hands to the runtime: an [`Image`] for each crate, embedded in the
//! program, with a manifest of its kernels and their code for each target.

mod body;
mod image;
mod message;

pub use body::{Body, Frame};
pub use image::Image;
pub use message::{Message, Piece, Place, Sites, Value};

use crate::opencl::Portable;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// Where a piece of code lies among an image's bytes of code.
pub type Extent = Range<usize>;

/// The kernels of one crate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub crate_name: String,
    pub kernels: Vec<Kernel>,
}

/// One instance of a kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub signature: Signature,
    pub effects: Effects,
    /// The most bytes of group memory that the kernel holds at once.
    pub group_memory: usize,
    /// The bytes of stack that the kernel needs beyond what the driver can work out.
    pub stack: usize,
    /// The kernel's modules, from the oldest target to the newest. Each has the same entry points.
    pub modules: Vec<Module>,
    /// The entry point that runs one item in each thread, or one group in each block.
    pub entry: String,
    /// An entry point for large launches. If the range has several axes, so has its grid.
    pub wide: Option<WideEntry>,
    /// For an element kernel, a task or a kernel with a portion: a PTX module whose one visible function is the kernel's body.
    pub body: Option<Body>,
    /// The kernel in OpenCL C, or why it has no such form.
    pub portable: Result<Portable, String>,
    pub sites: Sites,
}

/// What a kernel's declaration says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    /// The bits of the `TypeId` that names the instance in both compiles.
    pub id: u128,
    /// The kernel's name with its generic arguments, as in `transpose<f32>`.
    pub name: String,
    /// Where the kernel is declared, as `FILE:LINE:COLUMN`.
    pub origin: String,
    pub form: Form,
    pub is_unsafe: bool,
    pub options: Options,
    pub parameters: Vec<Parameter>,
    pub argument_bytes: usize,
    pub fingerprint: u32,
}

/// What a kernel's declaration asks of the compiler and of its launches.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
pub struct Options {
    pub is_fast_math: bool,
    pub max_registers: Option<usize>,
    /// The most group memory that the kernel's own arrays may take.
    pub arena_bytes: usize,
    /// The kernel has a `GroupMemory` parameter, for which each launch reserves more.
    pub takes_group_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    /// `dimensions` is `None` if the kernel takes no `Item`.
    Elements {
        dimensions: Option<usize>,
    },
    Groups {
        size: usize,
    },
    Task,
    Gpu,
}

/// A parameter that takes an argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// The type of a scalar or primitive, or of a buffer's elements.
    pub type_name: String,
    pub kind: Kind,
    /// The offset of the parameter's span, anchor or value in the packed arguments.
    pub offset: usize,
    /// The size of a scalar, or of one element of a buffer.
    pub size: usize,
    pub align: usize,
    pub writes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Scalar,
    /// A buffer of which each item has one element. A task is one item.
    Element,
    /// A buffer that the kernel gets whole, or divides by groups.
    Buffer,
    /// A buffer of which each group reads only its own [portion](crate::portion_len).
    Portion,
    /// A buffer that the kernel gets as a raw pointer.
    Pointer,
    Primitive,
}

/// What a kernel's optimised code may do, besides using its arguments.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    pub panics: bool,
    pub prints: bool,
    /// The kernel calls a function that can call itself.
    pub recurses: bool,
    /// The kernel calls through a function pointer, as `core::fmt` does.
    pub calls_pointers: bool,
    /// The kernel takes a primitive, at which it may wait.
    pub waits: bool,
    /// The kernel has a loop that waits for another thread, in a primitive or for room to print.
    pub blocks: bool,
    /// The kernel has inline PTX that the user wrote.
    pub has_assembly: bool,
    /// The kernel calls `gpu::is_cuda`, so these effects say nothing of what it does on other devices.
    pub asks_target: bool,
    /// The kernel is short and has no loop, so one item takes well under a microsecond.
    pub is_brief: bool,
}

/// A kernel's code for one target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Module {
    pub target: Target,
    /// PTX, which ends in a zero byte.
    pub code: Extent,
    /// If there are any, the entry point takes them as a third parameter. A launch whose views do not
    /// suit them uses the same target's other module.
    pub maps: Vec<TensorMap>,
}

/// A tensor map that the host encodes from a launch's arguments, for copies of one view's tiles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMap {
    /// The offset in the arguments of the view's address.
    pub address: usize,
    /// The offsets of its width and its height, which are `u32`s.
    pub extent: [usize; 2],
    /// The offset of the distance in elements between its rows, which is a `u64`.
    pub stride: usize,
    pub element_bytes: usize,
    /// A copy moves [`RUN_BYTES`](Self::RUN_BYTES) of each of this many rows.
    pub rows: usize,
}

impl TensorMap {
    /// The size of a `CUtensorMap`.
    pub const BYTES: usize = 128;
    pub const RUN_BYTES: usize = 128;
    /// The most maps of one kernel.
    pub const MOST: usize = 4;
    /// The longest side of a view with a map. Coordinates are `i32`s, and a tile may start at this one.
    pub const MAX_SIDE: usize = (1 << 31) - 1024;
}

/// A kind of NVIDIA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The compute capability times ten, as in `sm_90`.
    pub capability: u32,
    /// The code is for this compute capability alone, as with `sm_90a`.
    pub is_exact: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WideEntry {
    pub entry: String,
    /// Consecutive items in each thread, or groups in each block. With several axes, the grid may have
    /// this many times fewer rows than the range.
    pub width: usize,
}

impl Kernel {
    /// The kernel's newest module that a GPU of this compute capability (times ten) can run.
    pub fn module_for(&self, capability: u32) -> Option<&Module> {
        self.modules.iter().rfind(|it| it.target.runs_on(capability) && it.maps.is_empty())
    }

    /// The kernel's module with tensor maps, if such a GPU can run it.
    pub fn mapped_module_for(&self, capability: u32) -> Option<&Module> {
        self.modules.iter().find(|it| it.target.runs_on(capability) && !it.maps.is_empty())
    }

    /// Every place in the image's code that the kernel refers to.
    pub fn extents_mut(&mut self) -> impl Iterator<Item = &mut Extent> {
        let modules = self.modules.iter_mut().map(|module| &mut module.code);
        let portable = self.portable.iter_mut().flat_map(|it| [&mut it.source, &mut it.constants]);
        let body = self.body.iter_mut().flat_map(|it| [&mut it.declarations, &mut it.block]);
        modules.chain(body).chain(portable)
    }
}

impl Parameter {
    /// Whether nothing writes an item's part of the buffer meanwhile, but through this parameter in that item.
    pub fn is_exclusive(&self) -> bool {
        self.kind == Kind::Element
            || matches!(self.kind, Kind::Buffer | Kind::Portion) && !self.writes
    }

    /// The size and the number of the pieces in which a [`Body`] takes one element.
    pub fn pieces(&self) -> (usize, usize) {
        let bytes = 1 << self.size.trailing_zeros().min(2);
        (bytes, self.size / bytes)
    }
}

impl Signature {
    /// The parameters that have a span in the arguments, in the order of those spans.
    pub fn buffers(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|it| !matches!(it.kind, Kind::Scalar | Kind::Primitive))
    }

    /// The offsets in the arguments of the addresses of the primitives' memory.
    pub fn anchored_addresses(&self) -> impl Iterator<Item = usize> {
        let primitives = self.parameters.iter().filter(|it| it.kind == Kind::Primitive);
        primitives.flat_map(|it| crate::ANCHOR_ADDRESSES.map(|offset| it.offset + offset))
    }

    /// Whether this is an element kernel whose range has several axes.
    pub fn has_axes(&self) -> bool {
        matches!(self.form, Form::Elements { dimensions: Some(2..) })
    }

    /// The threads in each of the kernel's blocks, or `None` if the launch chooses.
    pub fn block_size(&self) -> Option<usize> {
        match self.form {
            Form::Elements { .. } => Some(crate::BLOCK),
            Form::Groups { size } => Some(size),
            Form::Task => Some(1),
            Form::Gpu => None,
        }
    }
}

impl Effects {
    /// Whether a launch may leave a panic or text for the host to collect.
    pub fn reports(self) -> bool {
        self.panics || self.prints
    }
}

impl Target {
    /// The oldest GPU that Crosslane supports.
    pub const PORTABLE: Self = Self::at_least(70);

    pub const fn at_least(capability: u32) -> Self {
        Self { capability, is_exact: false }
    }

    pub fn runs_on(self, capability: u32) -> bool {
        if self.is_exact { capability == self.capability } else { capability >= self.capability }
    }

    /// Whether entry points for this target begin by waiting for the kernel before them, so that
    /// programmatic dependent launch may start them early.
    pub fn waits_for_previous(self) -> bool {
        self.capability >= 90
    }
}

/// As `ptxas` spells it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.capability, if self.is_exact { "a" } else { "" })
    }
}

/// A `type_name` without its paths: `transpose<f32>` for `app::kernels::transpose<f32>`.
pub fn short_name(type_name: &str) -> String {
    let is_separator = |c: char| "<>,;[]()& ".contains(c);
    let parts = type_name.split_inclusive(is_separator);
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_name_keeps_the_last_segment_of_each_path() {
        let long = "app::map<[half::f16; 4], (u8, &app::Hit), app::main::{{closure}}, 3>";
        assert_eq!(super::short_name(long), "map<[f16; 4], (u8, &Hit), {{closure}}, 3>");
    }
}
