//! `print!` on the GPU: each call reserves a record in the stream's ring, so lines stay whole.
//! [`Text`] describes the protocol.

use crate::arch;
use crate::atomic::Atomic;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::scope::System;
use core::fmt::{self, Write};
use core::ops::Range;
use crosslane_abi::{PRINT_BYTES, Printed, Text};

/// Counts the bytes of a text, and stores those in `wanted` into the ring from `position` on.
struct Cursor {
    ring: *mut u8,
    position: usize,
    wanted: Range<usize>,
    len: usize,
}

impl Write for Cursor {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.wanted.contains(&self.len) {
                // SAFETY: the byte is in a record that this thread has reserved, and that the host
                // has freed.
                unsafe { self.ring.add(self.position % PRINT_BYTES).write(byte) };
                self.position += 1;
            }
            self.len += 1;
        }
        Ok(())
    }
}

/// What `print!` and `println!` call.
#[unsafe(export_name = "crosslane.instead.std::io::stdio::_print")]
fn print(text: fmt::Arguments<'_>) {
    arch::note_print();
    reserve_and_write(text);
}

/// Formats `text` once to measure it, and then once more for each record that it takes.
#[inline(never)]
fn reserve_and_write(text: fmt::Arguments<'_>) {
    let render = |ring, position, wanted: Range<usize>| {
        let mut cursor = Cursor { ring, position, wanted, len: 0 };
        // A `Display` that fails only shortens the text. One that writes less than it did when the
        // text was measured is padded with spaces.
        let _ = cursor.write_fmt(text);
        while cursor.len < cursor.wanted.end {
            let _ = cursor.write_str(" ");
        }
        cursor.len
    };
    let (len, mut done) = (render(core::ptr::null_mut(), 0, 0..0), 0);
    while done < len {
        let part = (len - done).min(Text::RECORD_BYTES);
        // SAFETY: the control block and its ring outlive the launch, and `reserve` gives this
        // thread bytes of its own, from a whole word on.
        unsafe {
            let control = arch::global(arch::control());
            let shared = arch::global((*control).text);
            let size = 8 + part.next_multiple_of(8) as u64;
            let Some(start) = reserve(&raw mut (*control).printed, shared, size) else { return };
            let ring = (&raw mut (*shared).bytes).cast::<u8>();
            let header = Atomic::<u64, System>::from_ptr(ring.add(start % PRINT_BYTES).cast());
            // Relaxed: the host reads past a pending header only after the launch has ended.
            header.store(part as u64 | Text::PENDING, Relaxed);
            render(ring, start + 8, done..done + part);
            // Release, at system scope, pairs with the host's Acquire of the header.
            header.store(part as u64, Release);
        }
        done += part;
    }
}

/// Reserves `size` bytes of the ring and waits until they are free. Returns their position, or
/// `None` if the host has stopped reading.
///
/// # Safety
/// The pointers are those of the launch's control block.
unsafe fn reserve(printed: *mut Printed, shared: *mut Text, size: u64) -> Option<usize> {
    // SAFETY: these words outlive the launch, and are only used atomically.
    let ([reserved, consumed, is_cut], [host_consumed, host_is_cut]) = unsafe {
        (
            [
                &raw mut (*printed).reserved,
                &raw mut (*printed).consumed,
                &raw mut (*printed).is_cut,
            ]
            .map(|word| Atomic::<u64>::from_ptr(word)),
            [&raw mut (*shared).consumed, &raw mut (*shared).is_cut]
                .map(|word| Atomic::<u64, System>::from_ptr(word)),
        )
    };
    // Relaxed, at device scope: the count only deals out bytes, and the flags guard no data.
    let (start, mut since) = (reserved.fetch_add(size, Relaxed), None);
    // A host that reads only after the launch stops at the first gap, so every record that fits is written.
    while !arch::host_is_reading() || is_cut.load(Relaxed) == 0 {
        // Acquire, at device scope, pairs with the Release below: the host's zeroing came first.
        let known = consumed.load(Acquire);
        if start + size <= known + PRINT_BYTES as u64 {
            return Some(start as usize);
        } else if !arch::host_is_reading() {
            host_is_cut.store(1, Relaxed);
            is_cut.store(1, Relaxed);
            break;
        } else if start > known + PRINT_BYTES as u64 {
            arch::sleep(20_000);
            continue;
        }
        // This is the first record that does not fit, so this thread asks the host on behalf of
        // all. Acquire, at system scope, pairs with the host's Release of that word.
        let (latest, now) = (host_consumed.load(Acquire), arch::clock());
        if latest != known {
            consumed.store(latest, Release);
            since = None;
        } else if now.wrapping_sub(*since.get_or_insert(now))
            > Text::PATIENCE_SECONDS * 1_000_000_000
        {
            host_is_cut.store(1, Relaxed);
            is_cut.store(1, Relaxed);
        }
    }
    None
}
