//! Rows of any width: a group's output row, and phases that stream over slices.
//!
//! The phases deal their slices out in vectors of 16 bytes. A GPU loads each with one instruction if
//! the slices are aligned, and the order of a reduction is the same if they are not.

use super::{Group, Slots};
use crate::Vector;
use crate::sealed::Sealed;
use crate::vector::lanes;
use crate::view::{Layout, Strided};
use bytemuck::Pod;
use core::array::from_fn;
use core::marker::PhantomData;
use crosslane_abi::Span;

/// A kernel parameter: this group's row of a grid, of any width.
///
/// The launch takes a `WindowMut` of two dimensions, and has a group for each row. The kernel writes
/// the row with [`Group::map`] or [`Group::sweep`].
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn normalise(group: &mut Group<64>, x: View<f32, 2>, mut out: PerRow<f32>) {
///     let x = x.row(group.index());
///     let sum = group.map_reduce([x], 0.0, |[x]| x, |a, b| a + b);
///     group.map([x], &mut out, |[x]| x / sum);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (x, mut out) = (queue.upload(&[1.0, 3.0, 2.0, 2.0])?, queue.zeroed(4)?);
/// queue.launch(normalise(x.shaped([2, 2])?, out.shaped_mut([2, 2])?))?;
/// assert_eq!(queue.download(&out)?, [0.25, 0.75, 0.5, 0.5]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct PerRow<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> PerRow<'a, T> {
    /// # Safety
    /// The span holds `T`s at every position of the layout, and only this group uses the row `index`
    /// during `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, layout: &Layout, index: usize) -> Self {
        // SAFETY: passed on from the caller.
        let grid = unsafe { Strided::<T, 2>::new(span, layout) };
        Self { start: grid.at([0, index]), len: grid.extent[0], borrow: PhantomData }
    }

    /// The number of elements.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.len
    }
}

impl<T> Sealed for PerRow<'_, T> {}

impl<T: 'static, const N: usize> Slots<N> for PerRow<'_, T> {
    type Mine<'phase> = &'phase mut T;

    #[inline(always)]
    fn count(&self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, index: usize) -> &'phase mut T {
        // SAFETY: the index is in bounds, and no other item has it.
        unsafe { &mut *self.start.add(index) }
    }
}

/// `K` slices of one length.
struct Inputs<'a, T, const K: usize> {
    slices: [&'a [T]; K],
    len: usize,
}

impl<'a, T: Pod, const K: usize> Inputs<'a, T, K> {
    /// The elements in each item's turn.
    const RUN: usize = if let Some(lanes) = lanes::<T>() { lanes } else { 1 };

    #[inline(always)]
    #[track_caller]
    fn new(slices: [&'a [T]; K], len: usize) -> Self {
        for slice in slices {
            assert!(
                slice.len() == len,
                "a phase over {len} elements has a slice of {}",
                slice.len()
            );
        }
        Self { slices, len }
    }

    /// Whether this is a GPU that can load each run with one instruction.
    #[inline(always)]
    fn has_vectors(&self) -> bool {
        let addresses = self.slices.iter().fold(0, |all, it| all | it.as_ptr().addr());
        cfg!(crosslane_device) && lanes::<T>().is_some() && addresses.is_multiple_of(16)
    }

    /// # Safety
    /// `index` is below `len`.
    #[inline(always)]
    unsafe fn at(&self, index: usize) -> [T; K] {
        // SAFETY: every slice has `len` elements.
        from_fn(|slice| unsafe { *self.slices[slice].get_unchecked(index) })
    }

    /// Calls `each` with the lanes of a whole run, and their elements.
    ///
    /// # Safety
    /// The run ends within `len`. If `VECTORS`, `has_vectors` is true.
    #[inline(always)]
    unsafe fn run<const VECTORS: bool>(&self, run: usize, mut each: impl FnMut(usize, [T; K])) {
        // SAFETY: the run is in bounds. A vector is aligned, and holds `RUN` elements.
        unsafe {
            if VECTORS {
                let vectors: [_; K] =
                    from_fn(|it| self.slices[it].as_ptr().cast::<Vector<T>>().add(run).read());
                for lane in 0..Self::RUN {
                    each(lane, from_fn(|it| (&raw const vectors[it]).cast::<T>().add(lane).read()));
                }
            } else {
                for lane in 0..Self::RUN {
                    each(lane, self.at(run * Self::RUN + lane));
                }
            }
        }
    }
}

impl<const N: usize> Group<'_, N> {
    /// Starts to fetch `data` into a CUDA GPU's L2 cache, for this group or a later one. It changes no result,
    /// and other devices ignore it.
    #[inline(always)]
    #[cfg_attr(not(crosslane_device), allow(unused_variables))]
    pub fn prefetch<T>(&self, data: &[T]) {
        #[cfg(crosslane_device)]
        {
            const LINE: usize = 128;
            let mut offset = self.thread() * LINE;
            while offset < size_of_val(data) {
                // SAFETY: the address is within the slice.
                unsafe { crate::arch::prefetch(data.as_ptr().addr() + offset) };
                offset += N * LINE;
            }
        }
    }

    /// Runs a phase that sets each element of `row` to `f` of the inputs' elements at its index.
    ///
    /// # Panics
    /// If an input's length is not the row's width.
    #[inline(always)]
    #[track_caller]
    pub fn map<T: Pod + Sync, U: Pod, const K: usize>(
        &mut self,
        inputs: [&[T]; K],
        row: &mut PerRow<'_, U>,
        f: impl Fn([T; K]) -> U + Sync,
    ) {
        let (inputs, to, width) = (Inputs::new(inputs, row.len), row.start, Inputs::<T, K>::RUN);
        let mut done = 0;
        if inputs.has_vectors() && size_of::<U>() == size_of::<T>() && to.addr().is_multiple_of(16)
        {
            done = inputs.len / width * width;
            self.deal(
                inputs.len / width,
                #[inline(always)]
                // SAFETY: the run is whole, and only this item has it. The row is aligned, and a
                // run of it fills a vector.
                |_, run| unsafe {
                    let mut vector = core::mem::zeroed::<Vector<U>>();
                    let lanes = (&raw mut vector).cast::<U>();
                    inputs.run::<true>(run, |lane, elements| lanes.add(lane).write(f(elements)));
                    to.cast::<Vector<U>>().add(run).write(vector);
                },
            );
        }
        if done < inputs.len && !self.has_lost_access() {
            self.deal(
                inputs.len - done,
                #[inline(always)]
                // SAFETY: the index is in bounds, and only this item has it.
                |_, index| unsafe { to.add(done + index).write(f(inputs.at(done + index))) },
            );
        }
    }

    /// Runs a phase that applies `f` to the inputs' elements at each index, and combines the results.
    ///
    /// `combine` should be associative and commutative, and leave a value as it is when it combines it
    /// with `identity`. The order is the same on every device.
    ///
    /// # Panics
    /// If the inputs' lengths differ.
    #[inline(always)]
    #[track_caller]
    pub fn map_reduce<T: Pod + Sync, U: Pod, const K: usize>(
        &mut self,
        inputs: [&[T]; K],
        identity: U,
        f: impl Fn([T; K]) -> U + Sync,
        combine: impl Fn(U, U) -> U + Sync,
    ) -> U {
        let (inputs, width) = (Inputs::new(inputs, inputs[0].len()), Inputs::<T, K>::RUN);
        let (runs, mut sums) = (inputs.len / width, self.per_item(|_| identity));
        macro_rules! add_runs {
            ($vectors:literal) => {
                self.deal(
                    runs,
                    #[inline(always)]
                    |member, run| {
                        let sum = sums.get_mut(member.local);
                        // SAFETY: the run is whole, and vectors are used only where they can be.
                        unsafe { inputs.run::<$vectors>(run, |_, it| *sum = combine(*sum, f(it))) };
                    },
                )
            };
        }
        if inputs.has_vectors() {
            add_runs!(true)
        } else {
            add_runs!(false)
        }
        self.deal_on(
            inputs.len % width,
            #[inline(always)]
            |member, index| {
                let sum = sums.get_mut(member.local);
                // SAFETY: the index is in the part that no whole run covers.
                *sum = combine(*sum, f(unsafe { inputs.at(runs * width + index) }));
            },
        );
        self.fold(sums, &combine)
    }
}
