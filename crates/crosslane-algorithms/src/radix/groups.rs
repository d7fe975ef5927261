//! The sort on a GPU: the digits of all passes are counted first, and each pass is then a single launch.
//!
//! A group sorts its tile by the digit in group memory, so that it writes long runs. Its item `d` learns how
//! often earlier tiles have the digit `d` by decoupled look-back: a link has the tile's own
//! count first, and later that of all tiles up to it. An item that has waited for [`PATIENCE`] looks counts
//! the missing tile itself.
//!
//! The atomics are Relaxed. Phases order those in group memory, and a link has its count and its state in
//! one word.

use super::{DIGITS, Digit};
use crate::counts::{COUNTERS, Rows, each_element, groups, zero};
use crate::{is_gpu, load_striped, tile_range};
use crosslane::atomic::{Ordering::Relaxed, scope};
use crosslane::group::{Local, Member, Private};
use crosslane::memory::SliceMut;
use crosslane::{Result, Scalar, prelude::*, unroll};

const WARPS: usize = DIGITS / 32;
const PATIENCE: u32 = 4000;

/// A link's state is above this many bits of count. In pass `p` it is `2 * p + 1` for a tile's own count, and
/// one more for a prefix, so links need no clearing between passes.
const COUNT_BITS: u32 = 56;

/// Counts how often each of the keys' `BYTES` bytes has each digit, and zeroes the `words` of the passes.
#[kernel(joins)]
fn count_digits<const BYTES: usize, T: Element, F: Fn(T) -> u64 + Scalar>(
    group: &mut Group<DIGITS>,
    rank: F,
    x: Portion<T>,
    mut row: PerRow<u32>,
    words: Scatter<u64>,
) {
    // Neighbouring items use different copies of a counter.
    let (copies, items) = (COUNTERS / DIGITS / BYTES, DIGITS * group.count());
    let counters = group.atomics::<u32, COUNTERS>();
    group.phase(
        (),
        #[inline(always)]
        |item, ()| {
            zero(item, items, words);
            each_element(
                &x,
                item.local(),
                #[inline(always)]
                |element| {
                    for (byte, digit) in
                        rank(element).to_le_bytes().into_iter().take(BYTES).enumerate()
                    {
                        let counter =
                            (byte * DIGITS + usize::from(digit)) * copies + item.local() % copies;
                        counters.view(item)[counter].fetch_add(1, Relaxed);
                    }
                },
            );
        },
    );
    group.sweep(&mut row, |item, index, count| {
        let own = &counters.view(item)[index % (BYTES * DIGITS) * copies..][..copies];
        *count = own.iter().map(|it| it.load(Relaxed)).sum();
    });
}

/// An item's first place in its tile. Its others follow at distances of 32, so a warp's are consecutive.
#[inline(always)]
fn first_place<const ROUNDS: usize>(item: Member<'_>) -> usize {
    item.local() / 32 * 32 * ROUNDS + item.local() % 32
}

/// Each item's elements of a tile.
#[inline(always)]
fn load<const ROUNDS: usize, T: Element>(
    group: &mut Group<DIGITS>,
    tile: &[T],
) -> Private<[T; ROUNDS], DIGITS> {
    group.private(
        #[inline(always)]
        |item| load_striped(tile, first_place::<ROUNDS>(item)),
    )
}

/// Up to 24 numbers of `BITS` bits each, in few registers.
#[derive(Clone, Copy, Default)]
struct Packed<const BITS: usize>([u32; 12]);

impl<const BITS: usize> Packed<BITS> {
    #[inline(always)]
    fn get(&self, index: usize) -> usize {
        (self.0[index * BITS / 32] >> (index * BITS % 32)) as usize % (1 << BITS)
    }

    /// The number has to be zero before.
    #[inline(always)]
    fn set(&mut self, index: usize, number: usize) {
        self.0[index * BITS / 32] |= (number as u32) << (index * BITS % 32);
    }
}

/// Moves each element to its rank, a word at a time. An item then has the ranks `local + DIGITS * round`.
#[inline(always)]
fn exchange<const ROUNDS: usize, const TILE: usize, T: Element>(
    group: &mut Group<DIGITS>,
    words: &Local<Atomic<u32, scope::Group>, TILE>,
    ranks: &Private<(Packed<16>, u32), DIGITS>,
    elements: &mut Private<[T; ROUNDS], DIGITS>,
) {
    for first in (0..size_of::<T>().div_ceil(4)).map(|word| 4 * word) {
        let len = (size_of::<T>() - first).min(4);
        group.phase(
            (),
            #[inline(always)]
            |item, ()| {
                unroll::<ROUNDS>(
                    0..ROUNDS,
                    #[inline(always)]
                    |round| {
                        let (mut word, rank) = ([0; 4], ranks[item].0.get(round).min(TILE - 1));
                        word[..len].copy_from_slice(
                            &bytemuck::bytes_of(&elements[item][round])[first..][..len],
                        );
                        words.view(item)[rank].store(u32::from_ne_bytes(word), Relaxed);
                    },
                );
            },
        );
        group.phase(
            &mut *elements,
            #[inline(always)]
            |item, elements| {
                unroll::<ROUNDS>(
                    0..ROUNDS,
                    #[inline(always)]
                    |round| {
                        let word = words.view(item)[round * DIGITS + item.local()]
                            .load(Relaxed)
                            .to_ne_bytes();
                        bytemuck::bytes_of_mut(&mut elements[round])[first..][..len]
                            .copy_from_slice(&word[..len]);
                    },
                );
            },
        );
    }
}

/// How often the tiles before `tile` have the item's digit. `count` gives that for one tile.
#[inline(always)]
fn look_back(
    link: impl Fn(usize) -> u64,
    mut tile: usize,
    own_state: u64,
    count: impl Fn(usize) -> u64,
) -> u64 {
    let (mut sum, mut patience) = (0, PATIENCE);
    while tile > 0 {
        let (links, start): ([_; 4], _) =
            (core::array::from_fn(|back| link(tile.saturating_sub(1 + back))), tile);
        for (back, link) in links.into_iter().enumerate() {
            if tile > 0 && tile + back == start && link >> COUNT_BITS >= own_state {
                sum += link % (1 << COUNT_BITS);
                tile = if link >> COUNT_BITS == own_state { tile - 1 } else { 0 };
            }
        }
        patience = if tile == start { patience - 1 } else { PATIENCE };
        if patience == 0 {
            (sum, tile, patience) = (sum + count(tile - 1), tile - 1, PATIENCE);
        }
    }
    sum
}

/// One pass, for tiles of `TILE = ROUNDS * DIGITS` elements. `values` is empty if the elements have none.
#[kernel(max_registers = 128)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place<
    const ROUNDS: usize,
    const TILE: usize,
    T: Element,
    V: Element,
    F: Fn(T) -> u64 + Scalar,
>(
    group: &mut Group<DIGITS>,
    digit: Digit<F>,
    only_publishes: bool,
    totals: &[u64],
    links: Atomics<u64>,
    x: &[T],
    values: &[V],
    out: Scatter<T>,
    out_values: Scatter<V>,
) {
    let (tile, state) = (group.index(), digit.shift as u64 / 4 + 1);
    let range = tile_range(tile, TILE, x.len());
    let (len, mut elements) = (range.len() as u32, load::<ROUNDS, T>(group, &x[range.clone()]));
    // The places past the end count as the last digit, and so keep the last ranks.
    let digit_at = |place: usize, element: T| {
        if (place as u32) < len { digit.of(element) } else { DIGITS - 1 }
    };
    let publish = |item: Member<'_>, state: u64, count: u64| {
        if let Some(link) = links.view(item).get(tile * DIGITS + item.local()) {
            link.store(state << COUNT_BITS | count, Relaxed);
        }
    };

    // For each warp and digit: first its count, and then the next rank.
    let (words, next) = (group.atomics::<u32, TILE>(), group.atomics::<u32, { WARPS * DIGITS }>());
    group.phase(
        (),
        #[inline(always)]
        |item, ()| {
            unroll::<ROUNDS>(
                0..ROUNDS,
                #[inline(always)]
                |round| {
                    let digit =
                        digit_at(first_place::<ROUNDS>(item) + 32 * round, elements[item][round]);
                    next.view(item)[item.local() / 32 * DIGITS + digit].fetch_add(1, Relaxed);
                },
            );
        },
    );
    let count = group.private(|item| {
        let count = (0..WARPS)
            .map(|warp| next.view(item)[warp * DIGITS + item.local()].load(Relaxed))
            .sum::<u32>();
        publish(item, state, count.into());
        u64::from(count)
    });
    if only_publishes {
        return;
    }
    // One scan gives each digit's start in the output, and in the low bits its start in the tile.
    let mut starts = group.private(|item| totals[item.local()] << 16 | count[item]);
    group.exclusive_scan(&mut starts, 0, u64::wrapping_add);
    group.phase((), |item, ()| {
        (0..WARPS).fold(u32::from(starts[item] as u16), |rank, warp| {
            rank + next.view(item)[warp * DIGITS + item.local()].swap(rank, Relaxed)
        });
    });

    // Beside its ranks, an item has its digit of the round.
    let digit_in = |item: Member<'_>, round: usize| {
        digit_at(first_place::<ROUNDS>(item) + 32 * round, elements[item][round]) as u32
    };
    let mut ranks = group.private(|item| (Packed::default(), digit_in(item, 0)));
    let mut subgroups = group.subgroups::<32>();
    unroll::<ROUNDS>(
        0..ROUNDS,
        #[inline(always)]
        |round| {
            let peers = subgroups.matching(&ranks, |it| it.1 as u8);
            let counter =
                |item: Member<'_>, digit: u32| item.local() / 32 * DIGITS + digit as usize % DIGITS;
            subgroups.phase(
                &mut ranks,
                #[inline(always)]
                |item, (ranks, digit)| {
                    let earlier = (peers[item] % (1 << (item.local() % 32))).count_ones();
                    ranks.set(
                        round,
                        (next.view(item)[counter(item, *digit)].load(Relaxed) + earlier) as usize,
                    );
                },
            );
            subgroups.phase(
                &mut ranks,
                #[inline(always)]
                |item, (ranks, digit)| {
                    if peers[item] >> (item.local() % 32) == 1 {
                        next.view(item)[counter(item, *digit)]
                            .store(ranks.get(round) as u32 + 1, Relaxed);
                    }
                    *digit = digit_in(item, (round + 1) % ROUNDS);
                },
            );
        },
    );
    exchange(group, &words, &ranks, &mut elements);

    // An element's place in the output is its rank plus its digit's shift.
    let shifts = group.local(
        #[inline(always)]
        |item| {
            let link = |tile: usize| links.view(item)[tile * DIGITS + item.local()].load(Relaxed);
            let recount = |tile: usize| {
                x[tile_range(tile, TILE, x.len())]
                    .iter()
                    .filter(|it| digit.of(**it) == item.local())
                    .count() as u64
            };
            let before = look_back(link, tile, state, recount);
            publish(item, state + 1, before + count[item]);
            ((starts[item] >> 16) + before).wrapping_sub(starts[item] % (1 << 16)) as usize
        },
    );
    let digits = group.private(
        #[inline(always)]
        |item| {
            let mut digits = Packed::<8>::default();
            unroll::<ROUNDS>(
                0..ROUNDS,
                #[inline(always)]
                |round| {
                    let (rank, element) = (round * DIGITS + item.local(), elements[item][round]);
                    if (rank as u32) < len {
                        digits.set(round, digit.of(element));
                        out.put(
                            item,
                            shifts.view(item)[digit.of(element)].wrapping_add(rank),
                            element,
                        );
                    }
                },
            );
            digits
        },
    );
    if !values.is_empty() {
        let mut values = load::<ROUNDS, V>(group, &values[range]);
        exchange(group, &words, &ranks, &mut values);
        group.phase(
            (),
            #[inline(always)]
            |item, ()| {
                unroll::<ROUNDS>(
                    0..ROUNDS,
                    #[inline(always)]
                    |round| {
                        let (rank, shift) = (
                            round * DIGITS + item.local(),
                            shifts.view(item)[digits[item].get(round)],
                        );
                        if (rank as u32) < len {
                            out_values.put(item, shift.wrapping_add(rank), values[item][round]);
                        }
                    },
                );
            },
        );
    }
}

/// The elements of each item, which fill about 24 registers.
const fn rounds<T, V>() -> usize {
    match if size_of::<T>() > size_of::<V>() { size_of::<T>() } else { size_of::<V>() } {
        ..=4 => 24,
        5..=8 => 12,
        _ => 4,
    }
}

/// What the passes of one sort share: the totals of each pass's digits, and then the links.
pub(super) struct Passes {
    words: Buffer<u64>,
    totals: usize,
    tiles: usize,
}

impl Passes {
    /// Submits the count of the digits, for keys of the size of `K`.
    #[track_caller]
    pub fn new<T: Element, V, K>(
        call @ (queue, name): (&Queue, &str),
        x: &SliceMut<'_, T>,
        rank: impl Fn(T) -> u64 + Scalar,
    ) -> Result<Self> {
        let (tiles, totals) =
            (x.len().div_ceil(rounds::<T, V>() * DIGITS), size_of::<K>() * DIGITS);
        let groups = groups::<T>(queue, x.len(), totals);
        let mut words = queue.scratch(totals + tiles.saturating_sub(1) * DIGITS)?;
        let mut counts = queue.scratch(totals * groups)?;
        let rows = counts.shaped_mut([totals, groups])?;
        macro_rules! count {
            ($bytes:literal) => {
                queue.submit(|cmd| {
                    cmd.name(name).launch(count_digits::<$bytes, _, _>(rank, x, rows, &mut words))
                })
            };
        }
        let counted = if const { size_of::<K>() == 1 } {
            count!(1)
        } else if const { size_of::<K>() == 2 } {
            count!(2)
        } else if const { size_of::<K>() == 4 } {
            count!(4)
        } else {
            count!(8)
        };
        counted?;
        let rows = Rows { counts: counts.slice(..)?, pitch: totals, width: totals };
        rows.add_to(call, words.slice_mut(..totals)?)?;
        Ok(Self { words, totals, tiles })
    }

    /// Submits the pass of one digit.
    #[track_caller]
    pub fn run<T: Element, V: Element>(
        &mut self,
        (queue, name): (&Queue, &str),
        digit: Digit<impl Fn(T) -> u64 + Scalar>,
        (x, values): &(SliceMut<'_, T>, SliceMut<'_, V>),
        (out, out_values): &mut (SliceMut<'_, T>, SliceMut<'_, V>),
    ) -> Result<Event> {
        let (totals, mut links) = self.words.slice_mut(..)?.split_at_mut(self.totals)?;
        let totals = totals.slice_mut(digit.shift / 8 * DIGITS..)?;
        // A device that is no GPU would count most tiles again, so there a first launch publishes all the counts.
        let mut only_publishes = self.tiles > 1 && !is_gpu(queue);
        macro_rules! in_rounds {
            ($rounds:literal) => {{
                let launch = place::<$rounds, { $rounds * DIGITS }, _, _, _>(
                    digit,
                    only_publishes,
                    &totals,
                    &mut links,
                    x,
                    values,
                    &mut *out,
                    &mut *out_values,
                );
                queue.submit(|cmd| cmd.name(name).launch(launch.groups(self.tiles)))?
            }};
        }
        loop {
            let event = if const { rounds::<T, V>() == 24 } {
                in_rounds!(24)
            } else if const { rounds::<T, V>() == 12 } {
                in_rounds!(12)
            } else {
                in_rounds!(4)
            };
            if !core::mem::take(&mut only_publishes) {
                return Ok(event);
            }
        }
    }
}
