//! What proptest draws and shrinks. Any sketch stands for a valid program, since it names slots
//! that are filled on their first use, and its other numbers wrap around.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::{array, bool, option};

pub const QUEUES: usize = 4;
pub const BUFFERS: usize = 5;
pub const GATES: usize = 3;
pub const GRAPHS: usize = 2;

#[derive(Clone, Debug)]
pub struct Sketch {
    pub items: Vec<Item>,
    pub devices: Vec<usize>,
    /// Each one's device, and whether it is out of order.
    pub queues: [(usize, bool); QUEUES],
    /// Each one's first queue, whether it is pinned, and its length.
    pub buffers: [(usize, bool, usize); BUFFERS],
    pub failing_gates: [bool; GATES],
}

#[derive(Clone, Debug)]
pub enum Item {
    One(Draw),
    Record(usize, Vec<Draw>),
    /// With a bit for each shared buffer.
    Threads(usize, Vec<Vec<Draw>>),
}

#[derive(Clone, Debug)]
pub struct Draw {
    pub kind: Kind,
    /// A queue, or whatever else the kind has to choose.
    pub pick: usize,
    pub value: u32,
    /// A buffer and a start.
    pub to: (usize, usize),
    pub from: (usize, usize),
    /// Without one, as much as fits.
    pub len: Option<usize>,
    pub after: Vec<After>,
}

#[derive(Clone, Copy, Debug)]
pub enum After {
    /// Counted back from the latest.
    Event(usize),
    Gate(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Fill,
    Write,
    Mix,
    Copy,
    Blend,
    HostBlend,
    Panic,
    HostPanic,
    Barrier,
    Marker,
    Replay,
    Open,
    Read,
    Wait,
    DropBuffer,
    DropQueue,
    DropGraph,
}

const WEIGHTS: [(Kind, usize); 17] = [
    (Kind::Fill, 5),
    (Kind::Write, 5),
    (Kind::Mix, 10),
    (Kind::Copy, 10),
    (Kind::Blend, 10),
    (Kind::HostBlend, 5),
    (Kind::Panic, 1),
    (Kind::HostPanic, 1),
    (Kind::Barrier, 3),
    (Kind::Marker, 2),
    (Kind::Replay, 8),
    (Kind::Open, 4),
    (Kind::Read, 5),
    (Kind::Wait, 3),
    (Kind::DropBuffer, 2),
    (Kind::DropQueue, 2),
    (Kind::DropGraph, 1),
];

fn draw() -> impl Strategy<Value = Draw> {
    let kinds: Vec<_> = WEIGHTS.iter().flat_map(|&(kind, weight)| vec![kind; weight]).collect();
    let number = || option::weighted(0.5, 0..4096_usize);
    let place = || (0..BUFFERS, number().prop_map(Option::unwrap_or_default));
    let after = prop_oneof![
        3 => (0..8_usize).prop_map(After::Event),
        2 => (0..GATES).prop_map(After::Gate),
    ];
    let after = option::weighted(0.25, vec(after, 1..=2)).prop_map(Option::unwrap_or_default);
    (prop::sample::select(kinds), 0..12_usize, 0..100_u32, place(), place(), number(), after)
        .prop_map(|(kind, pick, value, to, from, len, after)| Draw {
            kind,
            pick,
            value,
            to,
            from,
            len,
            after,
        })
}

/// A few kernels over whole buffers, several times over on one queue, which is what a device fuses.
fn kernel_loop() -> impl Strategy<Value = Vec<Item>> {
    // A long loop fills a GPU's batches. It has few kernels, so that other programs find its runs compiled.
    let without_waits = draw().prop_map(|it| Draw { after: Vec::new(), ..it });
    let body =
        prop_oneof![(vec(draw(), 1..5), 1..5_usize), (vec(without_waits, 1..3), 10..40_usize)];
    (body, 0..12_usize).prop_map(|((draws, turns), pick)| {
        let whole = |(place, draw): (usize, &Draw)| {
            let kind = match draw.value {
                // A kernel panics in one turn at most.
                ..12 if place / draws.len() == draw.pick * turns / 12 => Kind::Panic,
                ..50 => Kind::Mix,
                _ => Kind::Blend,
            };
            Item::One(Draw {
                kind,
                pick,
                to: (draw.to.0, 0),
                from: (draw.from.0, 0),
                len: None,
                ..draw.clone()
            })
        };
        draws.iter().cycle().take(turns * draws.len()).enumerate().map(whole).collect()
    })
}

/// Sketches for that many devices, of which each uses up to three.
pub fn sketches(devices: usize) -> impl Strategy<Value = Sketch> {
    let item = prop_oneof![
        24 => draw().prop_map(|it| vec![Item::One(it)]),
        2 => (0..GRAPHS, vec(draw(), 0..8)).prop_map(|(slot, draws)| vec![Item::Record(slot, draws)]),
        1 => (0..1_usize << BUFFERS, vec(vec(draw(), 0..8), 2..=3))
            .prop_map(|(shared, threads)| vec![Item::Threads(shared, threads)]),
        1 => kernel_loop(),
    ];
    // The longer ones take several blocks of a GPU, and the longest are written without staging.
    let len = prop_oneof![900 => 1..40_usize, 99 => 40..1200_usize, 1 => 66_000..70_000_usize];
    (
        vec(item, 0..48),
        vec(0..devices, 1..=3),
        array::uniform((0..6_usize, bool::ANY)),
        array::uniform((0..QUEUES, bool::weighted(0.3), len)),
        array::uniform(bool::weighted(0.2)),
        // One length for all buffers, so that their kernels can be fused. A CPU fuses only the longer ones.
        option::weighted(0.3, prop_oneof![5 => 1..600_usize, 1 => 8192..9000_usize]),
    )
        .prop_map(|(items, devices, queues, buffers, failing_gates, common)| Sketch {
            items: items.concat(),
            devices,
            queues,
            buffers: buffers
                .map(|(queue, is_pinned, len)| (queue, is_pinned, common.unwrap_or(len))),
            failing_gates,
        })
}
