//! Bitcode that kernels can take functions from.

use crate::base::files;
use crate::llvm::Context;
use anyhow::{Context as _, Result};
use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

pub struct Library {
    /// The library's key for [`super::Program::version`].
    pub name: String,
    pub bitcode: Vec<u8>,
    symbols: HashSet<String>,
}

impl Library {
    pub fn new(name: &str, bitcode: Vec<u8>) -> Result<Self> {
        let context = Context::new();
        let module = context
            .open(&bitcode)
            .with_context(|| format!("cannot read the bitcode of `{name}`"))?;
        let visible =
            module.symbols().into_iter().filter(|it| !it.is_declaration() && !it.is_local());
        let symbols = visible.map(|it| it.name()).collect();
        drop(module);
        Ok(Self { name: name.into(), bitcode, symbols })
    }

    /// The bitcode of each object file in one of the toolchain's archives.
    pub fn embedded_in(archive: &Path) -> Result<Vec<Self>> {
        let (bytes, context) = (files::read(archive)?, Context::new());
        let (mut libraries, mut members) = (Vec::new(), ar::Archive::new(&bytes[..]));
        while let Some(member) = members.next_entry() {
            let mut object = Vec::new();
            member?.read_to_end(&mut object)?;
            libraries
                .extend(context.embedded_bitcode(&object).map(|it| Self::new("", it)).transpose()?);
        }
        Ok(libraries)
    }

    pub fn defines(&self, symbol: &str) -> bool {
        self.symbols.contains(symbol)
    }
}

/// The symbols in an archive's index. Empty if it has none.
pub fn archive_symbols(archive: &Path) -> HashSet<String> {
    let read = || {
        let mut archive =
            ar::Archive::new(std::io::BufReader::new(std::fs::File::open(archive).ok()?));
        Some(archive.symbols().ok()?.map(|it| String::from_utf8_lossy(it).into_owned()).collect())
    };
    read().unwrap_or_default()
}
