//! Queries an OpenCL device's properties and limits.

use super::driver::{Driver, Shared, cl, info, text};
use crate::base::{Capabilities, Detail, Info, Kind, Limits, OpenClDetail, Result, bail};
use crate::hal::{ALIGNMENT, Handle};
use crosslane_abi::opencl::{FLAG_BYTES, Flavour, Needs};

/// The properties that only the back end needs, and that `Info` therefore lacks.
pub struct Traits {
    pub is_cpu: bool,
    /// The device is a GPU, and no emulation of one.
    pub is_gpu: bool,
    pub runs_rust: bool,
    /// The flavour of element kernels; see [`flavour_of`](Self::flavour_of).
    pub flavour: Flavour,
    /// A kernel with more barriers than this gets the serial form. PoCL's default way to compile barriers crashes on
    /// some kernels, and moves loads across them in others (its pull requests 2269 and 2281). Its other way
    /// miscompiles some loops that wait.
    pub most_barriers: usize,
    /// The driver can abort if one kernel runs on two queues at once.
    pub kernels_take_turns: bool,
    /// The driver has one thread fewer than the machine has cores, and uses a thread that waits in it.
    pub needs_a_thread: bool,
    /// The driver is Mesa's, for which the source has to be rewritten.
    pub is_mesa: bool,
    /// The device is one of Intel's GPUs that can give an item twice the registers.
    pub has_large_registers: bool,
    /// The optional features that the device has for Rust kernels, and the options that compile those.
    pub features: Needs,
    pub options: Vec<&'static str>,
    /// The names and versions on which the driver's binaries depend.
    pub identity: String,
    pub units: usize,
    /// How many groups of any kernel are sure to run at the same time. Zero if no driver's promise or
    /// test of ours says so.
    pub resident_groups: usize,
    /// The host and a running kernel can synchronise through shared virtual memory.
    pub shares_atomics: bool,
    pub group_size: usize,
    pub has_compiler: bool,
    /// The driver's calls for shared virtual memory, if the device has the fine-grained kind.
    pub shared: Option<&'static Shared>,
    pub takes_spirv: bool,
    pub memory: usize,
    /// The most bytes in one buffer, less the room that aligning it takes.
    pub largest_buffer: usize,
    pub group_memory: usize,
    pub threads: [usize; 3],
    pub parameter_bytes: usize,
    /// The most items along an axis.
    pub items: usize,
}

const PLATFORM_VERSION: u32 = 0x0901;
const PLATFORM_NAME: u32 = 0x0902;
const TYPE: u32 = 0x1000;
const UNITS: u32 = 0x1002;
const GROUP_SIZE: u32 = 0x1004;
const ITEM_SIZES: u32 = 0x1005;
const ADDRESS_BITS: u32 = 0x100d;
const LARGEST_BUFFER: u32 = 0x1010;
const PARAMETER_BYTES: u32 = 0x1017;
const SINGLE_FLOATS: u32 = 0x101b;
const MEMORY: u32 = 0x101f;
const GROUP_MEMORY: u32 = 0x1023;
const IS_LITTLE_ENDIAN: u32 = 0x1026;
const HAS_COMPILER: u32 = 0x1028;
const NAME: u32 = 0x102b;
const DRIVER_VERSION: u32 = 0x102d;
const VERSION: u32 = 0x102f;
const EXTENSIONS: u32 = 0x1030;
const PLATFORM: u32 = 0x1031;
const LANGUAGE_VERSION: u32 = 0x103d;
const SHARED_MEMORY: u32 = 0x1053;
const INTERMEDIATES: u32 = 0x105b;
const FENCES: u32 = 0x1064;
const NVIDIA_MAJOR: u32 = 0x4000;

pub fn platform(driver: &Driver, device: Handle) -> Result<Handle> {
    // SAFETY: the device is the driver's, and this query returns a handle.
    unsafe { info!(driver, clGetDeviceInfo(device, PLATFORM) -> Handle) }
}

/// Parses the version out of a string like `OpenCL 3.0 vendor's text`.
fn version(text: &str) -> (u32, u32) {
    let (major, minor) =
        text.split(' ').nth(1).and_then(|it| it.split_once('.')).unwrap_or_default();
    (major.parse().unwrap_or(0), minor.parse().unwrap_or(0))
}

/// `is_alone` says that the context has no other device, which might lack shared virtual memory.
pub fn device(driver: &'static Driver, device: Handle, is_alone: bool) -> Result<(Info, Traits)> {
    const CPU: usize = 2;
    const GPU: usize = 4;
    const SUBNORMALS: usize = 1;
    const ROUNDED_DIVISION: usize = 1 << 7;
    const FINE_GRAINED: usize = 2;
    const FINE_GRAINED_ATOMICS: usize = FINE_GRAINED | 8;
    const SEQUENTIAL_AT_DEVICE_SCOPE: usize = 1 << 2 | 1 << 5;
    let platform = platform(driver, device)?;
    // SAFETY: the device and the platform are the driver's, and each query below is made through
    // the closure for the type that it returns.
    let (words, about, small, large, sizes) = unsafe {
        (
            |what| info!(driver, clGetDeviceInfo(device, what) -> list).map(text),
            |what| info!(driver, clGetPlatformInfo(platform, what) -> list).map(text),
            |what| info!(driver, clGetDeviceInfo(device, what) -> u32).map(|it| it as usize),
            |what| info!(driver, clGetDeviceInfo(device, what) -> u64).map(|it| it as usize),
            info!(driver, clGetDeviceInfo(device, ITEM_SIZES) -> list)?,
        )
    };
    let detail = OpenClDetail {
        platform: about(PLATFORM_NAME)?,
        platform_version: version(&about(PLATFORM_VERSION)?),
        device_version: version(&words(VERSION)?),
        driver_version: words(DRIVER_VERSION)?,
        is_gpu: large(TYPE)? & (CPU | GPU) == GPU,
    };
    let model = words(NAME)?;
    if detail.device_version < (1, 2) {
        bail!(NoDevice, "{model} is too old: OpenCL 1.2 is needed");
    }
    let size = |axis| sizes.as_chunks().0.get(axis).map_or(1, |it| usize::from_ne_bytes(*it));
    let (extensions, floats) = (words(EXTENSIONS)?, large(SINGLE_FLOATS)?);
    let has = |name| extensions.split(' ').any(|it| it == name);
    let scoped = match detail.device_version.0 {
        2 => words(LANGUAGE_VERSION)?
            .starts_with("OpenCL C 2")
            .then_some("-cl-std=CL2.0 -DSCOPED_FENCES"),
        3.. => (!large(FENCES)? & SEQUENTIAL_AT_DEVICE_SCOPE == 0)
            .then_some("-cl-std=CL3.0 -DSCOPED_FENCES"),
        _ => None,
    };
    let is_cpu = large(TYPE)? & CPU != 0;
    let is_intel_cpu = is_cpu && detail.platform.starts_with("Intel");
    let is_pocl_cpu = is_cpu && detail.platform == "Portable Computing Language";
    let takes_ptx =
        has("cl_nv_device_attribute_query") && small(NVIDIA_MAJOR).is_ok_and(|it| it >= 7);
    let wide_atomics = has("cl_khr_int64_base_atomics") && has("cl_khr_int64_extended_atomics");
    let has_shared = |kind: usize| {
        is_alone
            && detail.device_version >= (2, 0)
            && large(SHARED_MEMORY).is_ok_and(|it| it & kind == kind)
    };
    // PoCL runs a group on each of its threads, and NVIDIA's driver at least one on each multiprocessor.
    // A kernel on a CPU times a wait by x86's counter.
    let shares_atomics = cfg!(target_arch = "x86_64")
        && (is_pocl_cpu || is_intel_cpu)
        && driver.shared.is_some()
        && has_shared(FINE_GRAINED_ATOMICS)
        && scoped.is_some();
    let resident_groups = match wide_atomics && (shares_atomics || takes_ptx) {
        // Its scheduler may give one thread several groups, and it has one thread fewer than it has units.
        true if is_intel_cpu => (small(UNITS)? > 1).into(),
        // It also copies on those threads. One stays free, so that the host can feed groups that wait for it.
        true if is_pocl_cpu => small(UNITS)?.saturating_sub(1),
        true => small(UNITS)?,
        false => 0,
    };
    let shares_atomics = shares_atomics && resident_groups > 0;
    let features = Needs {
        doubles: has("cl_khr_fp64"),
        subnormals: floats & SUBNORMALS != 0,
        exact_division: floats & ROUNDED_DIVISION != 0 || has("cl_khr_fp64"),
        wide_atomics,
        device_ordering: scoped.is_some() || takes_ptx,
        groups_at_once: resident_groups > 0,
    };
    let options = [
        takes_ptx.then_some("-DNATIVE"),
        scoped,
        (floats & ROUNDED_DIVISION != 0)
            .then_some("-cl-fp32-correctly-rounded-divide-sqrt -DEXACT_DIVISION"),
        features.wide_atomics.then_some("-DWIDE_ATOMICS"),
        shares_atomics.then_some("-DHOST_IS_READING=1"),
        (is_pocl_cpu && cfg!(target_os = "linux")).then_some("-DSYSTEM_CALLS"),
        // The vectoriser of Intel's runtime 2025.3 crashes on such a copy in a loop whose length varies.
        is_intel_cpu.then_some("-DCARRIED=volatile"),
        // Generated code has unused variables and labels, about which some drivers write to the terminal.
        Some("-w"),
    ];
    let traits = Traits {
        is_gpu: detail.is_gpu,
        runs_rust: small(HAS_COMPILER)? != 0
            && small(ADDRESS_BITS)? == 64
            && small(IS_LITTLE_ENDIAN)? != 0,
        flavour: if is_cpu { Flavour::Cpu } else { Flavour::Gpu },
        most_barriers: match () {
            () if is_pocl_cpu && std::env::var_os("CROSSLANE_TEST_BARRIERS").is_none() => 0,
            // With many more, the compiler of its runtime 2025.3 uses memory that it has freed.
            () if is_intel_cpu => 12,
            () => usize::MAX,
        },
        // Its cache of compiled forms confuses those for small and for large grids.
        kernels_take_turns: is_pocl_cpu
            && detail.driver_version.split('.').next().and_then(|it| it.parse().ok()) < Some(7_u32),
        needs_a_thread: is_intel_cpu,
        is_mesa: detail.platform == "rusticl",
        has_large_registers: detail.platform.starts_with("Intel")
            && has("cl_intel_subgroup_matrix_multiply_accumulate"),
        features,
        options: options.into_iter().flatten().collect(),
        identity: [&*model, &words(VERSION)?, &about(PLATFORM_VERSION)?, &detail.driver_version]
            .join("\0"),
        units: small(UNITS)?,
        resident_groups,
        shares_atomics,
        group_size: large(GROUP_SIZE)?,
        is_cpu,
        has_compiler: small(HAS_COMPILER)? != 0,
        shared: driver.shared.as_ref().filter(|_| has_shared(FINE_GRAINED)),
        takes_spirv: driver.intermediate.is_some()
            && detail.device_version >= (2, 1)
            && words(INTERMEDIATES).is_ok_and(|it| it.contains("SPIR-V")),
        memory: large(MEMORY)?,
        largest_buffer: large(LARGEST_BUFFER)?.saturating_sub(ALIGNMENT),
        // NVIDIA's driver keeps a few bytes of each group's memory, and reports them as free.
        group_memory: large(GROUP_MEMORY)?.saturating_sub(128),
        threads: std::array::from_fn(size),
        parameter_bytes: large(PARAMETER_BYTES)?,
        items: usize::MAX >> usize::BITS.saturating_sub(small(ADDRESS_BITS)? as u32).min(32),
    };
    let most = Limits::PORTABLE;
    // The rest is for panics' flags, and for two words of each item's shuffles.
    let for_kernels =
        traits.group_memory.saturating_sub(FLAG_BYTES + 8 * most.group_size.min(traits.group_size));
    let info = Info {
        kind: Kind::OpenCl,
        model,
        memory: traits.memory,
        units: traits.units,
        limits: Limits {
            items: most.items.min(traits.items),
            group_size: most.group_size.min(traits.group_size),
            group_memory: most.group_memory.min(for_kernels),
            large_group_memory: for_kernels,
            ..most
        },
        capabilities: Capabilities {
            unified_memory: traits.shared.is_some(),
            gpu_kernels: false,
            rust_kernels: traits.runs_rust,
            doubles: features.doubles,
            subnormals: features.subnormals,
            wide_atomics: features.wide_atomics,
            ordered_atomics: features.device_ordering,
            primitives: shares_atomics,
            device_primitives: features.groups_at_once,
            persistent_kernels: shares_atomics,
        },
        detail: Detail::OpenCl(detail),
    };
    Ok((info, traits))
}
