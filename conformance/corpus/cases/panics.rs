//! A panic has the host's message and place.

use super::apply;
use crate::inputs::Bits;
use crate::{Outcome, Test};
use crosslane::Scalar;
use crosslane::device::Kind;
use crosslane::prelude::*;
use std::hint::black_box;

/// The function gets 7 and 0. It panics on the device exactly if it does on a CPU.
fn same_panic<R: Bits + 'static>(
    device: &Device,
    function: impl Fn(u64, u64) -> R + Scalar,
) -> Outcome {
    let run = |device: &Device| {
        let queue = device.queue()?;
        let (input, mut result) = (queue.upload(&[[7, 0]])?, queue.zeroed(1)?);
        let finished = queue.launch(apply(function, &input, &mut result)).and_then(|it| it.wait());
        // The queue has to hand over its failure before it is dropped.
        drop(queue.wait());
        let Err(error) = finished else { return crosslane::Result::Ok(None) };
        let place = error.panic().map(|it| (it.message.clone(), it.file.clone(), it.line));
        place.map(Some).ok_or(error)
    };
    let expected = run(&Device::open("cpu")?)?;
    let message =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| function(7, 0).bits())).err();
    let message = message.map(|it| {
        it.downcast_ref::<&str>().map(|it| it.to_string()).or(it.downcast_ref().cloned())
    });
    assert_eq!(expected.clone().map(|it| Some(it.0)), message);
    assert_eq!(run(device)?, expected);
    Ok(())
}

#[track_caller]
#[inline(never)]
fn checked(value: u64) -> u64 {
    assert!(value < 3, "{value} is too large");
    value
}

cases! {
    same_panic;
    index(a, _) { [1_u8, 2, 3][a as usize] }
    range(a, b) { [1_u8; 9][a as usize..b as usize].len() }
    text_boundary(a, _) { "ééééé"[a as usize..].len() }
    division(a, b) { a / b }
    overflow_if_the_profile_checks(a, b) { b - a }
    debug_assertion_if_the_profile_checks(a, _) { debug_assert!(a < 3); a }
    unwrap(_, b) { b.checked_sub(1).unwrap() }
    expect(_, b) { b.checked_sub(1).expect("a predecessor") }
    unwrap_an_error(a, _) { u8::try_from(a << 8).unwrap() }
    equality(a, b) { assert_eq!(a as i8 - 9, b as i8); a }
    equality_with_a_note(a, b) { assert_eq!((a, 'x'), (b, 'x'), "at step {}", a + 1); a }
    numbers(a, b) { assert!(a == b, "{} {:?} {} {}", a as f32 / 2.0, -(a as f64), a > b, (a as u8 + 90) as char); a }
    many_numbers(a, b) { assert!(a == b, "{a} {b} {a} {b} {}", a + 1); a }
    format_options(a, b) { assert!(a == b, "{a:#06x} {:>5.1}", a as f32); a }
    chosen_text(a, b) { assert!(a == b, "{}", ["even", "odd"][a as usize % 2]); a }
    callers_place(a, _) { checked(a - 6) + checked(a) }
    borrowed_twice(a, _) { let cell = std::cell::RefCell::new(a); let _held = black_box(&cell).borrow(); cell.replace(1) }
    lengths_differ(a, _) { let mut to = [0_u8; 4]; to.copy_from_slice(&[1; 9][..a as usize]); to }
}

pub const OF_THE_STACK: &[(&str, Test)] = &[("endless_recursion", endless_recursion)];

fn descend(depth: u64, salt: u64) -> u64 {
    let frame = black_box([salt; 16]);
    if depth == 0 { 0 } else { descend(depth - 1, salt + 1) ^ frame[depth as usize % 16] }
}

/// The context lives on, and the same kernel then works at a depth that fits.
fn endless_recursion(device: &Device) -> Outcome {
    if device.info().kind != Kind::Cpu {
        let queue = device.queue()?;
        let (input, mut result) = (queue.upload(&[[1 << 30, 0]; 300])?, queue.zeroed(300)?);
        queue.launch(apply(descend, &input, &mut result))?;
        let error = queue.wait().unwrap_err().to_string();
        assert!(error.contains("outgrown the GPU's stack"), "{error}");
    }
    let queue = device.queue()?;
    let (input, mut result) = (queue.upload(&[[40, 5]])?, queue.zeroed(1)?);
    queue.launch(apply(descend, &input, &mut result))?;
    assert_eq!(queue.download(&result)?, [descend(40, 5)]);
    Ok(())
}
