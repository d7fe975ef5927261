//! Launches in which a GPU's threads take several items each.

use crate::support::*;

cases! {
    Threaded: each_item_of_a_large_launch_runs_once;
}

#[kernel]
fn add_index(item: Item, bad: usize, x: &mut u32) {
    assert!(item.index() != bad, "boom");
    *x += item.index() as u32 + 1;
}

/// OpenCL gives a work-item several items of one axis only if the kernel is short and cannot panic.
#[kernel]
fn add_index_plainly(item: Item, x: &mut u32) {
    *x = x.wrapping_add(item.index() as u32).wrapping_add(1);
}

/// OpenCL loops over a longer kernel's items, where it has copies of a shorter one.
#[kernel]
pub fn scramble(item: Item, x: &mut u32) {
    *x = scrambled(*x, item.index());
}

#[inline(always)]
pub fn scrambled(mut x: u32, index: usize) -> u32 {
    crosslane::unroll::<32>(
        0..32,
        #[inline(always)]
        |_| x = mixed(x, index as u32) ^ x >> 7,
    );
    x
}

#[kernel]
fn check_position(item: Item<3>, bad: usize, x: &mut u32) {
    assert!(item.index() != bad, "boom");
    *x = 1;
}

#[kernel]
fn add_position(item: Item<3>, plane: [usize; 2], x: &mut u32) {
    let ([column, row, z], [width, height]) = (item.position(), plane);
    *x += (column + width * (row + height * z)) as u32 + 1;
}

fn each_item_of_a_large_launch_runs_once(device: &Device) -> Outcome {
    let queue = device.queue_builder().on_error(drop).build()?;
    for extent @ [width, height, depth] in
        [[2048, 1024, 1], [1031, 2039, 1], [131, 7, 2311], [700_001, 3, 1]]
    {
        let len = width * height * depth;
        let mut x = queue.zeroed(len)?;
        queue.launch(add_index(len, &mut x))?;
        queue.launch(add_position([width, height], &mut x).over(extent))?;
        assert!(
            queue.download(&x)?.into_iter().eq((1..=len as u32).map(|it| 2 * it)),
            "{extent:?}"
        );
        queue.launch(add_index_plainly(&mut x))?;
        assert!(queue.download(&x)?.into_iter().eq((1..=len as u32).map(|it| 3 * it)), "{len}");
        for len in [len, 1000] {
            queue.fill(5, &mut x).and(queue.launch(scramble(x.slice_mut(..len)?)))?;
            let found = queue.download(&x)?;
            // A debug build takes long over each item.
            let mut some = (0..len).step_by(97).chain(len - 1000..len);
            assert!(
                some.all(|it| found[it] == scrambled(5, it))
                    && found[len..].iter().all(|it| *it == 5)
            );
        }
        for bad in [len / 2 + 800, len - 1] {
            let line = queue.launch(add_index(bad, &mut queue.zeroed(len)?))?;
            let grid = queue.launch(check_position(bad, &mut queue.zeroed(len)?).over(extent))?;
            for failed in [line, grid] {
                let error = fails(failed.wait(), ErrorKind::Panic, "boom");
                assert_eq!(error.panic().and_then(|it| it.item), Some(bad));
            }
        }
    }
    Ok(())
}
