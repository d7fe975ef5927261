//! A kernel in another language, compiled for one device.

use super::Parameter;
use crosslane_abi::Span;
use std::any::Any;
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// The result of `Backend::compile`: a compiled kernel and the limits on its launches.
pub(crate) struct ForeignFunction {
    /// The back end's record of the kernel, which it gets back through [`Code::function`].
    pub function: Box<dyn Any + Send + Sync>,
    /// The most threads in a block.
    pub group_size: usize,
    /// The most threads in a block along each axis.
    pub threads: [usize; 3],
    /// The only block shape that the kernel allows, if it requires one.
    pub required_threads: Option<[usize; 3]>,
    /// The most bytes of group memory that a launch can give the kernel.
    pub group_memory: usize,
    /// The most items along an axis, if the driver can choose the block shape by itself.
    pub items: Option<usize>,
}

/// A compiled foreign kernel and its signature.
pub struct Code {
    /// The `Device::id` and the name of the device that compiled the kernel.
    pub(crate) device: (usize, String),
    pub(crate) layouts: Vec<ParameterLayout>,
    /// One entry for each of `layouts`.
    pub(crate) parameters: Vec<Parameter>,
    /// The size of the packed arguments, in bytes.
    pub(crate) bytes: usize,
    pub(crate) compiled: ForeignFunction,
}

impl Code {
    /// The back end's own record of the kernel.
    #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
    #[inline]
    pub(crate) fn function<F: Any>(&self) -> &F {
        self.compiled.function.downcast_ref().expect("a kernel runs on its own device")
    }
}

/// A parameter, and where its argument is among the packed ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ParameterLayout {
    /// The size of the value, or of one element if the parameter is a buffer.
    bytes: usize,
    /// Whether the kernel writes the buffer, or `None` if the parameter is a value.
    writes: Option<bool>,
    pub(crate) offset: usize,
}

#[cfg_attr(not(all(feature = "cuda", feature = "opencl")), allow(dead_code))]
impl ParameterLayout {
    /// `writes` is `None` for a value. The offset is set by [`lay_out`].
    pub(crate) const fn new(bytes: usize, writes: Option<bool>) -> Self {
        Self { bytes, writes, offset: 0 }
    }

    pub(crate) fn is_buffer(&self) -> bool {
        self.writes.is_some()
    }

    pub(crate) fn writes(&self) -> bool {
        self.writes == Some(true)
    }

    /// The size of the argument that the kernel receives, which for a buffer is a pointer.
    pub(crate) fn size(&self) -> usize {
        if self.is_buffer() { size_of::<*mut u8>() } else { self.bytes }
    }

    /// The offset of the argument's end among the packed arguments.
    pub(crate) fn end(&self) -> usize {
        self.offset + if self.is_buffer() { size_of::<Span>() } else { self.bytes }
    }

    /// A pointer into `args`: to the value, or to the buffer's address.
    #[inline]
    pub(crate) fn value(&self, args: &[MaybeUninit<u8>]) -> *const c_void {
        args[self.offset..].as_ptr().cast()
    }

    /// A buffer's address, its size in bytes, and whether the kernel writes it. `None` for a value.
    ///
    /// # Safety
    /// `args` are the packed arguments of a submitted launch of this kernel.
    #[inline]
    pub(crate) unsafe fn buffer(&self, args: &[MaybeUninit<u8>]) -> Option<(*mut u8, usize, bool)> {
        let writes = self.writes?;
        // SAFETY: on submission the queue wrote an aligned span at this parameter's offset.
        let span = unsafe { self.value(args).cast::<Span>().read() };
        Some((span.address, span.len * self.bytes, writes))
    }
}

/// Gives each parameter its offset: first a span for each buffer, then the values.
pub(crate) fn lay_out(mut parameters: Vec<ParameterLayout>) -> Vec<ParameterLayout> {
    let mut end = 0;
    for is_buffer in [true, false] {
        for parameter in parameters.iter_mut().filter(|it| it.is_buffer() == is_buffer) {
            parameter.offset = end;
            end = parameter.end().next_multiple_of(16);
        }
    }
    parameters
}
