//! The implementations of `hal`, one for each kind of device.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(test)]
mod faulty;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod library;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod patterns;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod print;
