//! The public description of a device: its kind, limits and capabilities.

use crosslane_kernel::group;

/// What a device is and can do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The back end that drives the device.
    pub kind: Kind,
    /// The manufacturer's name for the device.
    pub model: String,
    /// The size of the device's memory, in bytes.
    pub memory: usize,
    /// The number of threads on a CPU, of multiprocessors on a GPU, or of compute units on OpenCL.
    pub units: usize,
    /// The largest launch that a device accepts.
    pub limits: Limits,
    /// The optional features that a device supports.
    pub capabilities: Capabilities,
    pub(crate) detail: Detail,
}

/// A back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The host's cores.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// A device of any OpenCL driver.
    OpenCl,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Cpu => "CPU",
            Self::Cuda => "CUDA",
            Self::OpenCl => "OpenCL",
        })
    }
}

/// The largest launch that a device accepts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most items in an element kernel's range.
    pub items: usize,
    /// The most groups in a launch.
    pub groups: usize,
    /// The most items in a group.
    pub group_size: usize,
    /// The most bytes of group memory for one group, unless its kernel asks for more.
    pub group_memory: usize,
    /// The most bytes of group memory that a kernel can ask for, with `#[kernel(group_memory = BYTES)]`
    /// and a [`GroupMemory`](group::GroupMemory) together. Unlike the other limits, it differs from
    /// one NVIDIA GPU to another.
    pub large_group_memory: usize,
}

impl Limits {
    /// CUDA's limits. The CPU enforces them too, so that a launch that works on the CPU is
    /// portable.
    pub(crate) const PORTABLE: Self = Self {
        items: i32::MAX as usize * crosslane_abi::BLOCK,
        groups: i32::MAX as usize,
        group_size: group::MAX_SIZE,
        group_memory: group::MAX_MEMORY,
        large_group_memory: crosslane_abi::LARGE_GROUP_MEMORY,
    };
}

/// The optional features that a device supports.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capabilities {
    /// The device supports [`Memory::Unified`](crate::memory::Memory::Unified).
    pub unified_memory: bool,
    /// The device runs `#[kernel(gpu)]` kernels.
    pub gpu_kernels: bool,
    /// The device runs Rust kernels. For other languages, see
    /// [`Device::accepts`](crate::Device::accepts).
    pub rust_kernels: bool,
    /// Rust kernels can compute with `f64`. Some of Intel's GPUs cannot.
    pub doubles: bool,
    /// Arithmetic on `f32` keeps subnormal numbers. Without that, only `fast_math` kernels can use it.
    pub subnormals: bool,
    /// Rust kernels can use 64-bit atomics, which totals also need.
    pub wide_atomics: bool,
    /// Atomics and fences at device scope can have other orderings than `Relaxed`.
    pub ordered_atomics: bool,
    /// The device's kernels can share the primitives of [`sync`](crate::sync) with the host, at system scope.
    pub primitives: bool,
    /// The device has cooperative launches, grid barriers, turnstiles, and primitives of device scope. Every
    /// device with `primitives` does.
    pub device_primitives: bool,
    /// The device runs [persistent](crate::Queue::launch_persistent) kernels. That takes `primitives`. A GPU
    /// that drives a display does not, because its driver ends any kernel after a few seconds.
    pub persistent_kernels: bool,
}

/// Details that are specific to a CPU device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CpuDetail {
    /// The instruction set that kernels use: `baseline`, `avx2` or `avx512`.
    pub vectors: &'static str,
}

/// Details that are specific to a CUDA device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CudaDetail {
    /// The GPU's compute capability, as (major, minor).
    pub compute_capability: (u32, u32),
    /// The latest CUDA version that the driver supports, as (major, minor).
    pub driver_version: (u32, u32),
}

/// Details that are specific to an OpenCL device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenClDetail {
    /// The name of the device's platform.
    pub platform: String,
    /// The OpenCL version of the platform, as (major, minor).
    pub platform_version: (u32, u32),
    /// The OpenCL version of the device, as (major, minor).
    pub device_version: (u32, u32),
    /// The driver's version, in the manufacturer's own format.
    pub driver_version: String,
    /// Whether the device is a GPU, and not a CPU or a simulator.
    pub is_gpu: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Detail {
    Cpu(CpuDetail),
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Cuda(CudaDetail),
    #[cfg_attr(not(feature = "opencl"), allow(dead_code))]
    OpenCl(OpenClDetail),
}
