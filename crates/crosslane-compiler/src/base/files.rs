//! The files of the compiler's cache, which several rustc processes use at once.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A reader sees the old file or the new one, and never a part.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let unfinished = path.with_extension(format!("{}.part", std::process::id()));
    let attempt = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&unfinished, contents)?;
        fs::rename(&unfinished, path)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Saves a value and some bytes, behind a checksum of both.
pub fn save(path: &Path, value: &impl Serialize, bytes: &[u8]) -> Result<()> {
    let mut contents = postcard::to_extend(value, vec![0; 8]).ok().context("cannot encode it")?;
    contents.extend(bytes);
    let checksum = super::hash(&contents[8..]);
    contents[..8].copy_from_slice(&checksum.to_le_bytes());
    write(path, &contents)
}

/// `None` if the file is missing or damaged, which only costs the time to make it again.
pub fn load<T: DeserializeOwned>(path: &Path) -> Option<(T, Vec<u8>)> {
    let contents = fs::read(path).ok()?;
    let (checksum, rest) = contents.split_first_chunk()?;
    let rest = (u64::from_le_bytes(*checksum) == super::hash(rest)).then_some(rest)?;
    let (value, bytes) = postcard::take_from_bytes(rest).ok()?;
    Some((value, bytes.to_vec()))
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

/// Changes whenever the file is written.
pub fn stamp(path: &Path) -> u64 {
    super::hash((modified(path), fs::metadata(path).ok().map(|it| it.len())))
}

/// Keeps other processes out of a folder until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    let attempt = || {
        fs::create_dir_all(folder)?;
        let file = File::create(folder.join("lock"))?;
        file.lock().map(|()| file)
    };
    attempt().with_context(|| format!("cannot lock {}", folder.display()))
}

/// An empty folder, which is removed on drop.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(path: PathBuf) -> Result<Self> {
        // A run that was killed may have left it.
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_counts_as_missing() {
        let name = format!("crosslane-files-{}", std::process::id());
        let folder = Scratch::new(std::env::temp_dir().join(name)).unwrap();
        let path = folder.0.join("entry");
        save(&path, &7_u32, b"code").unwrap();
        assert_eq!(load(&path), Some((7_u32, b"code".to_vec())));
        let whole = fs::read(&path).unwrap();
        for len in 0..whole.len() {
            fs::write(&path, &whole[..len]).unwrap();
            assert_eq!(load::<u32>(&path), None);
        }
    }
}
