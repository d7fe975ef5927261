use crosslane::atomic::scope;
use crosslane::prelude::*;
use crosslane::sync::{Barrier, BarrierRef, Grid, Shares, Turn};

#[kernel]
fn reads_past_the_next_barrier(group: &mut Group<32>, grid: &mut Grid, x: Shares<u32, 32>) {
    let all = grid.sync(group, &x);
    grid.sync(group, ());
    let _ = all[0];
}

#[kernel]
fn writes_what_it_reads(group: &mut Group<32>, grid: &mut Grid, mut x: Shares<u32, 32>) {
    let (tiles, all) = (grid.tiles(1), grid.sync(group, &x));
    tiles.for_each(|tile| group.phase(x.tile(tile), |_, mine| *mine = all[0]));
}

#[kernel]
fn an_item_waits_alone(group: &mut Group<32>, barrier: BarrierRef) {
    group.phase((), |_, ()| barrier.wait(group));
}

#[kernel]
fn holds_a_tile_twice(group: &mut Group<32>, turn: &mut Turn<u32>) {
    let tiles = (turn.wait(group), turn.wait(group));
    group.phase(tiles, |_, (a, b)| *a = *b);
}

fn the_host_waits_at_device_scope(mut barrier: Barrier<scope::Device>) {
    let _ = barrier.wait();
}

fn main() {}
