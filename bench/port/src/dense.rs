//! Transpose, GEMM, the row kernels and the matrix-vector product.
use crate::vector::*;
use Ordering::Relaxed;
use core::array::from_fn;
use crosslane::bf16;
use crosslane::bytemuck::cast;
use crosslane::prelude::*;

/// The manual's.
#[kernel]
pub fn transpose_naive(item: Item<2>, from: &[f32], to: &mut f32) {
    let ([x, y], [_, height]) = (item.position(), item.extent());
    *to = from[x * height + y];
}

/// 64 by 64 tiles. A group cannot own a 2-D tile of a buffer, so the stores are atomic; and group
/// memory has a slot for each item, so `tile[64][65]` becomes 128 slots of 33.
#[kernel]
pub fn transpose(group: &mut Group<128>, from: &[f32], n: u32, to: Atomics<f32>) {
    let (index, across, n) = (group.index() as u32, n / 64, n as usize);
    let (top, left) = ((index / across) as usize * 64, (index % across) as usize * 64);
    let tile = group.local(|item| {
        let first = (top + item.local() / 64 * 32) * n + left + item.local() % 64;
        from_fn::<_, 33, _>(|k| {
            if k < 32 { from.get(first + k * n).copied().unwrap_or(0.0) } else { 0.0 }
        })
    });
    group.phase((), |item, ()| {
        let (r, half) = (item.local() % 64, item.local() / 64);
        for k in 0..32 {
            let c = half * 32 + k;
            to.view(item)[(left + c) * n + top + r]
                .store(tile.view(item)[r / 32 * 64 + c][r % 32], Relaxed);
        }
    });
}

struct Shared(*mut f32);
// SAFETY: items write different elements.
unsafe impl Sync for Shared {}
impl Shared {
    fn at(&self, index: usize) -> *mut f32 {
        self.0.wrapping_add(index)
    }
}

/// The same with pointers, to show what the checks and the atomic stores cost.
#[kernel]
pub unsafe fn transpose_raw(group: &mut Group<128>, from: *const f32, n: u32, to: *mut f32) {
    // A phase's closure has to be `Sync`, so it cannot capture the kernel's own pointers.
    let (from, to) = (Shared(from.cast_mut()), Shared(to));
    let (index, across, n) = (group.index() as u32, n / 64, n as usize);
    let (top, left) = ((index / across) as usize * 64, (index % across) as usize * 64);
    let tile = group.local(|item| {
        let first = (top + item.local() / 64 * 32) * n + left + item.local() % 64;
        // SAFETY: the tile is within the matrix.
        from_fn::<_, 33, _>(|k| if k < 32 { unsafe { *from.at(first + k * n) } } else { 0.0 })
    });
    group.phase((), |item, ()| {
        let (r, half) = (item.local() % 64, item.local() / 64);
        for k in 0..32 {
            let c = half * 32 + k;
            // SAFETY: likewise, and each element has one writer.
            unsafe { *to.at((left + c) * n + top + r) = tile.view(item)[r / 32 * 64 + c][r % 32] };
        }
    });
}

/// A group's 128 by 128 tile of a product of row-major `n` by `n` matrices; 8 by 8 for an item.
#[derive(Clone, Copy)]
struct Tile<'a> {
    a: &'a [f32],
    b: &'a [F4],
    n: usize,
    top: usize,
    left: usize,
}

impl<'a> Tile<'a> {
    #[inline(always)]
    fn new(a: &'a [f32], b: &'a [F4], n: u32, index: usize) -> Self {
        let (y, x) = (index as u32 / (n / 128), index as u32 % (n / 128));
        Self { a, b, n: n as usize, top: y as usize * 128, left: x as usize * 128 }
    }

    /// An item can write only its own slot, so A is transposed by its loads, one float at a time.
    #[inline(always)]
    fn fetch(self, i: usize, k: usize) -> [F4; 2] {
        let Self { a, b, n, top, left } = self;
        let a =
            F4(from_fn(|r| a.get((top + i / 8 * 4 + r) * n + k + i % 8).copied().unwrap_or(0.0)));
        [a, b.get(((k + i / 32) * n + left) / 4 + i % 32).copied().unwrap_or(F4([0.0; 4]))]
    }

    #[inline(always)]
    fn store(self, sums: &[[f32; 8]; 8], c: &[Atomic<f32>], local: usize) {
        unroll!(i in 8 {
            let row = self.top + i / 4 * 64 + local / 16 * 4 + i % 4;
            let row = &c[row * self.n + self.left + local % 16 * 4..][..68];
            unroll!(j in 8 { row[j / 4 * 64 + j % 4].store(sums[i][j], Relaxed) });
        });
    }
}

#[inline(always)]
fn step(sums: &mut [[f32; 8]; 8], a: &[F4; 256], b: &[F4; 256], local: usize, d: usize) {
    let (y, x) = (local / 16, local % 16);
    let a: [f32; 8] = cast([a[y * 8 + d], a[(y + 16) * 8 + d]]);
    let b: [f32; 8] = cast([b[d * 32 + x], b[d * 32 + x + 16]]);
    for i in 0..8 {
        for j in 0..8 {
            sums[i][j] = a[i].mul_add(b[j], sums[i][j]);
        }
    }
}

#[kernel]
pub fn gemm(group: &mut Group<256>, a: &[f32], b: &[F4], n: u32, c: Atomics<f32>) {
    let tile = Tile::new(a, b, n, group.index());
    let mut sums = group.private(|_| [[0.0; 8]; 8]);
    let mut next = group.private(|item| tile.fetch(item.local(), 0));
    let (mut a, mut b) = (group.local(|_| F4([0.0; 4])), group.local(|_| F4([0.0; 4])));
    for k in (0..tile.n).step_by(8) {
        group.phase((&mut a, &mut b), |item, (a, b)| [*a, *b] = next[item]);
        group.phase((&mut sums, &mut next), |item, (sums, next)| {
            *next = tile.fetch(item.local(), k + 8);
            for d in 0..8 {
                step(sums, a.view(item), b.view(item), item.local(), d);
            }
        });
    }
    group.phase((), |item, ()| tile.store(&sums[item], c.view(item), item.local()));
}

/// Unrolled and double-buffered, as in CUDA; but there is no `__launch_bounds__(256, 2)`.
#[kernel]
pub fn gemm_double(group: &mut Group<256>, a: &[f32], b: &[F4], n: u32, c: Atomics<f32>) {
    let tile = Tile::new(a, b, n, group.index());
    let mut sums = group.private(|_| [[0.0; 8]; 8]);
    let [mut a0, mut b0] =
        [0, 1].map(|which| group.local(|item| tile.fetch(item.local(), 0)[which]));
    let (mut a1, mut b1) = (group.local(|_| F4([0.0; 4])), group.local(|_| F4([0.0; 4])));
    for k in (0..tile.n).step_by(16) {
        group.phase((&mut sums, &mut a1, &mut b1), |item, (sums, a, b)| {
            let next = tile.fetch(item.local(), k + 8);
            unroll!(d in 8 { step(sums, a0.view(item), b0.view(item), item.local(), d) });
            [*a, *b] = next;
        });
        group.phase((&mut sums, &mut a0, &mut b0), |item, (sums, a, b)| {
            let next = tile.fetch(item.local(), k + 16);
            unroll!(d in 8 { step(sums, a1.view(item), b1.view(item), item.local(), d) });
            [*a, *b] = next;
        });
    }
    group.phase((), |item, ()| tile.store(&sums[item], c.view(item), item.local()));
}

/// The width is fixed by the types: 512 items with 8 neighbouring floats each.
pub const WIDTH: usize = 4096;
pub type Eight = [F4; 2];

#[inline(always)]
fn softmax_with(
    group: &mut Group<512>,
    x: &[Eight],
    out: PerItem<Eight>,
    exp: impl Fn(f32) -> f32 + Sync,
) {
    let mut v = group.private(|item| cast::<_, [f32; 8]>(x[item.global()]));
    let max = group.reduce(|item| v[item].into_iter().fold(f32::MIN, f32::max), f32::max);
    group.phase(&mut v, |_, v| *v = v.map(|v| exp(v - max)));
    let scale = 1.0 / group.reduce(|item| v[item].iter().sum::<f32>(), |a, b| a + b);
    group.phase(out, |item, out| *out = cast(v[item].map(|v| v * scale)));
}

#[kernel]
pub fn softmax(group: &mut Group<512>, x: &[Eight], out: PerItem<Eight>) {
    softmax_with(group, x, out, f32::exp);
}

#[kernel]
pub fn softmax_ptx(group: &mut Group<512>, x: &[Eight], out: PerItem<Eight>) {
    softmax_with(group, x, out, |v| ex2(v * core::f32::consts::LOG2_E));
}

#[kernel]
pub fn rmsnorm(group: &mut Group<512>, x: &[Eight], weight: &[Eight], out: PerItem<Eight>) {
    let v = group.private(|item| cast::<_, [f32; 8]>(x[item.global()]));
    let squares =
        group.reduce(|item| v[item].iter().fold(0.0, |s, v| v.mul_add(*v, s)), |a, b| a + b);
    let scale = 1.0 / (squares / WIDTH as f32 + 1e-6).sqrt();
    group.phase(out, |item, out| {
        let w: [f32; 8] = cast(weight[item.local()]);
        *out = cast(from_fn::<_, 8, _>(|k| v[item][k] * scale * w[k]));
    });
}

/// A group for each row of 2,048. There is no safe "warp for each row".
#[kernel]
pub fn matvec(group: &mut Group<64>, w: &[bf16], x: &[bf16], y: PerGroup<bf16>) {
    let (row, x) = (&view_as::<_, [U4; 256]>(w)[group.index()], &view_as::<_, [U4; 256]>(x)[0]);
    let (low, high) = (|v: u32| f32::from_bits(v << 16), |v: u32| f32::from_bits(v & 0xffff_0000));
    let dot = |i: usize| {
        let [w, x] = [row, x].map(|v| cast::<_, [u32; 16]>([0, 64, 128, 192].map(|k| v[k + i])));
        (0..16).fold(0.0, |s, k| high(w[k]).mul_add(high(x[k]), low(w[k]).mul_add(low(x[k]), s)))
    };
    let sum = group.reduce(|item| dot(item.local()), |a, b| a + b);
    group.once(y, |_, y| *y = bf16::from_f32(sum));
}

/// The same as it is first written: no vectors, and `bf16::to_f32`.
#[kernel]
pub fn matvec_plain(group: &mut Group<64>, w: &[bf16], x: &[bf16], y: PerGroup<bf16>) {
    let row = &w[group.index() * x.len()..][..x.len()];
    let dot =
        |i| (i..x.len()).step_by(64).map(|k: usize| row[k].to_f32() * x[k].to_f32()).sum::<f32>();
    let sum = group.reduce(|item| dot(item.local()), |a, b| a + b);
    group.once(y, |_, y| *y = bf16::from_f32(sum));
}
