//! The host's end of a ring into which kernels print; see [`crosslane_abi::Text`].

use crate::hal::Output;
use crosslane_abi::{PRINT_BYTES, Text};
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const WORDS: usize = PRINT_BYTES / 8;

pub struct Reader {
    pub text: *mut Text,
    /// The total number of bytes that the host has read from the ring.
    position: u64,
    /// The program has been told that the kernels have given up waiting for room.
    pub is_cut: bool,
}

// SAFETY: only the owner of the reader touches the host's side of the ring.
unsafe impl Send for Reader {}

impl Reader {
    /// # Safety
    /// The ring outlives the reader, has no other, and has not been read before.
    pub unsafe fn new(text: *mut Text) -> Self {
        Self { text, position: 0, is_cut: false }
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: each offset that is passed is that of a word of the ring, which outlives the reader.
        unsafe { AtomicU64::from_ptr(self.text.byte_add(offset).cast()) }
    }

    /// Consumes the word at the reader's position, and leaves it zero for the next lap.
    fn take(&mut self) -> u64 {
        let word = self.head();
        // Relaxed: these come between the Acquire of the record's header and the Release of
        // `consumed`. A swap is avoided, since the host and a GPU never read-modify-write one word.
        let value = word.load(Relaxed);
        word.store(0, Relaxed);
        self.position += 8;
        value
    }

    /// The word at the reader's position.
    fn head(&self) -> &AtomicU64 {
        self.word(offset_of!(Text, bytes) + self.position as usize / 8 % WORDS * 8)
    }

    /// Takes the complete records. `is_over` says that no launch that prints is still running.
    pub fn drain(&mut self, is_over: bool) -> Option<Box<Output>> {
        let (mut text, start) = (Vec::new(), self.position);
        // The kernels get no more room until the end of this call, so the loop ends.
        // Acquire pairs with the system-scope Release by which a thread completes its record.
        while let header @ 1.. = self.head().load(Acquire) {
            // A record that is still pending after its launch belongs to a thread that panicked
            // while writing it, and is skipped.
            let is_pending = header & Text::PENDING != 0;
            if is_pending && !is_over {
                break;
            }
            let (len, end) =
                (((self.take() & !Text::PENDING) as usize).min(PRINT_BYTES), text.len());
            (0..len.div_ceil(8)).for_each(|_| text.extend(self.take().to_le_bytes()));
            text.truncate(if is_pending { end } else { end + len });
        }
        if self.position != start {
            // Release pairs with the system-scope Acquire of the thread that waits for room.
            self.word(offset_of!(Text, consumed)).store(self.position, Release);
        }
        // Relaxed: the flag guards no data.
        let is_cut = self.word(offset_of!(Text, is_cut)).load(Relaxed) != 0;
        let is_news = is_cut && !std::mem::replace(&mut self.is_cut, true);
        let loss = is_news.then(|| {
            let seconds = Text::PATIENCE_SECONDS;
            format!("a kernel's text is incomplete, since standard output took none of it for {seconds} s")
        });
        (!text.is_empty() || is_news).then(|| Box::new(Output { text, loss }))
    }
}
