//! Writes random programs of integer and float arithmetic, one for each seed.
//!
//! A program takes three 128-bit inputs and returns a digest of every value that it computes. It
//! never panics, and never looks at what Rust leaves open: a NaN's bits, or which zero `min` gives.

use fastrand::Rng;
use std::ops::Range;

/// Programs in each kernel. A kernel of its own for each would take too long to compile.
const BATCH: usize = 50;

const INTEGERS: [&str; 12] =
    ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "isize", "usize", "i128", "u128"];
const FLOATS: [&str; 2] = ["f32", "f64"];

/// Templates, in which `A`, `B` and `C` are values of type `T`, and `N` is a `u32`.
const ON_INTEGERS: &str = "A.wrapping_add(B); A.wrapping_sub(B); A.wrapping_mul(B); A.wrapping_neg(); !A; A & B; A | B; A ^ B; \
    A.saturating_add(B); A.saturating_sub(B); A.saturating_mul(B); A.checked_add(B).unwrap_or(C); \
    A.checked_sub(B).unwrap_or(C); A.checked_mul(B).unwrap_or(C); A.checked_neg().unwrap_or(C); \
    A.checked_div(B).unwrap_or(C); A.checked_rem(B).unwrap_or(C); A.checked_div_euclid(B).unwrap_or(C); \
    A.checked_rem_euclid(B).unwrap_or(C); A.wrapping_shl(N); A.wrapping_shr(N); A.unbounded_shl(N % 200); \
    A.unbounded_shr(N % 200); A.rotate_left(N); A.rotate_right(N); A.swap_bytes(); A.reverse_bits(); \
    A.count_ones() as T; A.leading_zeros() as T; A.trailing_zeros() as T; A.leading_ones() as T; A.min(B); A.max(B); \
    A.abs_diff(B) as T; A.midpoint(B); A.wrapping_pow(N % 5); A.cmp(&B) as T; (A < B) as T; \
    if A <= B { C } else { A }; if A == B { B } else { C }; A.overflowing_mul(B).1 as T; \
    A.checked_ilog2().unwrap_or(0) as T; (0..N % 4).fold(A, |x, _| x.wrapping_mul(B) ^ C)";
const ON_SIGNED: &str = "A.wrapping_abs(); A.saturating_abs(); A.saturating_neg(); A.signum(); A.unsigned_abs() as T; \
    (0 as T).saturating_sub(A); (0 as T).wrapping_sub(A).max(B)";
const ON_FLOATS: &str = "A + B; A - B; A * B; A / B; A % B; -A; A.abs(); A.sqrt(); A.mul_add(B, C); A * B + C; A.floor(); \
    A.ceil(); A.trunc(); A.round(); A.round_ties_even(); A.fract(); A.recip(); A.signum(); A.copysign(tame(B)); \
    tame(A).min(tame(B)) + 0.0; tame(A).max(tame(B)) + 0.0; A.rem_euclid(B); A.div_euclid(B); A.clamp(-2.5, 1e9); \
    A.midpoint(B); A.next_up(); A.to_degrees(); if A < B { C } else { A }; if A >= B { A } else { C }; \
    if A != B { B } else { C }; if A.is_finite() { A } else { B }; A.classify() as u8 as T; \
    tame(A).total_cmp(&tame(B)) as i8 as T";

/// Defines `BATCHES`, with the first seed and the test of each batch.
pub fn source(seeds: Range<u64>) -> String {
    let (mut text, mut list) = (String::new(), String::new());
    for batch in seeds.collect::<Vec<_>>().chunks(BATCH) {
        let (first, count) = (batch[0], batch.len());
        let arms: String = (0..)
            .zip(batch)
            .map(|(number, seed)| format!("{number} => seed_{seed}(input),\n"))
            .collect();
        text += &format!(
            "fn from_{first}(number: usize, input: [u128; 3]) -> u64 {{ match number {{\n{arms}_ => 0 }} }}\n"
        );
        text.extend(batch.iter().map(|seed| program(*seed)));
        list += &format!("({first}, |device| compare(device, {first}, {count}, from_{first})),\n");
    }
    text + &format!("pub const BATCHES: &[(u64, crate::Test)] = &[\n{list}];\n")
}

fn program(seed: u64) -> String {
    let mut writer =
        Writer { random: Rng::with_seed(seed), types: Vec::new(), text: String::new() };
    // A few types, so that values of one type meet.
    let all = [&INTEGERS[..], &FLOATS, &FLOATS].concat();
    let types = [(); 2].map(|()| all[writer.random.usize(..all.len())]);
    for (input, of) in [types[0], types[0], types[1]].into_iter().enumerate() {
        match of {
            "f32" | "f64" => writer.define(of, &format!("{of}::from_bits(input[{input}] as _)")),
            _ => writer.define(of, &format!("input[{input}] as {of}")),
        }
    }
    for _ in 0..writer.random.usize(3..10) {
        let of = types[writer.random.usize(..2)];
        writer.operation(of);
    }
    let digest: String = (3..writer.types.len()).map(|it| format!(".with(v{it})")).collect();
    format!(
        "fn seed_{seed}(input: [u128; 3]) -> u64 {{\n{}    Digest(0){digest}.0\n}}\n",
        writer.text
    )
}

struct Writer {
    random: Rng,
    /// Of the variables so far.
    types: Vec<&'static str>,
    text: String,
}

impl Writer {
    fn define(&mut self, of: &'static str, value: &str) {
        self.text += &format!("    let v{}: {of} = {value};\n", self.types.len());
        self.types.push(of);
    }

    fn operation(&mut self, of: &'static str) {
        let lists: &[&str] = match &of[..1] {
            "f" => &[ON_FLOATS],
            "i" => &[ON_INTEGERS, ON_SIGNED],
            _ => &[ON_INTEGERS],
        };
        let templates: Vec<_> = lists.iter().flat_map(|it| it.split("; ")).collect();
        let template = templates[self.random.usize(..templates.len())];
        let fill = |letter| match letter {
            'A' | 'B' | 'C' => self.operand(of),
            'N' => self.operand("u32"),
            'T' => of.into(),
            other => other.into(),
        };
        let value: String = template.chars().map(fill).collect();
        self.define(of, &value);
    }

    /// An earlier variable, cast to the type, or a constant at one of the type's edges.
    fn operand(&mut self, of: &str) -> String {
        if self.random.u8(..5) > 0 {
            return format!("(v{} as {of})", self.random.usize(..self.types.len()));
        }
        let edges: &[&str] = match FLOATS.contains(&of) {
            true => &[
                "0.0",
                "-0.0",
                "1.0",
                "-1.0",
                "0.1",
                "3.0",
                "0.5",
                "T::MAX",
                "T::MIN_POSITIVE",
                "T::INFINITY",
                "T::EPSILON",
            ],
            false => &[
                "0_i32",
                "1_i32",
                "-1_i32",
                "2_i32",
                "3_i32",
                "7_i32",
                "-10_i32",
                "16_i32",
                "255_i32",
                "T::MIN",
                "T::MAX",
                "(T::MAX / 2 + 1)",
            ],
        };
        format!(
            "({} as {of})",
            edges[self.random.usize(..edges.len())].replace("T::", &format!("{of}::"))
        )
    }
}
