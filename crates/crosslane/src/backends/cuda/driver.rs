//! The CUDA driver API, loaded at run time.

use crate::backends::library;
use crate::backends::library::functions;
use crate::base::{Error, ErrorKind, Result, bail};
pub(super) use crate::hal::Handle;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const DEINITIALIZED: Status = 4;
pub const NOT_READY: Status = 600;
pub const NOT_SUPPORTED: Status = 801;

/// The source or the destination fields of a `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Side {
    x: usize,
    y: usize,
    memory_type: c_uint,
    host: *const u8,
    address: *const u8,
    array: Handle,
    pitch: usize,
}

impl Side {
    pub fn unified(address: *const u8, pitch: usize) -> Self {
        const UNIFIED: c_uint = 4;
        Self {
            x: 0,
            y: 0,
            memory_type: UNIFIED,
            host: std::ptr::null(),
            address,
            array: Handle::NULL,
            pitch,
        }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    pub from: Side,
    pub to: Side,
    pub width: usize,
    pub rows: usize,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: &'static LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub struct LaunchAttribute {
    id: c_uint,
    value: [u64; 8],
}

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, which asks for programmatic dependent
/// launch.
pub static OVERLAP: LaunchAttribute = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// `CU_LAUNCH_ATTRIBUTE_COOPERATIVE`.
pub static COOPERATIVE: LaunchAttribute =
    LaunchAttribute { id: 2, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub struct KernelNodeParams {
    pub function: Handle,
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *mut *const c_void,
    pub unused: [usize; 3],
}

/// `CUgraphNodeParams`, for a conditional node that is a `while`.
#[repr(C)]
pub struct LoopNodeParams {
    kind: [c_uint; 4],
    condition: u64,
    form: [c_uint; 2],
    pub graphs: *mut Handle,
    context: Handle,
    unused: [u64; 26],
}

impl LoopNodeParams {
    pub fn new(condition: u64, context: Handle) -> Self {
        const CONDITIONAL: c_uint = 13;
        const WHILE: c_uint = 1;
        let (kind, graphs) = ([CONDITIONAL, 0, 0, 0], std::ptr::null_mut());
        Self { kind, condition, form: [WHILE, 1], graphs, context, unused: [0; 26] }
    }
}

/// `CUmemPoolProps`.
#[repr(C)]
pub struct PoolProperties {
    allocation_type: c_uint,
    handle_types: c_uint,
    location: [c_int; 2],
    unused: [u64; 9],
}

impl PoolProperties {
    pub fn on(device: c_int) -> Self {
        const PINNED: c_uint = 1;
        const DEVICE: c_int = 1;
        Self {
            allocation_type: PINNED,
            handle_types: 0,
            location: [DEVICE, device],
            unused: [0; 9],
        }
    }
}

// Since CUDA 12.4.
functions! {
    Parameters []
    cuFuncGetParamInfo(Handle, usize, *mut usize, *mut usize);
}

// Since CUDA 12.0.
functions! {
    Maps []
    cuTensorMapEncodeTiled(*mut u8, c_uint, c_uint, *const u8, &[u64; 2], &u64, &[u32; 2], &[u32; 2], c_uint, c_uint, c_uint, c_uint);
}

// Since CUDA 12.3.
functions! {
    Graphs []
    cuGraphCreate(*mut Handle, c_uint);
    cuGraphDestroy(Handle);
    cuGraphAddNode(*mut Handle, Handle, *const Handle, usize, *mut LoopNodeParams);
    cuGraphAddKernelNode_v2(*mut Handle, Handle, *const Handle, usize, *const KernelNodeParams);
    cuGraphAddDependencies_v2(Handle, &Handle, &Handle, &[u8; 8], usize);
    cuGraphConditionalHandleCreate(*mut u64, Handle, Handle, c_uint, c_uint);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuGraphExecDestroy(Handle);
    cuGraphExecKernelNodeSetParams_v2(Handle, Handle, *const KernelNodeParams);
    cuGraphExecUpdate_v2(Handle, Handle, *mut [usize; 3]);
    cuStreamBeginCaptureToGraph(Handle, Handle, *const Handle, *const c_void, usize, c_uint);
    cuStreamEndCapture(Handle, *mut Handle);
    cuStreamGetCaptureInfo_v2(Handle, *mut c_uint, *mut u64, *mut Handle, *mut *const Handle, *mut usize);
    cuStreamUpdateCaptureDependencies(Handle, *mut Handle, usize, c_uint);
}

functions! {
    Driver [graphs: Graphs, maps: Maps, parameters: Parameters]
    cuInit(c_uint);
    cuGetErrorString(Status, *mut *const c_char);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut u8, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxSetCurrent(Handle);
    cuStreamIsCapturing(Handle, *mut c_uint);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuCtxGetLimit(*mut usize, c_uint);
    cuCtxSetLimit(c_uint, usize);
    cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut *mut u8, usize);
    cuMemAllocManaged(*mut *mut u8, usize, c_uint);
    cuMemHostAlloc(*mut *mut u8, usize, c_uint);
    cuMemFree_v2(*mut u8);
    cuMemFreeHost(*mut u8);
    cuMemPoolCreate(*mut Handle, *const PoolProperties);
    cuMemPoolSetAttribute(Handle, c_uint, *const u64);
    cuMemPoolTrimTo(Handle, usize);
    cuMemAllocFromPoolAsync(*mut *mut u8, usize, Handle, Handle);
    cuMemFreeAsync(*mut u8, Handle);
    cuMemPrefetchAsync(*mut u8, usize, c_int, Handle);
    cuPointerGetAttributes(c_uint, *const c_uint, *const *mut c_void, *const u8);
    cuMemAdvise(*mut u8, usize, c_uint, c_int);
    cuMemcpyAsync(*mut u8, *const u8, usize, Handle);
    cuMemcpy2DAsync_v2(*const Copy2d, Handle);
    cuMemsetD8Async(*mut u8, u8, usize, Handle);
    cuMemsetD32Async(*mut u8, u32, usize, Handle);
    cuMemsetD2D8Async(*mut u8, usize, u8, usize, usize, Handle);
    cuMemsetD2D32Async(*mut u8, usize, u32, usize, usize, Handle);
    cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    cuStreamGetCtx(Handle, *mut Handle);
    cuStreamQuery(Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
    cuModuleLoadDataEx(*mut Handle, *const u8, c_uint, *mut c_uint, *mut *mut c_void);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuFuncSetAttribute(Handle, c_uint, c_int);
    cuFuncGetAttribute(*mut c_int, c_uint, Handle);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);
    cuLaunchKernelEx(*const LaunchConfig, Handle, *mut *const c_void, *mut *const c_void);
}

impl Driver {
    /// The initialised driver, or why there is none.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(Driver::load);
        DRIVER.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let standard = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        let (library, name) = match library::load("CROSSLANE_CUDA_LIBRARY", &[standard]) {
            Ok(found) => found,
            Err(error) => bail!(NoDevice, "there is no NVIDIA driver: {error}"),
        };
        // SAFETY: these are the signatures in `cuda.h`.
        let driver = match unsafe { Self::find(library) } {
            Ok(driver) => driver,
            Err(symbol) => bail!(NoDevice, "the NVIDIA driver {name} lacks `{symbol}`"),
        };
        // SAFETY: `cuInit` has no precondition.
        let status = unsafe { (driver.cuInit)(0) };
        if status != SUCCESS {
            bail!(NoDevice, "the NVIDIA driver did not start: {}", driver.describe(status));
        }
        crate::base::exit::register();
        Ok(driver)
    }

    fn describe(&self, status: Status) -> String {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver gives a static string. A driver that is shutting down is
        // not called.
        unsafe {
            if status != DEINITIALIZED && (self.cuGetErrorString)(status, &raw mut text) == SUCCESS
            {
                return format!("{} (CUDA error {status})", CStr::from_ptr(text).to_string_lossy());
            }
        }
        format!("CUDA error {status}")
    }

    /// Turns the status of the driver function named `call` into a `Result`.
    #[inline]
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        let kind = match status {
            SUCCESS => return Ok(()),
            OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ => ErrorKind::System,
        };
        Err(Error::new(kind, format!("{call} failed: {}", self.describe(status))))
    }
}
