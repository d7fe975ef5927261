//! Notices that a lane's kernels come in a repeating order.
//!
//! Such a lane hands its launches to its stream's `Window`, from which they can be fused and replayed. Any other
//! lane pays nothing for that, but for this guess of each kernel from the three before it. A kernel that follows
//! itself is always a right guess, and stays out of the history, so inner loops may have any length.

use crate::hal::is_eager;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A right guess adds 1 to the score, and a wrong guess or another kind of command subtracts `MISS`.
const MISS: u32 = 8;
/// The scores at which a lane starts and stops to count as repeating, and the highest.
const ON: u32 = 128;
const OFF: u32 = 64;
const MOST: u32 = 256;

pub(super) struct Rhythm {
    /// A hash of each of the latest kernels, of 16 bits.
    history: u64,
    /// By a hash of the history, the kernel that came next.
    guesses: [u16; 1024],
    score: u32,
    is_on: bool,
    is_eager: bool,
}

impl Rhythm {
    pub fn new() -> Box<Self> {
        Box::new(Self { history: 0, guesses: [0; _], score: 0, is_on: false, is_eager: is_eager() })
    }

    /// Notes `count` commands, of which the first launches the `kernel` at that address, and updates `is_repeating`. Several at a
    /// time are launches that a window has taken. If another thread has cleared the flag, the score starts again.
    #[inline]
    pub fn note(&mut self, kernel: Option<usize>, count: usize, is_repeating: &AtomicBool) {
        let mix = |word: u64| word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let id = kernel.map(|it| (mix(it as u64) >> 48) as u16);
        let mut is_hit = id == Some(self.history as u16);
        if let Some(id) = id.filter(|_| !is_hit) {
            let guess = &mut self.guesses[(mix(self.history << 16) >> 54) as usize];
            is_hit = std::mem::replace(guess, id) == id || count > 1;
            self.history = self.history << 16 | u64::from(id);
        }
        // Relaxed, here and below: the flag only chooses between two ways to the same results.
        self.score = match () {
            () if self.is_on && !is_repeating.load(Relaxed) => 0,
            () if is_hit => MOST.min(self.score + count as u32),
            // While a window takes launches, the history has gaps.
            () if self.is_on && id.is_some() => self.score.saturating_sub(1),
            () => self.score.saturating_sub(MISS),
        };
        let is_on = self.is_eager || self.score >= if self.is_on { OFF } else { ON };
        if std::mem::replace(&mut self.is_on, is_on) != is_on || self.is_eager {
            is_repeating.store(is_on, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many commands a lane counts as repeating, if within 2,000. `choose` gives 3 for a copy.
    fn noticed(choose: impl Fn(usize) -> usize) -> Option<usize> {
        let (mut rhythm, flag) = (Rhythm::new(), AtomicBool::new(false));
        (0..2000).position(|step| {
            rhythm.note([4096, 4160, 8192].get(choose(step)).copied(), 1, &flag);
            flag.load(Relaxed)
        })
    }

    #[test]
    fn only_a_loop_of_launches_counts_as_repeating() {
        assert!(
            noticed(|step| [0, 1, 1, 2, 1][step % 5]).is_some_and(|it| (100..200).contains(&it))
        );
        assert!(noticed(|step| usize::from(step % 9 == 0)).is_some_and(|it| it < 200));
        assert_eq!(noticed(|step| [0, 3][step % 2]), None);
        assert_eq!(noticed(|step| ((step * step * 2_654_435_761) >> 13) % 3), None);
    }
}
