//! Element kernels and tasks, and the Rust that they may contain.

use crate::support::*;
use bytemuck::{NoUninit, Pod, Zeroable};
use crosslane::{Listed, bf16, f16};
use std::ops::{Add, Mul};

cases! {
    Each: a_buffer_chained_with_a_constant, every_length_and_offset, narrow_and_mixed_elements, two_and_three_dimensions,
        structs_enums_and_traits, generic_instantiations, tasks, recursion_and_sorting,
        wide_integers, math_matches_std, half_precision, crates_from_the_registry,
        bad_launches_are_refused, globals;
}

#[kernel]
fn saxpy(a: f32, x: &f32, y: &mut f32) {
    *y += a * x;
}

fn every_length_and_offset(device: &Device) -> Outcome {
    let queue = device.queue()?;
    for (len, offset) in
        [(0, 0), (1, 0), (255, 1), (257, 0), (4099, 3), (1_000_003, 0), (1_000_003, 1)]
    {
        let xs: Vec<f32> = (0..len + offset + 2).map(|i| (i % 97) as f32).collect();
        let (x, mut y) = (queue.upload(&xs)?, queue.upload(&xs)?);
        let range = offset..offset + len;
        queue.launch(saxpy(2.0, x.slice(range.clone())?, y.slice_mut(range.clone())?))?;
        let expected =
            xs.iter().enumerate().map(|(i, x)| if range.contains(&i) { 3.0 * x } else { *x });
        assert!(queue.download(&y)?.into_iter().eq(expected), "{len} from {offset}");
    }
    Ok(())
}

#[kernel]
fn widen(small: &u8, middle: &mut u16, large: &mut f64) {
    if *small > 100 {
        *middle = u16::from(*small) * 2;
    }
    *large = f64::from(*middle);
}

fn narrow_and_mixed_elements(device: &Device) -> Outcome {
    let (queue, len) = (device.queue()?, 700_001);
    let bytes: Vec<u8> = (0..len).map(|i| i as u8).collect();
    let (mut middle, mut large) = (queue.upload(&vec![7; len])?, queue.zeroed(len)?);
    queue.launch(widen(&queue.upload(&bytes)?, &mut middle, &mut large))?;
    let expected = bytes.iter().map(|&it| if it > 100 { f64::from(it) * 2.0 } else { 7.0 });
    assert!(queue.download(&large)?.into_iter().eq(expected));
    Ok(())
}

#[kernel]
fn transpose(item: Item<2>, from: &[u32], to: &mut u32) {
    let ([x, y], [_, height]) = (item.position(), item.extent());
    *to = from[x * height + y];
}

#[kernel]
fn coordinates(item: Item<3>, out: &mut [u32; 4]) {
    let [x, y, z] = item.position();
    *out = [x, y, z, item.index()].map(|it| it as u32);
}

fn two_and_three_dimensions(device: &Device) -> Outcome {
    let (queue, width, height) = (device.queue()?, 301, 77);
    let from = queue.upload(&(0..width * height).collect::<Vec<u32>>())?;
    let mut to = queue.zeroed(from.len())?;
    queue.launch(transpose(&from, &mut to).over([width as usize, height as usize]))?;
    let expected = (0..height).flat_map(|y| (0..width).map(move |x| x * height + y));
    assert!(queue.download(&to)?.into_iter().eq(expected));

    let mut out = queue.zeroed(37 * 5 * 11)?;
    queue.launch(coordinates(&mut out).over([37, 5, 11]))?;
    let expected = (0..37 * 5 * 11).map(|i| [i % 37, i / 37 % 5, i / 185, i]);
    assert!(queue.download(&out)?.into_iter().eq(expected));
    Ok(())
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
struct Body {
    sides: [f32; 3],
    kind: u32,
}

#[repr(u8)]
#[derive(Clone, Copy, NoUninit)]
enum Measure {
    Area,
    Perimeter,
}

enum Shape {
    Square(f32),
    Rectangle { width: f32, height: f32 },
}

trait Measured {
    fn measure(&self, what: Measure) -> f32;
}

impl Measured for Shape {
    fn measure(&self, what: Measure) -> f32 {
        match (self, what) {
            (&Self::Square(side), _) => Self::Rectangle { width: side, height: side }.measure(what),
            (Self::Rectangle { width, height }, Measure::Area) => width * height,
            (Self::Rectangle { width, height }, Measure::Perimeter) => 2.0 * (width + height),
        }
    }
}

impl Body {
    fn shape(&self) -> Option<Shape> {
        let [width, height, _] = self.sides;
        [Shape::Square(width), Shape::Rectangle { width, height }]
            .into_iter()
            .nth(self.kind as usize)
    }

    /// Host code in the same `impl`.
    fn several() -> Vec<Self> {
        (0..30).map(|i| Self { sides: [i as f32, 2.0, 0.5], kind: i % 3 }).collect()
    }
}

fn assess(body: &Body, what: Measure, doubled: bool, weights: &[f32]) -> f32 {
    let weighted: f32 =
        body.sides.iter().zip(weights).map(|(a, b)| a * b).filter(|it| *it > 1.0).sum();
    let measured = body.shape().map_or(-1.0, |shape| (&shape as &dyn Measured).measure(what));
    (weighted + measured) * if doubled { 2.0 } else { 1.0 }
}

#[kernel]
fn survey(what: Measure, doubled: bool, weights: &[f32], body: &Body, out: &mut f32) {
    *out = assess(body, what, doubled, weights);
}

fn structs_enums_and_traits(device: &Device) -> Outcome {
    let (queue, bodies, weights) = (device.queue()?, Body::several(), [1.0, 3.0, 8.0]);
    let mut out = queue.zeroed(bodies.len())?;
    for (what, doubled) in [(Measure::Area, true), (Measure::Perimeter, false)] {
        queue.launch(survey(
            what,
            doubled,
            &queue.upload(&weights)?,
            &queue.upload(&bodies)?,
            &mut out,
        ))?;
        let expected: Vec<_> =
            bodies.iter().map(|body| assess(body, what, doubled, &weights)).collect();
        assert_eq!(queue.download(&out)?, expected);
    }
    Ok(())
}

#[kernel(instances(<f32, 2>, <u64, 3>))]
fn power_plus<T, const N: usize>(term: T, x: &mut T)
where
    T: Element + Add<Output = T> + Mul<Output = T>,
{
    *x = (1..N).fold(*x, |product, _| product * *x) + term;
}

fn generic_instantiations(device: &Device) -> Outcome {
    fn apply<T, const N: usize>(queue: &Queue, term: T, x: T) -> crosslane::Result<Vec<T>>
    where
        T: Element + Add<Output = T> + Mul<Output = T>,
        power_plus<T, N>: Listed,
    {
        let mut x = queue.upload(&[x])?;
        queue.launch(power_plus::<T, N>(term, &mut x))?;
        queue.download(&x)
    }
    let queue = device.queue()?;
    assert_eq!(apply::<f32, 2>(&queue, 0.5, 3.0)?, [9.5]);
    assert_eq!(apply::<u64, 3>(&queue, 1, 1 << 20)?, [(1 << 60) + 1]);
    Ok(())
}

#[kernel(task)]
fn running_total(values: &mut [u32], total: &mut u32) {
    for value in values {
        *total += *value;
        *value = *total;
    }
}

fn tasks(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut all = queue.upload(&[1, 2, 3, 100])?;
    let (values, total) = all.split_at_mut(3)?;
    queue.launch(running_total(values, total))?;
    assert_eq!(queue.download(&all)?, [101, 103, 106, 106]);
    Ok(())
}

fn ackermann(m: u32, n: u32) -> u32 {
    match (m, n) {
        (0, _) => n + 1,
        (_, 0) => ackermann(m - 1, 1),
        _ => ackermann(m - 1, ackermann(m, n - 1)),
    }
}

#[kernel]
fn sort_rows(row: &mut [u32; 100]) {
    row[0] = ackermann(2, row[0] % 8);
    row.sort_unstable();
}

fn recursion_and_sorting(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let scramble = |i: usize| (i as u32).wrapping_mul(2_654_435_761) >> 7;
    let mut rows: Vec<[u32; 100]> =
        (0..300).map(|r| std::array::from_fn(|i| scramble(r * 100 + i))).collect();
    let mut buffer = queue.upload(&rows)?;
    queue.launch(sort_rows(&mut buffer))?;
    for row in &mut rows {
        row[0] = 2 * (row[0] % 8) + 3;
        row.sort();
    }
    assert_eq!(queue.download(&buffer)?, rows);
    Ok(())
}

#[kernel]
fn modular_square(modulus: u128, text: &[u8], x: &mut u128) {
    *x = *x * *x % modulus + u128::from(text.starts_with(&text[text.len() / 2..]));
}

fn wide_integers(device: &Device) -> Outcome {
    let (queue, modulus, x) = (device.queue()?, (1 << 89) - 1, u128::from(u64::MAX - 58));
    let mut buffer = queue.upload(&[x])?;
    queue.launch(modular_square(modulus, &queue.upload(b"abcabc")?, &mut buffer))?;
    assert_eq!(queue.download(&buffer)?, [x * x % modulus + 1]);
    Ok(())
}

macro_rules! math {
    ($kernel:ident, $functions:ident, $float:ty) => {
        fn $functions(x: $float) -> [$float; 32] {
            let (small, signed) = (x / 11.0, x - 5.0);
            [
                x.sqrt(),
                x.cbrt(),
                x.exp(),
                x.exp2(),
                x.exp_m1(),
                x.ln(),
                x.log2(),
                x.log10(),
                x.ln_1p(),
                x.sin(),
                x.cos(),
                x.tan(),
                small.asin(),
                small.acos(),
                x.atan(),
                x.sinh(),
                x.cosh(),
                x.tanh(),
                x.powf(1.7),
                x.powi(-3),
                x.hypot(2.0),
                x.atan2(-2.0),
                signed.floor(),
                signed.ceil(),
                signed.round(),
                signed.trunc(),
                signed.fract(),
                signed.round_ties_even(),
                x.mul_add(x, 1.0),
                signed.rem_euclid(1.5),
                signed.div_euclid(1.5),
                x.sin_cos().1,
            ]
        }

        #[kernel]
        fn $kernel(x: &$float, out: &mut [$float; 32]) {
            *out = $functions(*x);
        }
    };
}

math!(math_f32, functions_f32, f32);
math!(math_f64, functions_f64, f64);

fn math_matches_std(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let xs: Vec<f32> = (1..80).map(|i| i as f32 / 8.0).collect();
    let (mut singles, mut doubles) = (queue.zeroed(xs.len())?, queue.zeroed(xs.len())?);
    queue.launch(math_f32(&queue.upload(&xs)?, &mut singles))?;
    queue.launch(math_f64(
        &queue.upload(&xs.iter().map(|&x| f64::from(x)).collect::<Vec<_>>())?,
        &mut doubles,
    ))?;
    for ((x, singles), doubles) in
        xs.iter().zip(queue.download(&singles)?).zip(queue.download(&doubles)?)
    {
        for (n, (got, want)) in singles.iter().zip(functions_f32(*x)).enumerate() {
            assert!((got - want).abs() <= 4.0 * f32::EPSILON * want.abs(), "function {n} of {x}");
        }
        for (n, (got, want)) in doubles.iter().zip(functions_f64(f64::from(*x))).enumerate() {
            assert!((got - want).abs() <= 4.0 * f64::EPSILON * want.abs(), "function {n} of {x}");
        }
    }
    Ok(())
}

#[kernel]
fn halves(scale: f16, x: &f16, y: &mut bf16) {
    *y += bf16::from_f32((*x * scale).to_f32());
}

fn half_precision(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let x = queue.upload(&[1.5, -0.25, 60_000.0].map(f16::from_f32))?;
    let mut y = queue.upload(&[bf16::ONE; 3])?;
    queue.launch(halves(f16::from_f32(2.0), &x, &mut y))?;
    assert_eq!(queue.download(&y)?, [4.0, 0.5, f32::INFINITY].map(bf16::from_f32));
    Ok(())
}

/// A kernel here that calls into another kernel crate.
#[kernel]
fn redraw(x: &mut u64) {
    *x = portable_kernels::draw(*x);
}

fn crates_from_the_registry(device: &Device) -> Outcome {
    use portable_kernels::{draw, random, sha256};
    let queue = device.queue()?;
    let (mut numbers, mut digest) = (queue.zeroed(1000)?, queue.zeroed(1)?);
    queue.launch(random(&mut numbers))?;
    queue.launch(redraw(&mut numbers))?;
    assert!(queue.download(&numbers)?.into_iter().eq((0..1000).map(|i| draw(draw(i)))));
    queue.launch(sha256(&queue.upload(&[*b"abc"])?, &mut digest))?;
    let hex: String =
        queue.download(&digest)?[0].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    Ok(())
}

#[kernel]
fn nothing(_item: Item<2>) {}

fn bad_launches_are_refused(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (x, mut y) = (queue.upload(&[1, 2, 3])?, queue.zeroed(2)?);
    let error = fails(
        queue.launch(add(&x, &mut y)),
        ErrorKind::Length,
        "`y` has a length of 2, but `x` has 3",
    );
    assert_eq!(error.site().unwrap().file(), file!());
    let one = queue.zeroed(1)?;
    fails(
        queue.launch(add(&one, &mut queue.zeroed(5)?)),
        ErrorKind::Length,
        "declare `x` as `Uniform<T>`",
    );
    fails(queue.launch(transpose(&x, &mut y).over([2, 2])), ErrorKind::Length, "items is 4");
    let mut empty = queue.zeroed(0)?;
    fails(queue.launch(running_total(&mut y, &mut empty)), ErrorKind::Length, "`total` needs 1");
    fails(queue.launch(nothing().over([usize::MAX, 2])), ErrorKind::Limit, "the limit is");
    let elsewhere = Device::open("cpu:9")?.queue()?.upload(&[1, 2])?;
    fails(
        queue.launch(add(&elsewhere, &mut y)),
        ErrorKind::Mismatch,
        "`x` of kernel `add` is on cpu:9",
    );

    queue.launch(nothing().over([usize::MAX, 0]))?;
    queue.launch(add(x.slice(1..)?, &mut y))?;
    assert_eq!(queue.download(&y)?, [2, 3]);
    Ok(queue.wait()?)
}

static TABLE: Global<u32> = Global::new(&[10, 20, 30, 40]);
static CALLS: Global<u64> = Global::zeroed(1);

#[kernel]
fn look_up(#[global(TABLE)] table: &[u32], #[global(CALLS)] calls: &Atomic<u64>, x: &mut u32) {
    calls.fetch_add(1, Ordering::Relaxed);
    *x = table[*x as usize];
}

#[kernel(task)]
fn aliased(#[global(TABLE)] read: &[u32], #[global(TABLE)] written: &mut [u32]) {
    written[0] = read[1];
}

/// Each device starts from the initial values, whatever was done on the others.
fn globals(device: &Device) -> Outcome {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (writer, queue, gate) = (device.queue()?, unordered(device)?, UserEvent::new());
    let mut x = queue.upload(&[0, 1, 2, 3, 3])?;
    writer.submit(|cmd| cmd.after(gate.event()).write_global(&[7, 8], &TABLE, 1))?;
    assert_pending(queue.launch(look_up(&mut x))?);
    writer.write_global(&[0; 4], &TABLE, 0)?;
    gate.complete();
    assert_eq!(queue.download(&x)?, [10, 7, 8, 40, 40]);
    let mut calls = [0];
    writer.read_global(&CALLS, 0, &mut calls)?;
    assert_eq!(calls, [5]);
    fails(queue.write_global(&[1, 2], &TABLE, 3), ErrorKind::Length, "3..5");
    fails(queue.read_global(&CALLS, usize::MAX, &mut calls), ErrorKind::Length, "within 1");
    fails(queue.launch(aliased()), ErrorKind::Usage, "twice");
    if device.name().starts_with("cuda") {
        // The suite knows one GPU by two names.
        queue.write_global(&[10, 20, 30, 40], &TABLE, 0)?;
        queue.write_global(&[0], &CALLS, 0)?.wait()?;
    }
    Ok(())
}

#[kernel]
fn mix_with_table(x: &[u32], hash: &mut u32) {
    for (place, value) in (0..).zip(x.iter().chain(&[7, 9, 11])) {
        *hash = mixed(*hash, value << place);
    }
}

/// One pointer walks through the buffer and then through the kernel's own constants.
fn a_buffer_chained_with_a_constant(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let mut hash = queue.zeroed(1)?;
    queue.launch(mix_with_table(&queue.upload(&[3, 5])?, &mut hash))?;
    assert_eq!(queue.download(&hash)?, [[3, 10, 28, 72, 176].into_iter().fold(0, mixed)]);
    Ok(())
}
