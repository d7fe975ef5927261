use crosslane::prelude::*;
use crosslane::total::Sum;

#[kernel]
fn writes_a_view(item: Item<2>, grid: View<f32, 2>) {
    grid[item.position()] = 1.0;
}

#[kernel]
fn a_group_takes_a_point(_group: &mut Group<32>, _point: PerPoint<f32, 2>) {}

#[kernel]
fn an_item_takes_a_tile(_item: Item, _tile: PerTile<f32, 8, 8>) {}

#[kernel]
fn an_item_takes_group_memory(_item: Item, _room: GroupMemory<f32>) {}

#[kernel]
fn two_rooms(_group: &mut Group<32>, _a: GroupMemory<f32>, _b: GroupMemory<f32>) {}

#[kernel(max_registers = 8)]
fn too_few_registers(_x: &mut f32) {}

#[kernel]
fn scatters_between_phases(group: &mut Group<32>, out: Scatter<f32>) {
    out.put(group.index(), 0, 1.0);
}

#[kernel]
fn reads_a_scatter(x: &mut f32, out: Scatter<f32>) {
    *x = out[0];
}

#[kernel]
fn writes_a_uniform(x: &f32, scale: Uniform<f32>) {
    *scale = *x;
}

#[kernel]
fn adds_between_phases(group: &mut Group<32>, sum: Total<Sum<f32>>) {
    sum.add(group.index(), 1.0);
}

#[kernel]
fn keeps_an_element_of_a_tile(group: &mut Group<32>, mut tile: PerTile<f32, 8, 8>) {
    let mut kept = None;
    group.store(&mut tile, |_, _, element| kept = Some(element));
}

#[kernel]
fn reads_what_the_sweep_writes(group: &mut Group<32>) {
    let mut array = group.array::<u32, 100>(|_, _| 1);
    group.sweep(&mut array, |item, _, slot| *slot = array.view(item)[0]);
}

#[kernel]
fn shuffles_within_a_phase(group: &mut Group<32>) {
    let values = group.private(|_| 1_u32);
    group.phase((), |_, ()| drop(group.subgroups::<32>().ballot(&values, |_| true)));
}

#[kernel]
fn copy(item: Item<2>, from: View<f32, 2>, mut to: PerPoint<f32, 2>) {
    *to = from[item.position()];
}

fn reads_and_writes_one_grid(queue: &Queue, grid: &mut Buffer<f32>) -> crosslane::Result<Event> {
    queue.launch(copy(grid.shaped([2, 2])?, grid.shaped_mut([2, 2])?))
}

fn main() {}
