//! Validates a kernel's launch, fills in its arguments, and submits it.

use super::Command;
use super::command::check_device;
use crate::base::{Memory, Result, bail};
use crate::command::Action;
use crate::engine::{Reach, Request};
use crate::launch::arguments::{ErasedArguments, Link};
use crate::launch::range::Range;
use crate::launch::{Arguments, HasRange, Launch};
use crate::primitive::{Links, share_of_device};
use crate::program::images::Compiled;
use crate::program::{Form, Kernel, Role};
use crate::storage::{Access, Device, Use};
use crate::sync::Persistent;
use crate::timeline::Event;
use crate::{Queue, hal};
use crosslane_abi::Span;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Plain,
    Cooperative,
    Persistent,
}

/// A launch's kernel, range, bytes for a `GroupMemory`, and manner.
type LaunchSpec<'a> = (&'static Kernel, &'a Range, u32, Manner);

impl Command<'_> {
    /// Runs a kernel.
    ///
    /// # Errors
    /// A buffer on another device, lengths that do not match, a range past the
    /// [`Limits`](crate::device::Limits), a kernel that the device cannot run, a broken
    /// primitive, or more groups than a cooperative launch can have. A panic in the
    /// kernel comes later, through the event and the buffers that it writes.
    #[inline(always)]
    pub fn launch<'a>(self, mut launch: impl HasRange<'a>) -> Result<Event> {
        self.launch_lent(launch.as_launch())
    }

    /// Takes the launch by reference. Moving it would load values that were just stored in pieces
    /// of other sizes, which stalls the CPU.
    #[inline(always)]
    fn launch_lent<A: Arguments>(&self, launch: &mut Launch<'_, A>) -> Result<Event> {
        let manner = if launch.is_cooperative { Manner::Cooperative } else { Manner::Plain };
        self.launch_parts(
            (launch.kernel, &launch.range, launch.group_memory, manner),
            &mut launch.arguments.parts(),
        )
    }

    fn launch_parts(&self, spec: LaunchSpec<'_>, parts: &mut ErasedArguments<'_>) -> Result<Event> {
        self.route(|queue| self.launch_on(queue, spec, parts, &mut None))
    }

    /// Validates the launch for `queue`, and submits it there. If the launch has primitives, their
    /// links are also stored in `kept`, for a persistent launch's handle.
    fn launch_on(
        &self,
        queue: &Queue,
        (kernel, range, group_memory, manner): LaunchSpec<'_>,
        ErasedArguments { bindings, links, args }: &mut ErasedArguments<'_>,
        kept: &mut Option<Arc<Links>>,
    ) -> Result<Event> {
        let (device, name) = (queue.device(), kernel.name);
        let (extent, mut grid) = range.resolve(kernel, bindings)?;
        match kernel.form {
            Form::Foreign(code) => code.check(name, device, extent, grid)?,
            _ => _ = device.backend().load(kernel)?,
        }

        if group_memory > 0 {
            grid.shared_bytes = check_group_memory(device, kernel, group_memory)?;
        }

        let mut accesses = SmallVec::<[Access<'_>; 16]>::new();
        let (mut is_aligned, mut writes_host) = (true, false);
        for (binding, span) in bindings.iter().zip(args.chunks_exact_mut(size_of::<Span>())) {
            let (region, parameter) = (binding.region(device)?, binding.parameter);
            check_device(&region, device, || format!("`{}` of kernel `{name}`", parameter.name))?;
            // The borrow checker rules out such aliasing for buffers, but not for globals.
            let clashes = |(other, how): &Access<'_>| {
                std::ptr::eq(other.storage, region.storage)
                    && (parameter.writes || *how != Use::Read)
            };
            if binding.is_global() && accesses.iter().any(clashes) {
                bail!(
                    Usage,
                    "kernel `{name}` takes the global of `{}` twice, and writes it",
                    parameter.name
                );
            }
            let address = region.address();
            is_aligned &= parameter.role != Role::PerItem || address.addr() % 16 == 0;
            writes_host |= parameter.writes && region.storage.kind() != Memory::Device;
            accesses.push((region, if parameter.writes { Use::Update } else { Use::Read }));
            // SAFETY: the arguments begin with one span for each binding.
            unsafe { span.as_mut_ptr().cast::<Span>().write(Span { address, len: binding.len }) };
        }
        let plain = hal::Launch::new(kernel, extent, grid);
        let mut launch = hal::Launch { is_aligned, writes_host, ..plain };
        let mut linked = None;
        if manner != Manner::Plain || !links.is_empty() {
            // A copy is passed by reference, so that `launch` itself can stay in registers.
            let (anchors, mut copy) = (&mut args[bindings.len() * size_of::<Span>()..], launch);
            (linked, launch) = (link_primitives(device, &mut copy, manner, links, anchors)?, copy);
            kept.clone_from(&linked);
        }
        let action = match kernel.form {
            _ if extent.contains(&0) => Action::Marker,
            Form::Foreign(_) => Action::Foreign(launch),
            _ => Action::Launch(launch),
        };
        let (label, accesses, payload) = (name, &accesses[..], args);
        let reach = if manner == Manner::Persistent { Reach::Awaited } else { Reach::Alone };
        self.send(queue, &mut Request { label, action, accesses, payload, reach, links: linked })
    }
}

/// Returns the `bytes` for a kernel's `GroupMemory`, if they fit beside its own arrays.
pub(crate) fn check_group_memory(device: &Device, kernel: &Kernel, bytes: u32) -> Result<u32> {
    // A kernel that guards its stack keeps the stack's limit in shared memory.
    let own = |it: &Compiled| it.manifest.group_memory + if it.manifest.stack > 0 { 16 } else { 0 };
    let own = kernel.compiled().map_or(0, own);
    let (name, most) = (kernel.name, device.info().limits.large_group_memory);
    if own + bytes as usize > most {
        let (device, left) = (device.name(), most.saturating_sub(own));
        bail!(
            Limit,
            "cannot give `{name}` {bytes} bytes of group memory: {device} has {left} beside the kernel's own arrays"
        );
    }
    Ok(bytes)
}

/// Fills in the anchors of a launch that may wait, and refuses one whose groups do not fit.
#[cold]
fn link_primitives(
    device: &Device,
    launch: &mut hal::Launch,
    manner: Manner,
    links: &[Link<'_>],
    anchors: &mut [MaybeUninit<u8>],
) -> Result<Option<Arc<Links>>> {
    let (kernel, name) = (launch.kernel, launch.kernel.name);
    if matches!(kernel.form, Form::Foreign(_)) {
        bail!(Unsupported, "kernel `{name}` is foreign, so it cannot be cooperative or persistent");
    } else if !device.info().capabilities.device_primitives {
        bail!(
            Unsupported,
            "kernel `{name}` cannot be cooperative on {}, which does not promise that groups run at the same time",
            device.name()
        );
    } else if manner == Manner::Persistent && links.is_empty() {
        bail!(Usage, "kernel `{name}` cannot be persistent: it takes no primitive to stop it at");
    }
    (launch.is_cooperative, launch.waits) = (manner != Manner::Plain, true);
    launch.is_open = manner == Manner::Persistent;
    if launch.is_open && !device.info().capabilities.persistent_kernels {
        let why = match device.info().capabilities.primitives {
            true => "drives a display and ends any kernel after a few seconds",
            false => "shares no memory with the host while a kernel runs",
        };
        bail!(
            Unsupported,
            "kernel `{name}` cannot be persistent on {}, which {why}",
            device.name()
        );
    }
    let (primitives, is_persistent) = (links.iter().map(|it| it.0), launch.is_open);
    let link = || Links::new(device, primitives, (launch, is_persistent), anchors);
    let linked = (!links.is_empty()).then(link).transpose()?;
    let must_fit = device.caps().waiting_groups_must_fit
        && linked.as_ref().is_some_and(|it| it.may_wait_for_peers());
    if launch.is_cooperative || must_fit {
        if !matches!(kernel.form, Form::Groups { .. } | Form::Gpu) {
            bail!(
                Usage,
                "kernel `{name}` has no groups, so it cannot be cooperative or persistent"
            );
        }
        let (groups, most) = share_of_device(device, launch)?;
        if groups > most {
            let device = device.name();
            bail!(
                Limit,
                "cannot run {groups} groups of `{name}` at once: the limit on {device} is {most}; \
                 see `Device::resident_groups`"
            );
        }
    }
    Ok(linked)
}

impl Queue {
    /// See [`Command::launch`].
    #[track_caller]
    #[inline(always)]
    pub fn launch<'a>(&self, mut launch: impl HasRange<'a>) -> Result<Event> {
        self.command().launch_lent(launch.as_launch())
    }

    /// Starts a cooperative kernel that may run for as long as the program, and gives the handle
    /// that stops it. Later commands of an in-order queue wait for it, so give it its own.
    ///
    /// # Errors
    /// As for [`launch`](Self::launch), and [`Usage`](crate::ErrorKind::Usage) unless it is a group
    /// kernel that takes a primitive or a grid. [`Unsupported`](crate::ErrorKind::Unsupported) on a
    /// device without [`persistent_kernels`](crate::device::Capabilities::persistent_kernels).
    #[track_caller]
    pub fn launch_persistent<'a>(&self, mut launch: impl HasRange<'a>) -> Result<Persistent> {
        let launch = launch.as_launch();
        let (command, mut links) = (self.command(), None);
        let (kernel, mut parts) = (launch.kernel, launch.arguments.parts());
        let spec = (kernel, &launch.range, launch.group_memory, Manner::Persistent);
        let event =
            command.route(|queue| command.launch_on(queue, spec, &mut parts, &mut links))?;
        let links = links.expect("a persistent launch has links");
        Ok(Persistent {
            event,
            queue: self.clone(),
            links,
            name: kernel.name,
            site: command.site(),
        })
    }
}
