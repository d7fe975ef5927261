//! A kernel in another language, compiled for one device.

use super::Parameter;
use crosslane_abi::Span;
use std::any::Any;
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// What a back end makes of a source.
pub(crate) struct ForeignFunction {
    /// The back end's own type; see [`Code::function`].
    pub function: Box<dyn Any + Send + Sync>,
    /// The most threads in a block, in all and along each axis; and the one shape that it allows.
    pub group_size: usize,
    pub threads: [usize; 3],
    pub required_threads: Option<[usize; 3]>,
    /// The most that a launch can give it.
    pub group_memory: usize,
    /// The most items along an axis, if its driver can choose its blocks.
    pub items: Option<usize>,
}

pub struct Code {
    /// The `Device::id` and the name of the device that compiled it.
    pub(crate) device: (usize, String),
    pub(crate) layouts: Vec<ParameterLayout>,
    /// One for each layout.
    pub(crate) parameters: Vec<Parameter>,
    /// The size of the packed arguments.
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
    /// Of the value, or of the buffer's element.
    bytes: usize,
    /// For a buffer.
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

    /// As the kernel takes it.
    pub(crate) fn size(&self) -> usize {
        if self.is_buffer() { size_of::<*mut u8>() } else { self.bytes }
    }

    /// Where it ends among the packed arguments.
    pub(crate) fn end(&self) -> usize {
        self.offset + if self.is_buffer() { size_of::<Span>() } else { self.bytes }
    }

    /// Where the value is, or the buffer's address.
    #[inline]
    pub(crate) fn value(&self, args: &[MaybeUninit<u8>]) -> *const c_void {
        args[self.offset..].as_ptr().cast()
    }

    /// A buffer's address and size, and whether the kernel writes it.
    ///
    /// # Safety
    /// `args` are a submitted launch's.
    #[inline]
    pub(crate) unsafe fn buffer(&self, args: &[MaybeUninit<u8>]) -> Option<(*mut u8, usize, bool)> {
        let writes = self.writes?;
        // SAFETY: the queue has written a span there.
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
