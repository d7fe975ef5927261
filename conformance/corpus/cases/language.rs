//! The language: destructors, traits, patterns, layouts and control flow.

use crate::inputs::{all, real, spread};
use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::mem::{ManuallyDrop, MaybeUninit};

struct Guard<'a>(&'a Cell<u64>, u64);

macro_rules! on_drop {
    ($type:ty) => {
        impl Drop for $type {
            fn drop(&mut self) {
                self.0.set(self.0.get().wrapping_mul(31).wrapping_add(self.1));
            }
        }
    };
}
on_drop!(Guard<'_>);

trait Shape {
    const SIDES: u32 = if cfg!(unix) { 3 } else { 4 };
    fn area(&self) -> f32;
}

trait Solid {
    fn volume(&self) -> u64;
    fn grow(&mut self, _by: u64) {}
}

struct Square(f32);
struct Cube(u64);
struct Slab(u8, u64);

impl Shape for Square {
    fn area(&self) -> f32 {
        self.0 * self.0
    }
}

impl Solid for Cube {
    fn volume(&self) -> u64 {
        self.0.wrapping_pow(3)
    }
    fn grow(&mut self, by: u64) {
        self.0 ^= by;
    }
}

impl Solid for Slab {
    fn volume(&self) -> u64 {
        self.1.wrapping_mul(self.0.into())
    }
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Token {
    #[default]
    End,
    Byte(u8),
    Pair {
        left: i16,
        right: u64,
    },
    Wide(u128),
}

fn token(a: u64, b: u64) -> Token {
    [
        Token::default(),
        Token::Byte(b as u8),
        Token::Pair { left: a as i16, right: b },
        Token::Wide(u128::from(b) << 40),
    ][a as usize % 4]
}

fn ackermann(m: u64, n: u64) -> u64 {
    match (m, n) {
        (0, _) => n + 1,
        (_, 0) => ackermann(m - 1, 1),
        _ => ackermann(m - 1, ackermann(m, n - 1)),
    }
}

fn ping(n: u64, x: u64) -> u64 {
    if n == 0 { x } else { pong(n - 1, x ^ 5).rotate_left(3) ^ pong(n / 2, x) }
}

fn pong(n: u64, x: u64) -> u64 {
    if n == 0 { !x } else { ping(n - 1, x.wrapping_mul(3)).wrapping_add(n) }
}

#[inline(never)]
fn reversed(values: [u32; 20], by: (u8, f64)) -> ([u32; 20], f64) {
    (std::array::from_fn(|i| values[19 - i] ^ u32::from(by.0)), by.1 * 2.0)
}

#[track_caller]
fn caller_line() -> u32 {
    std::panic::Location::caller().line()
}

cases! {
    super::compare;
    drop_order(a, b) {
        let log = Cell::new(0);
        {
            let (_first, second, _third) = (Guard(&log, a), Guard(&log, b), Guard(&log, 7));
            if a & 1 == 0 { drop(second) }
        }
        log.get()
    }
    drop_in_arrays_and_options(a, b) {
        let log = Cell::new(0);
        let mut slots = [a, b, 3].map(|it| Some(Guard(&log, it)));
        slots[b as usize % 3].take();
        let _kept = ManuallyDrop::new(Guard(&log, 9));
        drop(slots);
        log.get()
    }
    associated_const(a, _) { (Square::SIDES, Square(real(a)).area()) }
    trait_objects(a, b) {
        let (mut cube, mut slab) = (Cube(a), Slab(a as u8, b));
        let solid: &mut dyn Solid = if b & 1 == 0 { &mut cube } else { &mut slab };
        let solid = black_box(solid);
        solid.grow(b);
        (solid.volume(), size_of_val(solid))
    }
    function_pointers(a, b) {
        let table: [fn(u64, u64) -> u64; 3] = [u64::wrapping_mul, u64::min, |x, y| x ^ !y];
        table[a as usize % 3](a, b)
    }
    dyn_closures(a, b) {
        let mut total = a;
        let add: &mut dyn FnMut(u64) = &mut |x| total = total.wrapping_add(x);
        let add = black_box(add);
        (0..b % 5).for_each(add);
        total
    }
    closures_that_return_closures(a, b) {
        let adder = |x: u64| move |y: u64| x.wrapping_add(y);
        adder(a)(adder(b)(1))
    }
    enums_with_data(a, b) {
        match black_box(token(a, b)) {
            Token::End => 0,
            Token::Byte(byte @ (1..=9 | 200..)) => byte.into(),
            Token::Byte(_) => 1,
            Token::Pair { left, right } if left < 0 => right.into(),
            Token::Pair { left, .. } => left as u128,
            Token::Wide(wide) => wide,
        }
    }
    derived_comparisons(a, b) { (token(a, b) == token(b, a), token(a, b).partial_cmp(&token(b, a))) }
    niches(a, b) {
        let nested = black_box((a & 1 == 0).then(|| char::from_u32(b as u32)));
        (nested, black_box(std::num::NonZeroU8::new(a as u8)).map(|it| it.get()))
    }
    slice_patterns(a, b) {
        match &spread::<6>(a, b)[..a as usize % 7] {
            [] => 0,
            [only] => *only,
            [first, middle @ .., last] => first ^ last ^ middle.len() as u32,
        }
    }
    large_match(a, b) {
        match a % 11 { 0 => b, 1 => !b, 2 => b / 3, 3 => b >> 7, 4 | 5 => a, 7 => b % 77, 8 => 4, 9 => b & a, _ => b.swap_bytes() }
    }
    match_on_text(a, _) {
        match ["one", "two", "three", ""][a as usize % 4] { "two" => 2, "three" => 3, other => other.len() }
    }
    labelled_loops(a, b) {
        let mut steps = 0;
        'outer: for i in 0..a % 9 {
            for j in 0..b % 9 {
                if i * j == 12 { break 'outer }
                if j > i { continue 'outer }
                steps += i + j;
            }
        }
        steps
    }
    question_mark(a, b) { (|| a.checked_sub(b)?.checked_mul(3)?.checked_div(b % 4))() }
    let_else_and_chains(a, b) {
        let Ok(small) = u16::try_from(a) else { return 0 };
        if let Some(sum) = small.checked_add(b as u16) && sum > 3 { sum } else { 1 }
    }
    recursion(a, b) { ackermann(a % 3, b % 5) }
    mutual_recursion(a, b) { ping(a % 9, b) }
    large_values_through_calls(a, b) { reversed(spread(a, b), (a as u8, real(b).into())) }
    unions(a, _) {
        union Word { whole: u64, halves: [i32; 2] }
        // SAFETY: any bits are two `i32`s.
        unsafe { black_box(Word { whole: a }).halves }
    }
    packed_structs(a, b) {
        #[repr(C, packed)]
        #[derive(Clone, Copy)]
        struct Packed(u8, u64, u16);
        let all = [Packed(1, a, b as u16), Packed(2, b, a as u16)];
        let chosen = black_box(&all)[a as usize % 2];
        (chosen.0, chosen.1, chosen.2)
    }
    aligned_locals(a, _) {
        #[repr(align(128))]
        struct Line(u64);
        let line = Line(a);
        (black_box(&raw const line) as usize % 128, line.0)
    }
    raw_pointers(a, b) {
        let mut bytes = [0_u8; 24];
        // SAFETY: both accesses are within the array.
        unsafe {
            bytes.as_mut_ptr().add(b as usize % 16).cast::<u64>().write_unaligned(a);
            bytes.as_ptr().add(a as usize % 16).cast::<u32>().read_unaligned()
        }
    }
    uninitialised(a, b) {
        let mut slots = [MaybeUninit::<u64>::uninit(); 4];
        slots[a as usize % 4].write(b);
        // SAFETY: it has just been written.
        unsafe { slots[a as usize % 4].assume_init() }
    }
    cells(a, b) {
        let cell = RefCell::new(a);
        let held = (b & 1 == 0).then(|| cell.borrow());
        (cell.try_borrow_mut().is_ok(), held.map(|it| *it), *std::cell::LazyCell::new(|| a ^ b))
    }
    atomics_on_the_stack(a, b) {
        use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
        let word = AtomicU64::new(a);
        (word.fetch_add(b, SeqCst), word.fetch_max(7, SeqCst), word.into_inner())
    }
    long_copies_and_fills(a, b) {
        let mut words: [u32; 75] = black_box(std::array::from_fn(|i| (a >> (i % 64)) as u32 ^ i as u32));
        let (copy, mut zeros) = (*black_box(&words), black_box([0_u64; 41]));
        words[..b as usize % 70].copy_from_slice(&copy[5..][..b as usize % 70]);
        zeros[a as usize % 41] = b;
        zeros[..b as usize % 41].fill(0);
        (all(words), all(copy), all(zeros))
    }
    const_generics(a, b) {
        fn trace<const N: usize>(matrix: [[u32; N]; N]) -> u64 { all((0..N).map(|i| matrix[i][i])) }
        trace::<3>([spread(a, b), spread(b, a), spread(a, a)])
    }
    any_and_type_names(a, _) {
        let (number, truth) = (a, a > 9);
        let value: &dyn std::any::Any = if a & 1 == 0 { &number } else { &truth };
        (black_box(value).downcast_ref::<u64>().copied(), std::any::type_name::<Option<u8>>())
    }
    source_positions(_, _) { (caller_line(), line!(), file!()) }
    build_settings(_, _) { (cfg!(debug_assertions), cfg!(target_os = "linux"), env!("CARGO_PKG_NAME")) }
    futures(a, b) {
        let mut future = std::pin::pin!(async { async { a ^ 3 }.await.wrapping_mul(b) });
        match future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
            std::task::Poll::Ready(value) => value,
            std::task::Poll::Pending => 0,
        }
    }
}
