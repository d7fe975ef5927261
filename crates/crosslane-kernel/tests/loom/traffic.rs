//! The workloads and checks that the tests of the ring and of the pipe share.

use crate::facade::{check, pause};
use crosslane_kernel::sync::protocol::Refusal;

/// An item's producer, and its number among that producer's items.
pub type Item = [u32; 2];

pub trait Channel: 'static {
    /// Pushes the first few of `items`, and returns how many.
    fn try_push(&self, side: usize, items: &[Item]) -> Result<usize, Refusal>;

    fn try_pop(&self, side: usize, most: usize) -> Result<Vec<Item>, Refusal>;

    fn close(&self, side: usize);

    fn len(&self) -> usize;
}

/// What a thread does. A push or a pop also ends when the channel is closed.
#[derive(Clone, Copy)]
pub enum Role {
    /// The number of items, and the most in one batch.
    Push(usize, usize),
    Pop(usize, usize),
    /// One attempt to push up to this many items.
    TryPush(usize),
    Close,
    /// Closes, and then pops all that there is.
    CloseAndDrain,
}

#[derive(Default)]
pub struct Log {
    pub pushed: Vec<Item>,
    pub popped: Vec<Item>,
    /// A pop was refused as closed.
    saw_the_end: bool,
}

fn play(channel: &impl Channel, me: usize, side: usize, role: Role) -> Log {
    let mut log = Log::default();
    let items = |count: usize| Vec::from_iter((0..count as u32).map(|it| [me as u32, it]));
    match role {
        Role::Push(count, batch) => {
            for mut rest in items(count).chunks(batch) {
                while !rest.is_empty() {
                    match channel.try_push(side, rest) {
                        Ok(done) => log.pushed.extend(rest.split_off(..done).unwrap()),
                        Err(Refusal::Closed) => return log,
                        Err(refusal) => assert!(refusal == Refusal::Full && pause()),
                    }
                }
            }
        }
        Role::Pop(count, batch) => {
            while log.popped.len() < count && !log.saw_the_end {
                match channel.try_pop(side, batch.min(count - log.popped.len())) {
                    Ok(items) => log.popped.extend(items),
                    Err(Refusal::Closed) => log.saw_the_end = true,
                    Err(refusal) => assert!(refusal == Refusal::Empty && pause()),
                }
            }
        }
        Role::TryPush(count) => {
            log.pushed = items(channel.try_push(side, &items(count)).unwrap_or(0))
        }
        Role::Close => channel.close(side),
        Role::CloseAndDrain => {
            channel.close(side);
            return play(channel, me, side, Role::Pop(usize::MAX, 2));
        }
    }
    log
}

/// Checks that each item that went in comes out once, and in its producer's order. `drain` is a
/// side that may pop what the threads leave.
pub fn run<C: Channel, const N: usize>(
    preemptions: usize,
    (new, drain): (impl Fn() -> C + Send + Sync + 'static, usize),
    threads: [(usize, Role); N],
    also: impl Fn(&[Log; N]) + Send + Sync + 'static,
) {
    let thread = move |channel: &C, me: usize| play(channel, me, threads[me].0, threads[me].1);
    let end = move |channel: &C, logs: [Log; N]| {
        let (len, mut left) = (channel.len(), Vec::new());
        while let Ok(items) = channel.try_pop(drain, 2) {
            left.extend(items);
        }
        assert_eq!(len, left.len());
        let saw_the_end = logs.iter().any(|log| log.saw_the_end);
        assert!(!saw_the_end || left.is_empty(), "a pop was told `Closed` before {left:?}");
        for log in &logs {
            let order = [&log.popped[..], &left].concat();
            for producer in 0..N as u32 {
                assert!(order.iter().filter(|it| it[0] == producer).is_sorted(), "{order:?}");
            }
        }
        left.extend(logs.iter().flat_map(|log| &log.popped));
        left.sort();
        assert_eq!(left, Vec::from_iter(logs.iter().flat_map(|log| log.pushed.clone())));
        also(&logs);
    };
    check(preemptions, threads.map(|(side, _)| side), new, thread, end);
}

/// How many items went in.
pub fn pushed(logs: &[Log]) -> usize {
    logs.iter().map(|log| log.pushed.len()).sum()
}
