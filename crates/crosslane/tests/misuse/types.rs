use crosslane::prelude::*;

#[derive(Clone)]
struct Owned(Vec<f32>);

#[kernel]
fn takes_what_is_not_copy(_by_value: Owned, _x: &mut f32) {}

fn main() {}
