//! Matrix tiles on a GPU.
//!
//! Tiles and accumulators have the layouts that `wgmma` requires, on every GPU. Only the instructions
//! that multiply them differ between targets.

/// Runs `$body` for each `$index` below a constant of at most 32, with no loop. An array stays in
/// registers only if all its indices are constants.
macro_rules! unrolled {
    ($index:ident in $count:expr, $body:block) => {
        unrolled!(@ $index, $count, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21
            22 23 24 25 26 27 28 29 30 31)
    };
    (@ $index:ident, $count:expr, $body:block; $($value:literal)*) => {{
        let mut body = super::inlined(#[inline(always)] |$index: usize| $body);
        $(if const { $value < $count } {
            body($value);
        })*
    }};
}

mod mapped;
mod memory;
mod pipeline;
mod product;
mod registers;

pub(super) use memory::Storage;
pub(super) use pipeline::pipeline;
pub(super) use product::finish_products;
pub(super) use registers::{Rows, Sums};

/// Stable Rust allows an attribute on a closure only where that is an argument.
#[inline(always)]
fn inlined(body: impl FnMut(usize)) -> impl FnMut(usize) {
    body
}
