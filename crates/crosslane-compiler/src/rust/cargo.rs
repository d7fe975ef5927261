//! Finds the cargo command that is building the crate, and makes a copy that only builds.

use super::Unsupported;
use super::command::Rustc;
use super::process::Process;
use anyhow::{Context, Result, bail};
use std::process::{Command, Stdio};

/// The options whose value can be the next argument: those of `cargo run`, and `--root`.
const WITH_VALUE: &str = "--bin --color --config --example --features --jobs --lockfile-path \
    --manifest-path --message-format --package --profile --root --target --target-dir -C -F -Z -j -m -p";

pub struct Cargo {
    process: Process,
    /// With aliases expanded.
    arguments: Vec<String>,
    subcommand: usize,
}

impl Cargo {
    pub fn building(root: &Rustc) -> Result<Self> {
        let is_cargo = |it: &Process| {
            let (file, named) = (it.executable().unwrap_or_default(), std::env::var_os("CARGO"));
            file.file_name() == Some("cargo".as_ref()) || Some(file.into_os_string()) == named
        };
        let above =
            |start| std::iter::successors(Some(start), |it: &Process| it.parent()).find(is_cargo);
        // `sccache` runs rustc from a server. Its client is cargo's child, with the same arguments.
        let marks =
            ["--out-dir", "-Cmetadata"].map(|option| root.value(option).unwrap_or_default());
        let process = above(Process::this())
            .or_else(|| Process::with_arguments(&marks).into_iter().find_map(above));
        let process = process
            .context("cannot find the cargo that runs rustc among this machine's processes")?;
        let arguments = process.arguments().into_iter().skip(1).collect();
        let mut cargo = Self { process, arguments, subcommand: 0 };
        loop {
            let word =
                cargo.arguments.get(cargo.subcommand).context("cargo has no subcommand")?.clone();
            match &*word {
                "build" | "rustc" | "run" | "test" | "bench" | "install" => return Ok(cargo),
                _ if WITH_VALUE.split(' ').any(|it| it == word) => cargo.subcommand += 2,
                _ if word.starts_with('-') => cargo.subcommand += 1,
                _ => cargo.expand_alias(&word)?,
            }
        }
    }

    fn expand_alias(&mut self, word: &str) -> Result<()> {
        let list = self
            .command()?
            .args(["--list", "--color=never"])
            .output()
            .context("cannot run cargo")?;
        let list = String::from_utf8_lossy(&list.stdout);
        let meaning =
            |line| str::trim(line).strip_prefix(word)?.trim_start().strip_prefix("alias: ");
        let Some(meaning) = list.lines().find_map(meaning) else {
            let reason = format!("`cargo {word}` does not compile kernels for GPUs");
            bail!(Unsupported { reason, is_temporary: true });
        };
        self.arguments
            .splice(self.subcommand..=self.subcommand, meaning.split(' ').map(Into::into));
        Ok(())
    }

    /// Cargo, in the folder and the environment that it was started with.
    fn command(&self) -> Result<Command> {
        let mut command = Command::new(self.process.executable().context("cargo has ended")?);
        command.current_dir(self.process.folder().context("cargo has ended")?).stdin(Stdio::null());
        command.env_clear().envs(self.process.environment());
        for job_server in ["CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS"] {
            command.env_remove(job_server);
        }
        Ok(command)
    }

    /// Whether the command would run or install an executable, once that is built.
    pub fn uses_executable(&self) -> bool {
        ["run", "install"].contains(&&*self.arguments[self.subcommand])
    }

    /// The same build, with all of its files under `folder`.
    pub fn again_in(&self, folder: &str) -> Result<Command> {
        let subcommand = &*self.arguments[self.subcommand];
        let end = self.arguments.iter().position(|it| it == "--").unwrap_or(self.arguments.len());
        let mut words = self.arguments[..end].iter().enumerate();
        // Cargo drops a `--config` before the subcommand if one follows it, and the last one wins.
        let (mut command, mut settings) = (self.command()?, Vec::new());
        while let Some((position, word)) = words.next() {
            let (name, joined) =
                word.split_once('=').map_or((&**word, None), |(name, it)| (name, Some(it)));
            let takes_next = joined.is_none() && WITH_VALUE.split(' ').any(|it| it == name);
            let next = takes_next.then(|| words.next()).flatten().map(|(_, it)| &**it);
            match name {
                // The rest is for the program.
                _ if subcommand == "run"
                    && position > self.subcommand
                    && !name.starts_with('-') =>
                {
                    break;
                }
                "--config" => settings.extend(joined.or(next).map(|it| format!("--config={it}"))),
                "--target-dir" | "--root" | "--no-run" | "--force" | "-f" | "--doc"
                | "--locked"
                    if subcommand != "install" || name != "--locked" => {}
                _ => _ = command.arg(word).args(next),
            }
        }
        command
            .args(settings)
            .arg(format!("--config=build.build-dir={folder:?}"))
            .arg(format!("--target-dir={folder}"));
        match subcommand {
            "install" => command.args(["--force", "--root", folder]),
            "test" | "bench" => command.args(["--locked", "--no-run"]),
            _ => command.arg("--locked"),
        };
        if subcommand == "rustc" {
            command.args(&self.arguments[end..]);
        }
        command.env("CARGO_NET_OFFLINE", "true");
        Ok(command)
    }

    pub fn describe(&self) -> String {
        format!("cargo {}", self.arguments.join(" "))
    }
}
