//! Files of results, one value a line.

use anyhow::{Context, Result, ensure};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf, is_separator};

/// Finds a bad output path before the work starts, without changing any file.
pub fn check(out: &Path, input: Option<&Path>) -> Result<()> {
    probe(out, input).with_context(|| format!("cannot write {}", out.display()))
}

/// Writes one value a line. A plain file is replaced only once all of them are written.
pub fn save(out: &Path, values: impl IntoIterator<Item: Display>) -> Result<()> {
    replace(out, values).with_context(|| format!("cannot write {}", out.display()))
}

fn probe(out: &Path, input: Option<&Path>) -> Result<()> {
    let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "its folder does not exist");
    ensure!(!out.is_dir() && !out.to_string_lossy().ends_with(is_separator), "it is a folder");
    let input = input.and_then(|input| input.canonicalize().ok());
    ensure!(input.is_none() || input != out.canonicalize().ok(), "it is the matrix file");
    match fs::metadata(out) {
        Ok(old) if old.is_file() => drop(File::options().append(true).open(out)?),
        // Opening a pipe would wait for its reader, and closing it would end that reader.
        Ok(_) => {}
        Err(error) if error.kind() == ErrorKind::NotFound => fs::remove_file(draft(out)?.0)?,
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn replace(out: &Path, values: impl IntoIterator<Item: Display>) -> io::Result<()> {
    let old = fs::symlink_metadata(out).ok();
    // A rename would put a plain file in the place of a link, a pipe or a device.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(File::create(out)?, values);
    }
    let (path, file) = match draft(out) {
        // The file may be writable though its folder is not.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return write(File::create(out)?, values);
        }
        draft => draft?,
    };
    old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))
        .and_then(|()| write(file, values))
        .and_then(|()| fs::rename(&path, out))
        .inspect_err(|_| _ = fs::remove_file(&path))
}

/// A new file beside `out`, since a rename cannot cross file systems.
fn draft(out: &Path) -> io::Result<(PathBuf, File)> {
    let path = out.with_file_name(format!(".crosslane-{}.partial", std::process::id()));
    File::create_new(&path).map(|file| (path, file))
}

fn write(file: File, values: impl IntoIterator<Item: Display>) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    values.into_iter().try_for_each(|value| writeln!(out, "{value}"))?;
    out.flush()
}
