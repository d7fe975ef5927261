//! Compares each algorithm with the standard library, on every device that runs Rust kernels.

mod commands;
mod folds;
mod fusion;
mod matrices;
mod sorts;

use crosslane::memory::{Slice, SliceMut};
use crosslane::{ErrorKind, Result, prelude::*};
use crosslane_algorithms::Random;
use proptest::prelude::*;

crosslane::instances!();

/// A queue on each device. A back end that `CROSSLANE_REQUIRE` names has to be there.
fn queues() -> Vec<Queue> {
    let (names, required) =
        (Device::names(), std::env::var("CROSSLANE_REQUIRE").unwrap_or_default());
    for kind in required.split(',') {
        assert!(names.iter().any(|it| it.starts_with(kind)), "there is no {kind} device");
    }
    names.iter().map(|it| Device::open(it).and_then(|it| it.queue()).unwrap()).collect()
}

fn is_gpu(queue: &Queue) -> bool {
    queue.device().cuda().is_ok() || queue.device().opencl().is_ok_and(|it| it.is_gpu)
}

/// Random numbers below some bound, of a length that is small or beside the size of some tile.
fn numbers() -> impl Strategy<Value = Vec<u32>> {
    let sizes = prop::sample::select(vec![16, 256, 1024, 2048, 3072, 4096, 6144, 8192, 16_384]);
    let len = prop_oneof![
        0..3_usize,
        3..100_usize,
        (sizes, 0..3_usize).prop_map(|(size, step)| size + step - 1)
    ];
    let bound = prop::sample::select(vec![1, 3, 1000, u32::MAX]);
    (len, bound, any::<u64>()).prop_map(|(len, bound, seed)| {
        (0..len).map(|index| Random::new(seed).words(index)[0] % bound).collect()
    })
}

/// Runs `check` on each queue for some inputs, and first for none and for several tiles of one number.
fn for_inputs(check: impl Fn(&Queue, &[u32]) -> Result<()>) {
    let on_all = |x: &[u32]| {
        queues().iter().for_each(|queue| check(queue, x).and_then(|()| queue.wait()).unwrap())
    };
    [&[][..], &[7; 16_385]].into_iter().for_each(on_all);
    let config =
        ProptestConfig { cases: 16, failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(x in numbers())| on_all(&x));
}

/// Data at an odd offset in a buffer.
struct Odd<T: Element>(Buffer<T>);

impl<T: Element> Odd<T> {
    fn new(queue: &Queue, data: &[T]) -> Result<Self> {
        queue.upload(&[&[T::zeroed()], data].concat()).map(Self)
    }

    fn zeroed(queue: &Queue, len: usize) -> Result<Self> {
        queue.zeroed(len + 1).map(Self)
    }

    fn get(&self) -> Slice<'_, T> {
        self.0.slice(1..).unwrap()
    }

    fn get_mut(&mut self) -> SliceMut<'_, T> {
        self.0.slice_mut(1..).unwrap()
    }
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, text: &str) {
    let Err(error) = result else { panic!("expected an error with `{text}`") };
    assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
}
