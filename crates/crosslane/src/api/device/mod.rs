//! Devices, and what can be asked about them.

mod name;
mod open;

pub use crate::base::{Capabilities, CpuDetail, CudaDetail, Info, Kind, Limits, OpenClDetail};
pub use crate::storage::Device;

use crate::base::{Detail, Result, bail};
use crate::program::Form;
use crate::queue::QueueBuilder;
use crate::{Listed, Queue};

impl Device {
    /// A new in-order queue.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_builder().build()
    }

    /// For a queue with other properties.
    pub fn queue_builder(&self) -> QueueBuilder {
        QueueBuilder::new(self.clone())
    }

    /// What only a CPU has; on another device, a [`Mismatch`](crate::ErrorKind::Mismatch).
    pub fn cpu(&self) -> Result<&CpuDetail> {
        match &self.info().detail {
            Detail::Cpu(detail) => Ok(detail),
            _ => bail!(Mismatch, "{} is not a CPU device", self.name()),
        }
    }

    /// What only a CUDA device has; on another, a [`Mismatch`](crate::ErrorKind::Mismatch).
    pub fn cuda(&self) -> Result<&CudaDetail> {
        match &self.info().detail {
            Detail::Cuda(detail) => Ok(detail),
            _ => bail!(Mismatch, "{} is not a CUDA device", self.name()),
        }
    }

    /// What only an OpenCL device has; on another, a [`Mismatch`](crate::ErrorKind::Mismatch).
    pub fn opencl(&self) -> Result<&OpenClDetail> {
        match &self.info().detail {
            Detail::OpenCl(detail) => Ok(detail),
            _ => bail!(Mismatch, "{} is not an OpenCL device", self.name()),
        }
    }

    /// How many groups of the kernel `K` can run here at once, which is the most that a
    /// cooperative launch may have. A kernel that takes a primitive is also a type of its name.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) unless it is a group kernel, or why this device cannot
    /// run it.
    pub fn resident_groups<K: Listed>(&self) -> Result<usize> {
        let kernel = K::kernel();
        if !matches!(kernel.form, Form::Groups { .. }) {
            bail!(Usage, "kernel `{}` has no groups", kernel.name);
        }
        self.backend().load(kernel)?;
        self.backend().occupancy(kernel, Default::default())
    }

    /// Gives the memory of dropped buffers back to the system. On a GPU this may wait for every
    /// running kernel. So while one there may be waiting for the program, the memory is only made
    /// available to buffers of other sizes.
    pub fn trim(&self) {
        self.pool().trim(false);
    }
}
