//! A Llama model on a device, which takes one token at a time through plain launches.

use super::kernels::{self, RUN, activate, attend, embed, normalise, rotate, store_column};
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
    norms: [Buffer<bf16>; 2],
    /// The matrices for the queries, the keys and the values, one below another.
    attention_in: Buffer<bf16>,
    attention_out: Buffer<bf16>,
    /// The matrices for the gate and for what it gates.
    inner_in: Buffer<bf16>,
    inner_out: Buffer<bf16>,
    keys: Buffer<f32>,
    values: Buffer<f32>,
}

pub struct Model {
    queue: Queue,
    shape: Shape,
    /// The most tokens, and how many the model has read.
    context: usize,
    pub position: usize,
    embedding: Buffer<bf16>,
    layers: Vec<Layer>,
    norm: Buffer<bf16>,
    output: Option<Buffer<bf16>>,
    /// The cosine and the sine of each angle at each position.
    turns: Buffer<[f32; 2]>,
    x: Buffer<f32>,
    normed: Buffer<f32>,
    projected: Buffer<f32>,
    queries: Buffer<f32>,
    attended: Buffer<f32>,
    gates: Buffer<f32>,
    activated: Buffer<f32>,
    logits: Buffer<f32>,
}

/// A GPU needs several items on each row to read its memory in whole lines, and a CPU does not.
fn project(
    queue: &Queue,
    adds: bool,
    matrix: &Buffer<bf16>,
    x: &Buffer<f32>,
    out: &mut Buffer<f32>,
) -> crosslane::Result<Event> {
    match queue.device().cpu() {
        Ok(_) => queue.launch(kernels::project::<1, 64>(adds, matrix.cast()?, x.cast()?, out)),
        Err(_) => queue.launch(kernels::project::<16, 4>(adds, matrix.cast()?, x.cast()?, out)),
    }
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
        let (size, context) = (2 * shape.frequencies.len(), context.next_multiple_of(RUN));
        let is_regular = [hidden, inner, size].iter().all(|it| *it > 0 && it.is_multiple_of(RUN));
        ensure!(
            is_regular,
            "the model's widths ({hidden}, {inner}, and {size} for a head) are not multiples of {RUN}"
        );
        ensure!(
            key_heads > 0 && heads.is_multiple_of(key_heads),
            "the model's {heads} heads cannot share {key_heads} sets of keys"
        );
        let upload = |prefix: &str, parts: &[(&str, &[usize])]| -> Result<_> {
            let parts =
                parts.iter().map(|(name, shape)| tensor(&format!("{prefix}{name}.weight"), shape));
            Ok(queue.upload(&parts.collect::<Result<Vec<_>>>()?.concat())?)
        };
        let (wide, narrow) = (heads * size, key_heads * size);
        let layer = |number| {
            let upload =
                |parts: &[(&str, &[usize])]| upload(&format!("model.layers.{number}."), parts);
            Ok(Layer {
                norms: [
                    upload(&[("input_layernorm", &[hidden])])?,
                    upload(&[("post_attention_layernorm", &[hidden])])?,
                ],
                attention_in: upload(&[
                    ("self_attn.q_proj", &[wide, hidden]),
                    ("self_attn.k_proj", &[narrow, hidden]),
                    ("self_attn.v_proj", &[narrow, hidden]),
                ])?,
                attention_out: upload(&[("self_attn.o_proj", &[hidden, wide])])?,
                inner_in: upload(&[
                    ("mlp.gate_proj", &[inner, hidden]),
                    ("mlp.up_proj", &[inner, hidden]),
                ])?,
                inner_out: upload(&[("mlp.down_proj", &[hidden, inner])])?,
                keys: queue.zeroed(context * narrow)?,
                values: queue.zeroed(context * narrow)?,
            })
        };
        let angles = (0..context)
            .flat_map(|position| shape.frequencies.iter().map(move |it| position as f32 * it));
        Ok(Self {
            queue: queue.clone(),
            shape: shape.clone(),
            context,
            position: 0,
            embedding: upload("model.", &[("embed_tokens", &[vocabulary, hidden])])?,
            layers: (0..shape.layers).map(layer).collect::<Result<_>>()?,
            norm: upload("model.", &[("norm", &[hidden])])?,
            output: (!shape.is_tied)
                .then(|| upload("", &[("lm_head", &[vocabulary, hidden])]))
                .transpose()?,
            turns: queue.upload(&angles.map(|it| [it.cos(), it.sin()]).collect::<Vec<_>>())?,
            x: queue.zeroed(hidden)?,
            normed: queue.zeroed(hidden)?,
            projected: queue.zeroed(wide + 2 * narrow)?,
            queries: queue.zeroed(wide)?,
            attended: queue.zeroed(wide)?,
            gates: queue.zeroed(2 * inner)?,
            activated: queue.zeroed(inner)?,
            logits: queue.zeroed(vocabulary)?,
        })
    }

    /// Takes the next token through all the layers.
    pub fn read(&mut self, token: usize) -> Result<()> {
        let Self {
            queue,
            context,
            position,
            x,
            normed,
            projected,
            queries,
            attended,
            gates,
            activated,
            ..
        } = self;
        let Shape { hidden, inner, heads, key_heads, epsilon, vocabulary, .. } = self.shape;
        let half = self.shape.frequencies.len();
        ensure!(
            token < vocabulary,
            "the tokenizer gave token {token}, but the model has only {vocabulary}"
        );
        let (at, size, context) = (*position, 2 * half, *context);
        let (wide, narrow, runs) = (heads * size, key_heads * size, (at + 1).div_ceil(RUN));
        let turns = self.turns.slice(at * half..(at + 1) * half)?;
        queue
            .launch(embed(self.embedding.slice(token * hidden..(token + 1) * hidden)?, &mut *x))?;
        for Layer { norms, keys, values, attention_in, attention_out, inner_in, inner_out } in
            &mut self.layers
        {
            queue.launch(normalise(epsilon, &*x, &norms[0], normed.shaped_mut([hidden, 1])?))?;
            project(queue, false, attention_in, normed, projected)?;
            let (query, key) = (
                projected.slice(..wide)?.shaped([size, heads])?,
                projected.slice(wide..wide + narrow)?.shaped([size, key_heads])?,
            );
            queue.launch(rotate(turns, query, &mut *queries).over([size, heads]))?;
            queue.launch(
                rotate(turns, key, keys.slice_mut(at * narrow..(at + 1) * narrow)?)
                    .over([size, key_heads]),
            )?;
            let column = values.shaped_mut([context, narrow])?.window([at..at + 1, 0..narrow])?;
            queue.launch(store_column(projected.slice(wide + narrow..)?, column))?;

            let query = queries.cast()?.shaped([size / RUN, heads])?;
            let keys = keys.slice(..(at + 1) * narrow)?.cast()?.shaped([narrow / RUN, at + 1])?;
            let values =
                values.cast()?.shaped([context / RUN, narrow])?.window([0..runs, 0..narrow])?;
            queue.launch(attend(
                heads / key_heads,
                runs * RUN,
                query,
                keys,
                values,
                attended.shaped_mut([size, heads])?,
            ))?;
            project(queue, true, attention_out, attended, x)?;

            queue.launch(normalise(epsilon, &*x, &norms[1], normed.shaped_mut([hidden, 1])?))?;
            project(queue, false, inner_in, normed, gates)?;
            queue.launch(activate(
                gates.slice(..inner)?,
                gates.slice(inner..)?,
                &mut *activated,
            ))?;
            project(queue, true, inner_out, activated, x)?;
        }
        *position += 1;
        Ok(())
    }

    /// The token after those that have been read: the likeliest at temperature 0, and else a sample.
    pub fn predict(&mut self, temperature: f32, seed: u64) -> Result<usize> {
        let Self { queue, shape, x, normed, logits, .. } = self;
        queue.launch(normalise(
            shape.epsilon,
            &*x,
            &self.norm,
            normed.shaped_mut([shape.hidden, 1])?,
        ))?;
        project(queue, false, self.output.as_ref().unwrap_or(&self.embedding), normed, logits)?;
        if temperature > 0.0 {
            // With Gumbel noise, the greatest logit is a sample of their softmax.
            let random = Random::new(seed).stream(self.position as u64);
            let ln = crosslane::math::ln;
            queue.for_each(&mut *logits, move |index, logit| {
                *logit -= temperature * ln(-ln(random.uniform(index)))
            })?;
        }
        let (token, logit) = queue
            .min_by_key(&*logits, |it| -it)?
            .read(queue)?
            .get()
            .context("the model has no tokens")?;
        ensure!(logit.is_finite(), "the model's output is {logit}; its weights may be damaged");
        Ok(token)
    }
}
