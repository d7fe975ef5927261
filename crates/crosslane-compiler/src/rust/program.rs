//! The bitcode of a crate and of all that it depends on, compiled when needed and kept on disk.

use super::command::Rustc;
use super::dry_run::Commands;
use super::expansion::{Expansion, wait_for_second_after};
use super::graph::{self, Dependency, KERNEL_CRATE};
use super::library::{Library, archive_symbols};
use super::toolchain::Toolchain;
use super::{Rejected, dep_info};
use crate::base::files::{self, Scratch};
use crate::base::{hash, symbol};
use crate::llvm::Context;
use anyhow::{Context as _, Result, anyhow, ensure};
use crosslane_abi::descriptor::DEVICE_COMPILE;
use crosslane_abi::descriptor::{CARRIER_SECTION, SECTION};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The crates whose macros are known to expand the same way each time.
const OUR_CRATES: [&str; 3] = ["crosslane", "crosslane_algorithms", KERNEL_CRATE];

/// A value that is made at its first use, by one thread.
type Lazy<T> = OnceLock<Result<T, String>>;

fn force<T>(cell: &Lazy<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(|| make().map_err(|it| format!("{it:#}")))
        .as_ref()
        .map_err(|it| anyhow!("{it}"))
}

pub struct Program {
    root: Rustc,
    pub toolchain: Toolchain,
    /// The folder of the device compiler's files for this profile.
    pub cache: PathBuf,
    /// Changes with the device compiler and with the toolchain.
    pub compiler_version: u64,
    scratch: Scratch,
    commands: OnceLock<Commands>,
    graph: Vec<Dependency>,
    /// For each dependency that has a device form.
    records: Vec<Option<Record>>,
    /// For each dependency, and for each of the toolchain's archives.
    bitcode: Vec<Source<Library>>,
    embedded: Vec<Source<Vec<Library>>>,
    /// An expansion of the crate itself, once a kernel has had to be compiled.
    expansion: OnceLock<Option<Expansion>>,
    /// A dependency that has been compiled or loaded [varies](Record::varies). Relaxed: it is read after the
    /// threads that set it have been joined.
    has_varying_dependency: AtomicBool,
}

struct Source<T> {
    index: OnceLock<HashSet<String>>,
    loaded: Lazy<T>,
}

impl<T> Source<T> {
    fn several(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self { index: OnceLock::new(), loaded: Lazy::new() }).collect()
    }
}

/// A summary of a dependency's bitcode, cached so that the bitcode need not be read.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    /// A hash of the inputs that the bitcode was compiled from.
    key: u64,
    contents: u64,
    /// True if the dependency launches instances of generic kernels but has no macro to compile them.
    has_orphans: bool,
    /// True if its macros did not expand the same way twice.
    varies: bool,
}

impl Program {
    /// Brings the device form of each dependency up to date.
    pub fn open(root: Rustc) -> Result<Self> {
        Self::open_in(root, ".crosslane")
    }

    /// The same program from other runs of rustc. It shares none of this one's bitcode.
    pub fn twin(&self) -> Result<Self> {
        wait_for_second_after(std::time::SystemTime::now());
        Self::open_in(self.root.clone(), ".crosslane-twin")
    }

    fn open_in(root: Rustc, cache: &str) -> Result<Self> {
        // Cargo has built this executable under `PROFILE/build`.
        let this = std::env::current_exe()?;
        let build = this
            .ancestors()
            .find(|it| it.ends_with("build"))
            .context("it is not in cargo's build folder")?;
        let cache = build.join(cache);
        let toolchain = Toolchain::open(&root, &cache)?;
        let mut program = Self {
            compiler_version: hash((files::stamp(&this), &toolchain.version)),
            scratch: Scratch::new(cache.join("scratch").join(name_of(&root)))?,
            embedded: Source::several(toolchain.archives.len()),
            root,
            toolchain,
            cache,
            commands: OnceLock::new(),
            graph: Vec::new(),
            records: Vec::new(),
            bitcode: Vec::new(),
            expansion: OnceLock::new(),
            has_varying_dependency: false.into(),
        };
        program.graph =
            graph::walk(&program.root.libraries(), &|unit| program.dependencies_of(unit))?;
        program.bitcode = Source::several(program.graph.len());
        for place in 0..program.graph.len() {
            let record =
                program.graph[place].has_device_form.then(|| program.compile_dependency(place));
            program.records.push(record.transpose()?);
        }
        Ok(program)
    }

    fn command_of(&self, unit: &Path) -> Result<&Rustc> {
        static ALONE: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _alone = ALONE.lock();
        if self.commands.get().is_none() {
            // The compiler's path has had its links resolved, and cargo's own paths have not.
            let real = self.cache.ancestors().nth(3).context("the build folder has no parent")?;
            let out = Path::new(self.root.value("--out-dir").unwrap_or_default());
            let spelled = out.ancestors().find(|it| it.canonicalize().is_ok_and(|it| it == real));
            let commands = Commands::record(
                &self.root,
                spelled.unwrap_or(real),
                self.scratch.0.join("dry-run"),
            )?;
            self.commands.get_or_init(|| commands);
        }
        self.commands.get().expect("it is set above").get(unit)
    }

    /// Cargo hashes a unit's dependencies into its name, except for a library that is also dynamic.
    fn dependencies_of(&self, unit: &Path) -> Result<Vec<PathBuf>> {
        let is_hashed = unit.file_name().is_some_and(|it| it.to_string_lossy().contains('-'));
        let record = self.cache.join("graph").join(format!("{:x}", hash(unit)));
        if let Some((files, _)) = files::load(&record).filter(|_| is_hashed) {
            return Ok(files);
        }
        let files = self.command_of(unit)?.libraries();
        files::save(&record, &files, &[]).map(|()| files)
    }

    fn folder_of(&self, dependency: &Dependency) -> PathBuf {
        self.cache.join("crates").join(format!(
            "{}-{:x}",
            dependency.name(),
            hash(&dependency.unit)
        ))
    }

    /// Makes a command that of a crate's device form.
    fn use_device_forms(&self, command: &mut Rustc, list: &Path) {
        let forms = || self.graph.iter().filter(|it| it.has_device_form);
        command.redirect(|file| {
            let dependency = forms().find(|it| it.unit == graph::unit_of(file))?;
            Some(self.folder_of(dependency).join(format!("lib{}-device.rmeta", dependency.name())))
        });
        for dependency in forms() {
            command.add("-L", format!("dependency={}", self.folder_of(dependency).display()));
        }
        command.remove("-O");
        // Kernels call next to nothing in the runtime, whose MIR is not worth optimising.
        command.add("-Copt-level", if command.crate_name() == "crosslane" { "0" } else { "3" });
        command.add("-Zshare-generics", "no");
        // v0 symbols name their generic arguments, which messages and `passes::panics` need.
        command.add("-Csymbol-mangling-version", "v0");
        command.set_variable(DEVICE_COMPILE, list);
    }

    fn key_of(&self, dependency: &Dependency) -> u64 {
        let keys =
            dependency.dependencies.iter().map(|it| self.records[*it].as_ref().map(|it| it.key));
        hash((self.compiler_version, dependency.stamp(), keys.collect::<Vec<_>>()))
    }

    fn compile_dependency(&self, place: usize) -> Result<Record> {
        let dependency = &self.graph[place];
        let (folder, key) = (self.folder_of(dependency), self.key_of(dependency));
        let (stem, _lock) = (format!("{}-device", dependency.name()), files::lock(&folder)?);
        let [record, bitcode, sources] =
            ["record", "bc", "d"].map(|it| folder.join(&stem).with_extension(it));
        let saved = files::load::<Record>(&record).map(|it| it.0);
        if let Some(record) = saved.filter(|it| it.key == key && bitcode.exists()) {
            self.has_varying_dependency.fetch_or(record.varies, Relaxed);
            return Ok(record);
        }
        let host = self.command_of(&dependency.unit)?;
        let mut command = host.for_bitcode(&folder, &stem);
        command.remove("--crate-type");
        command.add("--crate-type", "rlib");
        if dependency.has_device_form {
            command.add("--emit", "metadata");
            self.use_device_forms(&mut command, &self.scratch.0.join("dependencies' kernels"));
        } else {
            // Other crates call it by the host's symbols, and `RUSTC_BOOTSTRAP` changes the default.
            let is_legacy =
                archive_symbols(&dependency.archive()).iter().any(|it| it.starts_with("_ZN"));
            command.add("-Zunstable-options", "");
            command.add("-Csymbol-mangling-version", if is_legacy { "legacy" } else { "v0" });
        }
        if dependency.name() == KERNEL_CRATE {
            command.add("--cfg", "crosslane_device");
            command.add("-Cdebug-assertions", "no");
            command.add("-Coverflow-checks", "no");
            if self.toolchain.has_known_fmt {
                command.add("--cfg", "crosslane_known_fmt");
            }
        }
        let failure = || {
            format!(
                "cannot compile `{}` for the GPU with {}",
                dependency.name(),
                self.toolchain.version
            )
        };
        let is_ours = OUR_CRATES.contains(&dependency.name());
        let expansion = (!is_ours).then(|| Expansion::new(&command, &folder));
        command
            .run(&folder.join("arguments"))?
            .map_err(|log| anyhow!(log))
            .with_context(failure)?;
        dep_info::compare(&dependency.sources(), &sources, &host.folder).with_context(failure)?;

        let (bitcode, context) = (files::read(&bitcode)?, Context::new());
        let module = context.open(&bitcode).with_context(failure)?;
        let has = |section| {
            module.symbols().iter().any(|it| !it.is_declaration() && it.section() == section)
        };
        let has_orphans = has(SECTION) && !has(CARRIER_SECTION);
        let varies = expansion.is_some_and(|it| !it.repeats());
        self.has_varying_dependency.fetch_or(varies, Relaxed);
        let made = Record { key, contents: hash(&bitcode), has_orphans, varies };
        files::save(&record, &made, &[]).map(|()| made)
    }

    /// The bitcode of the crate itself, and the origins of the kernels that are declared in it.
    pub fn compile_root(&self, with_lines: bool) -> Result<(Library, Vec<String>)> {
        let (mut command, list) = self.root_command()?;
        if with_lines {
            command.add("-Cdebuginfo", "limited");
        }
        command.run(&self.scratch.0.join("arguments"))?.map_err(Rejected)?;
        let bitcode =
            files::read(&self.scratch.0.join(self.root.crate_name()).with_extension("bc"))?;
        Ok((
            Library::new("", bitcode).with_context(|| self.toolchain.version.clone())?,
            lines(&list),
        ))
    }

    /// Expands the crate for [`may_vary`](Self::may_vary), unless that has been done.
    pub fn sample_macros(&self) -> Option<&Expansion> {
        let expand = || Some(Expansion::new(&self.root_command().ok()?.0, &self.scratch.0));
        self.expansion.get_or_init(expand).as_ref()
    }

    /// Whether another compile of the crate, or of a dependency that it has used, might give other code.
    pub fn may_vary(&self) -> bool {
        self.has_varying_dependency.load(Relaxed)
            || !self.sample_macros().is_some_and(Expansion::repeats)
    }

    /// The origins of the crate's kernels, without those under `cfg(not(target_os = "cuda"))`.
    pub fn kernels_meant_for_gpus(&self) -> Result<Vec<String>> {
        let (mut command, list) = self.root_command()?;
        command.remove("--emit");
        command.add("--emit", "dep-info");
        command.add("--cfg", "target_os=\"cuda\"");
        // rustc may fail on uses of items that the `cfg` hides, but only after the macros have run.
        command.run(&self.scratch.0.join("arguments")).map(|_| lines(&list))
    }

    fn root_command(&self) -> Result<(Rustc, PathBuf)> {
        let mut command = self.root.for_bitcode(&self.scratch.0, self.root.crate_name());
        let list = self.scratch.0.join("kernels");
        self.use_device_forms(&mut command, &list);
        files::write(&list, &[]).map(|()| (command, list))
    }

    fn library(&self, place: usize) -> Result<&Library> {
        force(&self.bitcode[place].loaded, || {
            let dependency = &self.graph[place];
            let record = self.compile_dependency(place)?;
            let file = self.folder_of(dependency).join(format!("{}-device.bc", dependency.name()));
            let bitcode = files::read(&file)?;
            if hash(&bitcode) != record.contents {
                std::fs::remove_file(&file)?;
                anyhow::bail!("{} was damaged; build again", file.display());
            }
            Library::new(dependency.stem(), bitcode)
        })
    }

    /// The dependencies whose instances of kernels this crate has to compile.
    pub fn with_orphans(&self) -> Result<Vec<&Library>> {
        let has_orphans =
            |place: &usize| self.records[*place].as_ref().is_some_and(|it| it.has_orphans);
        (0..self.graph.len()).filter(has_orphans).map(|place| self.library(place)).collect()
    }

    /// The device form of `crosslane-kernel`.
    pub fn support(&self) -> Result<&Library> {
        let mut places = (0..self.graph.len()).filter(|it| self.graph[*it].name() == KERNEL_CRATE);
        let place = places.next().context("the crate does not depend on `crosslane`")?;
        ensure!(places.next().is_none(), "the crate depends on two versions of `crosslane`");
        self.library(place)
    }

    /// Changes whenever the code of the [`Library`] of that name may have.
    pub fn version(&self, name: &str) -> Option<u64> {
        let place = self.graph.iter().position(|it| it.stem() == name)?;
        Some(
            self.records[place]
                .as_ref()
                .map_or_else(|| self.key_of(&self.graph[place]), |it| it.contents),
        )
    }

    /// The library that defines a symbol. The code of `std` and `alloc` is never looked for, so a
    /// kernel that calls it is refused at that call.
    pub fn find(&self, name: &str) -> Result<Option<&Library>> {
        let support = self.support()?;
        if support.defines(name) || name.starts_with("crosslane.") {
            return Ok(support.defines(name).then_some(support));
        }
        let path = symbol::path(name);
        let is_hosts = ["std", "alloc", "__rustc"].contains(&symbol::root(&path));
        for (archive, source) in self.toolchain.archives.iter().zip(&self.embedded) {
            if symbol::is_mangled(name)
                && source.index.get_or_init(|| archive_symbols(archive)).contains(name)
            {
                if is_hosts {
                    return Ok(None);
                }
                let libraries = force(&source.loaded, || Library::embedded_in(archive))?;
                let library = libraries.iter().find(|it| it.defines(name));
                return library.map(Some).with_context(|| {
                    format!("{} has no bitcode for `{path}`", self.toolchain.version)
                });
            }
        }
        // The allocator's entry points, which a dependency may define.
        if symbol::root(&path) == "__rustc" {
            return Ok(None);
        }
        // Try the crates that the symbol mentions first, to avoid reading or waiting for the rest.
        let mut places: Vec<_> = (0..self.graph.len()).collect();
        places.sort_by_key(|it| {
            (!name.contains(self.graph[*it].name()), self.graph[*it].has_device_form)
        });
        for place in places {
            let dependency = &self.graph[place];
            let index = || {
                dependency.wait();
                archive_symbols(&dependency.archive())
            };
            if dependency.has_device_form
                || self.bitcode[place].index.get_or_init(index).contains(name)
            {
                let library = self.library(place)?;
                if library.defines(name) {
                    return Ok(Some(library));
                }
            }
        }
        Ok(None)
    }
}

fn name_of(command: &Rustc) -> String {
    format!("{}-{:x}", command.crate_name(), hash(super::dry_run::unit(command)))
}

fn lines(file: &Path) -> Vec<String> {
    std::fs::read_to_string(file).unwrap_or_default().lines().map(Into::into).collect()
}
