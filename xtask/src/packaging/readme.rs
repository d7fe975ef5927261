//! The README's first program: the `rust` block under that heading, then the next `toml` and `rust` blocks.

use crate::root;
use anyhow::{Context, Result};
use toml::{Table, Value};

const HEADING: &str = "## A first program";

pub struct FirstProgram {
    pub main: String,
    pub build_script: String,
    manifest: Table,
}

impl FirstProgram {
    pub fn read() -> Result<Self> {
        Self::parse(&std::fs::read_to_string(root().join("README.md"))?)
    }

    fn parse(readme: &str) -> Result<Self> {
        let lacks = |what| format!("README.md lacks {what}");
        let (_, readme) = readme.split_once(HEADING).context(lacks(HEADING))?;
        let blocks = readme.split("\n```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'));
        let mut blocks = blocks.map(|(info, code)| (info.split(',').next(), format!("{code}\n")));
        let is = |language| move |block: &(Option<&str>, String)| block.0 == Some(language);
        let main = blocks.find(is("rust")).context(lacks("a `rust` block with a program"))?;
        let manifest = blocks.clone().find(is("toml"));
        let manifest = manifest.context(lacks("a `toml` block after its first program"))?;
        let script =
            blocks.find(is("rust")).context(lacks("a second `rust` block, for build.rs"))?;
        let manifest = manifest.1.parse().context("the README's `toml` block is not valid")?;
        Ok(Self { main: main.1, build_script: script.1, manifest })
    }

    /// The README's lines of `Cargo.toml`, with `source` for wherever they take our crates from.
    pub fn manifest(&self, source: &Table) -> Table {
        let mut manifest = self.manifest.clone();
        let sections = manifest.iter_mut().filter(|(name, _)| name.ends_with("dependencies"));
        let entries = sections.filter_map(|(_, section)| section.as_table_mut()).flatten();
        for (_, entry) in entries.filter(|(name, _)| name.starts_with("crosslane")) {
            let mut keys = source.clone();
            match entry.clone() {
                Value::Table(theirs) => keys.extend(theirs.into_iter().filter(|(key, _)| {
                    !["path", "git", "branch", "tag", "rev"].contains(&key.as_str())
                })),
                version => keys.extend([("version".into(), version)]),
            }
            *entry = keys.into();
        }
        manifest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use toml::toml;

    const README: &str = "# Title\n```rust\nother\n```\n## A first program\n\
        ```toml\nearlier = 1\n```\n```rust\nmain\n```\n```sh\nrun\n```\n\
        ```toml\n[dependencies]\ncrosslane = { path = 'here', features = ['a'] }\nother = '1'\n\
        [build-dependencies]\ncrosslane-build = '0.1'\n```\n```rust,ignore\nscript\n```\n";

    #[test]
    fn blocks_are_found_by_order_and_language() {
        let program = FirstProgram::parse(README).unwrap();
        assert_eq!([program.main, program.build_script], ["main\n", "script\n"]);
        let error = FirstProgram::parse(&README.replace("rust,ignore", "text")).err().unwrap();
        assert!(error.to_string().contains("build.rs"), "{error}");
    }

    #[test]
    fn only_the_source_of_our_crates_changes() {
        let expected = toml! {
            [dependencies]
            crosslane = { git = "there", features = ["a"] }
            other = "1"
            [build-dependencies]
            crosslane-build = { git = "there", version = "0.1" }
        };
        assert_eq!(FirstProgram::parse(README).unwrap().manifest(&toml!(git = "there")), expected);
    }
}
