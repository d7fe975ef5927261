use crate::facade::{Checked, Data, check, pause};
use crosslane_kernel::atomic::Ordering::Relaxed;
use crosslane_kernel::sync::protocol::grid::Participant;
use crosslane_kernel::sync::protocol::{GPU, Word};

/// The barrier's word when new, and as a launch may leave it: in the last round before the wrap,
/// with old tags.
const STARTS: [u64; 2] = [0, 0xff << 56 | 0x8000_ffff];

/// The tags rise and fall within each field, so that a carry or a borrow would show.
const TAGS: [u16; 4] = [0xffff, 1, 0, 0xffff];

fn meet<const N: usize>(preemptions: usize, rounds: usize) {
    type State<const N: usize> = (Checked, [[Data<usize>; 2]; N]);
    for start in STARTS {
        let new = move || {
            let state: State<N> = (Checked::default(), std::array::from_fn(|_| Default::default()));
            state.0.set(start, Relaxed);
            state
        };
        let group = move |(word, cells): &State<N>, me: usize| {
            let mut participant = Participant::new(word, me, N);
            for (round, tag) in (1..=rounds).zip(TAGS) {
                cells[me][round % 2].replace(round);
                // The other groups pass another tag, and have to get group 0's back.
                let mine = if me == 0 { tag } else { !tag };
                assert_eq!(participant.pass(word, mine, pause), Some(tag));
                cells.iter().for_each(|cell| assert_eq!(cell[round % 2].get(), round));
            }
        };
        let next_launch = move |(word, _): &State<N>, _| {
            assert_eq!(word.get(Relaxed) >> 32, start.wrapping_add((rounds as u64) << 56) >> 32);
            assert_eq!(Participant::new(word, 0, 1).pass(word, 7, || false), Some(7));
        };
        check(preemptions, [GPU; N], new, group, next_launch);
    }
}

#[test]
fn one_group() {
    meet::<1>(0, 4);
}

#[test]
fn two_groups() {
    meet::<2>(2, 4);
}

#[test]
fn three_groups() {
    meet::<3>(1, 2);
}

#[test]
fn gives_up_without_the_others() {
    let alone = |word: &Checked, _| Participant::new(word, 0, 2).pass(word, 1, || false);
    check(0, [GPU], Checked::default, alone, |_, tags| assert_eq!(tags, [None]));
}
