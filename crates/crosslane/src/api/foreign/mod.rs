//! Kernels in other languages: PTX, cubin, CUDA C++, OpenCL C and SPIR-V.
//!
//! One `unsafe` call declares a kernel's signature. After that it is launched, ordered, recorded
//! and traced like a Rust kernel.
//!
//! ```no_run
//! use crosslane::foreign::{Foreign, Language, Reads, Source, Value, Writes};
//!
//! const SAXPY: &str = "kernel void saxpy(float a, global const float *x, global float *y) {
//!     y[get_global_id(0)] += a * x[get_global_id(0)];
//! }";
//!
//! let device = crosslane::Device::open("opencl:0")?;
//! // SAFETY: those are its parameters, and it is launched over the length of its buffers.
//! let saxpy: Foreign<(Value<f32>, Reads<f32>, Writes<f32>)> =
//!     unsafe { device.foreign(Source::new(Language::OpenClC, SAXPY), "saxpy") }?;
//! let queue = device.queue()?;
//! let (x, mut y) = (queue.upload(&[1.0, 2.0])?, queue.zeroed(2)?);
//! queue.launch(saxpy.call((2.0, &x, &mut y)).over([2]))?;
//! assert_eq!(queue.download(&y)?, [2.0, 4.0]);
//! # Ok::<(), crosslane::Error>(())
//! ```

mod code;
mod signature;

pub use crate::program::{Language, Source};
pub use signature::{Accepts, Reads, Signature, Value, Writes};

use crate::base::{Error, Result};
use crate::launch::range::Range;
use crate::launch::{Arguments, Launch};
use crate::program::{Code, Kernel};
use crate::storage::Device;
use signature::Values;
use std::fmt;
use std::marker::PhantomData;

/// A foreign kernel on one device, with the signature `S`. It stays loaded until the process ends.
pub struct Foreign<S> {
    kernel: &'static Kernel,
    code: &'static Code,
    device: &'static Device,
    signature: PhantomData<fn() -> S>,
}

impl Device {
    /// Compiles the kernel `name` of `source` for this device. Compiling the same again gives the
    /// same kernel.
    ///
    /// `S` lists the kernel's parameters. An OpenCL kernel may also have a last `local` pointer,
    /// which `S` leaves out: like CUDA's `extern __shared__` array, it gets a launch's
    /// `shared_bytes`.
    ///
    /// # Errors
    /// [`Compile`](crate::ErrorKind::Compile), with the compiler's log;
    /// [`Mismatch`](crate::ErrorKind::Mismatch) for another back end's language, or a signature
    /// that the driver can tell is wrong; or as for [`accepts`](Self::accepts).
    ///
    /// # Safety
    /// The source is trusted: a driver does not check all of a binary. `S` is the kernel's
    /// signature. In every launch that the program makes, the kernel ends, stays within its
    /// buffers, writes only those that `S` says it writes, and has no data race.
    pub unsafe fn foreign<S: Signature>(
        &self,
        source: Source<'_>,
        name: &str,
    ) -> Result<Foreign<S>> {
        self.accepts(source.language)?;
        // SAFETY: passed on from the caller.
        let (kernel, code, device) = unsafe { code::compile(self, &source, name, S::layouts()) }
            .map_err(|why| {
                Error::new(
                    why.kind(),
                    format!("cannot load kernel `{name}` on {}: {why}", self.name()),
                )
            })?;
        Ok(Foreign { kernel, code, device, signature: PhantomData })
    }

    /// Checks that this device can run kernels in `language`. The error says why it cannot.
    ///
    /// # Errors
    /// [`Mismatch`](crate::ErrorKind::Mismatch) if the language is another back end's, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver or NVRTC lacks support for it.
    pub fn accepts(&self, language: Language) -> Result<()> {
        self.backend().accepts(language).map_err(|why| {
            Error::new(why.kind(), format!("{} cannot run {language}: {why}", self.name()))
        })
    }
}

impl<S: Signature> Foreign<S> {
    /// Binds the kernel to a tuple of arguments: a value for each [`Value`], `&buffer` or a slice
    /// for each [`Reads`], and `&mut buffer` or a mutable slice for each [`Writes`].
    #[inline]
    pub fn call<'a, A>(&self, arguments: A) -> Call<'a, impl Arguments + use<'a, A, S>>
    where
        S: Accepts<'a, A>,
    {
        let mut values = Values::new(self.code);
        S::pack(arguments, &mut values);
        // SAFETY: the arguments are packed by the signature that the kernel was declared with.
        Call(unsafe { Launch::new(self.kernel, values) })
    }

    /// The device that the kernel was compiled for.
    pub fn device(&self) -> &Device {
        self.device
    }
}

impl<S> Clone for Foreign<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Foreign<S> {}

impl<S> fmt::Debug for Foreign<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Foreign({}, {})", self.kernel.name, self.device.name())
    }
}

/// A foreign kernel with its arguments.
#[must_use = "give it a range with `grid` or `over`, then launch it"]
pub struct Call<'a, A>(Launch<'a, A>);

impl<'a, A> Call<'a, A> {
    /// Sets the launch's grid, like CUDA's `<<<blocks, threads, shared_bytes>>>`. On OpenCL a block
    /// is a work-group.
    #[inline]
    pub fn grid(self, blocks: [u32; 3], threads: [u32; 3], shared_bytes: u32) -> Launch<'a, A> {
        self.0.with_range(Range::Grid { blocks, threads, shared_bytes })
    }

    /// On OpenCL, runs one item for each point of `[x]`, `[x, y]` or `[x, y, z]`, in groups that
    /// the driver chooses. CUDA has no such launch, and refuses it.
    #[inline]
    pub fn over<const D: usize>(self, extent: [usize; D]) -> Launch<'a, A> {
        self.0.with_range(Range::over(extent))
    }
}
