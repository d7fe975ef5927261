//! Matrix tiles on a CPU: arrays of `f32`s on the stack, whatever the type of the factors.

use super::{Factor, Tile, Tiles};
use crate::cpu::Isa;
use crate::group::{Group, Lease};
use crate::view::Strided;
use core::array::from_fn;
use core::marker::PhantomData;

/// The memory of a `Tile`, whose elements are already widened.
#[repr(align(64))]
pub(super) struct Storage<T, const W: usize, const H: usize>([[f32; W]; H], PhantomData<T>);

impl<T: Factor, const W: usize, const H: usize> Storage<T, W, H> {
    const ZEROS: Self = Self([[0.0; W]; H], PhantomData);

    /// # Safety
    /// Nothing writes `from` meanwhile.
    #[inline(always)]
    pub unsafe fn load<const N: usize>(
        _: &mut Group<'_, N>,
        _: &Lease<'_>,
        from: Strided<T, 2>,
    ) -> Self {
        let mut tile = Self::ZEROS;
        // SAFETY: passed on from the caller.
        unsafe { tile.refill(from) };
        tile
    }

    /// # Safety
    /// Nothing writes `from` meanwhile.
    #[inline(always)]
    unsafe fn refill(&mut self, from: Strided<T, 2>) {
        if from.extent != [W, H] {
            self.0.as_flattened_mut().fill(0.0);
        }
        let rows = if from.extent[0] == 0 { 0 } else { from.extent[1] };
        for (y, row) in self.0.iter_mut().enumerate().take(rows) {
            // SAFETY: the row is in the grid, and nothing writes it.
            for (to, from) in row.iter_mut().zip(unsafe { &*from.row(y) }) {
                *to = from.widen();
            }
        }
    }

    /// # Safety
    /// None on a CPU.
    #[inline(always)]
    pub unsafe fn round<const N: usize>(
        _: &mut Group<'_, N>,
        _: &Lease<'_>,
        from: &Sums<W, H, N>,
    ) -> Self {
        let mut tile = Self(from.0, PhantomData);
        for value in tile.0.as_flattened_mut() {
            *value = T::narrow(*value).widen();
        }
        tile
    }
}

/// # Safety
/// None on a CPU.
#[inline(always)]
pub(super) unsafe fn pipeline<
    'g,
    const N: usize,
    A: Factor,
    const AW: usize,
    const AH: usize,
    B: Factor,
    const BW: usize,
    const BH: usize,
>(
    group: &mut Group<'g, N>,
    _: (&Lease<'_>, usize),
    steps: usize,
    tiles: (Tiles<'_, A, AW, AH>, Tiles<'_, B, BW, BH>),
    mut body: impl FnMut(&mut Group<'g, N>, usize, &Tile<'g, A, AW, AH>, &Tile<'g, B, BW, BH>),
) {
    let (mut a, mut b) = (Tile::lent(Storage::ZEROS), Tile::lent(Storage::ZEROS));
    for step in 0..steps {
        // SAFETY: nothing writes a view's elements.
        unsafe {
            a.storage.refill(tiles.0.nth(step));
            b.storage.refill(tiles.1.nth(step));
        }
        body(group, step, &a, &b);
    }
}

/// The values of a `Column`.
pub(super) struct Rows<const H: usize, const N: usize>([f32; H]);

impl<const H: usize, const N: usize> Rows<H, N> {
    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self([value; H])
    }

    #[inline(always)]
    pub fn zip(&self, _: &mut Group<'_, N>, other: &Self, f: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|y| f(self.0[y], other.0[y])))
    }
}

/// The values of an `Accumulator`.
#[repr(align(64))]
pub(super) struct Sums<const W: usize, const H: usize, const N: usize>([[f32; W]; H]);

impl<const W: usize, const H: usize, const N: usize> Sums<W, H, N> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self([[0.0; W]; H])
    }

    #[inline(always)]
    pub fn add_product<T, const K: usize>(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Storage<T, K, H>,
        b: &Storage<T, W, K>,
    ) {
        multiply(group.isa(), &mut self.0, &a.0, &b.0);
    }

    #[inline(always)]
    pub fn add_product_transposed<T, const K: usize>(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Storage<T, K, H>,
        b: &Storage<T, K, W>,
    ) {
        multiply(group.isa(), &mut self.0, &a.0, &from_fn(|k| from_fn(|x| b.0[x][k])));
    }

    #[inline(always)]
    pub fn map(
        &mut self,
        _: &mut Group<'_, N>,
        rows: &Rows<H, N>,
        f: impl Fn([usize; 2], f32, f32) -> f32,
    ) {
        for (y, row) in self.0.iter_mut().enumerate() {
            for (x, value) in row.iter_mut().enumerate() {
                *value = f([x, y], *value, rows.0[y]);
            }
        }
    }

    /// Combines in a GPU's order: every eighth column, and then those eight results as a tree.
    #[inline(always)]
    pub fn reduce_rows(
        &self,
        _: &mut Group<'_, N>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Rows<H, N> {
        let mut totals = [0.0; H];
        for (row, total) in self.0.iter().zip(&mut totals) {
            let blocks = row.as_chunks::<8>().0;
            let mut parts = blocks[0];
            for block in &blocks[1..] {
                for x in 0..8 {
                    parts[x] = combine(parts[x], block[x]);
                }
            }
            let pair = |x: usize| combine(parts[x], parts[x + 1]);
            *total = combine(combine(pair(0), pair(2)), combine(pair(4), pair(6)));
        }
        Rows(totals)
    }

    /// # Safety
    /// Only the caller uses the elements of `to`.
    #[inline(always)]
    pub unsafe fn store<T>(
        &self,
        _: &mut Group<'_, N>,
        to: Strided<T, 2>,
        write: impl Fn([usize; 2], f32, &mut T),
    ) {
        for (y, row) in self.0.iter().enumerate().take(to.extent[1]) {
            for (x, value) in row.iter().enumerate().take(to.extent[0]) {
                // SAFETY: the position is in the grid, which is the caller's.
                write([x, y], *value, unsafe { &mut *to.at([x, y]) });
            }
        }
    }
}

/// Adds a product in blocks whose sums stay in half of the vector registers. It chooses its own
/// instructions, since a caller that is not inlined into the kernel has only the baseline's.
#[inline(always)]
fn multiply<const W: usize, const H: usize, const K: usize>(
    isa: Isa,
    sums: &mut [[f32; W]; H],
    a: &[[f32; K]; H],
    b: &[[f32; W]; K],
) {
    macro_rules! in_blocks_of {
        ($columns:literal) => {
            // SAFETY: a chunk names only an instruction set that the processor has.
            unsafe {
                crate::cpu_variants!(isa, [const W: usize, const H: usize, const K: usize] [] [W, H, K]
                    (sums: &mut [[f32; W]; H] = sums, a: &[[f32; K]; H] = a, b: &[[f32; W]; K] = b)
                    { multiply_blocks::<4, $columns, W, H, K>(sums, a, b) })
            }
        };
    }
    if isa == Isa::Avx512 && W.is_multiple_of(64) { in_blocks_of!(64) } else { in_blocks_of!(16) }
}

/// An iterator's `for_each` might not be inlined, and would then lack the vector instructions.
#[inline(always)]
fn multiply_blocks<
    const R: usize,
    const C: usize,
    const W: usize,
    const H: usize,
    const K: usize,
>(
    sums: &mut [[f32; W]; H],
    a: &[[f32; K]; H],
    b: &[[f32; W]; K],
) {
    for column in 0..W / C {
        for (sums, a) in sums.as_chunks_mut::<R>().0.iter_mut().zip(a.as_chunks::<R>().0) {
            let mut block: [[f32; C]; R] = from_fn(|y| sums[y].as_chunks().0[column]);
            for (k, b) in b.iter().enumerate() {
                let b: &[f32; C] = &b.as_chunks().0[column];
                crate::unroll::<R>(
                    0..R,
                    #[inline(always)]
                    |y| {
                        for x in 0..C {
                            block[y][x] = a[y][k].mul_add(b[x], block[y][x]);
                        }
                    },
                );
            }
            (0..R).for_each(|y| sums[y].as_chunks_mut().0[column] = block[y]);
        }
    }
}
