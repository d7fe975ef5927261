//! Compiles CUDA C++ by NVRTC, which is loaded on first need.

use super::{Images, is_whole_elf};
use crate::backends::library;
use crate::backends::library::functions;
use crate::base::{Result, bail};
use crate::hal::Handle;
use crate::program::{Source, c_string};
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;
use std::sync::LazyLock;

type Status = c_int;

functions! {
    Nvrtc []
    nvrtcGetErrorString(Status) -> *const c_char;
    nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, *const Handle, *const Handle);
    nvrtcDestroyProgram(*mut Handle);
    nvrtcAddNameExpression(Handle, *const c_char);
    nvrtcCompileProgram(Handle, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(Handle, *mut usize);
    nvrtcGetProgramLog(Handle, *mut u8);
    nvrtcGetPTXSize(Handle, *mut usize);
    nvrtcGetPTX(Handle, *mut u8);
    nvrtcGetCUBINSize(Handle, *mut usize);
    nvrtcGetCUBIN(Handle, *mut u8);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcGetLoweredName(Handle, *const c_char, *mut *const c_char);
}

impl Nvrtc {
    pub fn get() -> Result<&'static Self> {
        static NVRTC: LazyLock<Result<Nvrtc>> = LazyLock::new(|| {
            let names = [
                "libnvrtc.so",
                "libnvrtc.so.13",
                "libnvrtc.so.12",
                "/usr/local/cuda/lib64/libnvrtc.so",
            ];
            let (library, name) = match library::load("CROSSLANE_NVRTC_LIBRARY", &names) {
                Ok(found) => found,
                Err(error) => bail!(
                    Unsupported,
                    "there is no NVRTC ({error}); install it, or name it in CROSSLANE_NVRTC_LIBRARY"
                ),
            };
            // SAFETY: these are the signatures in `nvrtc.h`.
            unsafe { Nvrtc::find(library) }
                .or_else(|symbol| bail!(Unsupported, "{name} lacks `{symbol}`"))
        });
        NVRTC.as_ref().map_err(Clone::clone)
    }

    /// The architectures that this NVRTC knows, as compute capabilities times ten.
    fn architectures(&self) -> Vec<c_int> {
        let mut count = 0;
        // SAFETY: each result goes to room of its size. A failure leaves zeros, which suit no GPU.
        unsafe {
            (self.nvrtcGetNumSupportedArchs)(&raw mut count);
            let mut all = vec![0; count as usize];
            (self.nvrtcGetSupportedArchs)(all.as_mut_ptr());
            all
        }
    }

    /// Compiles the kernel `name` to PTX and, if this NVRTC knows the GPU, to a cubin as well. The
    /// cubin is for a driver that is older than this NVRTC, and so does not load its PTX.
    pub fn compile(
        &self,
        source: &Source<'_>,
        name: &str,
        (major, minor): (u32, u32),
    ) -> Result<Images> {
        let (text, name) = (c_string(source.code)?, c_string(name)?);
        let has_target =
            source.options.iter().any(|it| it.starts_with("-arch") || it.starts_with("--gpu-arch"));
        let choose = || target(&self.architectures(), (10 * major + minor) as c_int);
        let target = (!has_target).then(choose).transpose()?;
        let options = source.options.iter().copied().chain(target.as_deref()).map(c_string);
        let options = options.collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|it| it.as_ptr()).collect();
        let (mut program, mut symbol) = (Handle::NULL, null());
        // SAFETY: the texts end in a zero, each result goes to room of its size, and the symbol is
        // copied while the program lives.
        unsafe {
            let check = |status| match status {
                0 => Ok(()),
                _ => bail!(
                    Compile,
                    "{}",
                    CStr::from_ptr((self.nvrtcGetErrorString)(status)).to_string_lossy()
                ),
            };
            check((self.nvrtcCreateProgram)(
                &raw mut program,
                text.as_ptr(),
                c"source.cu".as_ptr(),
                0,
                null(),
                null(),
            ))?;
            let fetch = |size: unsafe extern "system" fn(_, _) -> _,
                         get: unsafe extern "system" fn(_, _) -> _| {
                let mut len = 0;
                check(size(program, &raw mut len))?;
                let mut bytes = vec![0; len.max(1)];
                check(get(program, bytes.as_mut_ptr())).map(|()| bytes)
            };
            let compiled = check((self.nvrtcAddNameExpression)(program, name.as_ptr()))
                .and_then(|()| {
                    check((self.nvrtcCompileProgram)(
                        program,
                        options.len() as c_int,
                        options.as_ptr(),
                    ))
                })
                .and_then(|()| {
                    check((self.nvrtcGetLoweredName)(program, name.as_ptr(), &raw mut symbol))
                })
                .and_then(|()| {
                    let cubin = fetch(self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN).ok();
                    Ok(Images {
                        ptx: Some(fetch(self.nvrtcGetPTXSize, self.nvrtcGetPTX)?),
                        cubin: cubin.filter(|it| is_whole_elf(it)),
                        symbol: CStr::from_ptr(symbol).to_string_lossy().into_owned(),
                    })
                })
                .or_else(|error| {
                    let log = fetch(self.nvrtcGetProgramLogSize, self.nvrtcGetProgramLog)?;
                    bail!(
                        Compile,
                        "{error}\n{}",
                        String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n'])
                    )
                });
            (self.nvrtcDestroyProgram)(&raw mut program);
            compiled
        }
    }
}

/// The architecture option: machine code if NVRTC knows the GPU, and otherwise the newest PTX that
/// the GPU runs.
fn target(known: &[c_int], gpu: c_int) -> Result<String> {
    match known.iter().filter(|it| (1..=gpu).contains(*it)).max() {
        Some(&newest) if newest == gpu => Ok(format!("--gpu-architecture=sm_{gpu}")),
        Some(newest) => Ok(format!("--gpu-architecture=compute_{newest}")),
        None => bail!(
            Unsupported,
            "this NVRTC is too new for sm_{gpu}; name an older one in CROSSLANE_NVRTC_LIBRARY"
        ),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_target_is_one_that_nvrtc_knows() {
        let target = |gpu| super::target(&[75, 80, 90], gpu).map_err(|it| it.to_string());
        assert_eq!(target(90).unwrap(), "--gpu-architecture=sm_90");
        assert_eq!(target(100).unwrap(), "--gpu-architecture=compute_90");
        assert!(target(70).unwrap_err().contains("too new for sm_70"));
    }
}
