//! Statics and constants, whatever they point to.

use crate::inputs::all;

struct Node {
    value: u64,
    next: &'static Node,
}

static FIRST: Node = Node { value: 1, next: &SECOND };
static SECOND: Node = Node { value: 20, next: &THIRD };
static THIRD: Node = Node { value: 300, next: &FIRST };
static ALONE: Node = Node { value: 7, next: &ALONE };

static CRC: [u32; 256] = {
    let (mut table, mut i) = ([0; 256], 0);
    while i < 256 * 8 {
        let word = if i % 8 == 0 { i as u32 / 8 } else { table[i / 8] };
        table[i / 8] = word >> 1 ^ if word & 1 == 1 { 0xedb8_8320 } else { 0 };
        i += 1;
    }
    table
};
static ROWS: [&[&str]; 3] = [&["a", "bc"], &[], &["def"]];
static MIDDLE: &u32 = &CRC[100];
type Step = fn(u64) -> u64;
static STEPS: [(u8, Step); 2] = [(3, u64::reverse_bits), (4, |x| x / 3)];
static OBJECTS: [&(dyn Fn(u64) -> u64 + Sync); 2] = [&u64::swap_bytes, &|x| x ^ FIRST.value];
static MAYBE: [Option<&Node>; 2] = [None, Some(&SECOND)];

#[repr(C, packed)]
struct Packed(u8, &'static u32);
static PACKED: [Packed; 2] = [Packed(1, &CRC[1]), Packed(2, &CRC[2])];

cases! {
    super::compare;
    table(a, _) { a.to_le_bytes().iter().fold(!0, |crc: u32, byte| CRC[usize::from(crc as u8 ^ byte)] ^ crc >> 8) }
    slices_of_text(a, _) { all(ROWS[a as usize % 3].iter().copied()) }
    into_another(a, _) { (*MIDDLE, std::ptr::eq(MIDDLE, &CRC[a as usize % 256])) }
    functions(a, b) { (STEPS[a as usize % 2].0, STEPS[a as usize % 2].1(b)) }
    trait_objects(a, b) { OBJECTS[a as usize % 2](b) }
    cycles(a, b) {
        let start = if b & 1 == 0 { &FIRST } else { &ALONE };
        all(std::iter::successors(Some(start), |it| Some(it.next)).take(a as usize % 9).map(|it| it.value))
    }
    optional(a, _) { MAYBE[a as usize % 2].map(|it| it.next.value) }
    unaligned_pointers(a, _) { (PACKED[a as usize % 2].0, *{ PACKED[a as usize % 2].1 }) }
    shaped_like_a_location(a, _) {
        struct Table(&'static [u8; 4], usize, u64);
        #[inline(never)]
        fn look_up(table: &Table, at: usize) -> u64 { if table.2 >> 32 == 1 { table.0[at & table.1].into() } else { table.2 } }
        [0, 1].map(|it| look_up([&Table(&[1, 2, 3, 0], 3, 0), &Table(&[1, 2, 3, 0], 3, 1 << 32 | 5)][it], a as usize))
    }
    included_bytes(a, _) { include_bytes!("statics.rs")[a as usize % 500] }
}
