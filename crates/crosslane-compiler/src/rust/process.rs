//! What Linux's `/proc` says about other processes.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;

#[derive(Clone, Copy)]
pub struct Process(u32);

impl Process {
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// The processes in which each of `parts` is the end of some argument.
    pub fn with_arguments(parts: &[&str]) -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self));
        let has_all = |process: &Self| {
            let arguments = process.arguments();
            parts.iter().all(|part| arguments.iter().any(|it| it.ends_with(part)))
        };
        all.filter(has_all).collect()
    }

    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn parent(self) -> Option<Self> {
        let status = fs::read_to_string(self.path("status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok().map(Self)
    }

    pub fn executable(self) -> Option<PathBuf> {
        fs::read_link(self.path("exe")).ok()
    }

    pub fn folder(self) -> Option<PathBuf> {
        fs::read_link(self.path("cwd")).ok()
    }

    /// With the program's name.
    pub fn arguments(self) -> Vec<String> {
        let bytes = fs::read(self.path("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
    }

    pub fn environment(self) -> Vec<(OsString, OsString)> {
        // SAFETY: on Unix, the only system with this file, any bytes are a valid `OsStr`.
        let text = |bytes| unsafe { OsStr::from_encoded_bytes_unchecked(bytes) }.to_owned();
        let bytes = fs::read(self.path("environ")).unwrap_or_default();
        let pairs = bytes.split(|it| *it == 0).filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|it| *it == b'=')?);
            Some((text(name), text(&value[1..])))
        });
        pairs.collect()
    }

    /// The file of a shared library that it has loaded.
    pub fn library(self, prefix: &str) -> Option<PathBuf> {
        let maps = fs::read_to_string(self.path("maps")).ok()?;
        let mut files =
            maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
        files.find(|file| {
            file.file_name().and_then(OsStr::to_str).is_some_and(|it| it.starts_with(prefix))
        })
    }
}
