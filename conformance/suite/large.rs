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

/// OpenCL gives a work-item several items only of a short kernel of one axis that cannot panic.
#[kernel]
fn add_index_plainly(item: Item, x: &mut u32) {
    *x = x.wrapping_add(item.index() as u32).wrapping_add(1);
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
        for bad in [len / 2 + 800, len - 1] {
            let failed = queue.launch(add_index(bad, &mut queue.zeroed(len)?))?.wait();
            let error = fails(failed, ErrorKind::Panic, "boom");
            assert_eq!(error.panic().and_then(|it| it.item), Some(bad));
        }
    }
    Ok(())
}
