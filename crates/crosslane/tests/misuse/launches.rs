use crosslane::prelude::*;

#[kernel]
fn add(x: &f32, y: &mut f32) {
    *y += x;
}

#[kernel]
fn image(_item: Item<2>, _pixel: &mut f32) {}

#[kernel]
unsafe fn scatter(_item: Item, _out: *mut f32) {}

fn aliased(queue: &Queue, mut x: Buffer<f32>) {
    let _ = queue.launch(add(&x, &mut x));
}

fn dropped_before_the_launch(queue: &Queue, x: Buffer<f32>, mut y: Buffer<f32>) {
    let launch = add(&x, &mut y);
    drop(x);
    let _ = queue.launch(launch);
}

fn writes_through_a_shared_reference(x: Buffer<f32>, y: Buffer<f32>) {
    let _ = add(&x, &y);
}

fn wrong_element(x: Buffer<u32>, mut y: Buffer<f32>) {
    let _ = add(&x, &mut y);
}

fn no_range(queue: &Queue, mut x: Buffer<f32>) {
    let _ = queue.launch(image(&mut x));
}

fn not_in_an_unsafe_block(mut x: Buffer<f32>) {
    let _ = scatter(&mut x);
}

fn main() {}
