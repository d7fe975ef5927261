//! The OpenCL 1.2 API, loaded at run time through the system's loader.

use crate::backends::library;
use crate::backends::library::functions;
use crate::base::{Error, ErrorKind, Result, bail};
use crate::hal::Handle;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

pub type Status = i32;
pub const SUCCESS: Status = 0;

type Callback = unsafe extern "system" fn(Handle, Status, *mut c_void);
type Triple = *const [usize; 3];
/// The type of a callback or of its data, for which null is always passed.
type Unused = *const c_void;

// Since OpenCL 2.1.
functions! {
    Intermediate []
    clCreateProgramWithIL(Handle, *const u8, usize, *mut Status) -> Handle;
}

// Since OpenCL 2.0.
functions! {
    Shared []
    clSVMAlloc(Handle, u64, usize, u32) -> *mut u8;
    clSVMFree(Handle, *mut u8) -> ();
    clSetKernelArgSVMPointer(Handle, u32, *const u8);
}

functions! {
    Driver [intermediate: Intermediate, shared: Shared]
    clGetPlatformIDs(u32, *mut Handle, *mut u32);
    clGetPlatformInfo(Handle, u32, usize, *mut u8, *mut usize);
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32);
    clGetDeviceInfo(Handle, u32, usize, *mut u8, *mut usize);
    clCreateContext(*const usize, u32, *const Handle, Unused, Unused, *mut Status) -> Handle;
    clRetainContext(Handle);
    clGetContextInfo(Handle, u32, usize, *mut u8, *mut usize);
    clCreateCommandQueue(Handle, Handle, u64, *mut Status) -> Handle;
    clRetainCommandQueue(Handle);
    clReleaseCommandQueue(Handle);
    clGetCommandQueueInfo(Handle, u32, usize, *mut u8, *mut usize);
    clFlush(Handle);
    clFinish(Handle);
    clCreateBuffer(Handle, u64, usize, *const u8, *mut Status) -> Handle;
    clRetainMemObject(Handle);
    clReleaseMemObject(Handle);
    clGetMemObjectInfo(Handle, u32, usize, *mut u8, *mut usize);
    clCreateProgramWithSource(Handle, u32, *const *const u8, *const usize, *mut Status) -> Handle;
    clCreateProgramWithBinary(Handle, u32, *const Handle, *const usize, *const *const u8, *mut Status, *mut Status) -> Handle;
    clBuildProgram(Handle, u32, *const Handle, *const c_char, Unused, Unused);
    clGetProgramInfo(Handle, u32, usize, *mut u8, *mut usize);
    clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut u8, *mut usize);
    clReleaseProgram(Handle);
    clCreateKernel(Handle, *const c_char, *mut Status) -> Handle;
    clReleaseKernel(Handle);
    clGetKernelInfo(Handle, u32, usize, *mut u8, *mut usize);
    clGetKernelArgInfo(Handle, u32, u32, usize, *mut u8, *mut usize);
    clGetKernelWorkGroupInfo(Handle, Handle, u32, usize, *mut u8, *mut usize);
    clSetKernelArg(Handle, u32, usize, *const c_void);
    clCreateUserEvent(Handle, *mut Status) -> Handle;
    clSetUserEventStatus(Handle, Status);
    clRetainEvent(Handle);
    clReleaseEvent(Handle);
    clWaitForEvents(u32, *const Handle);
    clGetEventInfo(Handle, u32, usize, *mut u8, *mut usize);
    clGetEventProfilingInfo(Handle, u32, usize, *mut u8, *mut usize);
    clSetEventCallback(Handle, Status, Callback, *mut c_void);
    clEnqueueMarkerWithWaitList(Handle, u32, *const Handle, *mut Handle);
    clEnqueueBarrierWithWaitList(Handle, u32, *const Handle, *mut Handle);
    clEnqueueNDRangeKernel(Handle, Handle, u32, Triple, Triple, Triple, u32, *const Handle, *mut Handle);
    clEnqueueMapBuffer(Handle, Handle, u32, u64, usize, usize, u32, *const Handle, *mut Handle, *mut Status) -> *mut u8;
    clEnqueueUnmapMemObject(Handle, Handle, *mut u8, u32, *const Handle, *mut Handle);
    clEnqueueFillBuffer(Handle, Handle, *const u8, usize, usize, usize, u32, *const Handle, *mut Handle);
    clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, *mut u8, u32, *const Handle, *mut Handle);
    clEnqueueWriteBuffer(Handle, Handle, u32, usize, usize, *const u8, u32, *const Handle, *mut Handle);
    clEnqueueCopyBuffer(Handle, Handle, Handle, usize, usize, usize, u32, *const Handle, *mut Handle);
    clEnqueueReadBufferRect(Handle, Handle, u32, Triple, Triple, Triple, usize, usize, usize, usize, *mut u8, u32, *const Handle, *mut Handle);
    clEnqueueWriteBufferRect(Handle, Handle, u32, Triple, Triple, Triple, usize, usize, usize, usize, *const u8, u32, *const Handle, *mut Handle);
    clEnqueueCopyBufferRect(Handle, Handle, Handle, Triple, Triple, Triple, usize, usize, usize, usize, u32, *const Handle, *mut Handle);
}

/// Calls a function of the driver, and gives a `Result`. The `new` form is for a function that
/// returns an object. The `enqueue` form is for one that ends in a wait list, which is left empty,
/// and a place for its event.
macro_rules! cl {
    ($driver:expr, new $function:ident($($argument:expr),* $(,)?)) => {{
        let (_call, mut status) = ($crate::base::exit::DriverCall::enter(), 0);
        let object = ($driver.$function)($($argument,)* &raw mut status);
        $crate::backends::opencl::driver::check(stringify!($function), status).map(|()| object)
    }};
    ($driver:expr, enqueue $function:ident($($argument:expr),* $(,)?) => $event:expr) => {
        cl!($driver, $function($($argument,)* 0, std::ptr::null(), $event))
    };
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let _call = $crate::base::exit::DriverCall::enter();
        $crate::backends::opencl::driver::check(stringify!($function), ($driver.$function)($($argument),*))
    }};
}
pub(super) use cl;

/// Calls a `clGet…Info` function for a value of the given type, or for a `list` of bytes.
macro_rules! info {
    ($driver:expr, $function:ident($($argument:expr),*) -> list) => {{
        let mut len = 0;
        cl!($driver, $function($($argument,)* 0, std::ptr::null_mut(), &raw mut len)).and_then(|()| {
            let mut bytes = vec![0_u8; len];
            cl!($driver, $function($($argument,)* len, bytes.as_mut_ptr(), std::ptr::null_mut()))
                .map(|()| bytes)
        })
    }};
    ($driver:expr, $function:ident($($argument:expr),*) -> $type:ty) => {{
        let mut value: $type = std::mem::zeroed();
        let room = (&raw mut value).cast();
        cl!($driver, $function($($argument,)* size_of::<$type>(), room, std::ptr::null_mut()))
            .map(|()| value)
    }};
}
pub(super) use info;

/// The string in the bytes that `info!` gives for a `list`.
pub fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().into()
}

impl Driver {
    /// The loader, or why there is none.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(Driver::load);
        DRIVER.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let names = ["libOpenCL.so.1", "OpenCL.dll"];
        let (library, name) = match library::load("CROSSLANE_OPENCL_LIBRARY", &names) {
            Ok(found) => found,
            Err(error) => bail!(NoDevice, "there is no OpenCL loader: {error}"),
        };
        // SAFETY: these are the signatures in `cl.h`.
        match unsafe { Self::find(library) } {
            Ok(driver) => Ok(driver),
            Err(symbol) => bail!(NoDevice, "the OpenCL loader {name} lacks `{symbol}`"),
        }
    }

    /// The devices of all platforms. A platform that fails has none.
    pub fn devices(&self) -> Vec<Handle> {
        const ALL: u64 = 0xffff_ffff;
        let list = |get: &dyn Fn(u32, *mut Handle, *mut u32) -> Status| {
            let mut count = 0;
            let is_listed = get(0, null_mut(), &raw mut count) == SUCCESS && count > 0;
            let mut handles = vec![Handle::NULL; count as usize];
            if is_listed && get(count, handles.as_mut_ptr(), null_mut()) == SUCCESS {
                return handles;
            }
            Vec::new()
        };
        // SAFETY: `list` gives room for as many as it asks for.
        unsafe {
            let platforms = list(&|room, to, count| (self.clGetPlatformIDs)(room, to, count));
            let devices = platforms.into_iter().flat_map(|platform| {
                list(&|room, to, count| (self.clGetDeviceIDs)(platform, ALL, room, to, count))
            });
            devices.collect()
        }
    }
}

#[inline]
pub fn check(call: &str, status: Status) -> Result<()> {
    if status == SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
pub fn failure(call: &str, status: Status) -> Error {
    let (kind, cause) = match status {
        -2 => (ErrorKind::System, "the device is not available"),
        -3 => (ErrorKind::Unsupported, "the driver has no compiler"),
        -4 => (ErrorKind::OutOfMemory, "the device is out of memory"),
        -5 => (ErrorKind::System, "the device is out of resources, or a kernel has faulted"),
        -6 => (ErrorKind::OutOfMemory, "the host is out of memory"),
        -11 => (ErrorKind::Compile, "the program does not build"),
        -14 => (ErrorKind::System, "an event that it waited for has failed"),
        -30 => (ErrorKind::System, "a value is not valid"),
        -34 => (ErrorKind::Mismatch, "an object is of another context"),
        -36 => (ErrorKind::System, "the queue is not valid, or a kernel has faulted"),
        -38 => (ErrorKind::Mismatch, "that is not a buffer"),
        -43 => (ErrorKind::Compile, "the options are not valid"),
        -51 => (ErrorKind::Mismatch, "an argument has the wrong size"),
        -55..=-54 => (ErrorKind::Limit, "the kernel cannot run in groups of that size"),
        -58 => (ErrorKind::Mismatch, "that is not an event"),
        -63 => (ErrorKind::Limit, "the range is too large"),
        _ => (ErrorKind::System, "the driver gives no reason"),
    };
    Error::new(kind, format!("{call} failed: {cause} (OpenCL error {status})"))
}
