//! A rustc command line, and the changes that make it give bitcode.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The options that take a value, which may be the next argument.
const WITH_VALUE: &str = "-A -C -D -F -L -W -Z -l -o --allow --cap-lints --cfg --check-cfg \
    --codegen --color --crate-name --crate-type --deny --diagnostic-width --edition --emit \
    --error-format --extern --forbid --force-warn --json --out-dir --print --remap-path-prefix \
    --remap-path-scope --sysroot --target --warn";

/// Options that only say where output goes, or that would put host instrumentation in the bitcode.
const DROPPED: &str = "--emit --out-dir -o --json --error-format --color --cap-lints -g \
    -Cincremental -Clto -Clinker-plugin-lto -Cembed-bitcode -Ccodegen-units -Cdebuginfo \
    -Csplit-debuginfo -Cextra-filename -Cinstrument-coverage -Cprofile-generate -Cprofile-use \
    -Csave-temps -Zsanitizer -Zcodegen-backend -Zembed-metadata";

#[derive(Clone, Serialize, Deserialize)]
pub struct Rustc {
    pub program: PathBuf,
    /// Each option with its value. A `-C` or `-Z` option has its key joined to it, as in `-Clto`,
    /// and the source file's option is empty.
    options: Vec<(String, Option<String>)>,
    pub folder: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

impl Rustc {
    /// A command that runs in this process's folder and environment.
    pub fn here(program: &str, arguments: &[String]) -> Result<Self> {
        let (folder, environment) = (std::env::current_dir()?, std::env::vars_os().collect());
        Ok(Self { program: program.into(), options: parse(arguments), folder, environment })
    }

    pub fn values<'a>(&'a self, option: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
        let options = self.options.iter().filter(move |(name, _)| name == option);
        options.map(|(_, value)| value.as_deref().unwrap_or("yes"))
    }

    /// The last value, which is the one that rustc uses.
    pub fn value<'a>(&'a self, option: &'a str) -> Option<&'a str> {
        self.values(option).next_back()
    }

    /// Appends an option, as a bare flag if `value` is empty.
    pub fn add(&mut self, option: &str, value: impl AsRef<Path>) {
        self.options.push((
            option.into(),
            Some(value.as_ref().display().to_string()).filter(|it| !it.is_empty()),
        ));
    }

    pub fn remove(&mut self, option: &str) {
        self.options.retain(|(name, _)| name != option);
    }

    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.push((name.into(), value.into()));
    }

    pub fn crate_name(&self) -> &str {
        self.value("--crate-name").unwrap_or_default()
    }

    /// The file stem that the command's outputs share. No other unit of a build has the same.
    pub fn stem(&self) -> String {
        format!("{}{}", self.crate_name(), self.value("-Cextra-filename").unwrap_or_default())
    }

    pub fn has_crate_type(&self, kind: &str) -> bool {
        self.values("--crate-type").flat_map(|it| it.split(',')).any(|it| it == kind)
    }

    /// False for `cargo check`, and for a run that only lists the sources.
    pub fn generates_code(&self) -> bool {
        self.values("--emit").flat_map(|it| it.split(',')).any(|it| it.starts_with("link"))
    }

    /// The files of the libraries that it depends on, without procedural macros.
    pub fn libraries(&self) -> Vec<PathBuf> {
        let files = self.values("--extern").filter_map(|it| it.split_once('='));
        let is_library = |file: &&str| file.ends_with(".rlib") || file.ends_with(".rmeta");
        files.map(|(_, file)| file).filter(is_library).map(|file| self.folder.join(file)).collect()
    }

    /// Replaces the file of each dependency for which `other` gives one.
    pub fn redirect(&mut self, other: impl Fn(&Path) -> Option<PathBuf>) {
        for (_, value) in self.options.iter_mut().filter(|(name, _)| name == "--extern") {
            let parts = value.as_ref().and_then(|it| it.split_once('='));
            if let Some((name, Some(file))) = parts.map(|(name, file)| (name, other(file.as_ref())))
            {
                *value = Some(format!("{name}={}", file.display()));
            }
        }
    }

    /// Makes every path under `from` one under `to`.
    pub fn relocate(&mut self, from: &str, to: &str) {
        for value in self.options.iter_mut().filter_map(|(_, value)| value.as_mut()) {
            *value = value.replace(from, to);
        }
        for (_, value) in &mut self.environment {
            if let Some(text) = value.to_str() {
                *value = text.replace(from, to).into();
            }
        }
    }

    /// The same compile, up to the bitcode that rustc would hand to LLVM's optimiser. Its files go
    /// into `folder`, named after `stem`, which starts with the crate's name.
    pub fn for_bitcode(&self, folder: &Path, stem: &str) -> Self {
        let mut new = self.clone();
        DROPPED.split(' ').for_each(|option| new.remove(option));
        if self.value("-Zsanitizer").is_some() {
            // The dependencies are instrumented and this compile is not, but they are never linked.
            new.add("-Cunsafe-allow-abi-mismatch", "sanitizer");
        }
        let is_optimised =
            self.value("-O").is_some() || self.value("-Copt-level").is_some_and(|it| it != "0");
        // The default depends on the optimisation level, which callers may change.
        let assertions =
            self.value("-Cdebug-assertions").unwrap_or(if is_optimised { "no" } else { "yes" });
        new.add("-Cdebug-assertions", assertions);
        new.add("--out-dir", folder);
        new.options.push(("-Cextra-filename".into(), Some(stem[self.crate_name().len()..].into())));
        new.add("--emit", "dep-info,llvm-bc");
        new.add("--cap-lints", "allow");
        new.add("-Ccodegen-units", "1");
        new.add("-Cno-prepopulate-passes", "");
        new.add("-Zfewer-names", "yes");
        // UB checks test `unsafe` code's preconditions in debug builds, and never change its result.
        new.add("-Zub-checks", "no");
        // Jump threading copies a barrier into both arms of a branch.
        new.add("-Zmir-enable-passes", "-JumpThreading");
        new.set_variable("RUSTC_BOOTSTRAP", "1");
        new
    }

    /// Returns rustc's messages if it fails.
    pub fn run(&self, argument_file: &Path) -> Result<Result<(), String>> {
        let line = |(name, value): &(String, Option<String>)| match value {
            None => format!("{name}\n"),
            Some(value) if name.is_empty() => format!("{value}\n"),
            Some(value) if name.len() == 2 => format!("{name}\n{value}\n"),
            Some(value) => format!("{name}={value}\n"),
        };
        crate::base::files::write(
            argument_file,
            self.options.iter().map(line).collect::<String>().as_bytes(),
        )?;
        let mut command = Command::new(&self.program);
        command
            .arg(format!("@{}", argument_file.display()))
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        // The job server's descriptors are not passed on. The host's rustc waits meanwhile.
        command.env_clear().envs(self.environment.iter().cloned()).env_remove("CARGO_MAKEFLAGS");
        let output =
            command.output().with_context(|| format!("cannot run {}", self.program.display()))?;
        let log = || format!("{}({})", String::from_utf8_lossy(&output.stderr), output.status);
        Ok(if output.status.success() { Ok(()) } else { Err(log()) })
    }
}

fn parse(arguments: &[String]) -> Vec<(String, Option<String>)> {
    let (mut options, mut arguments) = (Vec::new(), arguments.iter().map(String::as_str));
    while let Some(argument) = arguments.next() {
        let (name, joined) = match argument.split_once('=') {
            _ if !argument.starts_with('-') || argument == "-" => ("", Some(argument)),
            Some((name, value)) if name.starts_with("--") => (name, Some(value)),
            _ if argument.starts_with("--") || argument.len() == 2 => (argument, None),
            _ => argument
                .split_at_checked(2)
                .map_or((argument, None), |(name, value)| (name, Some(value))),
        };
        let takes_value = WITH_VALUE.split(' ').any(|it| it == name);
        let value = joined.or_else(|| takes_value.then(|| arguments.next()).flatten());
        options.push(match (if name == "--codegen" { "-C" } else { name }, value) {
            (name @ ("-C" | "-Z"), Some(setting)) => {
                let (key, value) =
                    setting.split_once('=').map_or((setting, None), |(key, it)| (key, Some(it)));
                (format!("{name}{}", key.replace('_', "-")), value.map(Into::into))
            }
            (name, value) => (name.into(), value.map(Into::into)),
        });
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rustc(line: &str) -> Rustc {
        Rustc::here("rustc", &line.split(' ').map(String::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn every_spelling_of_an_option_reads_the_same() {
        for line in
            ["-C opt-level=2", "-Copt-level=2", "--codegen opt_level=2", "--codegen=opt-level=2"]
        {
            assert_eq!(
                rustc(&format!("--test {line} a.rs")).value("-Copt-level"),
                Some("2"),
                "{line}"
            );
        }
        let command =
            rustc("--test a.rs --cfg feature=\"x\" --extern m=/m.so --extern b=/libb.rmeta");
        assert_eq!(
            (command.value(""), command.value("--cfg")),
            (Some("a.rs"), Some("feature=\"x\""))
        );
        assert_eq!(command.libraries(), [Path::new("/libb.rmeta")]);
    }

    #[test]
    fn debug_assertions_keep_the_hosts_default() {
        for (line, expected) in
            [("-g", "yes"), ("-O", "no"), ("-Copt-level=s -Cdebug-assertions", "yes")]
        {
            let command = rustc(line).for_bitcode("out".as_ref(), "");
            assert_eq!(command.value("-Cdebug-assertions"), Some(expected), "{line}");
        }
    }
}
