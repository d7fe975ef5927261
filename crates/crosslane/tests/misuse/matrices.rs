use crosslane::matrix::{Accumulator, Pipeline, Tile, Tiles};
use crosslane::{bf16, prelude::*};

#[kernel]
fn inner_sizes_differ(group: &mut Group<128>, a: View<bf16, 2>) {
    let left = Tile::<_, 64, 64>::load(group, a, [0, 0]);
    let right = Tile::<_, 64, 128>::load(group, a, [0, 0]);
    Accumulator::zero(group).add_product(group, &left, &right);
}

#[kernel]
fn multiplies_integers(group: &mut Group<128>, a: View<u32, 2>) {
    Tile::<_, 32, 64>::load(group, a, [0, 0]);
}

#[kernel]
fn multiplies_within_a_phase(group: &mut Group<128>, a: View<bf16, 2>) {
    let (a, mut sum) = (Tile::<_, 64, 64>::load(group, a, [0, 0]), Accumulator::zero(group));
    group.phase((), |_, ()| sum.add_product(group, &a, &a));
}

#[kernel]
fn keeps_a_tile_of_the_pipeline(group: &mut Group<128>, a: View<bf16, 2>) {
    let (tiles, mut kept) = (|| Tiles::<_, 64, 64>::down(a, [0, 0]), None);
    Pipeline::<2>::run(group, 4, (tiles(), tiles()), |_, _, a, _| kept = Some(a));
}

#[kernel]
fn takes_a_value_out_of_the_registers(group: &mut Group<128>) {
    let (mut sum, seen) = (Accumulator::<64, 64, 128>::zero(group), std::cell::Cell::new(0.0));
    sum.map(group, |_, value| seen.replace(value));
}

fn main() {}
