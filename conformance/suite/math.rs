//! `crosslane::math`, with and without `fast_math`. The kernel crate's own tests check its accuracy.

use crate::support::*;
use crosslane::math;

cases! {
    Each: every_device_gives_the_same_bits, fast_math_stays_close;
    Once: only_fast_math_fuses_and_approximates;
}

#[inline(always)]
fn all_of(x: f32) -> [f32; 12] {
    use math::*;
    [
        exp(x),
        exp2(x),
        ln(x),
        log2(x),
        log10(x),
        sin(x),
        cos(x),
        tan(x),
        tanh(x),
        erf(x),
        rsqrt(x),
        powf(x, 2.7),
    ]
}

#[kernel]
fn exactly(x: &f32, out: &mut [f32; 12]) {
    *out = all_of(*x);
}

#[kernel(fast_math)]
fn roughly(x: &f32, out: &mut [f32; 12]) {
    *out = all_of(*x);
}

fn every_device_gives_the_same_bits(device: &Device) -> Outcome {
    let edges = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY];
    let (queue, x): (_, Vec<_>) = (
        device.queue()?,
        (0..=u32::MAX).step_by(100_003).map(f32::from_bits).chain(edges).collect(),
    );
    let mut out = queue.zeroed(x.len())?;
    queue.launch(exactly(&queue.upload(&x)?, &mut out))?;
    let bits = |all: [f32; 12]| all.map(|it| (!it.is_nan()).then_some(it.to_bits()));
    for (x, found) in x.into_iter().zip(queue.download(&out)?) {
        assert_eq!(bits(found), bits(all_of(x)), "{x:e}");
    }
    Ok(())
}

fn fast_math_stays_close(device: &Device) -> Outcome {
    let (queue, x): (_, Vec<_>) = (device.queue()?, (1..1400).map(|i| i as f32 / 1000.0).collect());
    let mut out = queue.zeroed(x.len())?;
    queue.launch(roughly(&queue.upload(&x)?, &mut out))?;
    for (x, found) in x.into_iter().zip(queue.download(&out)?) {
        let is_close =
            |(found, exact): (&f32, f32)| (found - exact).abs() <= 1e-5 * exact.abs().max(1.0);
        assert!(found.iter().zip(all_of(x)).all(is_close), "{x}: {found:?}");
    }
    Ok(())
}

#[kernel]
fn exact_decay(a: f32, x: &mut f32) {
    *x = (a * *x + 1.0).exp() / a;
}

#[kernel(fast_math)]
fn fast_decay(a: f32, x: &mut f32) {
    *x = (a * *x + 1.0).exp() / a;
}

fn only_fast_math_fuses_and_approximates() -> Outcome {
    let queue = Device::open("cpu")?.queue()?;
    let mut x = queue.upload(&[-0.5])?;
    queue.launch(exact_decay(2.0, &mut x))?;
    queue.launch(fast_decay(-2.0, &mut x))?;
    assert_eq!(queue.download(&x)?, [-0.5]);
    let (exact, fast) = (ptx_of("exact_decay"), ptx_of("fast_decay"));
    assert!(
        exact.contains("mul.rn.f32") && exact.contains("div.rn.f32") && !exact.contains("approx"),
        "{exact}"
    );
    assert!(
        fast.contains("fma.rn.f32") && fast.contains("ex2.approx") && !fast.contains("div.rn"),
        "{fast}"
    );
    Ok(())
}
