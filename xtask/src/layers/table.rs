//! Reads a crate's table of layers, from Markdown or from `//!` comments.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

const HEADER: &str = "| Layer | Modules | Job |";

/// The layer of each top-level module.
pub type Layers = BTreeMap<String, u32>;

pub fn parse(text: &str) -> Result<Layers> {
    let mut lines = text.lines().map(|line| line.trim_start_matches("//!").trim());
    lines.find(|line| *line == HEADER).with_context(|| format!("no table starts `{HEADER}`"))?;
    let (mut layers, mut previous) = (Layers::new(), None);
    for row in lines.skip(1).take_while(|line| line.starts_with('|')) {
        let ["", layer, modules, ..] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            bail!("the row `{row}` has too few cells");
        };
        let layer = layer.parse().with_context(|| format!("`{layer}` is not a layer's number"))?;
        ensure!(
            previous <= Some(layer),
            "layer {layer} follows a higher one; put the lowest first"
        );
        previous = Some(layer);
        for module in modules.split('`').skip(1).step_by(2) {
            ensure!(layers.insert(module.into(), layer).is_none(), "`{module}` is listed twice");
        }
    }
    Ok(layers)
}
