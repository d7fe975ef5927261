//! Compiles the programs of Rust kernels, and keeps the driver's binaries of them on disk.
//!
//! A file has a checksum, the whole key, and the binary. It is written under another name and then
//! renamed, so processes can share the folder. Whatever goes wrong with a file, the program is compiled
//! from its source again.

use super::driver::{cl, info};
use super::{Cl, foreign};
use crate::base::Result;
use crate::hal::Handle;
use crate::program::{Language, Source};
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::time::SystemTime;

/// Past this size, the files that were used longest ago are deleted.
const MAX_BYTES: u64 = 256 << 20;

fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let usual = || {
        Some(
            variable("XDG_CACHE_HOME")
                .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
                .join("crosslane"),
        )
    };
    Some(
        variable("CROSSLANE_CACHE")
            .or_else(usual)
            .filter(|it| it != "off")?
            .join("opencl-binaries"),
    )
}

fn hash(bytes: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes)
}

fn load(file: &Path, key: &[u8]) -> Option<Vec<u8>> {
    let contents = fs::read(file).ok()?;
    let (checksum, rest) = contents.split_first_chunk()?;
    let binary = rest.strip_prefix(key).filter(|_| *checksum == hash(rest).to_le_bytes())?;
    let _ = File::open(file).and_then(|it| it.set_modified(SystemTime::now()));
    Some(binary.to_vec())
}

fn save(file: &Path, key: &[u8], binary: &[u8], limit: u64) -> io::Result<()> {
    let (folder, rest) = (file.parent().unwrap_or(file), [key, binary].concat());
    let unfinished = file.with_extension(std::process::id().to_string());
    fs::create_dir_all(folder)?;
    let written = fs::write(&unfinished, [&hash(&rest).to_le_bytes(), &rest[..]].concat())
        .and_then(|()| fs::rename(&unfinished, file));
    let describe = |it: fs::DirEntry| {
        it.metadata().and_then(|facts| Ok((facts.modified()?, facts.len(), it.path()))).ok()
    };
    let (mut files, mut total): (Vec<_>, _) =
        (fs::read_dir(folder)?.flatten().filter_map(describe).collect(), 0);
    files.sort_unstable();
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > limit {
            // Another process may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
    written
}

/// The kernel `entry` of a program, which is built with the device's options and any further `option`.
pub fn kernel(cl: &Cl, text: &str, entry: &str, option: Option<&'static str>) -> Result<Handle> {
    let options = cl.traits.options.iter().copied().chain(option).collect();
    let source = Source { options, ..Source::new(Language::OpenClC, text) };
    let key =
        format!("{}\0{}\0{text}\0", cl.traits.identity, source.options.join(" ")).into_bytes();
    let file = folder().map(|it| it.join(format!("{:016x}", hash(&key))));
    // SAFETY: each program is alive until it is released here, and its kernel keeps a reference of its own.
    let finish = |program, is_new: bool| unsafe {
        let kernel = foreign::build(cl, program, &source, entry);
        if let Some(file) = file.as_ref().filter(|_| is_new && kernel.is_ok()) {
            binary_of(cl, program).map(|binary| save(file, &key, &binary, MAX_BYTES));
        }
        // The driver's compiler has registered exit handlers by now, and the runtime's has to run first.
        crate::base::exit::register();
        cl!(cl.driver, clReleaseProgram(program)).and(kernel)
    };
    let cached = file.as_ref().and_then(|file| load(file, &key)).and_then(|binary| {
        let (start, len) = (binary.as_ptr(), binary.len());
        // SAFETY: there is one device, and one binary of that length, which this driver has made.
        let program = unsafe {
            cl!(cl.driver, new clCreateProgramWithBinary(cl.context, 1, &raw const cl.device, &raw const len, &raw const start, null_mut()))
        };
        finish(program.ok()?, false).ok()
    });
    cached.map_or_else(|| finish(foreign::create(cl, &source)?, true), Ok)
}

/// `None` if the program's context has several devices, or the driver gives no binary.
///
/// # Safety
/// The program is alive.
unsafe fn binary_of(cl: &Cl, program: Handle) -> Option<Vec<u8>> {
    const SIZES: u32 = 0x1165;
    const BINARIES: u32 = 0x1166;
    // SAFETY: passed on from the caller. The driver fails a query whose answer has more than one entry,
    // and the one pointer is to as many bytes as it has asked for.
    unsafe {
        let mut binary =
            vec![0_u8; info!(cl.driver, clGetProgramInfo(program, SIZES) -> usize).ok()?];
        let mut start = binary.as_mut_ptr();
        cl!(
            cl.driver,
            clGetProgramInfo(
                program,
                BINARIES,
                size_of_val(&start),
                (&raw mut start).cast(),
                null_mut()
            )
        )
        .ok()?;
        Some(binary).filter(|it| !it.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_foreign_file_counts_as_missing() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/entry");
        save(&file, b"key", b"binary", MAX_BYTES).unwrap();
        assert_eq!((load(&file, b"key"), load(&file, b"other")), (Some(b"binary".to_vec()), None));
        let whole = fs::read(&file).unwrap();
        for len in 0..whole.len() {
            fs::write(&file, &whole[..len]).unwrap();
            assert_eq!(load(&file, b"key"), None);
        }
    }

    #[test]
    fn the_files_that_were_used_last_stay() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| folder.path().join(name));
        for (file, age) in [(&a, 1), (&b, 2)] {
            save(file, b"", &[0; 92], 200).unwrap();
            File::open(file)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(age))
                .unwrap();
        }
        load(&a, b"").unwrap();
        save(&c, b"", &[0; 92], 200).unwrap();
        assert_eq!([a, b, c].map(|it| it.exists()), [true, false, true]);
    }
}
