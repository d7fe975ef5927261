//! Another library's calls to the drivers.

use crosslane::device::Kind;
use crosslane::native::{Context, Region};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

pub type Handle = *mut c_void;

/// Calls a function that takes only integers and pointers, and gives its result.
///
/// # Safety
/// The arguments are valid for it. The x86-64 ABI ignores those past its last.
pub unsafe fn call(name: &str, arguments: &[usize]) -> usize {
    type Function = unsafe extern "C" fn(
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
    ) -> usize;
    let library = match name.starts_with("cu") {
        true => "libcuda.so.1".into(),
        false => opencl_loader(),
    };
    let [library, name] = [&library, name].map(|it| CString::new(it).unwrap());
    let [a, b, c, d, e, f, g, h, i] =
        std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0));
    // SAFETY: passed on from the caller.
    unsafe {
        let function = libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), name.as_ptr());
        std::mem::transmute::<Handle, Option<Function>>(function).unwrap()(
            a, b, c, d, e, f, g, h, i,
        )
    }
}

/// The same for a function that gives a status, which has to be success.
///
/// # Safety
/// As for `call`.
#[track_caller]
pub unsafe fn succeed(name: &str, arguments: &[usize]) {
    // SAFETY: passed on from the caller.
    assert_eq!(unsafe { call(name, arguments) } as i32, 0, "{name}");
}

/// Each method needs its handles to be alive, and of this context.
#[derive(Clone, Copy)]
pub struct Driver {
    is_cuda: bool,
    context: usize,
    device: usize,
}

#[allow(unsafe_op_in_unsafe_fn, reason = "each is one call, on the caller's promise")]
impl Driver {
    /// On CUDA, makes the context current.
    pub unsafe fn new(kind: Kind, context: Context) -> Self {
        let (is_cuda, device, context) =
            (kind == Kind::Cuda, context.device, context.context as usize);
        if is_cuda {
            succeed("cuCtxSetCurrent", &[context]);
        }
        Self { is_cuda, context, device }
    }

    unsafe fn cuda_object(name: &str, argument: usize) -> Handle {
        let mut object = null_mut();
        succeed(name, &[(&raw mut object) as usize, argument]);
        object
    }

    pub unsafe fn stream(self) -> Handle {
        match self.is_cuda {
            true => Self::cuda_object("cuStreamCreate", 1),
            false => call("clCreateCommandQueue", &[self.context, self.device]) as Handle,
        }
    }

    pub unsafe fn memory(self, bytes: usize) -> Handle {
        match self.is_cuda {
            true => Self::cuda_object("cuMemAlloc_v2", bytes),
            false => call("clCreateBuffer", &[self.context, 1, bytes]) as Handle,
        }
    }

    pub unsafe fn free(self, memory: Handle) {
        succeed(
            if self.is_cuda { "cuMemFree_v2" } else { "clReleaseMemObject" },
            &[memory as usize],
        );
    }

    /// Of 32-bit words.
    pub unsafe fn copy(self, stream: Handle, from: Region, to: Region) {
        let [stream, a, b] = [stream, from.handle, to.handle].map(|it| it as usize);
        match self.is_cuda {
            true => succeed("cuMemcpyAsync", &[b, a, 4 * from.len, stream]),
            false => succeed(
                "clEnqueueCopyBuffer",
                &[stream, a, b, from.offset, to.offset, 4 * from.len],
            ),
        }
    }

    pub unsafe fn fill(self, stream: Handle, memory: Handle, value: u32, len: usize) {
        let (stream, memory, pattern) =
            (stream as usize, memory as usize, (&raw const value) as usize);
        match self.is_cuda {
            true => succeed("cuMemsetD32Async", &[memory, value as usize, len, stream]),
            false => succeed("clEnqueueFillBuffer", &[stream, memory, pattern, 4, 0, 4 * len]),
        }
    }

    pub unsafe fn record(self, stream: Handle) -> Handle {
        let mut event = null_mut();
        if self.is_cuda {
            event = Self::cuda_object("cuEventCreate", 0);
            succeed("cuEventRecord", &[event as usize, stream as usize]);
        } else {
            succeed(
                "clEnqueueMarkerWithWaitList",
                &[stream as usize, 0, 0, (&raw mut event) as usize],
            );
            succeed("clFlush", &[stream as usize]);
        }
        event
    }

    pub unsafe fn release(self, event: Handle) {
        succeed(
            if self.is_cuda { "cuEventDestroy_v2" } else { "clReleaseEvent" },
            &[event as usize],
        );
    }

    pub unsafe fn follow(self, stream: Handle, event: Handle) {
        match self.is_cuda {
            true => succeed("cuStreamWaitEvent", &[stream as usize, event as usize]),
            false => succeed(
                "clEnqueueBarrierWithWaitList",
                &[stream as usize, 1, (&raw const event) as usize],
            ),
        }
    }
}

/// The name or the path of the OpenCL loader that the runtime uses.
pub fn opencl_loader() -> String {
    std::env::var("CROSSLANE_OPENCL_LIBRARY").unwrap_or("libOpenCL.so.1".into())
}
