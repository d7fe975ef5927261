//! Buffers to and from NumPy, PyTorch and others through DLPack, with no copy, on a CPU or CUDA.
//!
//! DLPack's *stream rule* is that the consumer names its stream, and the producer makes that wait
//! for the data. A `stream` here is the argument of Python's `__dlpack__`: on a CPU `None`; on
//! CUDA a `CUstream`, 1 or `None` for the legacy default stream, 2 for the per-thread one, or -1
//! for no waiting.
//!
//! ```
//! use crosslane::dlpack::{self, Layout};
//!
//! let queue = crosslane::Device::open("auto")?.queue()?;
//! let x = queue.upload(&[1.0_f32, 2.0, 3.0, 4.0])?;
//! // SAFETY: the stream is that of a queue which outlives the tensor.
//! let tensor = unsafe { dlpack::export(x, &[2, 2], Layout::Versioned, dlpack::stream(&queue)?) }?;
//! assert_eq!(tensor.shape()?, [2, 2]);
//! let x = dlpack::import::<f32>(tensor, &queue)?;
//! assert_eq!(queue.download(&x)?, [1.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), crosslane::Error>(())
//! ```

mod lent;
mod tensor;

pub use tensor::{Layout, Tensor};

use crate::base::{Element, Memory, Result, bail};
use crate::hal::Handle;
use crate::memory::IntoSlice;
use crate::storage::{Device, Region, Use};
use crate::{Buffer, Queue, bf16, f16};
use lent::Lent;
use tensor::{Type, Typed, View};

/// `DLDeviceType`.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const MANAGED: i32 = 13;

/// An element that DLPack has a code for: an integer or a floating-point number.
pub trait Number: Element + Typed {}

macro_rules! numbers {
    ($($code:literal: $($type:ty)*;)*) => {$($(
        impl Number for $type {}

        impl Typed for $type {
            const TYPE: Type = Type { code: $code, bits: 8 * size_of::<Self>() as u8, lanes: 1 };
        }
    )*)*};
}

numbers! { 0: i8 i16 i32 i64; 1: u8 u16 u32 u64; 2: f16 f32 f64; 4: bf16; }

/// Opens the device that the result of a producer's `__dlpack_device__` names.
pub fn open((kind, number): (i32, i32)) -> Result<Device> {
    match kind {
        CPU | PINNED => Device::open("cpu"),
        CUDA | MANAGED => Device::open(&format!("cuda:{number}")),
        _ => bail!(Unsupported, "DLPack's device type {kind} is neither a CPU nor CUDA"),
    }
}

/// The DLPack device type and device number of a buffer, as `__dlpack_device__` returns them.
pub fn place<T: Element>(buffer: &Buffer<T>) -> Result<(i32, i32)> {
    let device = buffer.device();
    match (device_types(device)?, buffer.memory(), device.backend().interop()) {
        ([own, ..], Memory::Device, Some(interop)) => Ok((own, interop.context().device as i32)),
        ([own, ..], Memory::Device, None)
        | ([_, own, _], Memory::Pinned, _)
        | ([.., own], Memory::Unified, _) => Ok((own, 0)),
    }
}

/// DLPack's device types for the device's own, pinned and unified memory.
fn device_types(device: &Device) -> Result<[i32; 3]> {
    let Some(types) = device.caps().dlpack else {
        bail!(Unsupported, "DLPack works on a CPU or CUDA, not on {}", device.name());
    };
    Ok(types)
}

/// Whether DLPack's `stream` means something on the device.
fn has_streams(device: &Device) -> bool {
    device.caps().dlpack.is_some() && device.backend().interop().is_some()
}

/// The `stream` argument to give a producer, for a tensor that `queue` will [`import`].
///
/// # Errors
/// As for [`Native::stream`](crate::native::Native::stream).
#[track_caller]
pub fn stream(queue: &Queue) -> Result<Option<isize>> {
    let device = queue.device();
    if !device_types(device).map(|_| has_streams(device))? {
        return Ok(None);
    }
    let stream = device.own_native().stream(queue)?;
    Ok(Some(stream.expose_provenance().max(1) as isize))
}

/// Makes a buffer of a tensor's elements, without a copy. The buffer keeps the tensor alive for as
/// long as commands use it. Those commands follow the work that the producer has put on the queue's
/// [`stream`].
///
/// # Errors
/// [`Mismatch`](crate::ErrorKind::Mismatch) for another element type or device, and
/// [`Unsupported`](crate::ErrorKind::Unsupported) for a tensor that is read-only, or is not
/// contiguous row by row.
#[track_caller]
pub fn import<T: Number>(tensor: Tensor, queue: &Queue) -> Result<Buffer<T>> {
    let ((view, is_read_only), shape, device) = (tensor.view()?, tensor.shape()?, queue.device());
    let (len, kind) = (count(&shape), view.device[0]);
    let strides = tensor.per_axis(view.strides).unwrap_or_default();
    let is_in_place = |(axis, &stride): (usize, &i64)| {
        shape[axis] == 1 || stride as usize == count(&shape[axis + 1..])
    };
    if view.element != T::TYPE {
        bail!(Mismatch, "the tensor holds {}, not {}", view.element, T::TYPE);
    } else if !device.caps().dlpack.is_some_and(|it| it.contains(&kind) || kind == PINNED) {
        bail!(
            Mismatch,
            "the tensor is of DLPack's device type {}, but the queue is on {}",
            view.device[0],
            device.name()
        );
    } else if is_read_only {
        bail!(Unsupported, "the tensor is read-only, and a buffer is not; pass a copy");
    } else if queue.is_recording() {
        bail!(Usage, "cannot import a tensor on a queue that is recording");
    } else if len == 0 {
        return queue.zeroed(0);
    } else if !strides.iter().enumerate().all(is_in_place) {
        bail!(
            Unsupported,
            "the tensor is not contiguous: its shape is {shape:?} and its strides are {strides:?}"
        );
    }
    let address = view.data.wrapping_byte_add(view.byte_offset as usize);
    // SAFETY: the tensor has those elements and keeps them; the rest is `Tensor::from_raw`'s
    // promise.
    let buffer = unsafe { device.own_native().adopt_memory::<T>(address, len, tensor) }?;
    if has_streams(device) {
        let (region, ready) = (buffer.into_slice().region, queue.barrier()?);
        region.storage.tracker.lock().record(&region.range(), Use::Update, ready);
    }
    Ok(buffer)
}

fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &len| count.saturating_mul(len))
}

/// Makes `stream` wait for the buffer's commands so far, so that work there may use its memory. If
/// `stream` is `None` and the host can use the memory, the calling thread waits instead.
///
/// # Errors
/// The failure of a command that wrote the buffer, if it is known by now. A later failure goes to
/// that command's queue.
///
/// # Safety
/// `stream` is a live stream, or one of the special values.
#[track_caller]
pub unsafe fn hand_over<'a>(buffer: impl IntoSlice<'a>, stream: Option<isize>) -> Result<()> {
    let region = buffer.into_slice().region;
    let (device, mut uses) = (&region.storage.device, Vec::new());
    region
        .storage
        .tracker
        .lock()
        .dependencies(&region.range(), Use::Update, None, |it| uses.push(it));
    if stream == Some(-1) && has_streams(device) {
        return Ok(());
    }
    let stream = consumer(&region, stream)?;
    for it in uses {
        if let Some(stream) = stream {
            let native = device.own_native();
            let interop = native.interop()?;
            match native.event_after(interop, it.event) {
                // SAFETY: passed on from the caller; the event is alive.
                Ok(event) => unsafe { interop.follow(stream, Handle(event.handle())) }?,
                // A reader's failure does not touch the data.
                Err(_) if it.event.is_finished() && !it.inherits => {}
                Err(error) => return Err(error),
            }
        } else {
            it.event.block(crate::timeline::Patience::Forever)?;
            it.inherits.then(|| it.event.outcome()).transpose()?;
        }
    }
    Ok(())
}

/// Resolves DLPack's `stream` argument to a driver's stream, or to `None` if the consumer is the
/// host.
fn consumer(region: &Region<'_>, stream: Option<isize>) -> Result<Option<Handle>> {
    let device = &region.storage.device;
    match stream {
        None if region.storage.is_host_accessible() => Ok(None),
        None | Some(1..) if has_streams(device) => {
            Ok(Some(Handle(std::ptr::with_exposed_provenance_mut(stream.unwrap_or(1) as usize))))
        }
        _ => bail!(Usage, "{stream:?} is not a DLPack stream for {}", device.name()),
    }
}

/// Turns a buffer into a tensor of the given shape, after a [`hand_over`] to `stream`.
///
/// When the tensor is deleted, its memory is reused only after the work that is on `stream` at that
/// time. If the stream is being captured then, the memory is never reused, since the captured graph
/// may use it.
///
/// # Errors
/// [`Length`](crate::ErrorKind::Length) if the shape is not the buffer's length, or as for
/// [`hand_over`].
///
/// # Safety
/// `stream` is one of the special values, or a stream that lives until the tensor is deleted.
/// The consumer, even if that is [`import`], uses the tensor in that stream's order; for -1, only
/// after the buffer's commands.
#[track_caller]
pub unsafe fn export<T: Number>(
    buffer: Buffer<T>,
    shape: &[usize],
    layout: Layout,
    stream: Option<isize>,
) -> Result<Tensor> {
    let (region, (kind, number)) = (buffer.into_slice().region, place(&buffer)?);
    let strides = (1..=shape.len()).map(|next| count(&shape[next..]));
    let lists: Option<Vec<i64>> =
        shape.iter().copied().chain(strides).map(|it| it.try_into().ok()).collect();
    let Some((lists, axes)) =
        lists.zip(shape.len().try_into().ok()).filter(|_| count(shape) == buffer.len())
    else {
        bail!(Length, "the shape {shape:?} is not that of {} elements", buffer.len());
    };
    // SAFETY: passed on from the caller.
    unsafe { hand_over(&buffer, stream) }?;
    let view = View {
        data: if buffer.is_empty() { std::ptr::null_mut() } else { region.address().cast() },
        device: [kind, number],
        axes,
        element: T::TYPE,
        shape: lists.as_ptr(),
        strides: lists[shape.len()..].as_ptr(),
        byte_offset: 0,
    };
    // Another thread may delete the tensor, and it would have a different per-thread stream. So the
    // legacy stream, which follows every per-thread one, stands in for stream 2.
    let stream = consumer(&region, stream.filter(|it| *it != 2).or(Some(1))).ok().flatten();
    Ok(Tensor::new(view, layout, (Lent(Some(buffer), stream), lists)))
}
