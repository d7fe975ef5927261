//! Inspects a built program. Running it proves too little: without PTX it still runs, on the CPU.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub struct Program {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Program {
    pub fn read(path: PathBuf) -> Result<Self> {
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, bytes })
    }

    /// The PTX that the crate `carrier` has for `kernel`, which has to be declared in `file` and to
    /// be accepted by `ptxas`.
    pub fn expect_kernel(&self, carrier: &str, kernel: &str, file: &str) -> Result<String> {
        let image = crate::assemble::images(&self.bytes)
            .into_iter()
            .find(|it| it.manifest.crate_name == carrier);
        let image = image.with_context(|| format!("the program has no image of `{carrier}`"))?;
        let found = image.manifest.kernels.iter().find(|it| it.signature.name == kernel);
        let found = found.with_context(|| format!("the image of `{carrier}` lacks `{kernel}`"))?;
        let origin = &found.signature.origin;
        ensure!(origin.contains(&format!("{file}:")), "`{kernel}` is from {origin}, not {file}");
        let ptx = image.code(&found.modules[0].code);
        crate::assemble::one(&crate::tools::ptxas()?, ptx, &[])?;
        Ok(String::from_utf8_lossy(ptx).into())
    }

    /// Whether a program that opens `auto` has the CUDA back end, with or without a GPU.
    pub fn has_cuda(&self) -> Result<bool> {
        let output = Command::new(&self.path).env("CROSSLANE_DEVICE", "cuda:0").output()?;
        Ok(!String::from_utf8_lossy(&output.stderr).contains("`cuda` feature"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crosslane_abi::manifest::{Image, Manifest};

    #[test]
    fn a_program_without_the_kernels_code_is_refused() {
        let manifest = Manifest { crate_name: "first".into(), ..Manifest::default() };
        let program =
            Program { path: "first".into(), bytes: Image { manifest, code: &[] }.encode() };
        let error = |carrier| {
            program.expect_kernel(carrier, "saxpy", "src/main.rs").unwrap_err().to_string()
        };
        assert!(error("other").contains("no image") && error("first").contains("lacks `saxpy`"));
    }
}
