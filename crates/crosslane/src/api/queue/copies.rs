//! The commands that move bytes.

use super::Command;
use super::command::check_device;
use crate::base::{Advice, Element, Memory, Place, Result, bail};
use crate::command::{Action, Transfer};
use crate::engine::{Reach, Request};
use crate::hal::{Copy, Direction};
use crate::memory::{IntoSlice, IntoSliceMut, Rect};
use crate::storage::{Access, Device, Region, Storage, Use, byte_size};
use crate::timeline::{Event, Patience};
use crate::{Global, Queue};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// A write of at most this many bytes is always staged, so that the caller does not wait for it.
const SMALL_WRITE: usize = 256 << 10;
/// A write of more bytes than this is staged in ordinary memory, since pinning is slow.
const PINNED_STAGING: usize = 64 << 20;

/// One end of a copy: a buffer, or ordinary host memory.
type End<'a> = Option<&'a Storage>;

/// Chooses the action for a copy. The stream of `device` makes the copy if it can reach both ends,
/// and otherwise a host thread does.
pub(super) fn plan(device: &Device, copy: Copy, from: End<'_>, to: End<'_>) -> Action {
    let on_host = |end: End<'_>| end.is_none_or(Storage::is_host_accessible);
    let reaches = |end: End<'_>| match device.caps().has_own_memory {
        false => on_host(end),
        true => end.is_some_and(|storage| storage.device == *device),
    };
    // A driver makes its caller wait for a copy within host memory.
    let is_pinned = |end: End<'_>| end.is_some_and(|it| is_host_to_gpu(it, device));
    let (owner, direction) = match (from.filter(|_| !on_host(from)), to.filter(|_| !on_host(to))) {
        _ if copy.bytes() == 0 => return Action::Marker,
        _ if reaches(from) && reaches(to) && !(is_pinned(from) && is_pinned(to)) => {
            return Action::Copy(copy);
        }
        (None, Some(to)) => (&to.device, Direction::ToDevice),
        (Some(from), None) => (&from.device, Direction::ToHost),
        (Some(from), Some(to)) if !share_addresses(&from.device, &to.device) => {
            let (backend, relay) = (from.device.backend(), Some(to.device.backend()));
            let direction = Direction::Unknown;
            return Action::Transfer(Box::new(Transfer {
                backend,
                relay,
                copy,
                direction,
                _staged: None,
            }));
        }
        (from, _) => (from.map_or(device, |from| &from.device), Direction::Unknown),
    };
    transfer(owner, copy, direction, None)
}

fn share_addresses(one: &Device, other: &Device) -> bool {
    one.caps().address_space.is_some_and(|it| other.caps().address_space == Some(it))
}

/// Whether the storage is host memory to the streams of `device`, which has memory of its own.
fn is_host_to_gpu(storage: &Storage, device: &Device) -> bool {
    device.caps().has_own_memory
        && match storage.kind() {
            Memory::Unified => !device.caps().moves_unified,
            kind => kind == Memory::Pinned,
        }
}

fn transfer(
    device: &Device,
    copy: Copy,
    direction: Direction,
    _staged: Option<Arc<Vec<u8>>>,
) -> Action {
    Action::Transfer(Box::new(Transfer {
        backend: device.backend(),
        relay: None,
        copy,
        direction,
        _staged,
    }))
}

pub(super) fn check_lengths(what: &str, from: usize, to: usize) -> Result<()> {
    if from != to {
        bail!(Length, "cannot {what} {from} elements into {to}; slice the longer side");
    }
    Ok(())
}

impl Command<'_> {
    /// Copies between buffers of the same length, on any two devices. One of those devices must be
    /// the queue's.
    pub fn copy<'a, T: Element>(
        self,
        from: impl IntoSlice<'a, Element = T>,
        to: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let (from, to) = (from.into_slice(), to.into_slice_mut().0);
        self.route(|queue| {
            check_lengths("copy", from.len(), to.len())?;
            let copy =
                Copy::contiguous(from.region.address(), to.region.address(), to.region.bytes);
            self.copy_on(queue, copy, from.region, (to.region, Use::Overwrite))
        })
    }

    /// Copies rows that need not be adjacent. The first row starts at the start of each slice.
    pub fn copy_2d<'a, T: Element>(
        self,
        from: impl IntoSlice<'a, Element = T>,
        to: impl IntoSliceMut<'a, Element = T>,
        rect: Rect,
    ) -> Result<Event> {
        let (from, to, Rect { width, rows, .. }) = (from.into_slice(), to.into_slice_mut().0, rect);
        let span = |side: &str, region: Region<'a>, pitch: usize| {
            let len = region.bytes / size_of::<T>();
            let needed = pitch.saturating_mul(rows.saturating_sub(1)).saturating_add(width);
            let needed = if width == 0 || rows == 0 { 0 } else { needed };
            if pitch < width {
                bail!(Length, "the {side}'s pitch, {pitch}, is less than the width, {width}");
            } else if needed > len {
                bail!(
                    Length,
                    "{rows} rows of {width} at a pitch of {pitch} do not fit the {side}'s {len} elements"
                );
            }
            let pitch = if needed > width { pitch } else { needed };
            Ok((Region { bytes: needed * size_of::<T>(), ..region }, pitch * size_of::<T>()))
        };
        self.route(|queue| {
            let (from, from_pitch) = span("source", from.region, rect.from_pitch)?;
            let (to, to_pitch) = span("target", to.region, rect.to_pitch)?;
            let width = (width.saturating_mul(size_of::<T>())).min(to.bytes);
            let copy =
                Copy { from: from.address(), to: to.address(), width, rows, from_pitch, to_pitch };
            let how = if to_pitch == width { Use::Overwrite } else { Use::Update };
            self.copy_on(queue, copy, from, (to, how))
        })
    }

    fn copy_on(
        &self,
        queue: &Queue,
        copy: Copy,
        from: Region<'_>,
        to: Access<'_>,
    ) -> Result<Event> {
        if from.storage.device != *queue.device() {
            check_device(&to.0, queue.device(), || "the copy's target, like its source,".into())?;
        }
        let action = plan(queue.device(), copy, Some(from.storage), Some(to.0.storage));
        self.send(queue, &mut Request::new("copy", action, &[(from, Use::Read), to]))
    }

    /// Copies host data into a buffer of the same length. `data` has been read by the time this
    /// returns.
    pub fn write<'a, T: Element>(
        self,
        data: &[T],
        to: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let to = to.into_slice_mut().0;
        self.route(|queue| {
            check_lengths("write", data.len(), to.len())?;
            self.write_on(queue, bytemuck::cast_slice(data), to.region)
        })
    }

    fn write_on(&self, queue: &Queue, data: &[u8], to: Region<'_>) -> Result<Event> {
        let (device, target) = (queue.device(), (to, Use::Overwrite));
        check_device(&to, device, || "the buffer to write".into())?;
        let copy = |from| Copy::contiguous(from, to.address(), data.len());
        // A large write is copied straight from the caller's memory, if it need not wait for
        // another command.
        if data.len() > SMALL_WRITE {
            // The result is not needed: the call polls the device, so that the host learns which
            // earlier commands have finished.
            queue.is_empty();
            let (action, accesses) =
                (plan(device, copy(data.as_ptr()), None, Some(to.storage)), [target]);
            let request =
                &mut Request { reach: Reach::IfReady, ..Request::new("write", action, &accesses) };
            if let Some(event) = self.try_send(queue, request)? {
                event.finishes(Patience::Forever);
                return Ok(event);
            }
        }
        if data.len() > PINNED_STAGING && device.caps().has_own_memory {
            let mut staged = Vec::new();
            if staged.try_reserve_exact(data.len()).is_err() {
                bail!(OutOfMemory, "the host is out of memory: cannot stage {} bytes", data.len());
            }
            staged.extend_from_slice(data);
            let action =
                transfer(device, copy(staged.as_ptr()), Direction::ToDevice, Some(staged.into()));
            return self.send(queue, &mut Request::new("write", action, &[target]));
        }
        let staging = Storage::new::<u8>(device, Memory::Pinned, data.len(), None)?;
        let staged = staging.region::<u8>(data.len());
        // SAFETY: the block is host memory of that size, whose earlier uses have finished.
        unsafe { staged.address().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        let action = plan(device, copy(staged.address()), Some(&staging), Some(to.storage));
        self.send(queue, &mut Request::new("write", action, &[(staged, Use::Read), target]))
    }

    /// Copies host data into this device's copy of a global, from element `offset` on.
    pub fn write_global<T: Element>(
        self,
        data: &[T],
        to: &'static Global<T>,
        offset: usize,
    ) -> Result<Event> {
        self.route(|queue| {
            let to = queue.device().global(to)?.slice(offset..offset.saturating_add(data.len()))?;
            self.write_on(queue, bytemuck::cast_slice(data), to.region)
        })
    }

    /// Sets every element to `value`.
    pub fn fill<'a, T: Element>(
        self,
        value: T,
        to: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        self.fill_with(
            ("fill", Reach::Alone),
            bytemuck::bytes_of(&value),
            to.into_slice_mut().0.region,
        )
    }

    /// Sets every byte to `byte`.
    pub fn memset<'a>(self, byte: u8, to: impl IntoSliceMut<'a>) -> Result<Event> {
        self.fill_with(("memset", Reach::Alone), &[byte], to.into_slice_mut().0.region)
    }

    /// Zeroes a buffer that has just been allocated.
    pub(super) fn initialise(self, to: Region<'_>) -> Result<Event> {
        self.fill_with(("memset", Reach::Initial), &[0], to)
    }

    fn fill_with(
        self,
        (label, reach): (&'static str, Reach),
        pattern: &[u8],
        to: Region<'_>,
    ) -> Result<Event> {
        // SAFETY: the two slice types have one layout, and this one is only read.
        let payload = unsafe { &*(std::ptr::from_ref(pattern) as *const [MaybeUninit<u8>]) };
        self.route(|queue| {
            check_device(&to, queue.device(), || "the buffer to fill".into())?;
            let action = if to.bytes == 0 {
                Action::Marker
            } else if is_host_to_gpu(to.storage, queue.device()) {
                Action::HostFill { to: to.address(), bytes: to.bytes }
            } else {
                Action::Fill { to: to.address(), bytes: to.bytes }
            };
            self.send(
                queue,
                &mut Request {
                    payload,
                    reach,
                    ..Request::new(label, action, &[(to, Use::Overwrite)])
                },
            )
        })
    }

    /// Starts to move a [`Memory::Unified`] buffer to the host or to the device.
    pub fn prefetch<'a>(self, buffer: impl IntoSlice<'a>, to: Place) -> Result<Event> {
        let region = buffer.into_slice().region;
        self.hint("prefetch", region, |address, bytes| Action::Prefetch { address, bytes, to })
    }

    /// Says how a [`Memory::Unified`] buffer will be used.
    pub fn advise<'a>(self, buffer: impl IntoSlice<'a>, advice: Advice) -> Result<Event> {
        let region = buffer.into_slice().region;
        self.hint("advise", region, |address, bytes| Action::Advise { address, bytes, advice })
    }

    fn hint(
        self,
        label: &'static str,
        region: Region<'_>,
        hint: impl Fn(*mut u8, usize) -> Action,
    ) -> Result<Event> {
        self.route(|queue| {
            check_device(&region, queue.device(), || format!("the buffer to {label}"))?;
            if region.storage.kind() != Memory::Unified {
                bail!(Usage, "`{label}` is for `Memory::Unified` buffers");
            }
            let action = if region.bytes == 0 {
                Action::Marker
            } else {
                hint(region.address(), region.bytes)
            };
            self.send(queue, &mut Request::new(label, action, &[(region, Use::Read)]))
        })
    }

    /// Copies `len` elements between addresses on the host or on the queue's device. The copy is
    /// ordered by the queue and by [`after`](Self::after) alone.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) if a pointer is null.
    ///
    /// # Safety
    /// Until the event finishes, or in a graph during each replay, both ranges are valid and
    /// disjoint, nothing writes the source, and nothing uses the target.
    pub unsafe fn copy_raw<T: Element>(
        self,
        from: *const T,
        to: *mut T,
        len: usize,
    ) -> Result<Event> {
        self.route(|queue| {
            if from.is_null() || to.is_null() {
                bail!(
                    Usage,
                    "the copy's {} is null",
                    if from.is_null() { "source" } else { "target" }
                );
            }
            let copy = Copy::contiguous(from.cast(), to.cast(), byte_size::<T>(len)?);
            self.send(queue, &mut Request::new("copy", plan(queue.device(), copy, None, None), &[]))
        })
    }
}
