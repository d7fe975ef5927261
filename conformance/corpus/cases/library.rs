//! `core`: slices, iterators, text and formatting.

use crate::inputs::{Bits, all, real, spread};
use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::time::Duration;

/// Text on the stack.
struct Line([u8; 96], usize);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0
            .get_mut(self.1..self.1 + text.len())
            .ok_or(std::fmt::Error)?
            .copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}

fn show(text: std::fmt::Arguments<'_>) -> u64 {
    let mut line = Line([0; 96], 0);
    (line.write_fmt(text).is_ok(), line.0).bits()
}

fn words(a: u64) -> &'static str {
    ["  The quick brown fox ", "naïve Ångström ß", "", "12,-7,300,x", "日本語 text", "a=1;b=22"]
        [a as usize % 6]
}

/// The numbers after a change.
fn changed<const N: usize>(a: u64, b: u64, change: impl FnOnce(&mut [u32; N])) -> [u32; N] {
    let mut values = spread(a, b);
    change(&mut values);
    values
}

cases! {
    super::compare;
    sort_few(a, b) { changed::<7>(a, b, |it| it.sort_unstable()) }
    sort_by_network(a, b) { changed::<24>(a, b, |it| it.sort_unstable()) }
    sort_many(a, b) { changed::<100>(a, b, |it| it.sort_unstable_by_key(|x| x.reverse_bits())) }
    sort_floats(a, b) {
        let mut values = spread::<20>(a, b).map(|it| real(it.into()));
        values.sort_unstable_by(f32::total_cmp);
        values
    }
    select_median(a, b) { *spread::<33>(a, b).select_nth_unstable(16).1 }
    binary_search(a, b) {
        let squares: [u64; 40] = std::array::from_fn(|i| (i * i) as u64);
        (squares.binary_search(&(a % 1600)).ok(), squares.partition_point(|it| *it < b))
    }
    rotate(a, b) { changed::<37>(a, b, |it| it.rotate_left(a as usize % 37)) }
    reverse_and_swap(a, b) { changed::<11>(a, b, |it| { it[..a as usize % 11].reverse(); it.swap(0, b as usize % 11) }) }
    copy_within(a, b) { changed::<16>(a, b, |it| it.copy_within(a as usize % 8..8, b as usize % 8)) }
    fill_and_copy(a, b) {
        changed::<16>(a, b, |it| {
            let (left, right) = it.split_at_mut(a as usize % 8);
            left.copy_from_slice(&right[..left.len()]);
            right[b as usize % 8..].fill(0x0101_0101);
        })
    }
    compare_slices(a, b) {
        let (left, right) = (a.to_be_bytes(), b.to_be_bytes());
        let (left, right) = (&left[..a as usize % 9], &right[..b as usize % 9]);
        (left.cmp(right), left == right, right.starts_with(left))
    }
    windows_and_chunks(a, b) {
        let values = spread::<13>(a, b);
        (all(values.windows(3).map(|it| it[0] ^ it[2])), all(values.rchunks(1 + a as usize % 4).map(<[u32]>::len)))
    }
    runs(a, b) { all(spread::<12>(a, b).chunk_by(|x, y| x <= y).map(<[u32]>::len)) }
    split_on_a_value(a, b) { all(spread::<12>(a, b).split(|it| it % 3 == 0).map(<[u32]>::len)) }
    align_to(a, b) {
        let words = spread::<8>(a, b);
        let bytes: &[u8] = crosslane::bytemuck::cast_slice(&words);
        (bytes.contains(&(a as u8)), bytes.is_ascii(), bytes.iter().rposition(|it| *it > 200))
    }
    zip_filter_fold(a, b) {
        let pairs = spread::<9>(a, b).into_iter().zip(spread::<7>(b, a)).filter(|(x, y)| x > y);
        pairs.enumerate().fold(0_u32, |sum, (i, (x, y))| sum.wrapping_add(x ^ y ^ i as u32))
    }
    flat_map_and_scan(a, b) { all((0..a % 5).flat_map(|i| i..b % 7).scan(1, |state, it| { *state += it; Some(*state) })) }
    cycle_skip_step(a, b) { all((1..4).cycle().skip(a as usize % 5).step_by(1 + b as usize % 3).take(6)) }
    peekable(a, b) {
        let mut values = spread::<8>(a, b).into_iter().peekable();
        while values.next_if(|it| it % 4 != 0).is_some() {}
        (values.peek().copied(), values.count())
    }
    extremes(a, b) { (spread::<9>(a, b).into_iter().max_by_key(|it| it % 10), spread::<9>(b, a).into_iter().min()) }
    try_fold(a, b) { spread::<5>(a, b).into_iter().try_fold(0_u32, u32::checked_add) }
    successors(a, _) {
        std::iter::successors(Some(a % 1000 + 1), |&n| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 })).count()
    }
    inclusive_ranges(a, b) { all((a as u8..=b as u8).rev().step_by(17)) }
    float_sum(a, b) { spread::<40>(a, b).into_iter().map(|it| real(it.into()) * 0.1).sum::<f32>() }
    characters(a, _) { (all(words(a).chars().rev()), words(a).chars().count(), all(words(a).encode_utf16())) }
    unicode_tables(a, _) {
        let letter = char::from_u32(a as u32 % 0x2000).unwrap_or('?');
        (letter.is_alphabetic(), letter.is_lowercase(), all(letter.to_uppercase()))
    }
    encode_utf8(a, _) { char::from_u32(a as u32 % 0x11_0000).map(|it| (&*it.encode_utf8(&mut [0; 4])).bits()) }
    validate_utf8(a, _) { str::from_utf8(&a.to_le_bytes()).map_or_else(|error| error.valid_up_to(), |it| it.len() + 100) }
    trim_and_split(a, _) { all(words(a).split_whitespace().chain(words(a).trim().split([',', ';']))) }
    find_text(a, b) { (words(a).find(["ui", "ö", "=2", ""][b as usize % 4]), words(a).rfind('t'), words(a).contains("fox")) }
    slice_text(a, b) { words(a).get(b as usize % 9..) }
    parse_integers(a, _) { all(words(a).split(',').map(|it| it.parse::<i8>().ok())) }
    parse_floats(a, _) { ["1.5", "-2e-310", "0.1234567890123456789012", "inf", "1e"][a as usize % 5].parse::<f64>().ok() }
    format_integers(a, b) { show(format_args!("{a} {:>+7} {b:#x} {:08b} {}", b as i16, a as u8, u128::from(a) * u128::from(b))) }
    format_floats(a, b) { show(format_args!("{:e} {:.3} {:?}", f64::from_bits(a), real(b), real(a))) }
    format_derived(a, b) {
        #[derive(Debug)]
        #[allow(dead_code)]
        struct Hit { cell: Option<u8>, name: &'static str }
        show(format_args!("{:?}", Hit { cell: u8::try_from(a).ok(), name: words(b) }))
    }
    c_strings(a, _) { std::ffi::CStr::from_bytes_until_nul(&a.to_le_bytes()).ok().map(|it| it.count_bytes()) }
    hashing(a, b) {
        let mut hasher = std::hash::DefaultHasher::new();
        (a, words(b), [b as u16; 3]).hash(&mut hasher);
        hasher.finish()
    }
    durations(a, b) {
        let time = Duration::from_nanos(a).saturating_mul(b as u32);
        (time.as_micros(), time.as_secs_f64(), Duration::try_from_secs_f32(real(b)).ok().map(|it| it.as_nanos()))
    }
    addresses(a, _) { std::net::Ipv4Addr::from_bits(a as u32).to_ipv6_mapped().segments() }
}
