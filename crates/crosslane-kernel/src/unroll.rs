//! Loops that are unrolled by a chosen factor.

use core::ops::Range;

/// Calls `body` for each index of `range`, with `K` copies of it in each turn of the loop, like
/// `#pragma unroll K`. `K` is from 1 to 64.
///
/// If the range is `0..K`, no loop is left, so the arrays that `body` indexes can stay in registers.
///
/// ```
/// let mut sum = 0;
/// crosslane::unroll::<4>(1..11, |index| sum += index);
/// assert_eq!(sum, 55);
/// ```
#[inline(always)]
pub fn unroll<const K: usize>(range: Range<usize>, mut body: impl FnMut(usize)) {
    const { assert!(1 <= K && K <= 64, "a loop is unrolled 1 to 64 times") };
    macro_rules! copies {
        ($first:ident; $($offset:literal)*) => {$(
            if const { $offset < K } {
                body($first + $offset);
            }
        )*};
    }
    let turns = range.len() / K;
    for turn in 0..turns {
        let first = range.start + turn * K;
        copies!(first; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25
            26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53
            54 55 56 57 58 59 60 61 62 63);
    }
    for index in range.start + turns * K..range.end {
        body(index);
    }
}
