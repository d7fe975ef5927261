//! Rust kernels: which of them a device can run, and the programs that its driver compiles from them.

use super::describe::Traits;
use super::memory::{FROM_HOST, READ_WRITE};
use super::{Cl, cache};
use crate::base::{Error, ErrorKind, Result};
use crate::hal::{Handle, Readiness};
use crate::program::Kernel;
use crate::program::images::{self, Compiled};
use crosslane_abi::opencl::{Flavour, Portable};
use parking_lot::Mutex;
use std::sync::OnceLock;

/// A driver for a CPU keeps a whole group's private values on the stack of one of its threads.
const MAX_PRIVATE_BYTES: usize = 4 << 20;

/// What a device knows of each of the program's kernels, by its number.
#[derive(Default)]
pub struct Functions(OnceLock<Box<[Entry]>>);

#[derive(Default)]
struct Entry {
    admitted: OnceLock<Result<&'static Portable>>,
    built: OnceLock<Result<Function>>,
}

/// A compiled kernel. It lives as long as its device, which is as long as the process.
pub struct Function {
    pub compiled: &'static Compiled,
    pub portable: &'static Portable,
    /// A `cl_kernel` stores its arguments, so one thread at a time sets them and enqueues it.
    pub handle: Mutex<Handle>,
    /// The buffer of the kernel's constants. It also stands in for an empty slice's.
    pub constants: Handle,
    /// The most items that the driver runs in one group of this kernel.
    pub group_size: usize,
}

impl Traits {
    /// The flavour in which the driver gets a kernel. A group kernel that `ends_run` begins with a further barrier.
    pub fn flavour_of(&self, portable: &Portable, ends_run: bool) -> Flavour {
        let barriers = portable.serial.map(|it| it.barriers + usize::from(ends_run));
        let is_serial = barriers.is_some_and(|it| it > self.most_barriers);
        if is_serial { Flavour::Serial } else { self.flavour }
    }

    /// The bytes of the private values of a group of that `size`, if the driver has no room for them.
    pub fn excess_private_bytes(
        &self,
        portable: &Portable,
        size: usize,
        ends_run: bool,
    ) -> Option<usize> {
        let is_serial = self.flavour_of(portable, ends_run) == Flavour::Serial;
        let bytes = match portable.serial.filter(|_| is_serial) {
            Some(serial) => portable.stack + size * (serial.frame + serial.kept),
            None => size * portable.stack,
        };
        (self.is_cpu && bytes > MAX_PRIVATE_BYTES).then_some(bytes)
    }

    /// The kernel's OpenCL C, if the device has all that it needs.
    pub fn admit(&self, compiled: &'static Compiled) -> Result<&'static Portable> {
        let signature = &compiled.manifest.signature;
        let refuse = |kind, why: String| {
            Err(Error::new(
                kind,
                format!("kernel `{}` cannot run on this OpenCL device: {why}", signature.name),
            ))
        };
        let portable = match &compiled.manifest.portable {
            Ok(portable) => portable,
            Err(why) => return refuse(ErrorKind::Unsupported, why.clone()),
        };
        let size = match signature.form {
            crosslane_abi::manifest::Form::Groups { size } => size,
            _ => 1,
        };
        let excess = self.excess_private_bytes(portable, size, false);
        match portable.needs.unmet(self.features) {
            _ if !self.runs_rust => refuse(
                ErrorKind::Unsupported,
                "it lacks a compiler, 64-bit addresses or little-endian numbers".into(),
            ),
            Some(feature) => refuse(ErrorKind::Unsupported, format!("it needs {feature}")),
            None if size > self.group_size => refuse(
                ErrorKind::Limit,
                format!("its groups have {size} items, and the limit is {}", self.group_size),
            ),
            None if portable.group_memory > self.group_memory => refuse(
                ErrorKind::Limit,
                format!(
                    "it needs {} bytes of group memory, and the limit is {}",
                    portable.group_memory, self.group_memory
                ),
            ),
            None if let Some(private) = excess => refuse(
                ErrorKind::Limit,
                format!(
                    "its group has {private} bytes of private values, and the limit is {MAX_PRIVATE_BYTES}"
                ),
            ),
            None => Ok(portable),
        }
    }
}

impl Cl {
    fn entry(
        &self,
        kernel: &'static Kernel,
    ) -> Result<(&'static Compiled, &'static Portable, &Entry)> {
        let compiled = kernel.compiled().map_err(Clone::clone)?;
        let entries = self
            .functions
            .0
            .get_or_init(|| images::all().iter().map(|_| Entry::default()).collect());
        let entry = &entries[compiled.number];
        entry
            .admitted
            .get_or_init(|| self.traits.admit(compiled))
            .clone()
            .map(|it| (compiled, it, entry))
    }

    pub(super) fn readiness(&self, kernel: &'static Kernel) -> Result<Readiness> {
        Ok(if self.entry(kernel)?.2.built.get().is_some() {
            Readiness::Ready
        } else {
            Readiness::Uncompiled
        })
    }

    /// The kernel, which the first call compiles.
    pub(super) fn function(&self, kernel: &'static Kernel) -> Result<&Function> {
        let (compiled, portable, entry) = self.entry(kernel)?;
        let explain = |error: Error| {
            Error::new(
                error.kind(),
                format!("the OpenCL driver cannot compile kernel `{}`: {error}", kernel.name),
            )
        };
        entry
            .built
            .get_or_init(|| self.build(compiled, portable).map_err(explain))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The entry point of a program whose last kernel is `compiled`.
    pub(super) fn compile(
        &self,
        compiled: &Compiled,
        portable: &Portable,
        mut source: String,
    ) -> Result<Handle> {
        if self.traits.is_mesa {
            source = super::mesa::rewrite(&source, self.traits.is_cpu);
        }
        let option = portable
            .large_registers(&compiled.manifest.signature)
            .filter(|_| self.traits.has_large_registers);
        cache::kernel(self, &source, &compiled.manifest.entry, option)
    }

    fn build(&self, compiled: &'static Compiled, portable: &'static Portable) -> Result<Function> {
        let (image, manifest) = (compiled.image, compiled.manifest);
        let source = portable.program(
            &manifest.entry,
            &manifest.signature,
            image.code,
            self.traits.flavour_of(portable, false),
        );
        let handle = self.compile(compiled, portable, source)?;
        let contents =
            Some(image.code(&portable.constants)).filter(|it| !it.is_empty()).unwrap_or(&[0]);
        // SAFETY: the kernel is alive, and the pointer is to that many bytes.
        let (group_size, constants) = unsafe {
            (
                self.group_size_of(handle)?,
                self.buffer(READ_WRITE | FROM_HOST, contents.len(), contents.as_ptr())?.keep(),
            )
        };
        Ok(Function { compiled, portable, handle: handle.into(), constants, group_size })
    }
}
