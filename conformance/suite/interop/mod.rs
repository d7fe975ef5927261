//! Other people's kernels, handles and tensors.

mod cuda;
mod dlpack;
mod driver;
mod foreign;
mod native;
mod opencl;
mod refusals;
