//! Lists the public API in `api/`, so that a change to it is deliberate.

mod visible;

use crate::tools;
use crate::{root, run};
use anyhow::{Context, Result, ensure};
use public_api::{Builder, PublicItem};
use serde_json::Value;
use similar::TextDiff;
use std::collections::HashSet;
use std::fs;
use std::path::Path;

/// `crosslane` re-exports what is public in `crosslane-kernel`, and its listing has only the names.
const CRATES: [&str; 4] =
    ["crosslane", "crosslane-kernel", "crosslane-algorithms", "crosslane-build"];

/// Rewrites the listings.
pub fn write() -> Result<()> {
    fs::create_dir_all(root().join("api"))?;
    for (file, listing) in listings()? {
        fs::write(root().join(file), listing)?;
    }
    Ok(())
}

/// Fails if a listing is out of date.
pub fn check() -> Result<()> {
    let mut changes = String::new();
    for (file, listing) in listings()? {
        let committed = fs::read_to_string(root().join(&file)).unwrap_or_default();
        let diff = TextDiff::from_lines(&committed, &listing);
        changes += &diff.unified_diff().context_radius(1).header(&file, "the code").to_string();
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed:\n{changes}if you mean that, run `cargo xtask api` and commit api/"
    );
    Ok(())
}

/// The name and text of each file.
fn listings() -> Result<Vec<(String, String)>> {
    let target = root().join("target");
    let mut doc = tools::cargo(&["doc", "--quiet", "--lib", "--no-deps", "--all-features"]);
    doc.args(CRATES.map(|name| format!("--package={name}"))).arg("--target-dir").arg(&target);
    let flags = "-Zunstable-options --output-format=json --document-hidden-items --cap-lints=allow";
    run(doc.env("RUSTDOC", root().join("xtask/rustdoc.sh")).env("RUSTDOCFLAGS", flags))?;
    let listing = |name: &str| {
        let json = target.join(format!("doc/{}.json", name.replace('-', "_")));
        let text = list(&json).with_context(|| format!("cannot list {}", json.display()))?;
        Ok((format!("api/{name}.txt"), text))
    };
    CRATES.into_iter().map(listing).collect()
}

fn list(json: &Path) -> Result<String> {
    let mut docs: Value = serde_json::from_slice(&fs::read(json)?)?;
    let index =
        visible::items(docs["index"].as_object().context("the JSON has no index")?, &docs["root"]);
    docs["index"] = index.clone().into();
    let pruned = json.with_extension("public.json");
    fs::write(&pruned, docs.to_string())?;

    let is_trait_method = |item: &PublicItem| {
        let inner = |id: u32| &index[&id.to_string()]["inner"];
        inner(item.id().0)["function"].is_object()
            && item.parent_id().is_some_and(|it| inner(it.0)["impl"]["trait"].is_object())
    };
    let api = Builder::from_rustdoc_json(pruned).omit_blanket_impls(true).build()?;
    let lines = api.items().filter(|item| !is_trait_method(item)).map(|item| format!("{item}\n"));
    // A type's members come again with each path to it.
    let mut seen = HashSet::new();
    Ok(lines.filter(|line| seen.insert(line.clone())).collect())
}
