//! Finds out whether a crate's macros expand the same way each time.
//!
//! A procedural macro runs once for the host's compile and once for the device's, and may give each another
//! random number or time. Nothing shows the host's expansion, so two more are compared with each other.

use super::command::Rustc;
use crate::base::{files, hash};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// One expansion of a crate.
pub struct Expansion {
    command: Rustc,
    file: PathBuf,
    /// `None` if rustc has failed.
    hash: Option<u64>,
    end: SystemTime,
}

impl Expansion {
    /// Expands the crate that `compile` compiles, into a file in `folder`.
    pub fn new(compile: &Rustc, folder: &Path) -> Self {
        let (mut command, file) = (compile.clone(), folder.join("expansion.rs"));
        ["--emit", "--out-dir"].iter().for_each(|it| command.remove(it));
        command.add("-Zunpretty", "expanded");
        command.add("-o", &file);
        let hash = expand(&command, &file);
        Self { command, file, hash, end: SystemTime::now() }
    }

    /// Expands the crate again, in a later second. False unless both expansions are known to be equal.
    pub fn repeats(&self) -> bool {
        wait_for_second_after(self.end);
        self.hash.is_some() && self.hash == expand(&self.command, &self.file)
    }
}

/// Waits until the wall clock shows a later second than at `time`, which is not in the future.
pub fn wait_for_second_after(time: SystemTime) {
    let into = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    let rest = Duration::from_secs(1) - Duration::from_nanos(into.into());
    std::thread::sleep(rest.saturating_sub(time.elapsed().unwrap_or_default()));
}

fn expand(command: &Rustc, file: &Path) -> Option<u64> {
    command.run(&file.with_extension("arguments")).ok()?.ok()?;
    let text = files::read(file).ok()?;
    std::fs::remove_file(file).ok().map(|()| hash(text))
}
