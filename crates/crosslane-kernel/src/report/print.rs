//! `print!` on a GPU. Each call formats its text twice: once to measure it, and once into bytes
//! that it reserves in the stream's text buffer. So the output of different threads does not
//! interleave.

use crate::arch;
use crate::atomic::{Atomic, Ordering::Relaxed};
use core::fmt::{self, Write};
use crosslane_abi::PRINT_BYTES;

/// A writer that counts all bytes, and stores the first `room` of them.
struct Cursor {
    start: *mut u8,
    room: usize,
    len: usize,
}

impl Write for Cursor {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.len < self.room {
                // SAFETY: inside the bytes that this call reserved.
                unsafe { self.start.add(self.len).write(byte) };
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

#[inline(never)]
fn reserve_and_write(text: fmt::Arguments<'_>) {
    let render = |start, room| {
        let mut cursor = Cursor { start, room, len: 0 };
        // A failing `Display` only shortens the text.
        let _ = cursor.write_fmt(text);
        cursor
    };
    let len = render(core::ptr::null_mut(), 0).len;
    // SAFETY: the control block and its text outlive the launch, and the add gives each call
    // bytes of its own. Relaxed throughout: the host reads the text after the launch.
    unsafe {
        let control = arch::global(arch::control());
        let printed = &raw mut (*control).printed;
        let add = |word, n: usize| Atomic::<u64>::from_ptr(word).fetch_add(n as u64, Relaxed);
        let at = add(&raw mut (*printed).bytes, len) as usize;
        if at + len <= PRINT_BYTES {
            // A `Display` may write less the second time; pad the rest.
            let mut cursor = render((*control).text.add(at), len);
            while cursor.len < len {
                let _ = cursor.write_str(" ");
            }
        } else {
            add(&raw mut (*printed).dropped_bytes, len);
            add(&raw mut (*printed).dropped_calls, 1);
        }
    }
}
