//! Learns the command line and environment that cargo gave to rustc for each dependency.
//!
//! Stable cargo cannot print them. So its command is run again in an empty folder, with this program
//! as `RUSTC_WRAPPER`. The wrapper records each command and leaves empty outputs, which takes
//! milliseconds. In place of a build script it leaves a link to itself, which prints what the real
//! script printed. The wrapper fails at the crate that is being compiled, which ends the run.

use super::cargo::Cargo;
use super::command::Rustc;
use crate::base::files::{self, Scratch};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Names the file of the [`Plan`].
const VARIABLE: &str = "CROSSLANE_DRY_RUN";

#[derive(Serialize, Deserialize)]
struct Plan {
    /// The dry run's build folder, and the real one.
    folder: PathBuf,
    real: PathBuf,
    root: PathBuf,
    fails_at_executables: bool,
}

/// The commands of a build, each under the [`unit`] of its outputs.
pub struct Commands {
    units: HashMap<PathBuf, Rustc>,
    cargo: String,
    log: String,
}

/// Names a compile by its output folder and the stem of its files.
pub fn unit(command: &Rustc) -> PathBuf {
    Path::new(command.value("--out-dir").unwrap_or_default()).join(command.stem())
}

impl Commands {
    /// `real` is the folder that holds the folders of cargo's profiles.
    pub fn record(root: &Rustc, real: &Path, scratch: PathBuf) -> Result<Self> {
        let (cargo, scratch) = (Cargo::building(root)?, Scratch::new(scratch)?);
        let (folder, plan_file) = (scratch.0.join("build"), scratch.0.join("plan"));
        let [from, to] = [&folder, real].map(|it| it.display().to_string());
        let fails_at_executables = cargo.uses_executable();
        files::save(
            &plan_file,
            &Plan { folder, real: real.into(), root: unit(root), fails_at_executables },
            &[],
        )?;
        let mut command = cargo.again_in(&from)?;
        command.env("RUSTC_WRAPPER", std::env::current_exe()?).env(VARIABLE, &plan_file);
        let output = command.output().context("cannot run cargo")?;

        let mut units = HashMap::new();
        for entry in std::fs::read_dir(scratch.0.join("units")).into_iter().flatten() {
            let (mut command, _) =
                files::load::<Rustc>(&entry?.path()).context("a record is damaged")?;
            command.relocate(&from, &to);
            command.environment.retain(|(name, _)| name != VARIABLE && name != "RUSTC_WRAPPER");
            command.program = root.program.clone();
            units.insert(unit(&command), command);
        }
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        let commands = Self { units, cargo: cargo.describe(), log };
        commands.compare(root)?;
        Ok(commands)
    }

    /// A wrapper that changes this crate's `cfg`s may have changed its dependencies' too.
    fn compare(&self, root: &Rustc) -> Result<()> {
        let Some(recorded) = self.units.get(&unit(root)) else { return Ok(()) };
        for option in ["--cfg", "-Cdebug-assertions", "-Coverflow-checks", "-Ctarget-feature"] {
            let [real, recorded] =
                [root, recorded].map(|it| it.values(option).collect::<BTreeSet<_>>());
            if let Some(value) = real.symmetric_difference(&recorded).next() {
                bail!(
                    "cargo and rustc disagree about `{option} {value}`, so a GPU might get another \
                     program than the CPU; if a `RUSTC_WRAPPER` adds it, use `RUSTFLAGS` instead"
                );
            }
        }
        Ok(())
    }

    pub fn get(&self, unit: &Path) -> Result<&Rustc> {
        self.units.get(unit).with_context(|| {
            let last: Vec<_> =
                self.log.lines().filter(|it| !it.contains("Compiling")).take(12).collect();
            format!(
                "a dry run of `{}` did not build {}:\n{}",
                self.cargo,
                unit.display(),
                last.join("\n")
            )
        })
    }
}

/// If the dry run's cargo has started this process, acts as rustc or as a build script.
pub fn impersonate(arguments: &[String]) -> Option<Result<ExitCode>> {
    let file = PathBuf::from(std::env::var_os(VARIABLE)?);
    Some(files::load(&file).context("the dry run has no plan").and_then(
        |(plan, _)| match arguments {
            [] => build_script(&plan),
            _ => rustc(&plan, arguments, &file.with_file_name("units")),
        },
    ))
}

fn build_script(plan: &Plan) -> Result<ExitCode> {
    let out =
        PathBuf::from(std::env::var_os("OUT_DIR").context("a build script has no `OUT_DIR`")?);
    let real = plan.real.join(out.strip_prefix(&plan.folder)?);
    // The second name is that of cargo's newer layout. A script that has not run yet is no
    // dependency of the crate.
    let printed = ["output", "run/stdout"]
        .iter()
        .find_map(|name| std::fs::read(real.with_file_name(name)).ok());
    std::io::stdout().write_all(&printed.unwrap_or_default())?;
    Ok(ExitCode::SUCCESS)
}

fn rustc(plan: &Plan, words: &[String], records: &Path) -> Result<ExitCode> {
    let mut arguments = Vec::new();
    for word in &words[1..] {
        match word.strip_prefix('@') {
            Some(file) => {
                arguments.extend(std::fs::read_to_string(file)?.lines().map(String::from))
            }
            // A workspace wrapper stands between this one and rustc.
            None if arguments.is_empty() && !word.starts_with('-') => {}
            None => arguments.push(word.clone()),
        }
    }
    let command = Rustc::here(&words[0], &arguments)?;
    let Some(out) = command.value("--out-dir").map(Path::new) else {
        // Cargo is asking about the compiler.
        let status = Command::new(&words[0]).args(&words[1..]).status()?;
        return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let (unit, stem) = (unit(&command), command.stem());
    files::save(&records.join(crate::base::hash(&unit).to_string()), &command, &[])?;
    ensure!(
        plan.real.join(unit.strip_prefix(&plan.folder)?) != plan.root,
        "the dry run is complete"
    );
    if stem.starts_with("build_script_") {
        let this = std::env::current_exe()?;
        std::fs::hard_link(&this, &unit).or_else(|_| std::fs::copy(&this, &unit).map(drop))?;
    } else if command.has_crate_type("bin") {
        ensure!(!plan.fails_at_executables, "the dry run is complete");
    } else {
        // Cargo checks that a dependency's file exists.
        for extension in ["rlib", "rmeta", "so"] {
            std::fs::File::create(out.join(format!("lib{stem}.{extension}")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
