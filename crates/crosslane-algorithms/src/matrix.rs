//! Products of dense and sparse matrices.

use crate::sealed::{OnQueue, Sealed};
use crate::{Index, check_equal, is_gpu, output, segments, transpose};
use bytemuck::Zeroable;
use core::ops::{Add, Mul};
use crosslane::matrix::{Accumulator, Factor, Pipeline, Tf32, Tiles};
use crosslane::memory::{Slice, Window, WindowMut};
use crosslane::{IntoSlice, IntoSliceMut, Result, Scalar, bf16, f16, prelude::*};

/// The group memory that `multiply_tiles` needs with small tiles, which every CUDA GPU has, and with large.
const SMALL_TILE_MEMORY: usize = 50_176;
const LARGE_TILE_MEMORY: usize = 197_632;

/// The items that share a row in a product with a vector.
const ROW_ITEMS: usize = 64;

/// `K` elements are 128 bytes.
#[kernel(joins, group_memory = 197_632)]
fn multiply_tiles<
    T: Factor + Element,
    const N: usize,
    const K: usize,
    const W: usize,
    const H: usize,
    const STAGES: usize,
    U: Element,
    F: Fn([usize; 2], f32, &mut U) + Scalar,
>(
    group: &mut Group<N>,
    finish: F,
    a: View<T, 2>,
    b: View<T, 2>,
    mut c: PerTile<U, W, H>,
) {
    let ([left, top], steps) = (c.origin(), a.extent()[0].div_ceil(K));
    let tiles = (Tiles::<T, K, H>::across(a, [0, top]), Tiles::down(b, [left, 0]));
    let mut sum = Accumulator::zero(group);
    Pipeline::<STAGES>::run(group, steps, tiles, |group, _, a, b| sum.add_product(group, a, b));
    sum.store(group, &mut c, |[x, y], sum, c| finish([left + x, top + y], sum, c));
}

/// For `f64`, and for devices with little group memory. Each item sums four rows of one column.
#[kernel(joins)]
fn multiply_plainly<T: Multiply, U: Element, F: Fn([usize; 2], T::Sum, &mut U) + Scalar>(
    group: &mut Group<256>,
    finish: F,
    a: View<T, 2>,
    b: View<T, 2>,
    mut c: PerTile<U, 32, 32>,
) {
    let ([left, top], mut sums) = (c.origin(), group.private(|_| [T::Sum::zeroed(); 4]));
    for k in (0..a.extent()[0]).step_by(32) {
        let a = group.load::<_, 32, 32>(a, [k, top]);
        let b = group.load::<_, 32, 32>(b, [left, k]);
        group.phase(&mut sums, |item, sums| {
            let (a, b, x, y) = (a.view(item), b.view(item), item.local() % 32, item.local() / 32);
            for k in 0..32 {
                for row in 0..4 {
                    sums[row] = T::add_product(sums[row], a[8 * row + y][k], b[k][x]);
                }
            }
        });
    }
    // `store` deals the tile's elements to the items in turn, so an item's rows are 8 apart.
    group.store(&mut c, |item, [x, y], c| finish([left + x, top + y], sums[item][y / 8], c));
}

#[kernel(joins)]
fn copy_points<T: Element>(item: Item<2>, from: View<T, 2>, mut to: PerPoint<T, 2>) {
    *to = from.get(item.position()).copied().unwrap_or(T::zeroed());
}

#[inline(always)]
fn dot_row<T: Element + Add<Output = T> + Mul<Output = T>>(
    group: &mut Group<'_, ROW_ITEMS>,
    factors: [&[T]; 2],
    out: PerGroup<'_, T>,
) {
    let dot = group.map_reduce(factors, T::zeroed(), |[a, b]| a * b, T::add);
    group.once(out, |_, out| *out = dot);
}

#[kernel(joins)]
fn dot_rows<T: Element + Add<Output = T> + Mul<Output = T>>(
    group: &mut Group<ROW_ITEMS>,
    matrix: View<T, 2>,
    x: &[T],
    out: PerGroup<T>,
) {
    let row = matrix.row(group.index());
    dot_row(group, [row, x], out);
}

/// The same for a matrix whose rows are portions, which can be fused with the kernels that write it.
#[kernel(joins)]
fn dot_portions<T: Element + Add<Output = T> + Mul<Output = T>>(
    group: &mut Group<ROW_ITEMS>,
    row: Portion<T>,
    x: &[T],
    out: PerGroup<T>,
) {
    dot_row(group, [&row, x], out);
}

/// The element type of a dense product's factors: `f32`, `f64`, `f16`, `bf16` or `Tf32`.
pub trait Multiply: Sealed + Element {
    /// The type of the sums: `f64` for `f64`, and otherwise `f32`.
    type Sum: Element;

    #[doc(hidden)]
    fn add_product(sum: Self::Sum, a: Self, b: Self) -> Self::Sum;

    #[doc(hidden)]
    #[track_caller]
    fn multiply<U: Element>(
        queue: &Queue,
        factors: [Window<'_, Self, 2>; 2],
        c: WindowMut<'_, U, 2>,
        finish: impl Fn([usize; 2], Self::Sum, &mut U) + Scalar,
    ) -> Result<Event>;
}

macro_rules! multiply {
    ($($type:ty, $sum:ty: $widen:path $(, $k:literal, small $sw:literal by $sh:literal, $n:literal items on $w:literal by $h:literal in $stages:literal)?;)*) => {$(
        impl Multiply for $type {
            type Sum = $sum;

            #[inline(always)]
            fn add_product(sum: $sum, a: Self, b: Self) -> $sum {
                $widen(a).mul_add($widen(b), sum)
            }

            fn multiply<U: Element>(
                queue: &Queue,
                [a, b]: [Window<'_, Self, 2>; 2],
                c: WindowMut<'_, U, 2>,
                finish: impl Fn([usize; 2], $sum, &mut U) + Scalar,
            ) -> Result<Event> {
                $(let (info, [width, height]) = (queue.device().info(), c.extent());
                // Large tiles read less, but have to be enough for most of a GPU's units.
                let is_large = 4 * width.div_ceil($w) * height.div_ceil($h) >= 3 * info.units;
                if is_large && is_gpu(queue) && info.limits.large_group_memory >= LARGE_TILE_MEMORY {
                    let launch = multiply_tiles::<_, $n, $k, $w, $h, $stages, _, _>(finish, a, b, c);
                    return queue.submit(|cmd| cmd.name("matmul").launch(launch));
                } else if info.limits.large_group_memory >= SMALL_TILE_MEMORY {
                    let launch = multiply_tiles::<_, 128, $k, $sw, $sh, 2, _, _>(finish, a, b, c);
                    return queue.submit(|cmd| cmd.name("matmul").launch(launch));
                })?
                queue.submit(|cmd| cmd.name("matmul").launch(multiply_plainly(finish, a, b, c)))
            }
        }
    )*};
}

multiply! {
    bf16, f32: Factor::widen, 64, small 128 by 64, 256 items on 256 by 128 in 4;
    f16, f32: Factor::widen, 64, small 128 by 64, 256 items on 256 by 128 in 4;
    Tf32, f32: Factor::widen, 32, small 128 by 64, 256 items on 128 by 256 in 4;
    f32, f32: Factor::widen, 32, small 64 by 128, 128 items on 64 by 256 in 2;
    f64, f64: f64::from;
}

impl Sealed for Tf32 {}

/// Makes a product use the transpose of a matrix, or of each matrix of a batch. The product first
/// writes that transpose to scratch memory.
#[derive(Clone, Copy, Debug)]
pub struct Transposed<W>(pub W);

/// A factor of a dense product: a `Window` of `D` dimensions, or the same in [`Transposed`].
pub trait Operand<T: Element, const D: usize>: Sealed {
    #[doc(hidden)]
    const IS_TRANSPOSED: bool;

    #[doc(hidden)]
    fn stored(&self) -> Window<'_, T, D>;
}

impl<T: Element, const D: usize> Sealed for Window<'_, T, D> {}

impl<T: Element, const D: usize> Operand<T, D> for Window<'_, T, D> {
    const IS_TRANSPOSED: bool = false;

    fn stored(&self) -> Window<'_, T, D> {
        *self
    }
}

impl<W> Sealed for Transposed<W> {}

impl<T: Element, const D: usize> Operand<T, D> for Transposed<Window<'_, T, D>> {
    const IS_TRANSPOSED: bool = true;

    fn stored(&self) -> Window<'_, T, D> {
        self.0
    }
}

/// One of the matrices of an `O`, by rows. It goes into `scratch` if it is transposed, or if a GPU would find
/// that its rows are no multiple of 16 bytes, and so could not copy them asynchronously.
#[track_caller]
fn by_rows<'a, O: Operand<T, D>, T: Element, const D: usize>(
    queue: &Queue,
    stored: Window<'a, T, 2>,
    scratch: &'a mut Option<Buffer<T>>,
) -> Result<Window<'a, T, 2>> {
    let [x, y] = stored.extent();
    let [width, height] = if O::IS_TRANSPOSED { [y, x] } else { [x, y] };
    let pitch = if is_gpu(queue) { width.next_multiple_of(16 / size_of::<T>()) } else { width };
    if !O::IS_TRANSPOSED && pitch == width {
        return Ok(stored);
    }
    let (copy, ranges) = (scratch.insert(queue.scratch(pitch * height)?), [0..width, 0..height]);
    let to = copy.shaped_mut([pitch, height])?.window(ranges.clone())?;
    if O::IS_TRANSPOSED {
        queue.transpose(stored, to)?;
    } else {
        queue.submit(|cmd| cmd.name("matmul").launch(copy_points(stored, to)))?;
    }
    copy.shaped([pitch, height])?.window(ranges)
}

/// The product of one matrix of an `A` and one of a `B`.
#[track_caller]
fn product<A: Operand<T, D>, B: Operand<T, D>, T: Multiply, U: Element, const D: usize>(
    queue: &Queue,
    [a, b]: [Window<'_, T, 2>; 2],
    c: WindowMut<'_, U, 2>,
    finish: impl Fn([usize; 2], T::Sum, &mut U) + Scalar,
) -> Result<Event> {
    let turned = |[x, y]: [usize; 2], is_transposed| if is_transposed { [y, x] } else { [x, y] };
    let (of_a, of_b) = (turned(a.extent(), A::IS_TRANSPOSED), turned(b.extent(), B::IS_TRANSPOSED));
    check_equal("matmul", "numbers of columns in `a` and rows in `b`", [of_a[0], of_b[1]])?;
    check_equal("matmul", "numbers of rows in `a` and `c`", [of_a[1], c.extent()[1]])?;
    check_equal("matmul", "numbers of columns in `b` and `c`", [of_b[0], c.extent()[0]])?;
    let (mut left, mut right) = (None, None);
    let factors =
        [by_rows::<A, T, D>(queue, a, &mut left)?, by_rows::<B, T, D>(queue, b, &mut right)?];
    T::multiply(queue, factors, c, finish)
}

/// A sparse matrix in compressed rows (CSR).
#[derive(Clone, Copy, Debug)]
pub struct Sparse<'a, T: Element, I: Index> {
    offsets: Slice<'a, I>,
    columns: Slice<'a, I>,
    values: Slice<'a, T>,
}

impl<'a, T: Element, I: Index> Sparse<'a, T, I> {
    /// The entries of row `i` are those of `columns` and `values` from `offsets[i]` up to `offsets[i + 1]`.
    pub fn new(
        offsets: impl IntoSlice<'a, Element = I>,
        columns: impl IntoSlice<'a, Element = I>,
        values: impl IntoSlice<'a, Element = T>,
    ) -> Self {
        Self {
            offsets: offsets.into_slice(),
            columns: columns.into_slice(),
            values: values.into_slice(),
        }
    }
}

/// Matrix products. A dense matrix is a window with the extent `[columns, rows]`.
pub trait Matrix: OnQueue {
    /// Multiplies `a` by `b`, and calls `finish` with each position `[x, y]`, its sum and its element of `c`.
    #[track_caller]
    fn matmul<T: Multiply, U: Element, A: Operand<T, 2>, B: Operand<T, 2>>(
        &self,
        a: A,
        b: B,
        c: WindowMut<'_, U, 2>,
        finish: impl Fn([usize; 2], T::Sum, &mut U) + Scalar,
    ) -> Result<Event> {
        product::<A, B, T, U, 2>(self.as_queue(), [a.stored(), b.stored()], c, finish)
    }

    /// Like [`matmul`](Self::matmul) for each plane `z`, with one launch for each. `finish` gets `[x, y, z]`.
    #[track_caller]
    fn matmul_batched<T: Multiply, U: Element, A: Operand<T, 3>, B: Operand<T, 3>>(
        &self,
        a: A,
        b: B,
        c: WindowMut<'_, U, 3>,
        finish: impl Fn([usize; 3], T::Sum, &mut U) + Scalar,
    ) -> Result<Event> {
        let (queue, a, b, c) =
            (self.as_queue(), a.stored().planes(), b.stored().planes(), c.planes());
        check_equal("matmul_batched", "numbers of planes in `a` and `b`", [a.len(), b.len()])?;
        check_equal("matmul_batched", "numbers of planes in `a` and `c`", [a.len(), c.len()])?;
        let mut events = Vec::new();
        for (z, ((a, b), c)) in a.zip(b).zip(c).enumerate() {
            let finish = move |[x, y]: [usize; 2], sum, c: &mut U| finish([x, y, z], sum, c);
            events.push(product::<A, B, T, U, 3>(queue, [a, b], c, finish)?);
        }
        queue.submit(|cmd| cmd.name("matmul").after_all(events).marker())
    }

    /// Writes the transpose of `from`, whose elements have at most 32 bytes.
    #[track_caller]
    fn transpose<T: Element>(
        &self,
        from: Window<'_, T, 2>,
        to: WindowMut<'_, T, 2>,
    ) -> Result<Event> {
        const { assert!(size_of::<T>() <= 32, "`transpose` takes elements of at most 32 bytes") };
        let (name, [width, height]) = ("transpose", from.extent());
        check_equal(
            name,
            "numbers of columns in `from` and rows in `to`",
            [width, to.extent()[1]],
        )?;
        check_equal(
            name,
            "numbers of rows in `from` and columns in `to`",
            [height, to.extent()[0]],
        )?;
        transpose::transpose((self.as_queue(), name), from, to)
    }

    /// Multiplies a matrix by a vector. The sums have the elements' own type.
    #[track_caller]
    fn matvec<'a, T: Element + Add<Output = T> + Mul<Output = T>>(
        &self,
        matrix: Window<'a, T, 2>,
        x: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let (name, [columns, rows], x) = ("matvec", matrix.extent(), x.into_slice());
        check_equal(name, "numbers of columns and of elements in `x`", [columns, x.len()])?;
        let out = output(name, out, rows)?;
        let portions = matrix.contiguous().filter(|_| columns.is_multiple_of(ROW_ITEMS));
        self.as_queue().submit(|cmd| match portions {
            Some(rows) => cmd.name(name).launch(dot_portions(rows, x, out)),
            None => cmd.name(name).launch(dot_rows(matrix, x, out)),
        })
    }

    /// Multiplies a sparse matrix by a vector.
    #[track_caller]
    fn sparse_matvec<'a, T: Element + Add<Output = T> + Mul<Output = T>, I: Index>(
        &self,
        matrix: Sparse<'a, T, I>,
        x: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let (name, Sparse { offsets, columns, values }) = ("sparse_matvec", matrix);
        check_equal(name, "numbers of columns and values", [columns.len(), values.len()])?;
        let term = |column: I, value: T, x: &[T]| value * x[column.get()];
        segments::fold::<true, _, _, _, _>(
            (self.as_queue(), name),
            offsets,
            (columns, values, x.into_slice()),
            out,
            (T::zeroed(), term, T::add),
        )
    }
}

impl Matrix for Queue {}
