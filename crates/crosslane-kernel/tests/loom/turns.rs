use crate::facade::{Checked, Data, check, until};
use crosslane_kernel::atomic::Ordering::Relaxed;
use crosslane_kernel::sync::protocol::turns::{self, Ticket};
use crosslane_kernel::sync::protocol::{GPU, HOST, Word};

#[derive(Default)]
struct Turnstile {
    counter: Checked,
    /// Each tile counts its turns.
    tiles: [(Checked, Data<usize>); 2],
}

impl Turnstile {
    fn take_turn(&self, groups: usize, tiles: usize) -> Ticket {
        let ticket = Ticket::draw(&self.counter, groups as u32, tiles as u32);
        let (word, turns) = &self.tiles[ticket.tile];
        until(|| ticket.is_due(word));
        assert_eq!(turns.replace(if ticket.is_last { 0 } else { ticket.turn + 1 }), ticket.turn);
        ticket.pass_on(word);
        ticket
    }
}

/// Runs `N` groups over `tiles` tiles. No counter can wrap, since every launch starts from zero.
fn launch<const N: usize>(preemptions: usize, tiles: usize) {
    let end = move |turnstile: &Turnstile, tickets: [Ticket; N]| {
        let mut drawn = tickets.map(|it| (it.turn, it.tile, it.is_last));
        drawn.sort();
        assert_eq!(drawn, std::array::from_fn(|n| (n / tiles, n % tiles, n + tiles >= N)));
        assert_eq!(turnstile.counter.get(Relaxed), 0);
        assert!(turnstile.tiles.iter().all(|(word, _)| word.get(Relaxed) == 0));
        let next_launch = [(); N].map(|()| turnstile.take_turn(N, tiles));
        assert_eq!(next_launch.map(|it| (it.turn, it.tile, it.is_last)), drawn);
    };
    check(preemptions, [GPU; N], Turnstile::default, move |it, _| it.take_turn(N, tiles), end);
}

#[test]
fn three_turns_at_one_tile() {
    launch::<3>(2, 1);
}

#[test]
fn tiles_with_unequal_turns() {
    launch::<3>(2, 2);
}

#[test]
fn fewer_groups_than_tiles() {
    launch::<1>(0, 2);
}

#[test]
fn a_semaphore_goes_back_and_forth() {
    for start in [0, u32::MAX - 1] {
        let value = move |turn: u32| u64::from(start.wrapping_add(turn));
        let new = move || {
            let state = <(Checked, Data<u32>)>::default();
            turns::release(&state.0, value(0));
            state
        };
        let thread = move |(word, data): &(Checked, Data<u32>), me| {
            for turn in [me as u32, me as u32 + 2] {
                until(|| turns::state(word) == value(turn));
                assert_eq!(data.replace(turn + 1), turn);
                turns::release(word, value(turn + 1));
            }
        };
        check(3, [HOST, GPU], new, thread, |(_, data), _| assert_eq!(data.get(), 4));
    }
}
