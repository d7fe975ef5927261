//! Loads and launches PTX, cubin and CUDA C++.

mod nvrtc;
mod prologue;
mod ptx;

use super::Gpu;
use super::context::cuda;
use super::driver::{Handle, OVERLAP};
use super::launch::{LaunchShape, parameter};
use crate::base::{Error, ErrorKind, Limits, Result, bail};
use crate::hal::Launch;
use crate::program::{Code, ForeignFunction, Language, ParameterLayout, Source, c_string};
use smallvec::SmallVec;
use std::mem::MaybeUninit;

pub struct Kernel {
    function: Handle,
    /// The kernel has the prologue of `prologue.rs`, and so two more parameters.
    pub reports_previous: bool,
    /// The prologue waits for the kernel before, so the GPU may start this one early.
    overlaps: bool,
}

/// The forms of a kernel's code that the driver can be given. There is at least one.
pub struct Images {
    /// PTX text that ends in a zero byte.
    ptx: Option<Vec<u8>>,
    /// A cubin that has passed [`is_whole_elf`].
    cubin: Option<Vec<u8>>,
    symbol: String,
}

pub fn accepts(language: Language) -> Result<()> {
    match language {
        Language::Ptx | Language::Cubin => Ok(()),
        Language::CudaCpp => nvrtc::Nvrtc::get().map(drop),
        _ => bail!(Mismatch, "it is a CUDA device"),
    }
}

/// # Safety
/// As for `Device::foreign`.
pub unsafe fn compile(
    gpu: &Gpu,
    source: &Source<'_>,
    name: &str,
    layouts: &[ParameterLayout],
) -> Result<ForeignFunction> {
    let (ptx, cubin, symbol) = (None, None, name.into());
    let images = match source.language {
        Language::CudaCpp => nvrtc::Nvrtc::get()?.compile(source, name, gpu.architecture)?,
        language if !source.options.is_empty() => bail!(Usage, "{language} takes no options"),
        Language::Ptx => {
            Images { ptx: Some(c_string(source.code)?.into_bytes_with_nul()), cubin, symbol }
        }
        _ if is_whole_elf(source.code) => Images { ptx, cubin: Some(source.code.into()), symbol },
        _ => bail!(Compile, "those {} bytes are not a whole cubin", source.code.len()),
    };
    c_string(&images.symbol)?;
    // SAFETY: the caller trusts the images.
    let load = || unsafe { load(gpu, &images, layouts) };
    gpu.holds.try_device_wide(load).unwrap_or_else(|| {
        bail!(
            Usage,
            "that would wait for a kernel that is waiting for the program; load it earlier"
        )
    })
}

/// Whether `bytes` hold a complete 64-bit ELF file. The driver takes no length, so a truncated file
/// would make it read past the end.
fn is_whole_elf(bytes: &[u8]) -> bool {
    let number = |at: usize, len: usize| {
        let field = bytes.get(at..at + len).unwrap_or(&[0xff; 8]);
        field.iter().rev().fold(0, |sum, byte| sum << 8 | u128::from(*byte))
    };
    // The tables of segments and of sections come last.
    let fits = |start, size| {
        number(start, 8) + number(size, 2) * number(size + 2, 2) <= bytes.len() as u128
    };
    bytes.starts_with(b"\x7fELF\x02") && bytes.len() >= 64 && fits(0x20, 0x36) && fits(0x28, 0x3a)
}

/// # Safety
/// The images are trusted.
unsafe fn load(
    gpu: &Gpu,
    Images { ptx, cubin, symbol }: &Images,
    layouts: &[ParameterLayout],
) -> Result<ForeignFunction> {
    const MAX_THREADS: u32 = 0;
    const SHARED_BYTES: u32 = 1;
    let context = &gpu.context;
    // SAFETY: passed on from the caller; a patched text keeps its zero.
    let load = |image: &[u8]| unsafe { gpu.context.load_image(image, None) };
    // PTX with the prologue launches fastest. If that does not load, the code is taken as it is, so
    // that the compiler's complaints are about the user's own text.
    let text = ptx.as_ref().and_then(|it| str::from_utf8(it).ok());
    let image = cubin.as_ref().or(ptx.as_ref()).expect("there is an image");
    let patched = text.and_then(|text| prologue::add(text, symbol, gpu.overlaps));
    let patched =
        patched.and_then(|(text, overlaps)| Some((load(text.as_bytes()).ok()?, true, overlaps)));
    let (module, reports_previous, overlaps) =
        patched.map_or_else(|| load(image).map(|module| (module, false, false)), Ok)?;
    let describe = || {
        let function = gpu.context.find(module, symbol).map_err(|error| {
            Error::new(ErrorKind::Compile, format!("the source has no such kernel: {error}"))
        })?;
        compare(gpu, function, layouts, if reports_previous { 2 } else { 0 })?;
        gpu.reserve_stack(function, 0)?;
        let attribute = |what| {
            let mut value = 0;
            // SAFETY: the result goes to a local.
            unsafe { cuda!(context, cuFuncGetAttribute(&raw mut value, what, function)) }
                .map(|()| value as usize)
        };
        Ok(ForeignFunction {
            function: Box::new(Kernel { function, reports_previous, overlaps }),
            group_size: attribute(MAX_THREADS)?,
            threads: [1024, 1024, 64],
            required_threads: None,
            group_memory: Limits::PORTABLE
                .group_memory
                .min((48_usize << 10).saturating_sub(attribute(SHARED_BYTES)?)),
            items: None,
        })
    };
    // SAFETY: after a failure nothing else has the module or its function.
    describe().inspect_err(|_| _ = unsafe { cuda!(context, cuModuleUnload(module)) })
}

/// Refuses a signature whose parameters differ in number or size from the kernel's, if the driver
/// can tell. The kernel's last `added` parameters are the prologue's, and are left out.
fn compare(gpu: &Gpu, function: Handle, layouts: &[ParameterLayout], added: usize) -> Result<()> {
    let Some(newer) = &gpu.context.driver.parameters else { return Ok(()) };
    let size = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the results go to locals.
        let ask = |_: &_| unsafe {
            (newer.cuFuncGetParamInfo)(function, index, &raw mut offset, &raw mut size)
        };
        (gpu.context.call(ask) == 0).then_some(size)
    };
    let sizes: Vec<usize> = (0..).map_while(size).collect();
    let count = sizes.len().saturating_sub(added);
    if count != layouts.len() {
        bail!(Mismatch, "it has {count} parameters, and the signature has {}", layouts.len());
    }
    match (1..).zip(layouts.iter().zip(sizes)).find(|(_, (layout, size))| layout.size() != *size) {
        Some((number, (layout, _))) => {
            bail!(Mismatch, "parameter {number} is not {} bytes long", layout.size())
        }
        None => Ok(()),
    }
}

/// Launches a foreign kernel. `report` is the progress word, or null, and the ticket that the
/// prologue stores there as the kernel starts. In a graph it is `None`.
///
/// # Safety
/// As for `Stream::submit`.
#[inline]
pub unsafe fn launch(
    (gpu, stream): (&Gpu, Handle),
    (code, launch): (&Code, &Launch),
    args: &[MaybeUninit<u8>],
    report: Option<(*mut u64, u64)>,
) -> Result<()> {
    let kernel: &Kernel = code.function();
    let (word, ticket) = report.unwrap_or_default();
    let mut parameters: SmallVec<[_; 18]> =
        code.layouts.iter().map(|layout| layout.value(args)).collect();
    parameters.extend([parameter(&word), parameter(&ticket)]);
    let shape = LaunchShape {
        function: kernel.function,
        blocks: launch.extent.map(|axis| axis as u32),
        threads: launch.grid.threads.map(u32::from),
        shared_bytes: launch.grid.shared_bytes,
    };
    let attribute = (kernel.overlaps && report.is_some()).then_some(&OVERLAP);
    // SAFETY: passed on from the caller. The driver reads as many parameters as the kernel has.
    unsafe { shape.start((&gpu.context, stream), attribute, &mut parameters) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cubin_that_is_cut_short_is_refused() {
        let mut file = b"\x7fELF\x02".to_vec();
        file.resize(192, 0);
        (file[0x28], file[0x3a], file[0x3c]) = (64, 64, 2);
        assert!(super::is_whole_elf(&file));
        assert!((0..file.len()).all(|len| !super::is_whole_elf(&file[..len])));
    }
}
