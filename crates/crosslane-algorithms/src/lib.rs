//! Parallel algorithms on Crosslane's buffers, as methods of [`Queue`].
//!
//! A call submits a few kernels and returns at once. They are ordered by their buffers like any other
//! command, can be recorded in a graph, and appear in traces under the method's name. A result that is
//! a single number stays on the device, as a [`Value`].
//!
//! ```
//! use crosslane::prelude::*;
//! use crosslane_algorithms::prelude::*;
//!
//! let queue = Device::open("cpu")?.queue()?;
//! let (x, mut large) = (queue.upload(&[5, 1, 9, 3])?, queue.zeroed(4)?);
//! let kept = queue.filter(&x, &mut large, |x| x > 4)?;
//! assert_eq!(queue.sum(kept.first_of(&large))?.read(&queue)?, 14);
//! # Ok::<(), crosslane::Error>(())
//! ```
//!
//! Every method fails with [`Length`](crosslane::ErrorKind::Length) if it can tell that its buffers'
//! lengths do not fit together. A mistake that shows only on the device, such as an index out of
//! bounds or a panic in a closure, fails the command as any kernel's panic does.

#![forbid(unsafe_code)]

mod chain;
mod counts;
mod histogram;
mod key;
mod map;
mod matrix;
mod merge;
mod radix;
mod random;
mod reduce;
mod scan;
mod search;
mod segments;
mod select;
mod shares;
mod sort;
mod sweep;
mod transpose;
mod value;

pub use histogram::Histogram;
pub use key::{Index, Key};
pub use map::Map;
pub use matrix::{Matrix, Multiply, Operand, Sparse, Transposed};
pub use random::Random;
pub use reduce::{Flag, Reduce};
pub use scan::Scan;
pub use search::Found;
pub use select::Select;
pub use sort::Sort;
pub use value::{Counted, Input, Value};

/// The traits whose methods are the algorithms.
pub mod prelude {
    pub use crate::{
        Histogram as _, Map as _, Matrix as _, Reduce as _, Scan as _, Select as _, Sort as _,
    };
}

use crosslane::memory::SliceMut;
use crosslane::{Element, Error, ErrorKind, IntoSliceMut, Queue, Result, unroll};

mod sealed {
    /// Gives the traits' methods their queue, and keeps other types from implementing those traits.
    pub trait OnQueue {
        fn as_queue(&self) -> &crosslane::Queue;
    }

    pub trait Sealed {}
}

impl sealed::OnQueue for Queue {
    fn as_queue(&self) -> &Queue {
        self
    }
}

/// The first `len` elements of the output of the algorithm `name`.
#[track_caller]
fn output<'a, T: Element>(
    name: &str,
    out: impl IntoSliceMut<'a, Element = T>,
    len: usize,
) -> Result<SliceMut<'a, T>> {
    let out = out.into_slice_mut();
    if out.len() < len {
        let message = format!("`{name}` writes {len} elements, but its output has {}", out.len());
        return Err(Error::refusal(ErrorKind::Length, message));
    }
    out.slice_mut(..len)
}

/// Fails unless two sizes, which `what` names, are equal.
#[track_caller]
fn check_equal(name: &str, what: &str, [first, second]: [usize; 2]) -> Result<()> {
    let message = || format!("`{name}` needs equal {what}, but has {first} and {second}");
    if first == second { Ok(()) } else { Err(Error::refusal(ErrorKind::Length, message())) }
}

/// Fails the kernel if `identity` is a start value as `fold` takes one, which would be counted many times.
/// It compares two results of `combine`, since a device may change the bits of a NaN that it is given.
#[inline(always)]
fn check_identity<T: Element>(identity: T, combine: impl Fn(T, T) -> T) {
    let twice = combine(identity, identity);
    let thrice = combine(twice, identity);
    assert!(
        bytemuck::bytes_of(&twice).iter().eq(bytemuck::bytes_of(&thrice)),
        "the identity changes a value that it is combined with"
    );
}

/// The part of `len` elements that the tile `index` covers.
#[inline(always)]
fn tile_range(index: usize, tile: usize, len: usize) -> core::ops::Range<usize> {
    let start = (index * tile).min(len);
    start..start + tile.min(len - start)
}

fn is_cpu(queue: &Queue) -> bool {
    queue.device().cpu().is_ok()
}

/// Whether the device starts groups in their order and runs many at once, so that a group can expect to
/// find the results of those before it. Results do not depend on this.
fn is_gpu(queue: &Queue) -> bool {
    queue.device().cuda().is_ok() || queue.device().opencl().is_ok_and(|it| it.is_gpu)
}

/// The elements `first`, `first + 32` and so on of a tile. Those past its end repeat its last, or are zeros.
#[inline(always)]
fn load_striped<const ROUNDS: usize, T: Element>(tile: &[T], first: usize) -> [T; ROUNDS] {
    // Neither way has a branch between its loads, so they are all in flight together.
    let mut elements = [T::zeroed(); ROUNDS];
    if let Some(own) = tile.get(first..first + 32 * (ROUNDS - 1) + 1) {
        unroll::<ROUNDS>(
            0..ROUNDS,
            #[inline(always)]
            |round| elements[round] = own[32 * round],
        );
    } else if let Some(last) = tile.len().checked_sub(1) {
        unroll::<ROUNDS>(
            0..ROUNDS,
            #[inline(always)]
            |round| elements[round] = tile[last.min(first + 32 * round)],
        );
    }
    elements
}
