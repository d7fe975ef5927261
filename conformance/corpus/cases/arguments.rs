//! What a kernel can take by value. Each value travels inside a closure.

use super::compare;
use crate::Test;
use std::hint::black_box;

#[derive(Clone, Copy)]
struct Padded(u8, u64, u16);

#[derive(Clone, Copy)]
enum Filter {
    Pass,
    Above(u16),
    Between { low: u8, high: u64 },
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u32; 5]);

pub const TESTS: &[(&str, Test)] = &[
    ("captured_numbers", |device| {
        let (scale, offset, is_odd) = black_box((2.5_f32, -3_i128, true));
        compare(device, move |a, b| (a as f32 * scale, offset * i128::from(b), is_odd))
    }),
    ("padded_struct", |device| {
        let padded = black_box(Padded(1, 2, 3));
        compare(device, move |a, _| {
            let Padded(small, large, middle) = { padded };
            (small, large ^ a, middle)
        })
    }),
    ("enum_with_data", |device| {
        [Filter::Pass, Filter::Above(300), Filter::Between { low: 2, high: 1 << 40 }]
            .into_iter()
            .try_for_each(|filter| {
                compare(device, move |a, _| match filter {
                    Filter::Pass => true,
                    Filter::Above(least) => a > least.into(),
                    Filter::Between { low, high } => (low.into()..high).contains(&a),
                })
            })
    }),
    ("aligned_to_64", |device| {
        let line = black_box(Line([5, 4, 3, 2, 1]));
        compare(device, move |a, _| {
            (black_box(&line).0[a as usize % 5], black_box(&raw const line) as usize % 64)
        })
    }),
    ("large_array", |device| {
        let table: [u16; 1500] = std::array::from_fn(|i| black_box(i * 7) as u16);
        compare(device, move |a, _| table[a as usize % 1500])
    }),
    ("closure_in_a_closure", |device| {
        let step = black_box(9_u64);
        let inner = move |x: u64| x.wrapping_mul(step);
        compare(device, move |a, b| inner(a) ^ inner(b ^ 1))
    }),
];
