//! Matrix tiles. Small integers make every sum exact, so that the tensor cores' results compare equal.

use crate::harness::{child, run};
use crate::support::*;
use crosslane::matrix::{Accumulator, Column, Factor, Pipeline, Tf32, Tile, Tiles};
use crosslane::{bf16, f16};

cases! {
    Each if has_room: products_of_bf16, products_of_f16, products_of_tf32, products_of_f32,
        a_product_of_a_product, rounded_factors_in_a_pipeline, odd_origins_and_moved_sums, a_panic_in_one_item_ends_the_group;
    Once: each_target_has_its_instructions;
    Gpu if has_room: the_code_for_sm_80, the_code_for_sm_70;
    Child: all_products;
}

/// Computes `a * b + a * transpose(d)`.
#[kernel(group_memory = 100_000)]
fn products<
    T: Factor + Element,
    const N: usize,
    const W: usize,
    const H: usize,
    const K: usize,
    const STAGES: usize,
>(
    group: &mut Group<N>,
    a: View<T, 2>,
    b: View<T, 2>,
    d: View<T, 2>,
    mut c: PerTile<f32, W, H>,
) {
    let ([left, top], steps) = (c.origin(), a.extent()[0].div_ceil(K));
    let tiles = (Tiles::<T, K, H>::across(a, [0, top]), Tiles::down(b, [left, 0]));
    let mut sum = Accumulator::zero(group);
    Pipeline::<STAGES>::run(group, steps, tiles, |group, _, a, b| sum.add_product(group, a, b));
    for k in (0..steps).map(|step| step * K) {
        let a = Tile::<T, K, H>::load(group, a, [k, top]);
        let d = Tile::load(group, d, [k, left]);
        sum.add_product_transposed(group, &a, &d);
    }
    sum.store(group, &mut c, |_, sum, c| *c = sum);
}

fn small(seed: usize, [x, y]: [usize; 2]) -> f32 {
    (((x * 7919 + y * 104_729 + seed).wrapping_mul(0x9e37_79b9) >> 20) % 7) as f32 - 3.0
}

/// The elements of a grid, row by row.
fn grid<T>([width, height]: [usize; 2], value: impl Fn([usize; 2]) -> T) -> Vec<T> {
    (0..width * height).map(|i| value([i % width, i / width])).collect()
}

/// Tests whole tiles, ragged ones, and rows that do not start at multiples of 16 bytes. The factors are
/// windows, beside which are values that must not be added. `used` is what a product uses of a value.
fn check<
    T: Factor + Element,
    const N: usize,
    const W: usize,
    const H: usize,
    const K: usize,
    const STAGES: usize,
>(
    device: &Device,
    value: impl Fn(usize, [usize; 2]) -> T,
    used: fn(T) -> f32,
) -> Outcome {
    let (_path, queue) = (Mapped::on(device), device.queue()?);
    for [columns, rows, depth, pitch] in
        [[W, H, 512, 512], [W, H, K, 128], [W + 3, 5, K + 11, 256], [7, H + 1, 9, 11]]
    {
        let factor = |seed, height| queue.upload(&grid([pitch, height], |at| value(seed, at)));
        let (a, b, d) = (factor(1, rows)?, factor(2, depth)?, factor(3, columns)?);
        let mut c = queue.zeroed(columns * rows)?;
        queue.launch(products::<T, N, W, H, K, STAGES>(
            a.shaped([pitch, rows])?.window([0..depth, 0..rows])?,
            b.shaped([pitch, depth])?.window([0..columns, 0..depth])?,
            d.shaped([pitch, columns])?.window([0..depth, 0..columns])?,
            c.shaped_mut([columns, rows])?,
        ))?;
        let [a, b, d] = [(1, rows), (2, depth), (3, columns)]
            .map(|(seed, height)| grid([pitch, height], |at| used(value(seed, at))));
        for (i, found) in queue.download(&c)?.into_iter().enumerate().step_by(7) {
            let (x, row) = (i % columns, &a[i / columns * pitch..][..depth]);
            let right =
                (0..depth).map(|k| b[k * pitch + x]).chain((0..depth).map(|k| d[x * pitch + k]));
            let expected = row.iter().cycle().zip(right).fold(0.0, |sum, (a, b)| a.mul_add(b, sum));
            assert_eq!(found, expected, "at [{x}, {}] of {columns} by {rows}", i / columns);
        }
    }
    Ok(())
}

fn products_of_bf16(device: &Device) -> Outcome {
    check::<_, 128, 128, 128, 64, 3>(
        device,
        |seed, at| bf16::from_f32(small(seed, at)),
        bf16::to_f32,
    )
}

fn products_of_f16(device: &Device) -> Outcome {
    check::<_, 256, 64, 128, 128, 2>(device, |seed, at| f16::from_f32(small(seed, at)), f16::to_f32)
}

fn products_of_tf32(device: &Device) -> Outcome {
    check::<_, 64, 64, 32, 32, 4>(
        device,
        |seed, at| Tf32(small(seed, at) * 1.0001),
        |x| x.0.round(),
    )
}

fn products_of_f32(device: &Device) -> Outcome {
    check::<_, 32, 32, 32, 64, 2>(device, |seed, at| small(seed, at) / 7.0, |x| x)
}

/// Changes `a * transpose(a)` by position and by row, and multiplies the result by `a`.
#[kernel]
fn twice(
    group: &mut Group<128>,
    a: View<bf16, 2>,
    fails_at: [usize; 2],
    mut out: PerTile<bf16, 64, 64>,
) {
    let (a, mut first) = (Tile::<_, 64, 64>::load(group, a, [0, 0]), Accumulator::zero(group));
    first.add_product_transposed(group, &a, &a);
    first.map(group, |at, value| {
        assert!(at != fails_at, "boom");
        if at[0] > at[1] { 0.0 } else { value % 3.0 }
    });
    let floor = Column::splat(group, 2.0);
    let totals = first.reduce_rows(group, |a, b| a + b).zip(group, &floor, f32::max);
    first.map_rows(group, &totals, |value, total| value + total % 2.0);
    let (first, mut second) = (Tile::round(group, &first), Accumulator::zero(group));
    second.add_product(group, &first, &a);
    second.store(group, &mut out, |[x, _], sum, out| {
        *out = bf16::from_f32(out.to_f32() + sum + x as f32)
    });
}

fn launch_twice(device: &Device, fails_at: [usize; 2]) -> crosslane::Result<Vec<bf16>> {
    let queue = device.queue()?;
    let a = queue.upload(&grid([64; 2], |at| bf16::from_f32(small(1, at))))?;
    let mut out = queue.upload(&[bf16::ONE; 64 * 64])?;
    queue.launch(twice(a.shaped([64; 2])?, fails_at, out.shaped_mut([64; 2])?))?;
    queue.download(&out)
}

fn a_product_of_a_product(device: &Device) -> Outcome {
    let dot =
        |[x, y]: [usize; 2]| (0..64).map(|k| small(1, [k, x]) * small(1, [k, y])).sum::<f32>();
    let first = grid([64; 2], |at| if at[0] > at[1] { 0.0 } else { dot(at) % 3.0 });
    let expected = grid([64; 2], |[x, y]| {
        let row = &first[64 * y..][..64];
        let shift = row.iter().sum::<f32>().max(2.0) % 2.0;
        let sum: f32 = (0..64).map(|k| (row[k] + shift) * small(1, [x, k])).sum();
        bf16::from_f32(1.0 + sum + x as f32)
    });
    assert!(launch_twice(device, [64; 2])? == expected);
    Ok(())
}

/// With `p` the product of each pair of tiles, adds `p * b` in every step, and `a * p` in the odd ones.
#[kernel(group_memory = 100_000)]
fn chained(
    group: &mut Group<128>,
    a: View<bf16, 2>,
    b: View<bf16, 2>,
    mut out: PerTile<f32, 64, 64>,
) {
    let mut sum = Accumulator::zero(group);
    for _ in 0..2 {
        let tiles = (Tiles::<_, 64, 64>::down(a, [0, 0]), Tiles::<_, 64, 64>::down(b, [0, 0]));
        Pipeline::<3>::run(group, a.extent()[1].div_ceil(64), tiles, |group, step, a, b| {
            let mut product = Accumulator::zero(group);
            product.add_product(group, a, b);
            product.map(group, |_, value| value.clamp(-4.0, 4.0));
            let product = Tile::round(group, &product);
            sum.add_product(group, &product, b);
            if step % 2 == 1 {
                sum.add_product(group, a, &product);
            }
        });
    }
    sum.store(group, &mut out, |_, sum, out| *out = sum);
}

fn rounded_factors_in_a_pipeline(device: &Device) -> Outcome {
    let (_path, queue, extent) = (Mapped::on(device), device.queue()?, [64, 7 * 64]);
    let [a, b] = [1, 2].map(|seed| grid(extent, |at| small(seed, at)));
    let product = |a: &[f32], b: &[f32]| {
        grid([64; 2], |[x, y]| (0..64).map(|k| a[64 * y + k] * b[64 * k + x]).sum::<f32>())
    };
    let mut expected = vec![0.0; 64 * 64];
    for (step, (a, b)) in a.chunks(64 * 64).zip(b.chunks(64 * 64)).enumerate() {
        let p = Vec::from_iter(product(a, b).iter().map(|it| it.clamp(-4.0, 4.0)));
        for terms in [product(&p, b), product(a, &p)].into_iter().take(1 + step % 2) {
            expected.iter_mut().zip(terms).for_each(|(sum, term)| *sum += 2.0 * term);
        }
    }
    let [a, b] = [a, b].map(|it| queue.upload(&Vec::from_iter(it.into_iter().map(bf16::from_f32))));
    let mut out = queue.zeroed(64 * 64)?;
    queue.launch(chained(a?.shaped(extent)?, b?.shaped(extent)?, out.shaped_mut([64; 2])?))?;
    assert!(queue.download(&out)? == expected);
    Ok(())
}

/// The steps take turns at two accumulators, by a swap and by an index.
#[kernel(group_memory = 100_000)]
fn alternate<const SHIFT: usize>(
    group: &mut Group<128>,
    a: View<bf16, 2>,
    b: View<bf16, 2>,
    mut out: PerTile<f32, 64, 64>,
) {
    let tiles = (Tiles::<_, 64, 64>::across(a, [SHIFT, 0]), Tiles::<_, 64, 64>::down(b, [0, 0]));
    let mut sums = [(); 2].map(|()| Accumulator::zero(group));
    Pipeline::<3>::run(group, b.extent()[1] / 64, tiles, |group, step, a, b| {
        sums[step / 2 % 2].add_product(group, a, b);
        sums.swap(0, 1);
    });
    sums[0].store(group, &mut out, |_, sum, out| *out = sum);
}

fn odd_origins_and_moved_sums(device: &Device) -> Outcome {
    let (queue, depth) = (device.queue()?, 8 * 64);
    let factor = |seed, extent| queue.upload(&grid(extent, |at| bf16::from_f32(small(seed, at))));
    let (a, b) = (factor(1, [depth + 8, 64])?, factor(2, [64, depth])?);
    let (a, b, mut out) =
        (a.shaped([depth + 8, 64])?, b.shaped([64, depth])?, queue.zeroed(64 * 64)?);
    for shift in [0, 1] {
        match (shift, out.shaped_mut([64; 2])?) {
            (0, out) => queue.launch(alternate::<0>(a, b, out)),
            (_, out) => queue.launch(alternate::<1>(a, b, out)),
        }?;
        let ks = || (0..depth).filter(|k| [0, 3].contains(&(k / 64 % 4)));
        let sum = |[x, y]: [usize; 2]| {
            ks().map(|k| small(1, [k + shift, y]) * small(2, [x, k])).sum::<f32>()
        };
        assert!(queue.download(&out)? == grid([64; 2], sum), "from column {shift}");
    }
    Ok(())
}

fn a_panic_in_one_item_ends_the_group(device: &Device) -> Outcome {
    fails(launch_twice(device, [5, 40]), ErrorKind::Panic, "boom");
    Ok(())
}

fn each_target_has_its_instructions() -> Outcome {
    let modules = modules_of("twice");
    let has = |text: &str| modules.iter().map(|ptx| ptx.contains(text)).collect::<Vec<_>>();
    assert_eq!(has("cp.async"), [false, true, true]);
    assert_eq!(has("\tmma.sync"), [false, true, false]);
    assert_eq!(has("wgmma.mma_async"), [false, false, true]);
    Ok(())
}

fn has_room(device: &Device) -> bool {
    device.info().limits.large_group_memory >= 100_000
}

fn all_products(device: &Device) -> Outcome {
    let cases = [
        products_of_bf16,
        products_of_f16,
        products_of_tf32,
        products_of_f32,
        a_product_of_a_product,
        rounded_factors_in_a_pipeline,
    ];
    cases.iter().try_for_each(|case| case(device))
}

fn the_code_for_sm_80(device: &Device) -> Outcome {
    run(child("all_products", device.name()).env("CROSSLANE_CUDA_TARGET", "80"));
    Ok(())
}

fn the_code_for_sm_70(device: &Device) -> Outcome {
    run(child("all_products", device.name()).env("CROSSLANE_CUDA_TARGET", "70"));
    Ok(())
}
