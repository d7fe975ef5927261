//! The source code of foreign kernels, and the languages that it can be in.

use crate::base::{Result, bail};
use std::ffi::CString;
use std::fmt;

/// What a foreign kernel is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// NVIDIA's assembly language.
    Ptx,
    /// NVIDIA's machine code, for the GPU's own architecture.
    Cubin,
    /// CUDA C++, which needs NVRTC. A kernel's name may be qualified, or a template's instance.
    CudaCpp,
    /// OpenCL C.
    OpenClC,
    /// A SPIR-V module for OpenCL.
    SpirV,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ptx => "PTX",
            Self::Cubin => "cubin",
            Self::CudaCpp => "CUDA C++",
            Self::OpenClC => "OpenCL C",
            Self::SpirV => "SPIR-V",
        })
    }
}

/// The code of foreign kernels, for [`Device::foreign`](crate::Device::foreign).
#[derive(Clone, Debug)]
pub struct Source<'a> {
    pub(crate) language: Language,
    pub(crate) code: &'a [u8],
    pub(crate) options: Vec<&'a str>,
}

impl<'a> Source<'a> {
    /// Wraps `code`, which is text or binary code in `language`.
    pub fn new(language: Language, code: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { language, code: code.as_ref(), options: Vec::new() }
    }

    /// Adds an option for the compiler, such as `-DWIDTH=16`. PTX and cubin take none.
    #[must_use]
    pub fn option(mut self, option: &'a str) -> Self {
        self.options.push(option);
        self
    }
}

/// Converts text to a C string for a driver. The text may already end in a zero byte.
#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
pub(crate) fn c_string(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<CString> {
    let text = text.as_ref();
    CString::new(text.strip_suffix(&[0]).unwrap_or(text))
        .or_else(|error| bail!(Compile, "the text has a zero byte at {}", error.nul_position()))
}
