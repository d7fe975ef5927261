//! A program, not a module: prints the name of each private layout of `core`'s that is as the
//! device compiler expects. A wrong guess may crash it, which counts as not printing.

use std::panic::Location;

/// # Safety
/// `count` values of `T` are readable at `address`.
unsafe fn read<'a, T>(address: usize, count: usize) -> &'a [T] {
    // SAFETY: passed on from the caller.
    unsafe { std::slice::from_raw_parts(address as *const T, count) }
}

fn main() {
    let here = Location::caller();
    assert_eq!(size_of::<Location>(), 24);
    let position = here.line() as usize | (here.column() as usize) << 32;
    // SAFETY: a `Location` has three words, and its file name ends in a zero byte.
    unsafe {
        let words = read::<usize>(&raw const *here as usize, 3);
        assert_eq!(words, [here.file().as_ptr() as usize, here.file().len(), position]);
        assert_eq!(read::<u8>(words[0], words[1] + 1)[words[1]], 0);
    }
    println!("location");

    let [first, second] = std::hint::black_box([1_u32, 2]);
    let message = format_args!("ab{}c{:?}{0}", first, second);
    assert_eq!([size_of_val(&message), size_of::<core::panic::PanicMessage>()], [16, 8]);
    // SAFETY: each read is within what the assertions before it have shown.
    unsafe {
        let words = read::<usize>(&raw const message as usize, 2);
        assert_eq!(read::<u8>(words[0], 11), b"\x02ab\xc0\x01c\xc0\xc8\0\0\0");
        let arguments = read::<usize>(words[1], 4);
        assert_eq!([arguments[0], arguments[2]], [&raw const first as usize, &raw const second as usize]);
    }
    println!("arguments");
}
