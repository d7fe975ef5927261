//! A square plate, cut into horizontal strips that each live on one device.

use crosslane::prelude::*;
use crosslane::queue::Order;
use crosslane::{Result, memory::Slice};
use std::ops::Range;

/// One step for the rows of `to`, which are those of `from` without its first and last.
#[kernel]
fn diffuse(item: Item<2>, from: View<f32, 2>, mut to: PerPoint<f32, 2>) {
    let ([x, y], [width, _]) = (item.position(), from.extent());
    let (left, right, row) = (x.saturating_sub(1), (x + 1).min(width - 1), from.row(y + 1));
    *to = 0.2 * (row[x] + row[left] + row[right] + from[[x, y]] + from[[x, y + 2]]);
}

/// The heat at the start: a disc, and a bar that lies across the middle.
fn initial(x: f32, y: f32) -> f32 {
    let in_disc = (x - 0.3).hypot(y - 0.42) < 0.15;
    f32::from(in_disc || (0.62..0.72).contains(&x) && (0.3..0.85).contains(&y))
}

/// Part `n` of `rows` that are cut into `count` nearly equal parts.
pub fn cut(rows: &Range<usize>, n: usize, count: usize) -> Range<usize> {
    rows.start + rows.len() * n / count..rows.start + rows.len() * (n + 1) / count
}

struct Strip {
    queue: Queue,
    rows: usize,
    /// Both buffers have a halo row above and below the strip. A halo at the plate's edge stays cold.
    now: Buffer<f32>,
    next: Buffer<f32>,
}

/// The rows of the plate that this process holds.
pub struct Plate {
    side: usize,
    rows: usize,
    strips: Vec<Strip>,
}

impl Plate {
    /// There are at least two `rows` for each device.
    pub fn new(devices: &[Device], side: usize, rows: Range<usize>) -> Result<Self> {
        let strip = |(n, device): (usize, &Device)| {
            let Range { start: first, end } = cut(&rows, n, devices.len());
            let queue = device.queue_builder().order(Order::OutOfOrder).build()?;
            let cells =
                (first * side..(end + 2) * side).map(|cell| match (cell % side, cell / side) {
                    (x, y) if (1..=side).contains(&y) => {
                        initial(x as f32 / side as f32, y as f32 / side as f32)
                    }
                    _ => 0.0,
                });
            let now = queue.upload(&cells.collect::<Vec<_>>())?;
            Ok(Strip { next: queue.zeroed(now.len())?, now, rows: end - first, queue })
        };
        let strips = devices.iter().enumerate().map(strip).collect::<Result<_>>()?;
        Ok(Self { side, rows: rows.len(), strips })
    }

    /// Submits one step. A strip's edge rows are commands of their own, so that they travel to the
    /// neighbours while the rest is still being computed. The ranges give all the dependencies,
    /// and the host waits for nothing.
    pub fn step(&mut self) -> Result<()> {
        let side = self.side;
        let cells = |first: usize, end: usize| first * side..end * side;
        for Strip { queue, rows, now, next } in &mut self.strips {
            for (name, first, end) in
                [("edge", 1, 2), ("edge", *rows, *rows + 1), ("interior", 2, *rows)]
            {
                let from = now.shaped([side, *rows + 2])?.window([0..side, first - 1..end + 1])?;
                let to = next.shaped_mut([side, *rows + 2])?.window([0..side, first..end])?;
                queue.post(|cmd| cmd.name(name).launch(diffuse(from, to)))?;
            }
            std::mem::swap(now, next);
        }
        for seam in 1..self.strips.len() {
            let [.., upper, lower] = &mut self.strips[..=seam] else { continue };
            let last = upper.rows;
            let (from, to) =
                (upper.now.slice(cells(last, last + 1))?, lower.now.slice_mut(cells(0, 1))?);
            lower.queue.post(|cmd| cmd.name("halo").copy(from, to))?;
            let (from, to) =
                (lower.now.slice(cells(1, 2))?, upper.now.slice_mut(cells(last + 1, last + 2))?);
            upper.queue.post(|cmd| cmd.name("halo").copy(from, to))?;
        }
        Ok(())
    }

    /// Submits copies of all the rows into a new buffer of `queue`.
    pub fn snapshot(&self, queue: &Queue) -> Result<Buffer<f32>> {
        let (mut whole, mut start) = (queue.zeroed(self.rows * self.side)?, 0);
        for strip in &self.strips {
            let own: Slice<'_, f32> = strip.now.slice(self.side..(strip.rows + 1) * self.side)?;
            strip.queue.post(|cmd| {
                cmd.name("snapshot").copy(own, whole.slice_mut(start..start + own.len())?)
            })?;
            start += own.len();
        }
        Ok(whole)
    }
}

#[cfg(feature = "mpi")]
impl Plate {
    /// Submits copies of the first and the last row into the two rows of `to`.
    pub fn read_edges(&self, queue: &Queue, to: &mut Buffer<f32>) -> Result<()> {
        let (side, last) = (self.side, self.strips.len() - 1);
        for (n, (strip, row)) in [(0, 1), (last, self.strips[last].rows)].into_iter().enumerate() {
            let from = self.strips[strip].now.slice(row * side..(row + 1) * side)?;
            queue.post(|cmd| {
                cmd.name("edge out").copy(from, to.slice_mut(n * side..(n + 1) * side)?)
            })?;
        }
        Ok(())
    }

    /// Submits copies of the two rows of `from` into the halos above and below all the rows.
    pub fn write_halos(&mut self, queue: &Queue, from: &Buffer<f32>) -> Result<()> {
        let (side, last) = (self.side, self.strips.len() - 1);
        for (n, (strip, row)) in
            [(0, 0), (last, self.strips[last].rows + 1)].into_iter().enumerate()
        {
            let to = self.strips[strip].now.slice_mut(row * side..(row + 1) * side)?;
            queue
                .post(|cmd| cmd.name("halo in").copy(from.slice(n * side..(n + 1) * side)?, to))?;
        }
        Ok(())
    }
}
