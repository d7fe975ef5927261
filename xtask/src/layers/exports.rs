//! Follows a path through the re-exports in `lib.rs` to the top-level module that it comes from.

use super::table::Layers;
use std::collections::BTreeSet;

/// Re-exports can form a cycle, as `pub use bytemuck;` does with itself.
const LONGEST_CHAIN: usize = 4;

/// Pairs of a name and what it stands for, both as paths from the crate's root. A glob ends in `*`
/// on both sides.
#[derive(Default)]
pub struct Exports(pub Vec<(Vec<String>, Vec<String>)>);

impl Exports {
    /// Adds the modules that `path` names to `found`, with their layers. A glob may name several, and
    /// an item of another crate names none.
    pub fn resolve(&self, path: &[String], layers: &Layers, found: &mut BTreeSet<(String, u32)>) {
        let mut paths = vec![path.to_vec()];
        for _ in 0..LONGEST_CHAIN {
            for path in std::mem::take(&mut paths) {
                match path.first().and_then(|first| layers.get_key_value(first)) {
                    Some((module, layer)) => _ = found.insert((module.clone(), *layer)),
                    None if path == ["*"] => found.extend(layers.clone()),
                    None => paths.extend(self.sources_of(&path)),
                }
            }
        }
    }

    fn sources_of(&self, path: &[String]) -> Vec<Vec<String>> {
        let path = without_glob(path);
        let exact = self.0.iter().filter_map(|(name, source)| match path.strip_prefix(&name[..]) {
            Some(rest) => Some([source, rest].concat()),
            // Importing a module of re-exports, or all of its contents, names each of them.
            None => (!path.is_empty() && name.starts_with(path)).then(|| source.clone()),
        });
        let exact: Vec<_> = exact.collect();
        if !exact.is_empty() {
            return exact;
        }
        let through_glob = |(name, source): &(Vec<String>, Vec<String>)| {
            Some([without_glob(source), path.strip_prefix(without_glob(name))?].concat())
        };
        self.0.iter().filter_map(through_glob).collect()
    }
}

fn without_glob(path: &[String]) -> &[String] {
    path.strip_suffix(&["*".to_owned()]).unwrap_or(path)
}
