//! Finds a model's files, in a folder or on the Hugging Face hub, and reads its shape and its weights.

use crate::model::{Model, Shape};
use anyhow::{Context, Result, bail, ensure};
use crosslane::Queue;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use std::collections::BTreeSet;
use std::f32::consts::TAU;
use std::path::{Path, PathBuf};

/// No size in a configuration may be larger.
const MAX_SIZE: u64 = 1 << 22;

pub enum Files {
    Folder(PathBuf),
    Hub(HFRepositorySync<RepoTypeModel>),
}

/// Shows a download's progress on the terminal.
struct Bar(ProgressBar);

impl Bar {
    fn new(name: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
        Ok(Self(bar.with_finish(ProgressFinish::AndClear)))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|it| self.0.set_position(it.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed)
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}

impl Files {
    pub fn new(model: &str) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        match model.split('/').collect::<Vec<_>>()[..] {
            [owner, name] if !name.is_empty() && !owner.is_empty() && !owner.starts_with('.') => {
                Ok(Self::Hub(HFClientSync::new()?.model(owner, name)))
            }
            _ => bail!("it is neither a folder nor a name of the form OWNER/MODEL"),
        }
    }

    /// `None` if the model has no such file.
    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let repository = match self {
            Self::Folder(folder) => return Ok(Some(folder.join(name)).filter(|it| it.exists())),
            Self::Hub(repository) => repository,
        };
        let file = || repository.download_file().filename(name);
        // A model that is in the cache needs no network.
        let found = match file().local_files_only(true).send() {
            Err(HFError::LocalEntryNotFound { .. }) => file().progress(Bar::new(name)?).send(),
            cached => cached,
        };
        match found {
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            other => other.map(Some).with_context(|| format!("cannot download {name}")),
        }
    }

    pub fn path(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.with_context(|| format!("it has no {name}"))
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let text = std::fs::read_to_string(self.path(name)?)
            .with_context(|| format!("cannot read {name}"))?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    pub fn json(&self, name: &str) -> Result<Value> {
        serde_json::from_str(&self.text(name)?).with_context(|| format!("{name} is not valid JSON"))
    }

    /// Puts the weights on the queue's device.
    pub fn load(&self, queue: &Queue, shape: &Shape, context: usize) -> Result<Model> {
        let mut names = BTreeSet::from(["model.safetensors".to_owned()]);
        if self.find("model.safetensors")?.is_none() {
            let index =
                self.json("model.safetensors.index.json").context("it has no model.safetensors")?;
            let files =
                index["weight_map"].as_object().context("its index has no `weight_map`")?.values();
            names = files.filter_map(Value::as_str).map(String::from).collect();
        }
        let read = |name: &String| {
            std::fs::read(self.path(name)?).with_context(|| format!("cannot read {name}"))
        };
        let contents = names.iter().map(read).collect::<Result<Vec<_>>>()?;
        let parse = |(name, bytes)| {
            SafeTensors::deserialize(bytes)
                .with_context(|| format!("{name} is truncated or damaged"))
        };
        let files = names
            .iter()
            .zip(contents.iter().map(Vec::as_slice))
            .map(parse)
            .collect::<Result<Vec<_>>>()?;
        Model::new(queue, shape, context, |name, expected| {
            let tensor = files
                .iter()
                .find_map(|it| it.tensor(name).ok())
                .with_context(|| format!("it has no tensor `{name}`"))?;
            ensure!(
                tensor.dtype() == Dtype::BF16,
                "`{name}` is in {:?}, and only BF16 is supported",
                tensor.dtype()
            );
            ensure!(
                tensor.shape() == expected,
                "`{name}` has the shape {:?}, and config.json implies {expected:?}",
                tensor.shape()
            );
            Ok(bytemuck::pod_collect_to_vec(tensor.data()))
        })
    }
}

pub fn size(config: &Value, key: &str) -> Result<usize> {
    let size = config[key].as_u64().filter(|it| (1..=MAX_SIZE).contains(it));
    size.map(|it| it as usize)
        .with_context(|| format!("config.json has no `{key}` from 1 to {MAX_SIZE}"))
}

/// Reads `config.json`.
pub fn shape(config: &Value) -> Result<Shape> {
    ensure!(
        config["model_type"] == "llama",
        "its type is {}, and only \"llama\" is supported",
        config["model_type"]
    );
    ensure!(
        config["hidden_act"].as_str().is_none_or(|it| it == "silu"),
        "its activation is {}, and only \"silu\" is supported",
        config["hidden_act"]
    );
    ensure!(
        config["attention_bias"] != true && config["mlp_bias"] != true,
        "its layers have biases, which are not supported"
    );
    let size_or =
        |key: &str, default| if config[key].is_null() { Ok(default) } else { size(config, key) };
    let (hidden, heads) = (size(config, "hidden_size")?, size(config, "num_attention_heads")?);
    Ok(Shape {
        layers: size(config, "num_hidden_layers")?,
        hidden,
        inner: size(config, "intermediate_size")?,
        heads,
        key_heads: size_or("num_key_value_heads", heads)?,
        vocabulary: size(config, "vocab_size")?,
        epsilon: config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
        frequencies: frequencies(config, size_or("head_dim", hidden / heads)?)?,
        is_tied: config["tie_word_embeddings"] == true,
    })
}

fn frequencies(config: &Value, head: usize) -> Result<Vec<f32>> {
    let rope = config.get("rope_parameters").unwrap_or(&config["rope_scaling"]);
    let number = |key: &str| rope.get(key).unwrap_or(&config[key]).as_f64().map(|it| it as f32);
    let base = number("rope_theta").unwrap_or(10_000.0);
    let plain = (0..head / 2).map(|pair| 1.0 / base.powf((2 * pair) as f32 / head as f32));
    let keys =
        ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"];
    Ok(match (rope.get("rope_type").unwrap_or(&rope["type"]).as_str(), keys.map(number)) {
        (None | Some("default"), _) => plain.collect(),
        // Pairs that turn few times over the original context are slowed by the factor.
        (Some("llama3"), [Some(factor), Some(low), Some(high), Some(context)]) => {
            let kept =
                |frequency: f32| ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
            plain.map(|it| it * (kept(it) + (1.0 - kept(it)) / factor)).collect()
        }
        _ => bail!("its scaling of positions is not supported: {rope}"),
    })
}
