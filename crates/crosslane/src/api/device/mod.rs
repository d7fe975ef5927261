//! Devices, and what can be asked about them.

mod name;
mod open;

pub use crate::base::{Capabilities, CpuDetail, CudaDetail, Info, Kind, Limits, OpenClDetail};
pub use crate::storage::Device;

use crate::base::{Detail, Result, bail};
use crate::launch::{Arguments, HasRange, Launch};
use crate::program::Form;
use crate::queue::QueueBuilder;
use crate::queue::launch::check_group_memory;
use crate::{Listed, Queue};

impl Device {
    /// A new in-order queue.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_builder().build()
    }

    /// Starts building a queue with other properties than the default ones.
    pub fn queue_builder(&self) -> QueueBuilder {
        QueueBuilder::new(self.clone())
    }

    /// The details that only a CPU has. Another device gives
    /// [`Mismatch`](crate::ErrorKind::Mismatch).
    pub fn cpu(&self) -> Result<&CpuDetail> {
        match &self.info().detail {
            Detail::Cpu(detail) => Ok(detail),
            _ => bail!(Mismatch, "{} is not a CPU device", self.name()),
        }
    }

    /// The details that only a CUDA device has. Another device gives
    /// [`Mismatch`](crate::ErrorKind::Mismatch).
    pub fn cuda(&self) -> Result<&CudaDetail> {
        match &self.info().detail {
            Detail::Cuda(detail) => Ok(detail),
            _ => bail!(Mismatch, "{} is not a CUDA device", self.name()),
        }
    }

    /// The details that only an OpenCL device has. Another device gives
    /// [`Mismatch`](crate::ErrorKind::Mismatch).
    pub fn opencl(&self) -> Result<&OpenClDetail> {
        match &self.info().detail {
            Detail::OpenCl(detail) => Ok(detail),
            _ => bail!(Mismatch, "{} is not an OpenCL device", self.name()),
        }
    }

    /// How many groups of the kernel `K` can run here at once, which is the most that a cooperative
    /// launch may have. For a kernel that takes a primitive, `#[kernel]` defines a type of the same
    /// name to use as `K`.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) unless `K` is a group kernel, or the reason why this
    /// device cannot run it.
    pub fn resident_groups<K: Listed>(&self) -> Result<usize> {
        let kernel = K::kernel();
        if !matches!(kernel.form, Form::Groups { .. }) {
            bail!(Usage, "kernel `{}` has no groups", kernel.name);
        }
        self.backend().load(kernel)?;
        self.backend().occupancy(kernel, Default::default())
    }

    /// How many groups of this launch the device can run at once, which its registers and group memory
    /// decide. A GPU runs an element kernel in groups of 256 items. A CPU runs one group on each thread.
    ///
    /// # Errors
    /// Those with which [`Queue::launch`] refuses the kernel or its range.
    pub fn occupancy<'a>(&self, mut launch: impl HasRange<'a>) -> Result<usize> {
        let Launch { kernel, range, arguments, group_memory, .. } = launch.as_launch();
        if matches!(kernel.form, Form::Foreign(_)) {
            bail!(Unsupported, "cannot tell the occupancy of `{}`, which is foreign", kernel.name);
        }
        let (_, mut grid) = range.resolve(kernel, arguments.parts().bindings)?;
        self.backend().load(kernel)?;
        grid.shared_bytes += check_group_memory(self, kernel, *group_memory)?;
        self.backend().occupancy(kernel, grid)
    }

    /// Gives the memory of dropped buffers back to the system. On a GPU this may wait for every
    /// running kernel. So while a kernel on that GPU may be waiting for the program, the memory is
    /// only made available to buffers of other sizes.
    pub fn trim(&self) {
        self.pool().trim(false);
    }
}
