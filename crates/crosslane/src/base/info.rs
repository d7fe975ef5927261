use crosslane_kernel::group;

/// What a device is and can do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// Its back end.
    pub kind: Kind,
    /// The maker's name for it.
    pub model: String,
    /// Its memory, in bytes.
    pub memory: usize,
    /// Threads on a CPU; multiprocessors on a GPU; compute units on OpenCL.
    pub units: usize,
    /// What a launch may ask for.
    pub limits: Limits,
    /// What only some devices can do.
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

/// What a launch may ask for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Items in an element kernel's range.
    pub items: usize,
    /// Groups in a launch.
    pub groups: usize,
    /// Items in a group.
    pub group_size: usize,
    /// Bytes of group memory.
    pub group_memory: usize,
}

impl Limits {
    /// CUDA's. The CPU keeps to them too, so that a launch that works there works anywhere.
    pub(crate) const PORTABLE: Self = Self {
        items: i32::MAX as usize * crosslane_abi::BLOCK,
        groups: i32::MAX as usize,
        group_size: group::MAX_SIZE,
        group_memory: group::MAX_MEMORY,
    };
}

/// What only some devices can do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capabilities {
    /// It has [`Memory::Unified`](crate::memory::Memory::Unified).
    pub unified_memory: bool,
    /// It runs `#[kernel(gpu)]` kernels.
    pub gpu_kernels: bool,
    /// It runs Rust kernels. For other kinds, see [`Device::accepts`](crate::Device::accepts).
    pub rust_kernels: bool,
    /// Its kernels can share the primitives of [`sync`](crate::sync) with the host.
    pub primitives: bool,
    /// It runs [persistent](crate::Queue::launch_persistent) kernels. A GPU that drives a display
    /// does not, since its driver ends any kernel after a few seconds.
    pub persistent_kernels: bool,
}

/// What only a CPU device has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CpuDetail {
    /// The instructions that kernels use: `baseline`, `avx2` or `avx512`.
    pub vectors: &'static str,
}

/// What only a CUDA device has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CudaDetail {
    /// As (major, minor).
    pub compute_capability: (u32, u32),
    /// The latest CUDA version that the driver supports, as (major, minor).
    pub driver_version: (u32, u32),
}

/// What only an OpenCL device has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenClDetail {
    /// The name of its platform.
    pub platform: String,
    /// The OpenCL version of the platform, as (major, minor).
    pub platform_version: (u32, u32),
    /// The OpenCL version of the device, as (major, minor).
    pub device_version: (u32, u32),
    /// The maker's version of the driver.
    pub driver_version: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Detail {
    Cpu(CpuDetail),
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Cuda(CudaDetail),
    #[cfg_attr(not(feature = "opencl"), allow(dead_code))]
    OpenCl(OpenClDetail),
}
