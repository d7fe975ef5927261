//! Puts a Rust kernel's launch on a queue, with the parameters that `crosslane_abi::opencl` lists.

use super::Cl;
use super::driver::{cl, info};
use super::functions::Function;
use super::memory::{FROM_HOST, READ_WRITE, locate};
use super::staging::Staging;
use crate::base::{Result, bail};
use crate::hal::{Handle, Launch};
use crosslane_abi::manifest::Form;
use crosslane_abi::opencl::{Flavour, HEADER_WORDS, MAX_DIRECT_BYTES, ROWS, WIDTH};
use crosslane_abi::{BLOCK, Span};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::null;

/// A driver for a CPU keeps the stacks of all of a group's items on one thread's.
const GROUP_STACK_BYTES: usize = 1 << 20;

/// A launch of this many items fills a GPU even if each work-item takes several.
const WIDE_ITEMS: usize = 1 << 21;

/// What a kernel's pointer to global memory is set to.
#[derive(Clone, Copy)]
pub enum Argument {
    Buffer(Handle),
    /// An address in shared virtual memory.
    Shared(*const u8),
}

/// The element kernels that the last launch of a run begins with.
pub struct Before<'a> {
    /// The kernel that has them all.
    pub handle: &'a Mutex<Handle>,
    pub words: &'a [MaybeUninit<u64>],
    pub buffers: &'a [Argument],
    /// Set once the kernel has been enqueued.
    pub has_started: Cell<bool>,
}

impl Cl {
    /// The most items that the driver runs in one group of a kernel.
    ///
    /// # Safety
    /// The kernel is alive.
    pub(super) unsafe fn group_size_of(&self, kernel: Handle) -> Result<usize> {
        const GROUP_SIZE: u32 = 0x11b0;
        // SAFETY: passed on from the caller, and the type is the one that this query returns.
        unsafe {
            info!(self.driver, clGetKernelWorkGroupInfo(kernel, self.device, GROUP_SIZE) -> usize)
        }
    }

    /// Sets parameters of a generated entry point from `first` on, which are a struct of words and then buffers.
    ///
    /// # Safety
    /// The kernel has such parameters, and no other thread uses it. It and the buffers are alive.
    pub(super) unsafe fn set_arguments(
        &self,
        (kernel, first): (Handle, u32),
        words: &[MaybeUninit<u64>],
        buffers: &[Argument],
    ) -> Result<()> {
        // SAFETY: passed on from the caller. Each pointer is to as many bytes as are given with it.
        unsafe {
            cl!(
                self.driver,
                clSetKernelArg(kernel, first, size_of_val(words), words.as_ptr().cast())
            )?;
            (first + 1..)
                .zip(buffers)
                .try_for_each(|(index, it)| self.set_buffer(kernel, index, *it))
        }
    }

    /// # Safety
    /// As for [`set_arguments`](Self::set_arguments), for the parameter `index`.
    pub(super) unsafe fn set_buffer(
        &self,
        kernel: Handle,
        index: u32,
        argument: Argument,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match argument {
                Argument::Buffer(it) => cl!(
                    self.driver,
                    clSetKernelArg(kernel, index, size_of::<Handle>(), (&raw const it).cast())
                ),
                Argument::Shared(address) => {
                    let shared = self.traits.shared.expect("the memory came from these calls");
                    cl!(shared, clSetKernelArgSVMPointer(kernel, index, address))
                }
            }
        }
    }
}

impl Function {
    /// The items of the launch and of each group, along each axis. Few shapes of groups are used, since
    /// some drivers compile a kernel again for each.
    fn shape(
        &self,
        cl: &Cl,
        [width, height, depth]: [usize; 3],
        ends_run: bool,
    ) -> [[usize; 3]; 2] {
        let most = BLOCK.min(self.group_size).min(cl.traits.threads[0]).min(cl.traits.threads[1]);
        let size = 1 << most.min(GROUP_STACK_BYTES / self.portable.stack.max(1)).max(1).ilog2();
        let across = match self.compiled.manifest.signature.form {
            Form::Groups { .. }
                if cl.traits.flavour_of(self.portable, ends_run) == Flavour::Serial =>
            {
                return [[width, 1, 1], [1; 3]];
            }
            Form::Groups { size } => return [[width * size, 1, 1], [size, 1, 1]],
            Form::Task => return [[1; 3]; 2],
            _ if height == 1 => size,
            // Only a CPU's whole groups run as vectors.
            _ if cl.traits.is_cpu => {
                [size, 64, 16, 4].into_iter().find(|it| *it <= width.min(size)).unwrap_or(1)
            }
            _ => [1, 4, 16].into_iter().find(|it| *it >= width).unwrap_or(64).min(size),
        };
        let down = size / across;
        let (signature, flavour) = (&self.compiled.manifest.signature, cl.traits.flavour);
        let is_tall =
            self.portable.is_tall(signature, flavour) && width * height * depth >= WIDE_ITEMS;
        let height = if is_tall { height.div_ceil(ROWS) } else { height };
        let is_wide = self.portable.is_wide(signature, flavour);
        let width = if is_wide && across == BLOCK && width >= WIDE_ITEMS {
            width.div_ceil(WIDTH)
        } else {
            width
        };
        [[width.next_multiple_of(across), height.next_multiple_of(down), depth], [across, down, 1]]
    }

    /// Enqueues a launch that reports to `report` with that ticket, and puts the event of its
    /// last command in `event`.
    ///
    /// # Safety
    /// As for `Stream::submit`, also for any launches `before`, whose kernel ends with this one.
    pub(super) unsafe fn launch(
        &self,
        (cl, queue): (&Cl, Handle),
        (launch, args): (&Launch, &[MaybeUninit<u8>]),
        before: Option<&Before<'_>>,
        (report, ticket): (Argument, u64),
        event: *mut Handle,
    ) -> Result<()> {
        let mut words: SmallVec<[MaybeUninit<u64>; 32]> =
            smallvec![MaybeUninit::new(0); HEADER_WORDS + args.len().div_ceil(8).max(1)];
        let [width, height, depth] = launch.extent.map(|it| it as u64);
        words[..HEADER_WORDS]
            .copy_from_slice(&[ticket, width, height, depth].map(MaybeUninit::new));
        let (mut buffers, mut staged): (SmallVec<[Argument; 16]>, _) =
            (smallvec![Argument::Buffer(self.constants), report], Staging::new(cl, queue));
        // SAFETY: passed on from the caller. `words` has room for the arguments, and each value has the
        // size of its parameter. An anchor's addresses are initialised and aligned.
        unsafe {
            words[HEADER_WORDS..]
                .as_mut_ptr()
                .cast::<MaybeUninit<u8>>()
                .copy_from(args.as_ptr(), args.len());
            for (parameter, Span { address, len }) in launch.spans(args) {
                let (buffer, offset) = match (len * parameter.size, locate(address)) {
                    (0, _) => (Argument::Buffer(self.constants), 0),
                    (_, Some((buffer, offset))) => (Argument::Buffer(buffer), offset),
                    (bytes, None) => (staged.add((address, 1), bytes, parameter.writes)?, 0),
                };
                words[HEADER_WORDS + parameter.offset / 8].write(offset as u64);
                buffers.push(buffer);
            }
            for at in self.compiled.manifest.signature.anchored_addresses() {
                let address = args[at..][..8].as_ptr().cast::<*const u8>().read();
                // A primitive's memory is a buffer on a GPU, and shared virtual memory on a CPU.
                let (buffer, offset) = locate(address)
                    .map_or((Argument::Shared(address), 0), |it| (Argument::Buffer(it.0), it.1));
                words[HEADER_WORDS + at / 8].write(offset as u64);
                buffers.push(buffer);
            }
            let large = args.len() > MAX_DIRECT_BYTES;
            let upload = || {
                cl.buffer(
                    READ_WRITE | FROM_HOST,
                    size_of_val(&words[HEADER_WORDS..]),
                    words[HEADER_WORDS..].as_ptr().cast(),
                )
            };
            let large = large.then(upload).transpose()?;
            buffers.extend(large.as_ref().map(|it| Argument::Buffer(it.1)));
            let direct = if large.is_some() { &words[..HEADER_WORDS] } else { &words[..] };

            let handle = before.map_or(&self.handle, |it| it.handle).lock();
            cl.set_arguments((*handle, 0), direct, &buffers)?;
            let mut next = buffers.len() as u32 + 1;
            if let Form::Groups { .. } = self.compiled.manifest.signature.form {
                let (bytes, most) = (
                    self.portable.group_memory + launch.grid.shared_bytes as usize,
                    cl.traits.group_memory,
                );
                if bytes > most {
                    bail!(
                        Limit,
                        "kernel `{}` needs {bytes} bytes of group memory, and the limit is {most}",
                        launch.kernel.name
                    );
                }
                cl!(cl.driver, clSetKernelArg(*handle, next, bytes.next_multiple_of(16), null()))?;
                next += 1;
            }
            if let Some(before) = before {
                cl.set_arguments((*handle, next), before.words, before.buffers)?;
            }
            let [items, group] = self.shape(cl, launch.extent, before.is_some());
            let axes = if self.compiled.manifest.signature.has_axes() { 3 } else { 1 };
            let run = |event| cl!(cl.driver, enqueue clEnqueueNDRangeKernel(queue, *handle, axes, null(), &items, &group) => event);
            staged.around(
                |event| {
                    run(event).inspect(|()| before.iter().for_each(|it| it.has_started.set(true)))
                },
                event,
            )
        }
    }
}

impl Launch {
    /// The address of each of a Rust kernel's buffers that is not empty, and whether it is written.
    pub(super) fn addresses(
        &self,
        args: &[MaybeUninit<u8>],
    ) -> impl Iterator<Item = (*const u8, bool)> {
        let spans = self.spans(args).filter(|it| it.1.len > 0);
        spans.map(|(it, span)| (span.address.cast_const(), it.writes))
    }
}
