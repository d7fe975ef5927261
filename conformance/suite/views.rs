//! Buffers as grids: windows, points, patches, rows and tiles.

use crate::support::*;

cases! {
    Each: positions_in_ranges_of_any_shape, a_panic_names_its_position, stencil_in_a_window,
        ragged_patches, ragged_tiles, large_tiles_cover_a_wide_grid_once,
        tiles_of_two_outputs_correspond, rows_of_any_width, windows_are_checked,
        reads_outside_a_view_panic, a_graph_binds_a_window;
}

#[kernel]
fn locate(item: Item<3>, out: &mut [u32; 4]) {
    let [x, y, z] = item.position();
    *out = [x, y, z, item.index()].map(|it| it as u32);
}

/// A GPU gives some of these a grid of the same shape, and the others one row of threads.
const EXTENTS: [[usize; 3]; 9] = [
    [250, 301, 29],
    [128, 9, 3],
    [3, 1000, 2],
    [250, 7, 1],
    [33, 40, 5],
    [1000, 1, 4],
    [1, 1, 70_000],
    [5000, 1, 1],
    [2, 3, 4],
];

fn positions_in_ranges_of_any_shape(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for extent @ [width, height, depth] in EXTENTS {
        let mut out = queue.zeroed(width * height * depth)?;
        queue.launch(locate(&mut out).over(extent))?;
        let expected =
            |i: usize| [i % width, i / width % height, i / width / height, i].map(|it| it as u32);
        assert!(queue.download(&out)?.into_iter().eq((0..out.len()).map(expected)), "{extent:?}");
    }
    Ok(())
}

#[kernel]
fn fail_at(item: Item<3>, place: [usize; 3]) {
    assert!(item.position() != place, "here");
}

fn a_panic_names_its_position(device: &Device) -> Outcome {
    for extent in EXTENTS {
        let place = extent.map(|len| len * 2 / 3);
        let queue = device.queue()?;
        let event = queue.launch(fail_at(place).over(extent))?;
        fails(event.wait(), ErrorKind::Panic, &format!("at {place:?}"));
    }
    Ok(())
}

#[kernel]
fn differences(item: Item<3>, u: View<i32, 3>, mut out: PerPoint<i32, 3>) {
    *out = u
        .around::<1>(item.position())
        .map_or(-1, |u| u[[1, 0, 0]] + 2 * u[[0, -1, 0]] + 4 * u[[-1, 1, 1]]);
}

fn stencil_in_a_window(device: &Device) -> Outcome {
    let (queue, [width, height, depth]) = (device.queue()?, [140, 12, 6]);
    let u: Vec<i32> = (0..width * height * depth).map(|i| (i * i % 1009) as i32).collect();
    let (from, mut to) = (queue.upload(&u)?, queue.upload(&vec![7; u.len()])?);
    let ranges = [5..133, 1..12, 2..6];
    let from = from.shaped([width, height, depth])?.window(ranges.clone())?;
    queue.launch(differences(
        from,
        to.shaped_mut([width, height, depth])?.window(ranges.clone())?,
    ))?;
    for (i, found) in queue.download(&to)?.into_iter().enumerate() {
        let position = [i % width, i / width % height, i / width / height];
        let is_within = |edge| {
            ranges
                .iter()
                .zip(position)
                .all(|(it, at)| (it.start + edge..it.end - edge).contains(&at))
        };
        let expected = match (is_within(0), is_within(1)) {
            (false, _) => 7,
            (true, false) => -1,
            (true, true) => u[i + 1] + 2 * u[i - width] + 4 * u[i - 1 + width + width * height],
        };
        assert_eq!(found, expected, "{position:?}");
    }
    Ok(())
}

#[kernel]
fn stamp(item: Item<2>, mut patch: Patch<[u32; 2], 2>) {
    let ([width, height], [left, top]) = (patch.extent(), patch.origin());
    for [x, y] in (0..width * height).map(|i| [i % width, i / width]) {
        patch[[x, y]] = [item.index() as u32, (1000 * (top + y) + left + x) as u32];
    }
}

fn ragged_patches(device: &Device) -> Outcome {
    let (queue, [width, height]) = (device.queue()?, [200, 61]);
    for [w, h] in [[3, 2], [200, 1], [1, 1], [500, 500]] {
        let mut grid = queue.zeroed(width * height)?;
        queue.launch(stamp(grid.shaped_mut([width, height])?.patches([w, h])?))?;
        let expected = |[x, y]: [usize; 2]| {
            [y / h * width.div_ceil(w) + x / w, 1000 * y + x].map(|it| it as u32)
        };
        let positions = (0..width * height).map(|i| [i % width, i / width]);
        assert!(queue.download(&grid)?.into_iter().eq(positions.map(expected)), "{w} by {h}");
    }
    Ok(())
}

#[kernel]
fn add_transposed<const N: usize>(
    group: &mut Group<N>,
    from: View<u16, 2>,
    mut to: PerTile<u16, 32, 16>,
) {
    let [left, top] = to.origin();
    let tile = group.load::<_, 16, 32>(from, [top, left]);
    group.store(&mut to, |item, [x, y], to| *to += tile.view(item)[x][y]);
}

#[kernel]
fn add_positions(group: &mut Group<64>, mut to: PerTile<u32, 256, 64>) {
    let [left, top] = to.origin();
    group.store(&mut to, |_, [x, y], to| *to += ((top + y) << 16 | (left + x)) as u32);
}

/// Large tiles are dealt to groups in bands, of which the last is narrower here.
fn large_tiles_cover_a_wide_grid_once(device: &Device) -> Outcome {
    let (queue, [width, height]) = (device.queue()?, [4700, 130]);
    let mut to = queue.zeroed(width * height)?;
    queue.launch(add_positions(to.shaped_mut([width, height])?))?;
    let expected = (0..width * height).map(|i| (((i / width) << 16) | (i % width)) as u32);
    assert!(queue.download(&to)?.into_iter().eq(expected));
    Ok(())
}

#[kernel]
fn note_the_other(
    group: &mut Group<64>,
    large: PerTile<u8, 256, 64>,
    mut small: PerTile<u32, 1, 1>,
) {
    let [left, top] = large.origin();
    group.store(&mut small, |_, _, small| *small = (top / 64 * 20 + left / 256) as u32);
}

fn tiles_of_two_outputs_correspond(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut large, mut small) = (queue.zeroed(5120 * 128)?, queue.zeroed(40)?);
    queue.launch(note_the_other(large.shaped_mut([5120, 128])?, small.shaped_mut([20, 2])?))?;
    assert!(queue.download(&small)?.into_iter().eq(0..40));
    Ok(())
}

/// The source is smaller than the target, so the rest is read as zeros.
fn ragged_tiles(device: &Device) -> Outcome {
    let (queue, [width, height]) = (device.queue()?, [101, 70]);
    let from = queue.upload(&(0..60 * 90).collect::<Vec<u16>>())?;
    let (from, mut to) = (from.shaped([60, 90])?, queue.upload(&vec![1; width * height])?);
    queue.launch(add_transposed::<128>(
        from,
        to.shaped_mut([width, height])?.window([2..99, 0..67])?,
    ))?;
    queue.launch(add_transposed::<50>(
        from,
        to.shaped_mut([width, height])?.window([2..99, 0..67])?,
    ))?;
    let expected = |i: usize| match (i % width, i / width) {
        (x @ 2..92, y @ ..60) => 1 + 2 * ((x - 2) * 60 + y) as u16,
        _ => 1,
    };
    assert!(queue.download(&to)?.into_iter().eq((0..width * height).map(expected)));
    Ok(())
}

#[kernel]
fn over_dot(
    group: &mut Group<96>,
    x: View<f32, 2>,
    weights: &[f32],
    mut out: PerRow<f32>,
    dots: PerGroup<f32>,
) {
    let x = x.row(group.index());
    let dot = group.map_reduce([x, weights], 0.0, |[x, w]| x * w, |a, b| a + b);
    group.map([x, weights], &mut out, |[x, w]| x - w + dot);
    group.once(dots, |_, out| *out = dot);
}

/// The rows have every alignment. Their sums are inexact, so they show the order of the additions.
fn rows_of_any_width(device: &Device) -> Outcome {
    let value = |i: usize| 1.0 / (1 + i % 97) as f32;
    for width in [0, 1, 3, 4, 383, 384, 385, 1001, 4096] {
        let (x, weights): (Vec<_>, Vec<_>) =
            ((0..5 * width).map(value).collect(), (7..7 + width).map(value).collect());
        let run = |queue: Queue| {
            let (on_device, mut out, mut dots) =
                (queue.upload(&x)?, queue.zeroed(x.len())?, queue.zeroed(5)?);
            let weights = queue.upload(&weights)?;
            queue.launch(over_dot(
                on_device.shaped([width, 5])?,
                &weights,
                out.shaped_mut([width, 5])?,
                &mut dots,
            ))?;
            Ok::<_, crosslane::Error>((queue.download(&out)?, queue.download(&dots)?))
        };
        let (out, dots) = run(device.queue()?)?;
        assert_eq!(dots, run(Device::open("cpu")?.queue()?)?.1, "{width}");
        for (row, dot) in dots.iter().enumerate() {
            let exact: f64 = (0..width).map(|i| f64::from(x[row * width + i] * weights[i])).sum();
            assert!((f64::from(*dot) - exact).abs() <= 1e-5 * exact, "{width}");
        }
        assert!(
            (0..x.len()).all(|i| out[i] == x[i] - weights[i % width] + dots[i / width]),
            "{width}"
        );
    }
    Ok(())
}

#[kernel]
fn swap_points(mut a: PerPoint<u8, 2>, mut b: PerPoint<u8, 2>) {
    core::mem::swap(&mut *a, &mut *b);
}

fn windows_are_checked(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut a, mut b) = (queue.zeroed::<u8>(12)?, queue.zeroed(12)?);
    fails(a.shaped([5, 2]), ErrorKind::Length, "12 elements as a grid of [5, 2]");
    fails(a.shaped([(1 << 63) + 6, 2]), ErrorKind::Length, "as a grid");
    fails(a.shaped([4, 3])?.window([0..5, 0..1]), ErrorKind::Length, "not within a grid of [4, 3]");
    fails(a.shaped_mut([4, 3])?.patches([0, 1]), ErrorKind::Length, "patches of [0, 1]");
    let launch = queue.launch(swap_points(a.shaped_mut([4, 3])?, b.shaped_mut([3, 4])?));
    fails(launch, ErrorKind::Length, "`b` needs a range of [3, 4], and an earlier window [4, 3]");
    let (a, b) =
        (a.shaped_mut([4, 3])?.window([4..4, 0..3])?, b.shaped_mut([3, 4])?.window([1..1, 1..4])?);
    Ok(queue.launch(swap_points(a, b))?.wait()?)
}

#[kernel(task)]
fn read_at(grid: View<u8, 2>, origin: [usize; 2], position: [usize; 2], out: &mut u8) {
    *out = grid.window(origin, [2, 2]).map_or(99, |window| window[position]);
}

fn reads_outside_a_view_panic(device: &Device) -> Outcome {
    let read = |origin, position| {
        let queue = device.queue()?;
        let (grid, mut out) = (queue.upload(&[0, 1, 2, 3, 4, 5, 6, 7, 8])?, queue.zeroed(1)?);
        queue.launch(read_at(grid.shaped([3, 3])?, origin, position, &mut out))?;
        queue.download(&out)
    };
    assert_eq!(read([1, 1], [0, 1])?, [7]);
    assert_eq!([read([2, 0], [0, 0])?, read([0, usize::MAX], [0, 0])?], [[99]; 2]);
    fails(
        read([0, 0], [2, 0]),
        ErrorKind::Panic,
        "outside its grid: it has 2 on an axis of length 2",
    );
    Ok(())
}

fn a_graph_binds_a_window(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut a, mut b, mut c) = (queue.zeroed(600)?, queue.zeroed(600)?, queue.upload(&[5; 600])?);
    let graph = queue.record(|| {
        let window = a.shaped_mut([100, 6])?.window([0..96, 1..5])?;
        queue.launch(swap_points(window, b.shaped_mut([100, 6])?.window([4..100, 2..6])?)).map(drop)
    })?;
    queue.replay(graph.replay().bind_mut(&b, &mut c))?;
    let expected =
        (0..600).map(|i| if i % 100 < 96 && (1..5).contains(&(i / 100)) { 5 } else { 0 });
    assert!(queue.download(&a)?.into_iter().eq(expected));
    Ok(())
}
