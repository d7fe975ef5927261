//! The example `chat` with random weights, in ns for each token, as `peers/decode.py` times its peers.

#[path = "../../examples/chat/src/attention.rs"]
mod attention;
#[path = "../../examples/chat/src/kernels.rs"]
mod kernels;
#[path = "../../examples/chat/src/model.rs"]
mod model;

use crate::Bench;
use anyhow::Result;
use crosslane::bf16;
use crosslane_algorithms::Random;
use model::{Model, Shape};
use std::time::Instant;

const POSITIONS: std::ops::Range<usize> = 32..288;

pub(crate) fn token(
    bench: &Bench,
    [layers, hidden, inner, heads, key_heads, vocabulary]: [usize; 6],
) -> Result<f64> {
    let frequencies = (0..32).map(|pair| 1e5_f32.powf(pair as f32 / -32.0)).collect();
    let shape = Shape {
        layers,
        hidden,
        inner,
        heads,
        key_heads,
        vocabulary,
        epsilon: 1e-5,
        frequencies,
        is_tied: true,
    };
    let noise = Vec::from_iter((0..65_521).map(|index| 0.02 * Random::new(1).normal(index)));
    let tensor = |_: &str, extent: &[usize]| {
        let weights = noise.iter().cycle().take(extent.iter().product());
        Ok(weights.map(|it| bf16::from_f32(it + f32::from(extent.len() == 1))).collect())
    };
    let queue = bench.device.queue()?;
    let (mut model, mut times) = (Model::new(&queue, &shape, POSITIONS.end, tensor)?, Vec::new());
    for _ in 0..bench.pick(1, 5) {
        model.position = 0;
        (0..POSITIONS.start).try_for_each(|token| model.read(token))?;
        let mut token = model.predict(0.0, 0)?;
        let start = Instant::now();
        for _ in POSITIONS {
            token = model.read(token).and_then(|()| model.predict(0.0, 0))?;
        }
        times.push(start.elapsed().as_nanos() as f64 / POSITIONS.len() as f64);
    }
    Ok(crate::median(times))
}
