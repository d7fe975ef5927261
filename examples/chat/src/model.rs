//! A Llama model on a device, which takes one token at a time through plain launches.

use super::attention::{attend, attend_in_groups};
use super::kernels::{self, RUN, embed};
use anyhow::{Context, Result, ensure};
use crosslane::{bf16, prelude::*};
use crosslane_algorithms::{Random, prelude::*};

/// The sizes and constants of a model.
#[derive(Clone)]
pub struct Shape {
    pub layers: usize,
    pub hidden: usize,
    /// The width of the feed-forward layers.
    pub inner: usize,
    pub heads: usize,
    /// The heads that have keys and values of their own.
    pub key_heads: usize,
    pub vocabulary: usize,
    pub epsilon: f32,
    /// The angle for each position, for each pair of a head's values.
    pub frequencies: Vec<f32>,
    /// The output's matrix is the embedding.
    pub is_tied: bool,
}

struct Layer {
    /// The matrices for the queries, the keys and the values, one below another.
    attention_in: Buffer<bf16>,
    attention_out: Buffer<bf16>,
    /// The rows of the gate and of what it gates, in turns.
    inner_in: Buffer<bf16>,
    inner_out: Buffer<bf16>,
    /// For each position, its keys and then its values.
    cache: Buffer<f32>,
}

pub struct Model {
    queue: Queue,
    shape: Shape,
    /// How many tokens the model has read.
    pub position: usize,
    embedding: Buffer<bf16>,
    layers: Vec<Layer>,
    /// The gains of each layer's two norms, and of the last norm.
    gains: Vec<Buffer<bf16>>,
    output: Option<Buffer<bf16>>,
    /// The cosine and the sine of each angle at each position.
    turns: Buffer<[f32; 2]>,
    x: Buffer<f32>,
    queries: Buffer<f32>,
    attended: Buffer<f32>,
    activated: Buffer<f32>,
    /// The logits, and a spare element if the vocabulary is odd.
    logits: Buffer<f32>,
}

fn is_gpu(queue: &Queue) -> bool {
    queue.device().cuda().is_ok() || queue.device().opencl().is_ok_and(|it| it.is_gpu)
}

/// Launches a product with rows of that `width`, and with its number of pairs of rows if no argument gives that. A GPU
/// needs many items on each pair to read its memory in whole lines, and a CPU does not. One warp takes a short
/// pair, which then needs no barrier. For a long one, the caller gives the items and their turns.
macro_rules! project {
    ($queue:ident, $width:expr, [$items:literal, $turns:literal], $kernel:ident($($argument:expr),*) $(, $pairs:expr)?) => {
        match (is_gpu($queue), $width) {
            (true, ..=1536) => $queue.launch(kernels::$kernel::<32, 1, 3>($($argument),*)$(.groups($pairs))?),
            (true, _) => $queue.launch(kernels::$kernel::<$items, 1, $turns>($($argument),*)$(.groups($pairs))?),
            (false, _) => $queue.launch(kernels::$kernel::<16, 16, 1>($($argument),*)$(.groups($pairs / 16))?),
        }
    };
}

/// Takes the rows of each block of `rows` rows in turns from the block's two halves.
fn interleaved(matrix: &[bf16], width: usize, rows: usize) -> Vec<bf16> {
    let blocks = matrix.chunks(rows * width).map(|it| it.split_at(rows / 2 * width));
    let pairs = blocks.flat_map(|(low, high)| low.chunks(width).zip(high.chunks(width)));
    pairs.flat_map(|(low, high)| [low, high]).collect::<Vec<_>>().concat()
}

impl Model {
    /// `tensor` gives the elements of the tensor of a name, which has that shape.
    pub fn new(
        queue: &Queue,
        shape: &Shape,
        context: usize,
        tensor: impl Fn(&str, &[usize]) -> Result<Vec<bf16>>,
    ) -> Result<Self> {
        let &Shape { hidden, inner, heads, key_heads, vocabulary, .. } = shape;
        let size = 2 * shape.frequencies.len();
        let is_regular = [hidden, inner, size].iter().all(|it| *it > 0 && it.is_multiple_of(RUN));
        ensure!(
            is_regular,
            "the model's widths ({hidden}, {inner}, and {size} for a head) are not multiples of {RUN}"
        );
        ensure!(size <= 256, "the model's heads are {size} wide, and the limit is 256");
        ensure!(
            key_heads > 0 && heads.is_multiple_of(key_heads),
            "the model's {heads} heads cannot share {key_heads} sets of keys"
        );
        let load = |name: &str, shape: &[usize]| tensor(&format!("{name}.weight"), shape);
        let upload = |name: &str, shape: &[usize]| {
            Ok::<_, anyhow::Error>(queue.upload(&load(name, shape)?)?)
        };
        let (wide, narrow, mut gains) = (heads * size, key_heads * size, Vec::new());
        let layer = |number| {
            let name = |part: &str| format!("model.layers.{number}.{part}");
            let rows = |part: &str, rows| load(&name(part), &[rows, hidden]);
            gains.push(upload(&name("input_layernorm"), &[hidden])?);
            gains.push(upload(&name("post_attention_layernorm"), &[hidden])?);
            let turned =
                [rows("self_attn.q_proj", wide)?, rows("self_attn.k_proj", narrow)?].concat();
            let heads =
                [interleaved(&turned, hidden, size), rows("self_attn.v_proj", narrow)?].concat();
            let gates = [rows("mlp.gate_proj", inner)?, rows("mlp.up_proj", inner)?].concat();
            Ok(Layer {
                attention_in: queue.upload(&heads)?,
                attention_out: upload(&name("self_attn.o_proj"), &[hidden, wide])?,
                inner_in: queue.upload(&interleaved(&gates, hidden, 2 * inner))?,
                inner_out: upload(&name("mlp.down_proj"), &[hidden, inner])?,
                cache: queue.zeroed(context * 2 * narrow)?,
            })
        };
        let embedding = upload("model.embed_tokens", &[vocabulary, hidden])?;
        let layers = (0..shape.layers).map(layer).collect::<Result<_>>()?;
        gains.push(upload("model.norm", &[hidden])?);
        let angles = (0..context)
            .flat_map(|position| shape.frequencies.iter().map(move |it| position as f32 * it));
        Ok(Self {
            queue: queue.clone(),
            shape: shape.clone(),
            position: 0,
            embedding,
            layers,
            gains,
            output: (!shape.is_tied)
                .then(|| upload("lm_head", &[vocabulary, hidden]))
                .transpose()?,
            turns: queue.upload(&angles.map(|it| [it.cos(), it.sin()]).collect::<Vec<_>>())?,
            x: queue.zeroed(hidden)?,
            queries: queue.zeroed(wide)?,
            attended: queue.zeroed(wide)?,
            activated: queue.zeroed(inner)?,
            logits: queue.zeroed(vocabulary.next_multiple_of(2))?,
        })
    }

    /// Takes the next token through all the layers.
    pub fn read(&mut self, token: usize) -> Result<()> {
        let Self { queue, position, gains, x, queries, attended, activated, .. } = self;
        let Shape { hidden, inner, heads, key_heads, epsilon, vocabulary, .. } = self.shape;
        ensure!(
            token < vocabulary,
            "the tokenizer gave token {token}, but the model has only {vocabulary}"
        );
        let (at, half) = (*position, self.shape.frequencies.len());
        let (size, row, pairs) = (2 * half, 4 * key_heads * half, (heads + 2 * key_heads) * half);
        let turns = self.turns.slice(at * half..(at + 1) * half)?;
        let embedded = self.embedding.slice(token * hidden..(token + 1) * hidden)?;
        queue.launch(embed(embedded, &mut *x))?;
        for (layer, gains) in self.layers.iter_mut().zip(gains.chunks(2)) {
            let Layer { attention_in, attention_out, inner_in, inner_out, cache } = layer;
            let new = cache.slice_mut(at * row..(at + 1) * row)?.cast_mut()?;
            project!(
                queue,
                hidden,
                [128, 2],
                project_heads(
                    epsilon,
                    attention_in.cast()?,
                    gains[0].cast()?,
                    x.cast()?,
                    turns,
                    queries.cast_mut()?,
                    new
                ),
                pairs
            )?;
            let (sharing, pitch) = ((heads / key_heads) as u32, row / 8);
            let (queries, cache) = (queries.cast()?, cache.slice(..(at + 1) * row)?.cast()?);
            macro_rules! in_groups {
                ($lanes:literal) => {{
                    let out = attended.shaped_mut([size, heads])?;
                    queue.launch(attend_in_groups::<$lanes>(sharing, pitch, queries, cache, out))
                }};
            }
            match size / 8 {
                _ if queue.device().cpu().is_ok() => {
                    let out = attended.shaped_mut([size * heads])?.patches([size])?;
                    queue.launch(attend(sharing, pitch, queries, cache, out))
                }
                ..=8 => in_groups!(8),
                9..=16 => in_groups!(16),
                _ => in_groups!(32),
            }?;
            project!(
                queue,
                heads * size,
                [64, 2],
                project_back(attention_out.cast()?, attended.cast()?, x.cast_mut()?)
            )?;
            project!(
                queue,
                hidden,
                [128, 2],
                project_gates(
                    epsilon,
                    inner_in.cast()?,
                    gains[1].cast()?,
                    x.cast()?,
                    &mut *activated
                )
            )?;
            project!(
                queue,
                inner,
                [128, 1],
                project_back(inner_out.cast()?, activated.cast()?, x.cast_mut()?)
            )?;
        }
        *position += 1;
        Ok(())
    }

    /// The token after those that have been read: the likeliest at temperature 0, and else a sample.
    pub fn predict(&mut self, temperature: f32, seed: u64) -> Result<usize> {
        let Self { queue, shape, gains, x, logits, .. } = self;
        let matrix = self.output.as_ref().unwrap_or(&self.embedding);
        project!(
            queue,
            shape.hidden,
            [64, 2],
            project_out(
                shape.epsilon,
                matrix.cast()?,
                gains[2 * shape.layers].cast()?,
                x.cast()?,
                logits.cast_mut()?
            )
        )?;
        let mut logits = logits.slice_mut(..shape.vocabulary)?;
        if temperature > 0.0 {
            // With Gumbel noise, the greatest logit is a sample of their softmax.
            let random = Random::new(seed).stream(self.position as u64);
            let ln = crosslane::math::ln;
            queue.for_each(&mut logits, move |index, logit| {
                *logit -= temperature * ln(-ln(random.uniform(index)))
            })?;
        }
        let (token, logit) = queue
            .min_by_key(&logits, |it| -it)?
            .read(queue)?
            .get()
            .context("the model has no tokens")?;
        ensure!(logit.is_finite(), "the model's output is {logit}; its weights may be damaged");
        Ok(token)
    }
}
