//! The libraries that a crate depends on, as the host's build has left them.

use super::process::Process;
use crate::base::files;
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const KERNEL_CRATE: &str = "crosslane_kernel";

/// A library of the host's build.
pub struct Dependency {
    /// As in [`super::dry_run::unit`].
    pub unit: PathBuf,
    /// The places of its own dependencies in the graph, all of which are before it.
    pub dependencies: Vec<usize>,
    /// True for `crosslane-kernel` and its dependents, which are compiled again for the device.
    pub has_device_form: bool,
}

/// The unit that made a library's file.
pub fn unit_of(file: &Path) -> PathBuf {
    let stem = file.file_stem().and_then(|it| it.to_str()).unwrap_or_default();
    file.with_file_name(stem.strip_prefix("lib").unwrap_or(stem))
}

/// Lists the libraries behind `files`. `direct` gives the files that one unit depends on.
pub fn walk(
    files: &[PathBuf],
    direct: &dyn Fn(&Path) -> Result<Vec<PathBuf>>,
) -> Result<Vec<Dependency>> {
    fn visit(
        file: &Path,
        direct: &dyn Fn(&Path) -> Result<Vec<PathBuf>>,
        graph: &mut Vec<Dependency>,
    ) -> Result<usize> {
        let unit = unit_of(file);
        if let Some(place) = graph.iter().position(|it| it.unit == unit) {
            return Ok(place);
        }
        let dependencies =
            direct(&unit)?.iter().map(|it| visit(it, direct, graph)).collect::<Result<Vec<_>>>()?;
        let has_device_form = dependencies.iter().any(|it| graph[*it].has_device_form);
        let mut dependency = Dependency { unit, dependencies, has_device_form };
        dependency.has_device_form |= dependency.name() == KERNEL_CRATE;
        graph.push(dependency);
        Ok(graph.len() - 1)
    }
    let mut graph = Vec::new();
    files.iter().try_for_each(|file| visit(file, direct, &mut graph).map(drop))?;
    Ok(graph)
}

impl Dependency {
    pub fn stem(&self) -> &str {
        self.unit.file_name().and_then(|it| it.to_str()).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.stem().split('-').next().unwrap_or_default()
    }

    pub fn archive(&self) -> PathBuf {
        self.unit.with_file_name(format!("lib{}.rlib", self.stem()))
    }

    /// rustc's list of its sources, which is the first file that each compile writes.
    pub fn sources(&self) -> PathBuf {
        self.unit.with_extension("d")
    }

    /// Changes with each compile. Cargo starts a crate as soon as its dependencies have their
    /// metadata, so the archive may be unfinished, and an incremental compile may keep old metadata.
    pub fn stamp(&self) -> [u64; 2] {
        [self.sources(), self.archive().with_extension("rmeta")].map(|it| files::stamp(&it))
    }

    /// False while the archive is missing, or is that of an earlier build.
    fn is_finished(&self) -> bool {
        files::modified(&self.archive()) >= files::modified(&self.sources())
    }

    /// Waits until the host's rustc has written the archive, or has ended without it.
    pub fn wait(&self) {
        let folder = self.unit.parent().and_then(Path::to_str).unwrap_or_default();
        let marks = [folder, &format!("extra-filename={}", &self.stem()[self.name().len()..])];
        while !self.is_finished() && !Process::with_arguments(&marks).is_empty() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
