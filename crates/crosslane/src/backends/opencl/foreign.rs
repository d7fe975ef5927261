//! Builds a foreign kernel, and puts its launches on a queue.

use super::Cl;
use super::driver::{cl, info, text};
use super::launch::Argument;
use super::memory::locate;
use super::staging::Staging;
use crate::base::{Error, ErrorKind, Result, bail};
use crate::hal::{Handle, Launch};
use crate::program::{Code, ForeignFunction, Language, ParameterLayout, Source, c_string};
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::ptr::null;

struct Kernel {
    cl: &'static Cl,
    /// A `cl_kernel` stores its arguments, so one thread at a time sets them and enqueues it.
    handle: Mutex<Handle>,
    /// The kernel's last parameter is `local` memory, which the signature leaves out.
    takes_group_memory: bool,
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the `Kernel` owns a reference to the handle.
        let _ = unsafe { cl!(self.cl.driver, clReleaseKernel(*self.handle.get_mut())) };
    }
}

pub fn compile(
    cl: &'static Cl,
    source: &Source<'_>,
    name: &str,
    layouts: &[ParameterLayout],
) -> Result<ForeignFunction> {
    const REQUIRED_SIZE: u32 = 0x11b1;
    const GROUP_MEMORY: u32 = 0x11b2;
    let (driver, device, program) = (cl.driver, cl.device, create(cl, source)?);
    // SAFETY: the program is alive, and the kernel keeps a reference of its own.
    let handle = unsafe {
        let handle = build(cl, program, source, name);
        cl!(driver, clReleaseProgram(program)).and(handle)?
    };
    // The driver's compiler has registered exit handlers of its own by now. Registering again makes
    // the runtime's handler run before them.
    crate::base::exit::register();
    let mut kernel = Kernel { cl, handle: handle.into(), takes_group_memory: false };
    // SAFETY: the kernel is alive, and the types are those that these queries return.
    let (group_size, required, fixed) = unsafe {
        (
            cl.group_size_of(handle)?,
            info!(driver, clGetKernelWorkGroupInfo(handle, device, REQUIRED_SIZE) -> [usize; 3])?,
            info!(driver, clGetKernelWorkGroupInfo(handle, device, GROUP_MEMORY) -> u64)?,
        )
    };
    kernel.takes_group_memory = compare(cl, handle, layouts)?;
    let spare = cl.traits.group_memory.saturating_sub(fixed as usize);
    Ok(ForeignFunction {
        group_size,
        threads: cl.traits.threads,
        required_threads: Some(required).filter(|it| *it != [0; 3]),
        group_memory: if kernel.takes_group_memory { spare } else { 0 },
        items: Some(cl.traits.items),
        function: Box::new(kernel),
    })
}

pub(super) fn create(cl: &Cl, source: &Source<'_>) -> Result<Handle> {
    const MAGIC: u32 = 0x0723_0203;
    let (code, len) = (source.code.as_ptr(), source.code.len());
    let Some(newer) =
        cl.driver.intermediate.as_ref().filter(|_| source.language == Language::SpirV)
    else {
        // SAFETY: there is one source text, of `len` bytes, and `len` is not zero.
        return unsafe {
            cl!(cl.driver, new clCreateProgramWithSource(cl.context, 1, &raw const code, &raw const len))
        };
    };
    if len < 20 || len % 4 != 0 || !source.code.starts_with(&MAGIC.to_ne_bytes()) {
        bail!(Compile, "those {len} bytes are not a SPIR-V module");
    }
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(source.code);
    // SAFETY: `words` holds `len` bytes, aligned as SPIR-V's words need.
    unsafe { cl!(newer, new clCreateProgramWithIL(cl.context, words.as_ptr().cast(), len)) }
        .map_err(|error| Error::new(ErrorKind::Compile, error.message()))
}

/// # Safety
/// The program is alive.
pub(super) unsafe fn build(
    cl: &Cl,
    program: Handle,
    source: &Source<'_>,
    name: &str,
) -> Result<Handle> {
    const KERNEL_NAMES: u32 = 0x1168;
    const LOG: u32 = 0x1183;
    let (driver, device, name) = (cl.driver, cl.device, c_string(name)?);
    let describes = (source.language == Language::OpenClC).then_some("-cl-kernel-arg-info");
    let options: Vec<&str> = describes.into_iter().chain(source.options.iter().copied()).collect();
    let options = c_string(&options.join(" "))?;
    // SAFETY: passed on from the caller; the texts end in a zero.
    unsafe {
        let options = options.as_ptr();
        cl!(driver, clBuildProgram(program, 1, &raw const device, options, null(), null()))
            .map_err(|error| {
                let log = info!(driver, clGetProgramBuildInfo(program, device, LOG) -> list);
                Error::new(error.kind(), format!("{error}\n{}", log.map(text).unwrap_or_default()))
            })?;
        cl!(driver, new clCreateKernel(program, name.as_ptr())).or_else(|error| {
            let names = text(info!(driver, clGetProgramInfo(program, KERNEL_NAMES) -> list)?);
            if names.split(';').any(|it| it.as_bytes() == name.as_bytes()) {
                return Err(error);
            }
            bail!(Compile, "the source has no such kernel; it has: {}", names.replace(';', ", "))
        })
    }
}

/// Refuses a signature that the driver can tell is not the kernel's. Returns whether the kernel
/// has a last `local` parameter besides.
fn compare(cl: &Cl, kernel: Handle, layouts: &[ParameterLayout]) -> Result<bool> {
    const COUNT: u32 = 0x1191;
    const SPACE: u32 = 0x1196;
    const LOCAL: u32 = 0x119c;
    const PRIVATE: u32 = 0x119e;
    let driver = cl.driver;
    // SAFETY: the kernel is alive, and the types are those that these queries return.
    let (count, space) = unsafe {
        (info!(driver, clGetKernelInfo(kernel, COUNT) -> u32)? as usize, |index: usize| {
            info!(driver, clGetKernelArgInfo(kernel, index as u32, SPACE) -> u32).ok()
        })
    };
    // A null value is valid only for a `local` parameter or, at a pointer's size, a buffer.
    // SAFETY: no value is read.
    let is_local = || unsafe { cl!(driver, clSetKernelArg(kernel, count as u32 - 1, 12, null())) };
    let has_local = count == layouts.len() + 1
        && space(count - 1).map_or_else(|| is_local().is_ok(), |space| space == LOCAL);
    let (bytes, most) =
        (layouts.iter().map(ParameterLayout::size).sum::<usize>(), cl.traits.parameter_bytes);
    if count != layouts.len() + usize::from(has_local) {
        bail!(Mismatch, "it has {count} parameters, and the signature has {}", layouts.len());
    } else if bytes > most {
        bail!(Limit, "its arguments take {bytes} bytes, and the limit is {most}");
    }
    for (index, layout) in layouts.iter().enumerate() {
        let (number, zeros) = (index + 1, vec![0_u8; layout.size()]);
        match space(index) {
            Some(LOCAL) => {
                bail!(Mismatch, "parameter {number} is `local`, as only the last may be")
            }
            Some(space) if (space == PRIVATE) == layout.is_buffer() => {
                let [has, wants] = if space == PRIVATE {
                    ["a value", "a buffer"]
                } else {
                    ["a buffer", "a value"]
                };
                bail!(Mismatch, "parameter {number} is {has}, and the signature has {wants}")
            }
            _ => {}
        }
        // SAFETY: the value has that size, and as a buffer it is null.
        unsafe {
            cl!(driver, clSetKernelArg(kernel, index as u32, zeros.len(), zeros.as_ptr().cast()))
        }
        .or_else(|_| bail!(Mismatch, "parameter {number} is not {} bytes long", zeros.len()))?;
    }
    Ok(has_local)
}

/// Enqueues a launch and its staging copies, and puts the event of the last command in `event`.
///
/// # Safety
/// As for `Stream::submit`.
pub unsafe fn launch(
    queue: Handle,
    (code, launch): (&Code, &Launch),
    args: &[MaybeUninit<u8>],
    event: *mut Handle,
) -> Result<()> {
    let kernel: &Kernel = code.function();
    let (cl, driver, handle) = (kernel.cl, kernel.cl.driver, kernel.handle.lock());
    let (threads, mut staged) = (launch.grid.threads.map(usize::from), Staging::new(cl, queue));
    let items: [usize; 3] = std::array::from_fn(|axis| launch.extent[axis] * threads[axis].max(1));
    let axes = items.iter().rposition(|len| *len > 1).map_or(1, |last| last as u32 + 1);
    // SAFETY: passed on from the caller; each value has the size that `compare` checked.
    unsafe {
        for (index, layout) in (0..).zip(&code.layouts) {
            let Some((address, bytes, writes)) = layout.buffer(args) else {
                cl!(driver, clSetKernelArg(*handle, index, layout.size(), layout.value(args)))?;
                continue;
            };
            let buffer = match locate(address) {
                _ if bytes == 0 => Argument::Buffer(Handle::NULL),
                Some((buffer, 0)) => Argument::Buffer(buffer),
                // OpenCL C counts on a buffer being aligned for its largest type.
                _ => staged.add((address, 128), bytes, writes)?,
            };
            cl.set_buffer(*handle, index, buffer)?;
        }
        if kernel.takes_group_memory {
            let (index, bytes) =
                (code.layouts.len() as u32, launch.grid.shared_bytes.max(1) as usize);
            cl!(driver, clSetKernelArg(*handle, index, bytes, null()))?;
        }
        let group = if threads[0] == 0 { null() } else { &raw const threads };
        let run = |event| cl!(driver, enqueue clEnqueueNDRangeKernel(queue, *handle, axes, null(), &items, group) => event);
        staged.around(run, event)
    }
}
