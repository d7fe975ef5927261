//! Checks the types of the Python sources, and tests the example extension with NumPy.

use crate::tools::conda;
use crate::{root, run};
use anyhow::{Context, Result};
use cargo_metadata::Artifact;
use std::path::Path;
use std::process::Command;

/// Copies the extension of a build into `folder`, by the name that Python imports.
pub fn install_extension(built: &[Artifact], folder: &Path) -> Result<()> {
    let mut files =
        built.iter().filter(|it| it.target.name == "lanes").flat_map(|it| &it.filenames);
    let library = files.rfind(|it| it.extension() == Some("so"));
    let library = library.context("the extension was not built")?;
    std::fs::create_dir_all(folder)?;
    Ok(std::fs::copy(library, folder.join("lanes.so")).map(drop)?)
}

pub fn test(built: &[Artifact]) -> Result<()> {
    let program = conda(&["python=3.12", "numpy>=2.1", "mypy"], &[], "bin/python")?;
    let folder = root().join("target/python");
    install_extension(built, &folder)?;
    let python = || {
        let mut python = Command::new(&program);
        python
            .current_dir(root())
            .env("PYTHONPATH", &folder)
            .env("MYPY_CACHE_DIR", folder.join("mypy"));
        python
    };
    let sources = [
        "bench/peers/solve.py",
        "bench/peers/kernels.py",
        "bench/peers/decode.py",
        "examples/chat/tests/reference.py",
        "examples/python/lanes.pyi",
    ];
    run(python().args(["-m", "mypy", "--strict", "--ignore-missing-imports"]).args(sources))?;
    run(python().arg("examples/python/test_lanes.py"))
}
