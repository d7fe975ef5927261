use crosslane::prelude::*;

#[kernel]
fn reads_what_the_phase_writes(group: &mut Group<32>) {
    let mut tile = group.local(|_| 1_u32);
    group.phase(&mut tile, |item, mine| *mine += tile.view(item)[0]);
}

#[kernel]
fn reads_between_phases(group: &mut Group<32>) {
    let tile = group.local(|_| 1_u32);
    let _ = tile[0_usize];
}

#[kernel]
fn items_write_a_group_variable(group: &mut Group<32>) {
    let mut total = 0;
    group.phase((), |item, ()| total += item.local());
}

#[kernel]
fn an_item_outlives_its_phase(group: &mut Group<32>) {
    let _ = group.private(|item| item);
}

#[kernel]
fn diverges_on_the_thread_number(_group: &mut Group<32>) {
    let _ = crosslane::gpu::thread_index();
}

#[kernel]
fn indexes_without_view(group: &mut Group<32>, mut out: PerItem<u32>) {
    let tile = group.local(|_| 1_u32);
    group.phase(&mut out, |item, out| *out = tile[31 - item.local()]);
}

fn main() {}
