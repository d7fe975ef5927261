//! DLPack, against tensors that are laid out here by its header's offsets.

use crate::support::*;
use crosslane::dlpack::{self, Layout, Tensor};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

cases! {
    Once: a_producers_tensor_is_checked_and_deleted_once;
    Each if has_addresses: a_tensor_goes_round_without_a_copy,
        exported_memory_outlasts_the_consumers_work;
}

fn a_tensor_goes_round_without_a_copy(device: &Device) -> Outcome {
    let (producer, consumer) = (device.queue()?, device.queue()?);
    for layout in [Layout::Versioned, Layout::Legacy] {
        let (one, mut x) = (producer.upload(&[1; 6])?, producer.zeroed(6)?);
        (0..3).try_for_each(|_| producer.add_slowly(&one, &mut x).map(drop))?;
        let (address, stream) = (x.slice(..)?.as_ptr(), dlpack::stream(&consumer)?);
        assert_eq!(dlpack::open(dlpack::place(&x)?)?.info().kind, device.info().kind);
        // SAFETY: the consumer outlives the tensors.
        let tensor = unsafe {
            fails(
                dlpack::export(one, &[4], layout, stream),
                ErrorKind::Length,
                "[4] is not that of 6",
            );
            fails(dlpack::hand_over(&x, Some(0)), ErrorKind::Usage, "not a DLPack stream");
            dlpack::export(x, &[2, 1, 3], layout, stream)?
        };
        assert_eq!(tensor.shape()?, [2, 1, 3]);
        let x = dlpack::import::<u32>(tensor, &consumer)?;
        assert_eq!((x.slice(..)?.as_ptr(), producer.download(&x)?), (address, vec![3; 6]));
    }
    Ok(())
}

fn exported_memory_outlasts_the_consumers_work(device: &Device) -> Outcome {
    let (producer, consumer) = (device.queue()?, device.queue()?);
    let mut sum = consumer.zeroed(5)?;
    for _ in 0..10 {
        // SAFETY: the consumer outlives the tensor.
        let tensor = unsafe {
            dlpack::export(
                producer.upload(&[7_u32; 5])?,
                &[5],
                Layout::Versioned,
                dlpack::stream(&consumer)?,
            )
        }?;
        consumer.add_slowly(&dlpack::import(tensor, &consumer)?, &mut sum)?;
        producer.upload(&[1_u32; 5])?;
    }
    assert_eq!(consumer.download(&sum)?, [70; 5]);
    Ok(consumer.wait()?)
}

fn a_producers_tensor_is_checked_and_deleted_once() -> Outcome {
    static DELETED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn delete(_: *mut usize) {
        DELETED.fetch_add(1, SeqCst);
    }
    let (queue, mut data) = (Device::open("cpu")?.queue()?, [0_u32, 1, 2, 3, 4, 5, 6]);
    let (shape, strides, by_column, negative) = ([2_i64, 3], [3_i64, 1], [1_i64, 2], [2_i64, -3]);
    let list = |it: &[i64; 2]| it.as_ptr() as usize;
    let (uint32, start) = (1 << 32 | 32 << 40 | 1 << 48, data.as_mut_ptr() as usize);
    // Version, context, deleter, flags; data, device, axes and type, shape, strides, offset.
    let whole = [
        1,
        0,
        delete as *const () as usize,
        0,
        start,
        1,
        2 | uint32,
        list(&shape),
        list(&strides),
        4,
    ];
    let import = |word: usize, value: usize| {
        let tensor = Box::leak(Box::new(whole));
        tensor[word] = value;
        // SAFETY: it is valid, and what it points to outlives the buffer.
        dlpack::import::<u32>(
            unsafe { Tensor::from_raw(NonNull::from(tensor).cast(), Layout::Versioned) },
            &queue,
        )
    };
    fails(import(0, 2), ErrorKind::Unsupported, "DLPack 2.0");
    fails(import(3, 1), ErrorKind::Unsupported, "read-only");
    fails(import(5, 2), ErrorKind::Mismatch, "device type 2");
    fails(import(6, 2 | (uint32 + (1 << 32))), ErrorKind::Mismatch, "holds float32, not uint32");
    fails(import(7, list(&negative)), ErrorKind::Usage, "negative");
    fails(import(8, list(&by_column)), ErrorKind::Unsupported, "not contiguous");
    fails(import(9, 1), ErrorKind::Usage, "aligned");
    let mut x = import(8, 0)?;
    queue.mix(0, &mut x)?.wait()?;
    assert_eq!(DELETED.load(SeqCst), 7);
    drop(x);
    assert_eq!((DELETED.load(SeqCst), data), (8, [0, 31, 62, 93, 124, 155, 186]));
    Ok(())
}
