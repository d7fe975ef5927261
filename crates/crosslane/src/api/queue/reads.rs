//! Copies into the caller's memory, which the caller waits for.

use super::Command;
use super::command::check_device;
use super::copies::{check_lengths, plan};
use crate::base::{Element, Memory, Result, bail};
use crate::engine::{Reach, Request};
use crate::hal::{Copy, Mode};
use crate::memory::IntoSlice;
use crate::storage::{Device, Keeper, Region, Storage, Use};
use crate::timeline::{Event, Patience};
use crate::{Global, timeline, trace};

/// A read of at most this many bytes from a GPU is staged in pinned memory.
const SMALL_READ: usize = 64 << 10;

impl Command<'_> {
    /// Copies a buffer into host memory of the same length, and waits for that.
    ///
    /// # Errors
    /// The command's refusal, or the failure of a command that should have written the buffer.
    #[track_caller]
    pub fn read<'a, T: Element>(
        self,
        from: impl IntoSlice<'a, Element = T>,
        data: &mut [T],
    ) -> Result<Event> {
        let from = from.into_slice();
        self.read_with(data, |_, len| check_lengths("read", from.len(), len).map(|()| from.region))
    }

    /// Fills `data` from this device's copy of a global, from element `offset` on, and waits.
    #[track_caller]
    pub fn read_global<T: Element>(
        self,
        from: &'static Global<T>,
        offset: usize,
        data: &mut [T],
    ) -> Result<Event> {
        self.read_with(data, |device, len| {
            Ok(device.global(from)?.slice(offset..offset.saturating_add(len))?.region)
        })
    }

    #[track_caller]
    fn read_with<'a, T: Element>(
        self,
        data: &mut [T],
        source: impl Fn(&Device, usize) -> Result<Region<'a>>,
    ) -> Result<Event> {
        let len = data.len();
        let submit = |to: *mut T, staging: Option<Region<'_>>| {
            self.route(|queue| {
                let from = source(queue.device(), len)?;
                check_device(&from, queue.device(), || "the buffer to read".into())?;
                let copy = Copy::contiguous(from.address(), to.cast(), from.bytes);
                let action =
                    plan(queue.device(), copy, Some(from.storage), staging.map(|it| it.storage));
                let accesses = [(from, Use::Read), (staging.unwrap_or(from), Use::Overwrite)];
                let request =
                    Request::new("read", action, &accesses[..1 + usize::from(staging.is_some())]);
                self.send(queue, &mut Request { reach: Reach::Awaited, ..request })
            })
        };
        let (device, bytes) = (self.device(), size_of_val(data));
        // A GPU copies to pinned memory in its stream's order, so the host waits once, and not for each in turn.
        // Where each block is an allocation of the driver's, that may wait for other queues' kernels.
        if (1..=SMALL_READ).contains(&bytes)
            && device.caps().has_own_memory
            && device.caps().shares_blocks
            && let Ok(staging) = Storage::new::<u8>(device, Memory::Pinned, bytes, None)
        {
            let staged = staging.region::<u8>(bytes);
            let event = submit(staged.address().cast(), Some(staged))?;
            event.block(Patience::Forever).and_then(|()| event.outcome())?;
            // SAFETY: the block is host memory of that size, which the finished command has filled with elements.
            unsafe {
                data.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(staged.address(), bytes)
            };
            return Ok(event);
        }
        if timeline::caller().is_none() {
            let (event, _span) = (submit(data.as_mut_ptr(), None)?, trace::host_wait(self.site()));
            // A thread polls a device only for a command that the device has, and sleeps through any other wait.
            if self.device().mode() == Mode::Queued {
                Event { value: event.value - 1, ..event }.finishes(Patience::Forever);
            }
            event.finishes(Patience::Forever);
            return event.outcome().map(|()| event);
        }
        // A host task's wait may be refused, and the copy then needs a target that outlasts it.
        let Ok(mut staged) = bytemuck::try_zeroed_vec(len) else {
            bail!(OutOfMemory, "the host is out of memory: cannot stage {len} elements");
        };
        let event = submit(staged.as_mut_ptr(), None)?;
        if let Err(refusal) = event.block(Patience::Forever) {
            Keeper::new(self.device(), staged).outlast(&[event]);
            return Err(refusal);
        }
        event.outcome()?;
        data.copy_from_slice(&staged);
        Ok(event)
    }
}
