//! Sums, minima and maxima over a launch, and values that all items read.

use crate::support::*;
use crosslane::total::{Accumulator, Max, Min, Sum};

cases! {
    Each: float_sums_are_exact, float_sums_round_once, float_sums_at_the_edges, integer_totals,
        float_extremes, a_later_kernel_reads_a_total;
}

#[kernel]
fn contribute<A: Accumulator<Term = T> + Element, T: Element>(item: Item, x: &T, total: Total<A>) {
    total.add(item, *x);
}

fn total<A: Accumulator<Term = T> + Element, T: Element>(
    queue: &Queue,
    terms: &[T],
) -> crosslane::Result<A> {
    let mut total = queue.zeroed::<A>(1)?;
    queue.launch(contribute(&queue.upload(terms)?, &mut total))?;
    Ok(queue.download(&total)?[0])
}

/// The terms cover every exponent and cancel but for one, and there are enough to overflow limbs.
fn float_sums_are_exact(device: &Device) -> Outcome {
    let (queue, bits) = (device.queue()?, |i: u64| i.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let singles =
        (0..20_000).map(|i| f32::from_bits((bits(i) >> 32) as u32)).filter(|it| it.is_finite());
    let singles = singles.chain([f32::from_bits(0x507f_ffff); 3000]);
    let terms: Vec<_> = singles.clone().chain([-1e-44]).chain(singles.map(|it| -it)).collect();
    assert_eq!(total::<Sum<f32>, _>(&queue, &terms)?.get(), -1e-44);
    let doubles = (0..20_000).map(|i| f64::from_bits(bits(i))).filter(|it| it.is_finite());
    let doubles = doubles.chain([f64::from_bits(0xc20f_ffff_ffff_ffff); 9000]);
    let terms: Vec<_> = doubles.clone().chain([0.1]).chain(doubles.map(|it| -it)).collect();
    assert_eq!(total::<Sum<f64>, _>(&queue, &terms)?.get(), 0.1);
    let large = f32::from_bits(0x507f_ffff);
    assert_eq!(total::<Sum<f32>, _>(&queue, &[large; 3000])?.get(), large * 3000.0);
    Ok(())
}

fn float_sums_round_once(device: &Device) -> Outcome {
    let (queue, half) = (device.queue()?, f32::EPSILON / 2.0);
    let cases = [
        ([1.0, half, 0.0], 1.0),
        ([1.0, half, 1e-44], 1.0 + f32::EPSILON),
        ([-1.0, -half, 1e-44], -1.0),
    ];
    for (terms, expected) in cases {
        assert_eq!(total::<Sum<f32>, _>(&queue, &terms)?.get(), expected, "{terms:?}");
    }
    let terms = [1.0, f64::EPSILON / 2.0, 5e-324];
    assert_eq!(total::<Sum<f64>, _>(&queue, &terms)?.get(), 1.0 + f64::EPSILON);
    Ok(())
}

fn float_sums_at_the_edges(device: &Device) -> Outcome {
    let (queue, max, infinity) = (device.queue()?, f64::MAX, f64::INFINITY);
    let sum = |terms: &[f64]| total::<Sum<f64>, _>(&queue, terms).map(|it| it.get());
    assert_eq!([sum(&[])?, sum(&[max, max, -max])?, sum(&[-max, -max])?], [0.0, max, -infinity]);
    assert_eq!([sum(&[infinity, -max])?, sum(&[5e-324; 3])?], [infinity, 1.5e-323]);
    assert!(sum(&[infinity, -infinity])?.is_nan() && sum(&[1.0, f64::NAN])?.is_nan());
    assert_eq!(total::<Sum<f32>, _>(&queue, &[f32::MAX; 2])?.get(), f32::INFINITY);
    Ok(())
}

fn integer_totals(device: &Device) -> Outcome {
    let (queue, terms): (_, Vec<i32>) = (device.queue()?, (-5000..3000).collect());
    assert_eq!(total::<Sum<i32>, _>(&queue, &terms)?.get(), terms.iter().sum::<i32>());
    assert_eq!(total::<Min<i32>, _>(&queue, &terms)?.get(), -5000);
    assert_eq!(total::<Max<i32>, _>(&queue, &terms[..100])?.get(), -4901);
    assert_eq!(total::<Min<i32>, _>(&queue, &[])?.get(), i32::MAX);
    assert_eq!(total::<Sum<u64>, _>(&queue, &[u64::MAX, 3])?.get(), 2);
    assert_eq!(total::<Min<u64>, _>(&queue, &[u64::MAX, 1 << 63])?.get(), 1 << 63);
    Ok(())
}

fn float_extremes(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (least, most) = (
        |it: &[f32]| total::<Min<f32>, _>(&queue, it),
        |it: &[f64]| total::<Max<f64>, _>(&queue, it),
    );
    assert_eq!(
        [least(&[3.0, f32::NAN, -2.5, -1.0])?.get(), least(&[])?.get()],
        [-2.5, f32::INFINITY]
    );
    assert_eq!(
        [most(&[-3.0, -f64::NAN, -2.5])?.get(), most(&[f64::NAN])?.get()],
        [-2.5, f64::NEG_INFINITY]
    );
    assert!(least(&[0.0, -0.0])?.get().is_sign_negative());
    Ok(())
}

#[kernel]
fn add_squares(group: &mut Group<128>, x: &[f32], sum: Total<Sum<f32>>) {
    let squares = group.reduce(|item| x.get(item.global()).map_or(0.0, |x| x * x), |a, b| a + b);
    group.once((), |item, ()| sum.add(item, squares));
}

#[kernel]
fn normalise(squares: Uniform<Sum<f32>>, x: &mut f32) {
    *x /= squares.get().sqrt();
}

fn a_later_kernel_reads_a_total(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut x, mut squares) = (queue.upload(&[3.0; 10_000])?, queue.zeroed(1)?);
    queue.launch(add_squares(&x, &mut squares).groups(x.len().div_ceil(128)))?;
    queue.launch(normalise(&squares, &mut x))?;
    assert_eq!(queue.download(&x)?, [0.01; 10_000]);
    fails(
        queue.launch(normalise(&queue.zeroed(2)?, &mut x)),
        ErrorKind::Length,
        "`squares` needs 1 element",
    );
    Ok(())
}
