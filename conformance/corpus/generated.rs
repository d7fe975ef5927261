//! Runs the programs that `generator.rs` has written. `programs.rs` in `OUT_DIR` has their source.

use crate::Outcome;
use crate::inputs::{self, Digest, tame};
use crosslane::Scalar;
use crosslane::prelude::*;

#[kernel]
fn run_batch<F: Fn(usize, [u128; 3]) -> u64 + Scalar>(
    item: Item,
    batch: F,
    inputs: &[[u128; 3]],
    digest: &mut u64,
) {
    *digest = batch(item.index() / inputs.len(), inputs[item.index() % inputs.len()]);
}

fn compare(
    device: &Device,
    first: u64,
    count: usize,
    batch: impl Fn(usize, [u128; 3]) -> u64 + Scalar,
) -> Outcome {
    let (queue, inputs) = (device.queue()?, inputs::triples(4096));
    let mut digests = queue.zeroed(count * inputs.len())?;
    queue.launch(run_batch(batch, &queue.upload(&inputs)?, &mut digests))?;
    let differs = |(number, digests): (usize, &[u64])| {
        let (input, _) =
            inputs.iter().zip(digests).find(|(input, it)| batch(number, **input) != **it)?;
        Some(
            format!("seed {} differs for {input:#x?}", first + number as u64)
                .replace(['\n', ' '], " "),
        )
    };
    let differences: Vec<_> =
        queue.download(&digests)?.chunks(inputs.len()).enumerate().filter_map(differs).collect();
    if differences.is_empty() { Ok(()) } else { Err(differences.join("\n").into()) }
}

#[allow(clippy::all, unused, reason = "random programs do pointless things")]
mod programs {
    use super::{Digest, compare, tame};
    include!(concat!(env!("OUT_DIR"), "/programs.rs"));
}

pub use programs::BATCHES;
