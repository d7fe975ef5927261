//! Checks that each top-level module of a crate names only itself and the modules of lower layers.
//!
//! A crate's layers are a table in its docs, which `table` reads. `sources` finds the paths that the
//! code names, and `exports` follows each through the re-exports at the crate's root.

mod exports;
mod paths;
mod sources;
mod table;
#[cfg(test)]
mod tests;

use crate::root;
use anyhow::{Context, Result, ensure};
use sources::Sources;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Each crate's folder, and the file in its `src` that has the table.
const CRATES: [(&str, &str); 3] = [
    ("crates/crosslane", "layers.md"),
    ("crates/crosslane-kernel", "lib.rs"),
    ("crates/crosslane-compiler", "lib.rs"),
];

pub fn check() -> Result<()> {
    let mut errors = Vec::new();
    for (folder, table) in CRATES {
        let found = violations(root(), &Path::new(folder).join("src"), table);
        errors.extend(found.unwrap_or_else(|error| vec![format!("{error:#}")]));
    }
    ensure!(errors.is_empty(), "the layer check failed:\n{}", errors.join("\n"));
    Ok(())
}

/// One message for each violation in the crate whose sources are in `base.join(src)`.
fn violations(base: &Path, src: &Path, table_file: &str) -> Result<Vec<String>> {
    let table_file = src.join(table_file);
    let table_name = table_file.display();
    let text = fs::read_to_string(base.join(&table_file));
    let layers = text.map_err(Into::into).and_then(|text| table::parse(&text));
    let layers = layers.with_context(|| format!("cannot read the layers in {table_name}"))?;
    let sources = Sources::read(base, src)?;

    let mut errors = Vec::new();
    for module in sources.modules.iter().filter(|it| it.has_file && !it.is_test) {
        if !layers.contains_key(&module.name) {
            errors.push(format!("{table_name}: add the module `{}` to a layer", module.name));
        }
    }
    for name in layers.keys().filter(|name| sources.modules.iter().all(|it| it.name != **name)) {
        errors.push(format!("{table_name}: `{name}` is not a top-level module of the crate"));
    }
    for mention in &sources.mentions {
        let from = &mention.module;
        let Some(&own) = layers.get(from) else { continue };
        let mut named = BTreeSet::new();
        sources.exports.resolve(&mention.path, &layers, &mut named);
        for (to, layer) in named.into_iter().filter(|(to, layer)| to != from && *layer >= own) {
            errors.push(format!(
                "{}:{}: `{from}` (layer {own}) names `{to}` (layer {layer}) by `crate::{}`",
                mention.file.display(),
                mention.line,
                mention.path.join("::")
            ));
        }
    }
    errors.dedup();
    Ok(errors)
}
