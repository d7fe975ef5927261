//! One target's device compile.
//!
//! The sources are cut down by name, which can keep too much: host code that shares a name with
//! something a kernel uses. The compiler settles it. An import or item that does not compile is
//! dropped, and a function that does not gets a body that fails the build only if a kernel can
//! reach it.

use crate::cargo::{Cargo, Diagnostic, Outcome};
use crate::manifest::{Manifest, Share};
use crate::package::{Dependency, Package, Target, text};
use crate::source::{self, Kind, Mirror, Selection, Sources, Verdict, Verdicts};
use crate::toolchain::Toolchain;
use crate::{Result, digest, ptx};
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

pub enum Failure {
    /// The user's code does not compile for the GPU.
    Code(String),
    Tool(Box<dyn std::error::Error>),
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Tool(error.into())
    }
}

struct Job<'a> {
    package: &'a Package,
    target: &'a Target,
    sources: &'a Sources,
    cargo: Cargo<'a>,
    verdicts: Verdicts,
    /// What the compiler said about each unit that has a verdict.
    complaints: BTreeMap<usize, String>,
    shares: HashMap<&'a str, Share>,
    /// Why each left-out dependency does not build.
    notes: String,
}

pub fn compile(
    toolchain: &Toolchain,
    package: &Package,
    target: &Target,
    sources: &Sources,
    folder: &Path,
) -> std::result::Result<String, Failure> {
    let mut job = Job {
        package,
        target,
        sources,
        cargo: Cargo { toolchain, folder, remaps: Mirror::remaps(folder, &package.workspace) },
        verdicts: Verdicts::default(),
        complaints: BTreeMap::new(),
        shares: HashMap::new(),
        notes: String::new(),
    };
    let output = "kernels.ptx";
    loop {
        let selection = job.select();
        let mirror = Mirror::write(sources, &selection, folder, &package.workspace)?;
        let dependencies = job.write_manifests(&selection, &mirror)?;
        let errors = match job.cargo.compile(output, target.kind == "test")? {
            Outcome::Built => match ptx::finish(&fs::read_to_string(folder.join(output))?) {
                Ok(ptx) => return Ok(ptx),
                Err(undefined) => undefined.iter().map(|it| job.explain(it)).collect(),
            },
            Outcome::Failed(_) if job.demote(&dependencies)? => continue,
            Outcome::Failed(complaint) => complaint,
            Outcome::Errors(errors) if job.learn(&errors, &selection, &mirror) => continue,
            Outcome::Errors(errors) => job.report(&errors),
        };
        if job.widen() {
            continue;
        }
        let errors = mirror.unmirror(errors.trim_end());
        // Without the last newline cargo would hide a message that ends in "warning emitted".
        let message = format!("the kernels do not compile for the GPU:\n\n{errors}{}\n", job.notes);
        return Err(Failure::Code(message));
    }
}

impl<'a> Job<'a> {
    fn dependencies(&self) -> impl Iterator<Item = &'a Dependency> + use<'a> {
        let dev = self.target.has_dev_dependencies();
        self.package.dependencies.iter().filter(move |it| dev || !it.is_dev)
    }

    fn select(&self) -> Selection {
        let crates: Vec<_> = self.dependencies().map(|it| &*it.crate_name).collect();
        Selection::new(self.sources, &crates, &self.verdicts)
    }

    fn share(&self, dependency: &Dependency) -> Share {
        self.shares.get(&*dependency.crate_name).copied().unwrap_or_default()
    }

    /// Returns the dependencies that the selection names.
    fn write_manifests(
        &self,
        selection: &Selection,
        mirror: &Mirror,
    ) -> Result<Vec<&'a Dependency>> {
        let folder = self.cargo.folder;
        let used = self.dependencies().filter(|it| {
            let named = it.crate_name == "crosslane" || selection.names.contains(&it.crate_name);
            named && self.share(it) != Share::Nothing
        });
        let used: Vec<_> = used.collect();
        // Generated packages share a target folder, where cargo tells them apart by name.
        let name = |tree: usize| format!("kernels-{}", digest((folder, tree)));
        let manifest = |tree: usize, target: &Target| {
            let mut manifest = Manifest::new(&name(tree), self.package, target, mirror.root(tree));
            used.iter().for_each(|it| manifest.depend_on(it, self.share(it)));
            manifest
        };
        let mut root = manifest(0, self.target);
        root.make_root(&self.package.workspace)?;
        let library = self.package.library_of(self.target);
        if let Some(library) = library.filter(|it| selection.names.contains(&it.crate_name)) {
            manifest(1, library).write(&folder.join("library"))?;
            root.depend_on_path(&library.crate_name, &name(1), "library", &self.cargo.remaps);
        }
        root.write(folder)?;
        if let Some(Ok(lock)) = self.package.lock_file.as_ref().map(fs::read) {
            fs::write(folder.join("Cargo.lock"), lock)?;
        }
        Ok(used)
    }

    /// Asks less of each dependency that does not build. Returns whether there was one.
    fn demote(&mut self, dependencies: &[&'a Dependency]) -> Result<bool> {
        let mut changed = false;
        for dependency in dependencies.iter().filter(|it| it.crate_name != "crosslane") {
            let name = text(&dependency.declared["name"]);
            if let Outcome::Failed(why) = self.cargo.compile_dependency(name)? {
                let share = if self.share(dependency) == Share::Declared {
                    Share::Bare
                } else {
                    let why = why.lines().next().unwrap_or_default();
                    self.notes += &format!(
                        "\n\nnote: `{name}` does not build for the GPU, which has no `std`: {why}"
                    );
                    Share::Nothing
                };
                self.shares.insert(&dependency.crate_name, share);
                changed = true;
            }
        }
        Ok(changed)
    }

    /// Starts over with the doubtful units too. Returns whether there are any.
    fn widen(&mut self) -> bool {
        if self.verdicts.doubtful {
            return false;
        }
        self.verdicts = Verdicts::default();
        let narrow = self.select().kept;
        self.verdicts.doubtful = true;
        self.complaints.clear();
        self.select().kept != narrow
    }

    /// Stubs or drops the units that `errors` are in, kernels aside. Returns whether there were any.
    fn learn(&mut self, errors: &[Diagnostic], selection: &Selection, mirror: &Mirror) -> bool {
        let located =
            errors.iter().filter_map(|error| Some((error, mirror.locate(&error.places)?)));
        let located: Vec<_> = located.collect();
        let kind = |unit: usize| &self.sources.units[unit].kind;
        let is_import = |unit| matches!(kind(unit), Kind::Import { .. });
        // A failed import hides other errors, and causes some.
        let imports_fail = located.iter().any(|(_, place)| is_import(place.unit));
        let mut changed = false;
        for (error, place) in located {
            if imports_fail && !is_import(place.unit) || matches!(kind(place.unit), Kind::Kernel) {
                continue;
            }
            // A stubbed function that still fails, such as a `const fn`, has to go.
            let stub = place.in_body && selection.stubbed.binary_search(&place.unit).is_err();
            let verdict = if stub { Verdict::Stub } else { Verdict::Drop };
            let known = self.verdicts.units.entry(place.unit).or_default();
            changed |= verdict > *known;
            *known = verdict.max(*known);
            *self.complaints.entry(place.unit).or_default() += &error.rendered;
        }
        changed
    }

    /// The errors that remain, after those of the dropped items that they name.
    fn report(&self, errors: &[Diagnostic]) -> String {
        let errors: String = errors.iter().map(|error| &*error.rendered).collect();
        let causes = self.complaints.iter().filter(|&(&unit, _)| {
            let mut names = self.sources.units[unit].defines.iter();
            names.any(|name| errors.contains(&format!("`{name}`")))
        });
        causes.map(|(_, complaint)| &**complaint).chain([&*errors]).collect()
    }

    fn explain(&self, symbol: &str) -> String {
        let unit = symbol.strip_prefix(source::STUB).and_then(|unit| unit.parse().ok());
        match unit.and_then(|unit| self.complaints.get(&unit)) {
            Some(complaint) => complaint.clone(),
            None => format!("a kernel needs the function `{symbol}`, which the GPU lacks\n"),
        }
    }
}
