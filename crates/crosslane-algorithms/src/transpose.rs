//! Transposes a matrix by square tiles or, if it is narrow, by [`Portion`]s.
//!
//! Only the second way needs no barrier to be fused with the kernels that write the matrix. But for a wider matrix it is slower than
//! tiles, and a call cannot know whether fusion will make up for that.

use crate::is_gpu;
use crosslane::memory::{Window, WindowMut};
use crosslane::{Result, prelude::*};

const ITEMS: usize = 256;

/// The most columns of a narrow matrix, which leaves at least half of each tile empty.
const NARROW: usize = 16;

#[kernel(joins)]
fn transpose_tiles<T: Element>(
    group: &mut Group<ITEMS>,
    from: View<T, 2>,
    mut to: PerTile<T, 32, 32>,
) {
    let [left, top] = to.origin();
    let tile = group.load::<_, 32, 32>(from, [top, left]);
    group.store(&mut to, |item, [x, y], to| *to = tile.view(item)[x][y]);
}

/// Neighbouring items share a column, in teams of `1 << shift`. A portion may start anywhere in a row.
#[kernel(joins)]
fn transpose_portions<const N: usize, T: Element>(
    group: &mut Group<N>,
    extent: [usize; 2],
    shift: u32,
    from: Portion<T>,
    to: Scatter<T>,
) {
    group.prefetch(&from);
    let [width, height] = extent;
    let (top, left) = (from.start() / width, from.start() % width);
    group.phase((), |item, ()| {
        let (team, mut first) = (N.min(1 << shift), item.local() >> shift);
        let lane = item.local() & (team - 1);
        while first < width {
            let (x, y) = if left + first < width {
                (left + first, top)
            } else {
                (left + first - width, top + 1)
            };
            let (mut at, mut place) = (first + lane * width, x * height + y + lane);
            while let Some(element) = from.get(at) {
                to.put(item, place, *element);
                (at, place) = (at + team * width, place + team);
            }
            first += N >> shift;
        }
    });
}

/// `to` has the extent of `from`, reversed.
#[track_caller]
pub(crate) fn transpose<T: Element>(
    (queue, name): (&Queue, &str),
    from: Window<'_, T, 2>,
    mut to: WindowMut<'_, T, 2>,
) -> Result<Event> {
    let extent @ [width, height] = from.extent();
    let ((Some(from), Some(to)), 1..=NARROW) = ((from.contiguous(), to.contiguous_mut()), width)
    else {
        return queue.submit(|cmd| cmd.name(name).launch(transpose_tiles(from, to)));
    };
    // A short matrix has small portions, so that it has enough of them.
    let rows = 1 << ((from.len() / 512).clamp(2 * ITEMS, 16 * ITEMS) / width).ilog2();
    let (groups, shift) = (height.div_ceil(rows), (ITEMS / width).ilog2());
    queue.submit(|cmd| match is_gpu(queue) {
        true => cmd
            .name(name)
            .launch(transpose_portions::<ITEMS, _>(extent, shift, from, to).groups(groups)),
        false => {
            cmd.name(name).launch(transpose_portions::<1, _>(extent, 0, from, to).groups(groups))
        }
    })
}
